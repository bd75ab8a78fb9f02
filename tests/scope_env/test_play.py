import av
import numpy as np
import pygame
import pytest

from scope_env.play import session as playing
from scope_env.play.controls import Controls
from scope_env.play.session import PlaySettings, play
from world_model.pad import AIM, FIRE, JUMP, LX, LY, RX, RY


@pytest.fixture(autouse=True)
def quick_dummy_window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    window = playing.Window
    monkeypatch.setattr(playing, "Window", lambda title, _: window(title, 0))


@pytest.fixture
def controls():
    pygame.display.init()
    pygame.display.set_mode((64, 64))
    controls = Controls(use_mouse=True)
    yield controls
    controls.close()
    pygame.display.quit()


def post(kind, **details):
    pygame.event.post(pygame.Event(kind, **details))


def key(kind, name):
    post(kind, key=getattr(pygame, f"K_{name}"), scancode=getattr(pygame, f"KSCAN_{name.upper()}"))


def active(pad):
    return {int(control): round(float(pad[control]), 2) for control in np.flatnonzero(pad)}


def test_a_held_key_lasts_and_a_tap_counts_once(controls):
    key(pygame.KEYDOWN, "w")
    key(pygame.KEYDOWN, "SPACE")
    key(pygame.KEYUP, "SPACE")
    assert active(controls.poll()) == {LY: -1, JUMP: 1}
    assert active(controls.poll()) == {LY: -1}
    key(pygame.KEYUP, "w")
    assert active(controls.poll()) == {}


def test_mouse_motion_adds_up_within_a_step(controls):
    post(pygame.MOUSEMOTION, rel=(20, -500))
    post(pygame.MOUSEMOTION, rel=(20, 0))
    post(pygame.MOUSEBUTTONDOWN, button=pygame.BUTTON_RIGHT)
    assert active(controls.poll()) == {RX: 0.5, RY: -1, AIM: 1}
    assert active(controls.poll()) == {AIM: 1}


def test_gamepad_has_a_dead_zone_and_lets_go_when_unplugged(controls):
    post(pygame.CONTROLLERAXISMOTION, axis=pygame.CONTROLLER_AXIS_LEFTX, value=-32768)
    post(pygame.CONTROLLERAXISMOTION, axis=pygame.CONTROLLER_AXIS_RIGHTY, value=3000)
    post(pygame.CONTROLLERAXISMOTION, axis=pygame.CONTROLLER_AXIS_TRIGGERRIGHT, value=20000)
    post(pygame.CONTROLLERBUTTONDOWN, button=pygame.CONTROLLER_BUTTON_A)
    assert active(controls.poll()) == {LX: -1, FIRE: 1, JUMP: 1}
    post(pygame.CONTROLLERDEVICEREMOVED)
    assert active(controls.poll()) == {}


class Gunner:
    def __init__(self):
        self.episodes, self.magazines = 0, []

    def reset(self, rng):
        self.episodes += 1

    def __call__(self, frame, info):
        self.magazines.append(info["magazine"])
        return np.eye(10)[FIRE]


def test_a_player_is_watched_and_filmed(tmp_path):
    player, video = Gunner(), tmp_path / "première partie.mp4"
    scores = play(PlaySettings(dream=False, episodes=2, max_episode_steps=4, video=video), player)
    assert [list(score) for score in scores] == [["real"], ["real"]]
    assert player.episodes == 2 and player.magazines == [8, 7, 7, 7] * 2
    with av.open(video) as container:
        assert len(list(container.decode(video=0))) == 2 * (1 + 4)


def test_escape_ends_the_session_and_keeps_the_video(tmp_path):
    def quitter(frame, info):
        key(pygame.KEYDOWN, "ESCAPE")
        return np.zeros(10)

    assert play(PlaySettings(dream=False, video=tmp_path / "a.mp4"), quitter) == []
    with pytest.raises(FileExistsError):
        play(PlaySettings(dream=False, video=tmp_path / "a.mp4"))


def test_the_real_game_cannot_start_from_a_picture(tmp_path):
    with pytest.raises(ValueError, match="picture"):
        play(PlaySettings(real=True, image=tmp_path / "a.png"))


def test_the_dream_starts_where_the_real_game_does_and_gets_the_same_input(monkeypatch):
    shown, compose = [], playing.compose

    def watching(panes, *details):
        shown.append([pane.frame for pane in panes])
        return compose(panes, *details)

    monkeypatch.setattr(playing, "compose", watching)
    seen = []
    settings = PlaySettings(real=True, episodes=1, max_episode_steps=2, seed=0)
    (score,) = play(settings, lambda frame, info: seen.append(frame) or np.eye(10)[RX])
    assert list(score) == ["dream", "real"]
    (dream_start, real_start), (dream_next, real_next) = shown[:2]
    assert np.abs(dream_start.astype(int) - real_start).mean() < 25
    assert not np.array_equal(real_next, real_start)
    assert seen[1] is dream_next
