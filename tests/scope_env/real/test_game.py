import math

import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from agents.players import ScriptedPlayer
from scope_env import EPISODE_STEPS, TASKS
from scope_env.real.picture import HEALTH_COLOUR, MAGAZINE_COLOUR
from world_model.pad import AIM, FIRE, JUMP, LX, LY, MELEE, RELOAD, RX, RY, SWITCH

WEAPON = np.s_[42:61, 16:64]


@pytest.fixture(scope="module")
def env():
    with gymnasium.make("ScopeFPSReal-v0") as env:
        yield env


def pad(control=0, value=0.0):
    action = np.zeros(10, np.float32)
    action[control] = value
    return action


def after(env, *actions):
    frame, info = env.reset(seed=0)
    for action in actions:
        frame, _, _, _, info = env.step(action)
    return frame, info


def enemy_centre(info):
    rows, columns = np.nonzero(info["mask"])
    return np.array([columns.mean(), rows.mean()])


def changed(first, second):
    return np.abs(first.astype(int) - second).max(-1) > 24


def trace(env, seed, steps=40):
    frames = [env.reset(seed=seed)[0]]
    for action in [pad(LY, -0.3), pad(MELEE, 1), *np.random.default_rng(0).uniform(-1, 1, (steps, 10))]:
        frame, _, terminated, _, _ = env.step(action)
        frames.append(frame)
        if terminated:
            break
    return np.array(frames)


@pytest.mark.parametrize("action_mode", ["flat", "hybrid"])
def test_passes_check_env(action_mode, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with gymnasium.make("ScopeFPSReal-v0", action_mode=action_mode) as env:
        check_env(env.unwrapped, skip_render_check=action_mode == "hybrid")


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("control", "angle"), [(LX, -90), (LY, 180)])
def test_left_stick_moves_right_and_back(env, control, angle, sign):
    (x, y, heading), moved = after(env)[1]["pose"], after(env, *[pad(control, sign)] * 2)[1]["pose"]
    direction = math.radians(heading + angle)
    assert sign * ((moved[0] - x) * math.cos(direction) + (moved[1] - y) * math.sin(direction)) > 10
    assert moved[2] == heading


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("control", "axis"), [(RX, 0), (RY, 1)])
def test_right_stick_looks_right_and_down(env, control, axis, sign):
    shift = enemy_centre(after(env, pad(control, sign))[1]) - enemy_centre(after(env, pad())[1])
    assert sign * shift[axis] < -4
    assert abs(shift[1 - axis]) < 2


def test_view_springs_back_to_the_horizon(env):
    looked, level = after(env, pad(RY, 1), *[pad()] * 7)[1], after(env, *[pad()] * 8)[1]
    assert abs(enemy_centre(looked) - enemy_centre(level))[1] < 1


def test_fire_flashes_and_spends_a_round(env):
    frame, info = after(env, pad(FIRE, 1))
    assert info["magazine"] == 7
    assert frame[WEAPON].max() > after(env, pad())[0][WEAPON].max() + 50


def test_aim_zooms_in_while_held(env):
    assert after(env, pad(AIM, 1), pad(AIM, 1))[1]["mask"].sum() > 1.8 * after(env, pad(), pad())[1]["mask"].sum()
    assert np.array_equal(after(env, pad(AIM, 1), pad(), pad())[0], after(env, pad(), pad(), pad())[0])


def test_jump_lowers_the_scene(env):
    assert enemy_centre(after(env, pad(JUMP, 1), pad())[1])[1] > enemy_centre(after(env, pad(), pad())[1])[1] + 1


def test_melee_shows_a_fist_and_costs_nothing(env):
    frame, info = after(env, pad(MELEE, 1), pad())
    red, _, blue = frame[WEAPON].astype(int).transpose(2, 0, 1)
    assert (red > blue + 50).sum() > 100
    assert info["magazine"] == 8


def test_reload_lowers_the_weapon_and_fills_the_magazine(env):
    emptied = [pad(FIRE, 1)] * 40
    assert after(env, *emptied, *[pad()] * 5)[1]["magazine"] == 0
    assert after(env, *emptied, pad(RELOAD, 1), *[pad()] * 4)[1]["magazine"] == 8
    assert changed(after(env, pad(RELOAD, 1), pad())[0], after(env, pad(), pad())[0])[WEAPON].sum() > 30


