"""Pairs of dreams that replay the footage's blind input for long, each beside the real frames of that input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from world_model.data import is_held_out
from world_model.data.clip import task_of
from world_model.model.steadier import Steadier
from world_model.stepping.causal import CausalStepper
from world_model.stepping.interface import Start
from world_model.training.batches.latent_cache import LatentCache
from world_model.world import World

# The pairs take these lengths in turn. The short ones keep single steps true, and the long ones show the drift.
HORIZONS = (1, 1, 12, 50, 500, 500)
PAIRS, BATCH = 48, 96
STEPS_KEPT = 250  # A dream's next frame is much like its last, so batches are drawn from many steps.
FROM_THE_START_SHARE = 0.3


class TwinBatch(NamedTuple):
    drawn: Tensor  # (batch, 2, channels, h, w), before the nudge
    last: Tensor  # the latents before those
    truth: Tensor  # (batch, channels, h, w)
    scene: Tensor  # int64 (batch,)


class Stretch(NamedTuple):
    """The steps of an episode from `start` to `stop`. A frame follows each."""

    records: np.ndarray
    scene: str
    start: int
    stop: int


class Twins:
    """The dreams are nudged by the steadier as it is now, so that it learns from where its own nudges lead."""

    def __init__(self, world: World, steadier: Steadier, caches: Sequence[LatentCache], seed: int) -> None:
        self.world, self.steadier, self.rng = world, steadier, np.random.default_rng(seed)
        self.stretches = [stretch for cache in caches for stretch in _blind_stretches(cache)]
        lengths = np.array([stretch.stop - stretch.start for stretch in self.stretches])
        self.shares = lengths / lengths.sum()
        model, text = world.transformer, world.text()
        self.stepper = CausalStepper(model, world.codec, world.config, 2 * PAIRS, 1, text, False, self._nudge)
        self.rows = [self._draw(row) for row in range(PAIRS)]
        self.kept: list[TwinBatch] = []
        self._restart(np.ones(PAIRS, bool))

    def batch(self, step: int) -> TwinBatch:
        self._advance()
        picks = zip(self.rng.integers(len(self.kept), size=BATCH), self.rng.integers(PAIRS, size=BATCH), strict=True)
        pairs = ([part[row] for part in self.kept[age]] for age, row in picks)
        return TwinBatch(*map(torch.stack, zip(*pairs, strict=True)))

    def _nudge(self, drawn: Tensor, last: Tensor, scene: Tensor) -> Tensor:
        self.seen = drawn.unflatten(0, (-1, 2)), last.to(torch.float32, copy=True).unflatten(0, (-1, 2))
        return self.steadier(drawn, last.float(), scene)

    def _advance(self) -> None:
        death = self.stepper.step(self._gather("actions", [0]).flatten(1, 2)).death.view(-1, 2).cpu().numpy()
        truth = self._gather("latent", [1])[::2, 0]
        self.kept = [*self.kept[1 - STEPS_KEPT :], TwinBatch(*self.seen, truth, self.stepper.scene[::2].clone())]
        self.rows = [row._replace(start=row.start + 1) for row in self.rows]
        # The real frames are of a player who lived that long, so the dreams must be too.
        ended = np.array([row.start == row.stop for row in self.rows]) | (self.rng.random(death.shape) < death).any(1)
        self.rows = [self._draw(index) if ended[index] else row for index, row in enumerate(self.rows)]
        self._restart(ended)

    def _draw(self, row: int) -> Stretch:
        stretch = self.stretches[self.rng.choice(len(self.stretches), p=self.shares)]
        is_whole = self.rng.random() < FROM_THE_START_SHARE and HORIZONS[row % len(HORIZONS)] > 1
        start = stretch.start if is_whole else int(self.rng.integers(stretch.start, stretch.stop))
        return stretch._replace(start=start, stop=min(stretch.stop, start + HORIZONS[row % len(HORIZONS)]))

    def _restart(self, ended: np.ndarray) -> None:
        world, device = self.world, self.world.device
        latents = self._gather("latent", range(1 - world.transformer.config.past_latents, 1)).transpose(1, 2)
        lead_up = range(1 - world.transformer.action_rows, 0)
        is_played = torch.tensor([[row.start + back >= 0 for back in lead_up] for row in self.rows], device=device)
        actions = self._gather("actions", lead_up).flatten(1, 2) * is_played.repeat_interleave(2, 0)[..., None]
        scenes = world.scene_numbers(row.scene for row in self.rows).repeat_interleave(2).to(device)
        rows, keys = (
            torch.from_numpy(x).to(device) for x in (ended.repeat(2), self.rng.integers(2**63, size=2 * PAIRS))
        )
        self.stepper.reset(rows, Start(torch.empty(0), latents, actions, scenes), keys)

    def _gather(self, field: str, offsets: Sequence[int]) -> Tensor:
        """(dreams, offsets, ...) around the present moment of each."""
        values = np.stack([row.records[field][np.maximum(0, row.start + np.array(offsets))] for row in self.rows])
        return torch.from_numpy(values).to(self.world.device).float().repeat_interleave(2, 0)


def _blind_stretches(cache: LatentCache) -> list[Stretch]:
    stretches = []
    for info, first, length in zip(cache.store.clips, cache.firsts, cache.lengths, strict=True):
        if not is_held_out(info):
            records = np.asarray(cache.records[first : first + length])
            edges = np.flatnonzero(np.diff(records["blind"][:-1], prepend=False, append=False)).reshape(-1, 2)
            stretches += [Stretch(records, task_of(info), *edge) for edge in edges.tolist()]
    return stretches
