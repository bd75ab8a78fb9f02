"""Playing whole episodes in the real game, and what they add up to."""

import copy
import math
import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec

import gymnasium
import numpy as np
import torch

from agents.players import BLIND_PATTERNS, Player
from scope_env import EPISODE_STEPS

# An engine is a process of its own, so threads play in parallel until Python's share of a step fills a core.
MAX_THREADS = 4
SPARE_ENGINES = 2  # for each thread; ViZDoom's engine dies now and then


@dataclass
class Episodes:
    returns: list[float]
    lengths: list[int]
    frames: list[np.ndarray] = field(default_factory=list)  # of the first episode, uint8 (H, W, 3)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def standard_error(self) -> float | None:
        return float(np.std(self.returns, ddof=1)) / math.sqrt(len(self.returns)) if len(self.returns) > 1 else None

    @property
    def reward_per_step(self) -> float:
        return sum(self.returns) / sum(self.lengths)


def game_is_installed() -> bool:
    return find_spec("vizdoom") is not None


def episode_seeds(seed: int, count: int) -> list[int]:
    """Seeds for `count` episodes. Neighbouring values of `seed` share none of them."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()


def play_in_game(player: Player, task: str, seeds: Sequence[int], labels: bool = False) -> Episodes:
    """One episode a seed. The result does not depend on the number of cores. `labels` is for players that read them."""
    waiting, played = deque(enumerate(seeds)), Episodes([0.0] * len(seeds), [0] * len(seeds))

    def play(env: gymnasium.Env, own: Player, index: int, seed: int) -> None:
        frame, info = env.reset(seed=seed)
        own.reset(np.random.default_rng([seed, 1]))
        frames, score, done = [], 0.0, False
        while not done:
            frames.append(frame)
            frame, reward, terminated, truncated, info = env.step(own(frame, info))
            score, done = score + float(reward), terminated or truncated
        played.returns[index], played.lengths[index] = score, len(frames)
        if index == 0:
            played.frames = frames

    def work(own: Player, spare_engines: int = SPARE_ENGINES) -> None:
        episode = None
        try:
            with gymnasium.make("ScopeFPSReal-v0", EPISODE_STEPS, task=task, labels=labels) as env:
                while True:
                    try:
                        episode = waiting.popleft()
                    except IndexError:
                        return
                    play(env, own, *episode)
        except ChildProcessError:
            if not spare_engines:
                raise
            # An episode depends on its seed alone, so playing it again changes no score.
            waiting.extendleft([episode] if episode else [])
            work(own, spare_engines - 1)

    players = [copy.deepcopy(player) for _ in range(min(len(seeds), os.cpu_count() or 1, MAX_THREADS))]
    torch_threads = torch.get_num_threads()
    torch.set_num_threads(1)  # a single frame gains nothing from more, and their spinning would starve the engines
    with ThreadPoolExecutor(len(players)) as pool:
        try:
            list(pool.map(work, players))
        finally:
            waiting.clear()
            torch.set_num_threads(torch_threads)
    return played


def best_blind_play(task: str, seeds: Sequence[int]) -> tuple[str, Episodes]:
    """The fixed input pattern that scores most. All play every episode: a short trial often drops the best one."""
    played = {name: play_in_game(pattern, task, seeds) for name, pattern in BLIND_PATTERNS.items()}
    return max(played.items(), key=lambda entry: entry[1].mean)
