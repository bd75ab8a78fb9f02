"""What one recording process does: play episodes of the real game, and add them to the store."""

import logging
import os
import signal
import threading
from dataclasses import replace
from functools import cache
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from agents.players import Player
from agents.recording.exploring import BlinkingPlayer, choose_player
from scope_env import EPISODE_STEPS
from scope_env.real.scenes import LEVELS
from scope_env.spaces import as_pad
from world_model.data import Clip, StoreWriter

HELD_OUT_LEVELS = LEVELS[12:16]
LEVEL_STEPS = 150  # each episode starts somewhere else, so short ones see more of a level
CRASHES_IN_A_ROW = 3


class Job(NamedTuple):
    """`frames` frames of `scene`, in clips named `name`/`first_episode` and so on."""

    name: str
    scene: str
    frames: int
    first_episode: int


def play_episode(env: gymnasium.Env, scene: str, name: str, max_steps: int, policy: Player | None) -> Clip:
    """The episode that `name` determines, with the player that it determines."""
    rng = np.random.default_rng(list(name.encode()))
    player_name, player = choose_player(rng, scene in LEVELS, policy)
    frame, info = env.reset(seed=int(rng.integers(2**63)))
    player.reset(rng)
    steps: list[tuple[Any, ...]] = []
    terminated = truncated = False
    while not (terminated or truncated) and len(steps) < max_steps:
        action = as_pad(player(frame, info), "flat")
        seen = frame, info["mask"]
        frame, reward, terminated, truncated, info = env.step(action)
        steps.append((*seen, action, reward, player.blind if isinstance(player, BlinkingPlayer) else True))
    frames, masks, actions, rewards, blind = map(np.array, zip(*steps, strict=True))
    split = "test" if scene in HELD_OUT_LEVELS else None
    clip = Clip(frames, actions, env.metadata["render_fps"], name, scene, split, player=player_name)
    return replace(clip, rewards=rewards, terminated=terminated, masks=masks, blind=blind)


class Recorder:
    """Keeps the tasks' engines running between jobs. There are too many levels for that."""

    def __init__(self, store: Path, policy: Path | None) -> None:
        self.writer = StoreWriter(store)
        self.policy = None if policy is None else _load_policy(policy)
        self.envs: dict[str, gymnasium.Env] = {}

    def play(self, job: Job) -> None:
        missing, episode, crashes = job.frames, job.first_episode, 0
        longest = LEVEL_STEPS if job.scene in LEVELS else EPISODE_STEPS
        while missing:
            name = f"{job.name}/{episode:03}"
            episode += 1  # even after a crash, which the same episode might cause again
            try:
                clip = play_episode(self._env(job.scene), job.scene, name, min(missing, longest), self.policy)
            except ChildProcessError as error:
                self._close(job.scene)
                if (crashes := crashes + 1) == CRASHES_IN_A_ROW:
                    raise
                logging.getLogger(__name__).warning("Lost episode %s. %s", name, error)
                continue
            self.writer.add(clip)
            missing, crashes = missing - len(clip), 0
        if job.scene in LEVELS:
            self._close(job.scene)

    def _env(self, scene: str) -> gymnasium.Env:
        if scene not in self.envs:
            self.envs[scene] = gymnasium.make("ScopeFPSReal-v0", task=scene, disable_env_checker=True).unwrapped
        return self.envs[scene]

    def _close(self, scene: str) -> None:
        if scene in self.envs:
            self.envs.pop(scene).close()


def _load_policy(source: Path) -> Player:
    import torch

    from agents.policy.network import PolicyPlayer

    torch.set_num_threads(1)
    return PolicyPlayer(source)


_recorder = cache(Recorder)  # one a process, made by its first job so that a bad policy's error reaches the parent


def play_job(store: Path, policy: Path | None, job: Job) -> None:
    _recorder(store, policy).play(job)


def start_worker(lifeline: Connection) -> None:
    """Leaves Ctrl-C to the parent, and ends this process at once when the parent drops its end or dies."""

    def exit_when_dropped() -> None:
        wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_when_dropped, daemon=True).start()
