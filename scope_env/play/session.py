"""Play a world in a window, or watch a player in it."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np

from scope_env import EPISODE_STEPS, TASKS
from scope_env.play.panes import Pane, compose
from scope_env.play.window import Window
from scope_env.spaces import as_pad
from world_model.data import Clip
from world_model.pad import CONTROLS
from world_model.runtime.errors import InputError

Player = Callable[[np.ndarray, dict[str, Any]], Any]
ENDING_SECONDS = 1.0  # for which an episode's last picture stays


@dataclass(frozen=True)
class PlaySettings:
    """Play a world with keyboard and mouse, or a gamepad.

    WASD moves; the mouse or the arrows look. Left click or F fires, right click or Shift aims, Space jumps, E punches,
    R reloads, Q switches weapon. Enter restarts, P pauses and frees the mouse, Esc quits.
    """

    task: str | None = None
    """A task or scene of the world. Default: its first."""
    world: str | None = None
    """A world folder or Hub id. Default: the bundled world."""
    real: bool = False
    """Show the real game alongside, from the same first frame and under the same input."""
    dream: bool = True
    """Turn this off to play the real game alone."""
    image: Path | None = None
    """A picture to start from."""
    prompt: str | None = None
    """The caption, for worlds that take one."""
    video: Path | None = None
    """An MP4 file to save the window's pictures to."""
    episodes: int | None = None
    """Stop after this many. Default: when you quit."""
    max_episode_steps: int = EPISODE_STEPS
    """Start again after this many steps."""
    sensitivity: float = 1.0
    """Of the mouse."""
    guidance: float = 1.0
    """The Action-CFG scale."""
    device: str = "cpu"
    """Where the world runs."""
    seed: int | None = None
    """Default: other episodes each time."""


def play(
    settings: PlaySettings, player: Player | None = None, game: gymnasium.Env | None = None
) -> list[dict[str, float]]:
    """Runs the window until it is closed. Returns each finished episode's scores, under "dream" and "real".

    `player` replaces the person: a callable from (frame, info) to an action (10,). It sees the dream, or the real game
    if there is none. If it has a `reset`, that is called with a NumPy generator before each episode.
    `game` stands in for the bundled game, and is closed afterwards.
    """
    _check(settings)
    scores: list[dict[str, float]] = []
    with ExitStack() as stack:
        _open_display(stack)
        panes = _make_panes(settings, stack) if game is None else [Pane("real", stack.enter_context(game))]
        fps = (
            panes[0].env.get_wrapper_attr("fps")
            if game is None
            else getattr(player, "fps", game.metadata.get("render_fps", 30))
        )
        window = stack.enter_context(closing(Window("ScopeFPS: Enter restarts, P pauses, Esc quits", fps)))
        pictures = stack.enter_context(closing(_session(settings, panes, window, player, scores)))
        if settings.video is None:
            deque(pictures, maxlen=0)
        else:
            from world_model.media.animation import write_video

            write_video(settings.video, pictures, fps)
    return scores


def _check(settings: PlaySettings) -> None:
    if settings.video is not None and settings.video.exists():
        raise FileExistsError(f"{settings.video} already exists")
    if settings.image is not None and (settings.real or not settings.dream):
        raise InputError("The real game cannot start from a picture: leave out either it or the image")
    if not settings.dream and (settings.world or settings.prompt or settings.guidance != 1 or settings.device != "cpu"):
        raise InputError(
            "--no-dream plays the real game, where --world, --prompt, --guidance and --device do not apply"
        )
    if settings.max_episode_steps < 1 or (settings.episodes is not None and settings.episodes < 1):
        raise InputError("episodes and max_episode_steps must be positive")


def _open_display(stack: ExitStack) -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    try:
        pygame.display.init()
    except pygame.error as error:
        raise OSError(f"Cannot open a window: {error}") from error
    stack.callback(pygame.display.quit)
    # Without a screen SDL quietly draws into memory, where nobody could ever press Esc.
    if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
        raise OSError("Cannot open a window: there is no display")


def _make_panes(settings: PlaySettings, stack: ExitStack) -> list[Pane]:
    panes, steps = [], settings.max_episode_steps
    game: dict[str, Any] = {"task": settings.task or TASKS[0]}
    if settings.dream:
        options = {name: getattr(settings, name) for name in ("task", "world", "image", "prompt", "guidance", "device")}
        env = stack.enter_context(gymnasium.make("ScopeFPS-v0", steps, **options))
        dream = cast(Any, env.unwrapped)
        if settings.real and not dream.world.config.is_of_bundled_game:
            raise InputError("--real shows the bundled game, and this world was not learned from it")
        panes.append(Pane("dream", env, dream.has_reward))
        game = {"task": settings.task or (*dream.world.tasks, *TASKS)[0], "frame_size": dream.world.config.frame_size}
    if settings.real or not settings.dream:
        panes.append(Pane("real", stack.enter_context(gymnasium.make("ScopeFPSReal-v0", steps, **game))))
    dream_rate, real_rate = (panes[index].env.get_wrapper_attr("fps") for index in (0, -1))
    if not np.isclose(dream_rate, real_rate):
        raise InputError(f"This world takes {dream_rate:g} steps a second and the real game {real_rate:g}")
    return panes


def _session(
    settings: PlaySettings, panes: list[Pane], window: Window, player: Player | None, scores: list[dict[str, float]]
) -> Generator[np.ndarray, None, None]:
    """Plays episode after episode, adding to `scores`, and yields every picture but those of a pause."""
    from scope_env.play.controls import Controls

    rng, seen = np.random.default_rng(settings.seed), panes[0]
    action = _begin_episode(panes, player, rng)
    window.show(picture := compose(panes, action))
    with closing(Controls(player is None, settings.sensitivity)) as controls, _quit_on_interrupt(controls):
        yield picture
        lingered = 0
        while True:
            pad = controls.poll()
            if controls.quit:
                return
            if controls.paused:
                window.show(compose(panes, action, "paused"))
                continue
            lingered = lingered + 1 if seen.ending else 0
            if controls.restart or lingered > ENDING_SECONDS * window.fps:
                if len(scores) == settings.episodes:
                    return
                action = _begin_episode(panes, player, rng)
            elif not seen.ending:
                action = pad if player is None else as_pad(player(seen.frame, seen.info), "flat")
                for pane in panes:
                    pane.step(action)
                if seen.ending:
                    scores.append({pane.name: pane.score for pane in panes})
            window.show(picture := compose(panes, action))
            yield picture


def _begin_episode(panes: list[Pane], player: Player | None, rng: np.random.Generator) -> np.ndarray:
    """Resets everything, and returns a released pad."""
    seed = int(rng.integers(2**31))
    panes[-1].reset(seed)
    for dream in panes[:-1]:
        fps, task = map(panes[-1].env.get_wrapper_attr, ("fps", "task"))
        dream.reset(seed, Clip(panes[-1].frame[None], np.zeros((1, len(CONTROLS)), np.float32), fps, scene=task))
    if reset := getattr(player, "reset", None):
        reset(rng)
    return np.zeros(len(CONTROLS), np.float32)


@contextmanager
def _quit_on_interrupt(controls: Any) -> Iterator[None]:
    """Makes Ctrl-C act as Esc, so that the video is finished and not thrown away."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGINT, lambda *_: setattr(controls, "quit", True))
            stack.callback(signal.signal, signal.SIGINT, previous)
        yield
