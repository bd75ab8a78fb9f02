"""Playing whole episodes in a game, and what they add up to."""

import copy
import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import gymnasium
import numpy as np
import torch

from agents.games import Game
from agents.players import Player
from world_model.media.framing import Fit
from world_model.runtime.cores import usable_cores

SPARE_ENGINES = 2  # for each thread; ViZDoom's engine dies now and then
TRIAL_EPISODES, HOPELESS = 8, 3  # standard errors behind the leader
FILMED_STEPS, FILMED_HEIGHT = 600, 192


@dataclass
class Played:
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


def episode_seeds(seed: int, count: int) -> list[int]:
    """Seeds for `count` episodes. Neighbouring values of `seed` share none of them."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()


def play_in_game(
    player: Player, game: Game, task: str, seeds: Sequence[int], labels: bool = False, seconds: float = math.inf
) -> Played:
    """One episode a seed. The result does not depend on the number of cores.

    `labels` is for players that read them. After `seconds` no further episode begins, though the first always does.
    """
    waiting, deadline = deque(enumerate(seeds)), time.monotonic() + seconds
    results: dict[int, tuple[float, int]] = {}
    film: list[np.ndarray] = []

    def play(env: gymnasium.Env, own: Player, index: int, seed: int) -> None:
        frame, info = env.reset(seed=seed)
        if hasattr(own, "reset"):
            own.reset(np.random.default_rng([seed, 1]))
        frames, score, steps, done = [], 0.0, 0, False
        while not done:
            if index == 0 and steps < FILMED_STEPS:
                frames.append(_for_film(frame))
            frame, reward, terminated, truncated, info = env.step(own(frame, info))
            score, steps, done = score + float(reward), steps + 1, terminated or truncated
        results[index] = score, steps
        film.extend(frames)

    def work(own: Player, spare_engines: int = SPARE_ENGINES) -> None:
        episode = None
        try:
            with game.make(task, labels) as env:
                while not results or time.monotonic() < deadline:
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

    threads, torch_threads = min(len(seeds), usable_cores(), game.engines), torch.get_num_threads()
    torch.set_num_threads(1)  # a single frame gains nothing from more, and their spinning would starve the engines
    with ThreadPoolExecutor(threads) as pool:
        try:
            # A lone env stays in this thread, where a game's window wants to be.
            work(player) if threads == 1 else list(pool.map(work, [copy.deepcopy(player) for _ in range(threads)]))
        finally:
            waiting.clear()
            torch.set_num_threads(torch_threads)
    returns, lengths = zip(*(results[index] for index in sorted(results)), strict=True)
    return Played(list(returns), list(lengths), film)


def best_blind_play(game: Game, task: str, seeds: Sequence[int]) -> tuple[str, Played]:
    """The fixed input pattern that scores most. After a trial, those that are hopelessly behind stop playing."""

    def play(name: str, some: Sequence[int]) -> Played:
        return play_in_game(copy.deepcopy(game.blind_patterns[name]), game, task, some)

    played = {name: play(name, seeds[:TRIAL_EPISODES]) for name in game.blind_patterns}
    if rest := seeds[TRIAL_EPISODES:]:
        leader = max(played.values(), key=lambda trial: trial.mean)
        for name, trial in list(played.items()):
            if leader.mean - trial.mean > HOPELESS * math.hypot(leader.standard_error or 0, trial.standard_error or 0):
                del played[name]
            else:
                more = play(name, rest)
                played[name] = Played(trial.returns + more.returns, trial.lengths + more.lengths, trial.frames)
    return max(played.items(), key=lambda entry: entry[1].mean)


def _for_film(frame: np.ndarray) -> np.ndarray:
    height, width = frame.shape[:2]
    return (
        frame.copy()
        if height <= FILMED_HEIGHT
        else Fit(size=(FILMED_HEIGHT, max(1, width * FILMED_HEIGHT // height)))(frame)
    )
