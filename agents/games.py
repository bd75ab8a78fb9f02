"""A game that agents are scored and recorded in: the bundled one, or a user's Gymnasium env."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec

import gymnasium
import numpy as np
from gymnasium import spaces

from agents.players import BLIND_PATTERNS, Player
from scope_env import EPISODE_STEPS, TASKS
from world_model.pad import CONTROLS
from world_model.runtime.display import say
from world_model.runtime.errors import InputError
from world_model.runtime.user_code import user_function

BUNDLED = "bundled"
BUNDLED_ID = "ScopeFPSReal-v0"
LONGEST_EPISODE = 10_000  # of an env that has no limit of its own
GAME_HELP = "a Gymnasium id, module:function or file.py:function"


@dataclass(frozen=True)
class Game:
    """Attributes:
    make: an env for a task, whose episodes end. The flag asks for the labels that scripted players read.
    tasks: those that it scores. A user's game has none of its own, and stands for whichever is played.
    engines: how many of its envs may play at once, each in a thread.
    """

    make: Callable[[str, bool], gymnasium.Env]
    tasks: tuple[str, ...] = ()
    blind_patterns: Mapping[str, Player] = field(default_factory=dict)
    engines: int = 1

    def scored(self, tasks: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(task for task in tasks if task in self.tasks) if self.tasks else tasks[:1]

    def try_out(self, fps: float) -> None:
        """So that a game that cannot be made fails before training, and not after it."""
        with self.make((*self.tasks, "")[0], False) as env:
            stated = env.metadata.get("render_fps") or fps
        if not math.isclose(stated, fps, rel_tol=0.15):
            say(f"Warning: the game says that it takes {stated:g} steps a second, and the agent plays at {fps:g}.")


def bundled_game() -> Game:
    # An engine is a process of its own, so threads play in parallel until Python's share of a step fills a core.
    return Game(_make_bundled, TASKS, BLIND_PATTERNS, engines=4)


def is_bundled(name: str | None) -> bool:
    return name is not None and name.removeprefix("scope_env:") in (BUNDLED, BUNDLED_ID)


def bundled_game_is_installed() -> bool:
    return find_spec("vizdoom") is not None


def choose_game(name: str | None, footage_is_bundled: bool) -> Game | None:
    """The game that the user named, or else the bundled one if the footage was recorded in it and it is installed."""
    if name is None:
        return bundled_game() if footage_is_bundled and bundled_game_is_installed() else None
    if is_bundled(name):
        return bundled_game()
    is_function = re.fullmatch(r".+:[\w.]+", name)
    return Game(
        partial(_make_own, name, user_function(name) if is_function else partial(gymnasium.make, name)),
        (),
        BLIND_PATTERNS,
    )


def _make_bundled(task: str, labels: bool) -> gymnasium.Env:
    return gymnasium.make(BUNDLED_ID, EPISODE_STEPS, task=task, labels=labels)


def _make_own(name: str, make: Callable[[], object], task: str, labels: bool) -> gymnasium.Env:
    try:
        env = make()
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise InputError(f"Cannot make the game {name!r}, which should be {GAME_HELP}: {error}") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"The game {name} gave {type(env).__name__}, not a Gymnasium env")
    frames, pad = env.observation_space, env.action_space
    is_rgb = isinstance(frames, spaces.Box) and frames.dtype == np.uint8 and frames.shape[2:] == (3,)
    if not is_rgb or not isinstance(pad, spaces.Box) or pad.shape != (len(CONTROLS),):
        env.close()
        raise InputError(
            f"The game {name} must show uint8 RGB frames, (height, width, 3), and take the pad, Box(-1, 1, (10,)). "
            f"It shows {frames} and takes {pad}"
        )
    return gymnasium.wrappers.TimeLimit(env, getattr(env.spec, "max_episode_steps", None) or LONGEST_EPISODE)
