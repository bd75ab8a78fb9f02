"""The stores that a run learns from, seen as one data set."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from world_model.data import Store
from world_model.data.clip import task_of
from world_model.data.reading import joined_readings
from world_model.pad import CONTROLS, goes_both_ways
from world_model.rewards import MOST_AMOUNTS
from world_model.runtime.errors import InputError
from world_model.training.batches.runs import training_clips

# With fewer frames, a model learns them by heart. It is then shown their mirror images too.
PLENTY_OF_FRAMES = 250_000


class Corpus:
    def __init__(self, paths: Sequence[Path], weights: Sequence[float]) -> None:
        self.stores = [Store(path) for path in paths]
        self.frame_size, self.fps = self.stores[0].frame_size, self.stores[0].fps
        for store in self.stores:
            if store.frame_size != self.frame_size or not math.isclose(store.fps, self.fps):
                raise InputError(
                    f"{store.path} has frames of {store.frame_size} at {store.fps:g} fps, but {self.stores[0].path} "
                    f"has {self.frame_size} at {self.fps:g}: prepare them alike"
                )
        by_store = [[store.clips[clip] for clip in training_clips(store)] for store in self.stores]
        weights = weights or [sum(info.length for info in infos) for infos in by_store]
        self.shares = [weight / sum(weights) for weight in weights]
        self.infos = [info for infos in by_store for info in infos]
        if all(info.length < 2 for info in self.infos):
            raise InputError("Every clip is a single frame, so there is no motion to learn")
        by_share = sorted(zip(self.shares, self.stores, strict=True), key=lambda pair: -pair[0])
        self.reading = joined_readings([store.reading for _, store in by_share])
        self.has_masks = any(info.has_masks for info in self.infos)
        self.has_rewards = any(info.has_rewards for info in self.infos)
        self.has_endings = any(info.terminated is not None for info in self.infos)

    @cached_property
    def is_worth_mirroring(self) -> bool:
        played = (store.read_labels(clip)[0] for store in self.stores for clip in range(len(store)))
        return sum(info.length for info in self.infos) < PLENTY_OF_FRAMES and goes_both_ways(np.concatenate([*played]))

    def labels(self, frames_per_latent: int) -> tuple[Counter[float], tuple[str, ...]]:
        """How many steps paid each amount other than 0, and the controls that were ever labelled."""
        amounts: Counter[float] = Counter()
        labelled = np.zeros(len(CONTROLS), bool)
        for store in self.stores:
            for clip, info in enumerate(store.clips):
                if info.has_rewards or not labelled.all():
                    _, known, rewards = store.read_labels(clip)
                    paid = np.add.reduceat(rewards, np.arange(0, len(rewards), frames_per_latent))
                    # Beyond a few amounts only the extremes matter, so continuous rewards take no memory.
                    amounts.update(paid[paid != 0].astype(float).round(6).tolist())
                    if len(amounts) > 2 * MOST_AMOUNTS:
                        kept = sorted(amounts)
                        amounts = Counter({one: amounts[one] for one in (*kept[:MOST_AMOUNTS], kept[-1])})
                    labelled |= known.any(0)
        return amounts, tuple(name for name, seen in zip(CONTROLS, labelled, strict=True) if seen)

    def require_multiples_of(self, pixels: int) -> None:
        if any(side % pixels for side in self.frame_size):
            raise InputError(f"Frame sides must be multiples of {pixels}, but the store's are {self.frame_size}")

    def require_a_latent_step(self, frames_per_latent: int) -> None:
        if all(info.length <= frames_per_latent for info in self.infos):
            raise InputError(f"This codec needs clips of at least {frames_per_latent + 1} frames, and all are shorter")

    def describe(self) -> dict[str, Any]:
        """For the world's card: how many frames it learned from, of what, and who played them."""
        players: Counter[str] = Counter()
        scenes: Counter[str] = Counter()
        for info in self.infos:
            players[info.player or "unknown"] += info.length
            scenes[task_of(info)] += info.length
        return {
            "frames": scenes.total(),
            "episodes": len(self.infos),
            "players": dict(players.most_common()),
            "scenes": dict(scenes.most_common()),
        }

    def best_reward_per_step(self) -> float | None:
        """Over any minute of the footage."""
        best, steps = None, max(1, round(60 * self.fps))
        for store in self.stores:
            if paid := [store.read_labels(clip)[2] for clip, info in enumerate(store.clips) if info.has_rewards]:
                totals = np.append(0, np.concatenate(paid).cumsum(dtype=np.float64))
                span = min(steps, len(totals) - 1)
                best = max(best or 0.0, float((totals[span:] - totals[:-span]).max() / span))
        return best