def test_switch_changes_weapon_and_back(env):
    switch, wait = [pad(SWITCH, 1), *[pad()] * 3], [pad()] * 4
    assert changed(after(env, *switch)[0], after(env, *wait)[0])[WEAPON].sum() > 30
    assert not changed(after(env, *switch, *switch)[0], after(env, *wait, *wait)[0])[WEAPON].any()


def test_bars_show_health_and_magazine_until_death(env):
    frame, info = after(env, pad(FIRE, 1))
    terminated = False
    while True:
        assert (frame[-3:] == HEALTH_COLOUR).all(-1).sum() == 3 * math.ceil(info["health"] * 0.32)
        assert (frame[-3:] == MAGAZINE_COLOUR).all(-1).sum() == 3 * 3 * 7
        if terminated:
            break
        frame, _, terminated, truncated, info = env.step(pad())
        assert not truncated
    assert info["health"] == 0
    with pytest.raises(ResetNeeded):
        env.step(pad())


@pytest.mark.parametrize("task", [*TASKS, "map02"])
def test_a_used_env_equals_a_fresh_one_with_or_without_labels(task):
    with gymnasium.make("ScopeFPSReal-v0", task=task, labels=False) as fresh:
        expected = trace(fresh, 1)
    with gymnasium.make("ScopeFPSReal-v0", task=task) as used:
        assert not np.array_equal(trace(used, 2), expected)
        after(used, *[pad(LY, -1) + pad(RX, 0.5)] * 20)  # leaves the weapon swaying
        assert np.array_equal(trace(used, 1), expected)


@pytest.mark.parametrize("task", TASKS)
def test_enemies_and_kits_keep_coming(task):
    player, rewards = ScriptedPlayer(), []
    player.reset(np.random.default_rng(0))
    with gymnasium.make("ScopeFPSReal-v0", task=task) as env:
        frame, info = env.reset(seed=0)
        for _ in range(EPISODE_STEPS):
            frame, reward, terminated, truncated, info = env.step(player(frame, info))
            rewards.append(reward)
            if terminated:
                break
    assert terminated or truncated
    assert set(rewards) == {0, 1}
    assert sum(rewards) > 35 and sum(rewards[350:]) > 5


def test_corpses_are_not_objects():
    player, corpses = ScriptedPlayer(roam=True), 0
    with gymnasium.make("ScopeFPSReal-v0", 100, task="map01") as env:
        for seed in range(4):
            player.reset(np.random.default_rng(seed))
            (frame, info), ended = env.reset(seed=seed), [False]
            while not any(ended):
                frame, _, *ended, info = env.step(player(frame, info))
                names = {label.object_name for label in env.unwrapped._game._state.labels}
                living = names & {"Zombieman", "ShotgunGuy", "ChaingunGuy", "Caster", "Brute", "Medikit", "Stimpack"}
                if not living and any(name.startswith("Dead") for name in names):
                    corpses += 1
                    assert not info["mask"].any() and not info["enemy_count"]
    assert corpses


def test_hybrid_actions_and_clipping(env):
    expected = after(env, np.array([1, -1, 1, 0, 1, 0, 0, 0, 0, 0]))[0]
    assert np.array_equal(after(env, np.array([9, -np.inf, 2, 0, 0.1, -1, 0, 0, 0, 0]))[0], expected)
    with gymnasium.make("ScopeFPSReal-v0", action_mode="hybrid", render_mode="rgb_array") as hybrid:
        assert np.array_equal(after(hybrid, {"sticks": [1, -1, 1, 0], "buttons": [1, 0, 0, 0, 0, 0]})[0], expected)
        assert np.array_equal(hybrid.render(), expected)


def test_larger_frames_show_the_same_scene(env):
    with gymnasium.make("ScopeFPSReal-v0", frame_size=(192, 320)) as large:
        frame, info = after(large)
    assert frame.shape == (192, 320, 3) and info["mask"].shape == (192, 320)
    assert changed(cv2.resize(frame, (64, 64), interpolation=cv2.INTER_AREA), after(env)[0]).mean() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "map33"}, "defend_the_line"),
        ({"frame_size": (9999, 64)}, "frame_size"),
        ({"action_mode": "x"}, "flat"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make("ScopeFPSReal-v0", **options)


@pytest.mark.parametrize(("action", "message"), [(pad(RX, np.nan), "NaN"), (np.zeros(9), "shape")])
def test_bad_actions_are_named(env, action, message):
    with pytest.raises(ValueError, match=message):
        after(env, action)
