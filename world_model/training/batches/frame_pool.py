"""A random sample of frames that stays on the device, so that training a codec needs the same memory for any data."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from world_model.data import Store
from world_model.runtime import randomness
from world_model.training.batches.corpus import Corpus
from world_model.training.batches.rare_colours import rare_colours
from world_model.training.batches.runs import Run, read_groups, training_clips
from world_model.training.presets import Preset

POOL_BYTES = {"cuda": 2**31, "cpu": 2**29}
BATCH_PIXELS = {"cuda": 2**20, "cpu": 2**17}
RUN_FRAMES, RUNS_PER_GROUP = 8, 32


class FrameBatch(NamedTuple):
    frames: Tensor  # uint8 (batch, H, W, 3)
    masks: Tensor  # bool (batch, H, W)
    has_mask: Tensor  # bool (batch,)
    keys: Tensor


class FramePool:
    def __init__(self, footage: Corpus, recipe: Preset, device: torch.device, seed: int) -> None:
        stores, shares, self.mirrors = footage.stores, footage.shares, footage.is_worth_mirroring
        (height, width), kind = stores[0].frame_size, "cuda" if device.type == "cuda" else "cpu"
        self.batch_size = max(2, min(BATCH_PIXELS[kind] // (height * width), 4 * recipe.batch_size))
        wanted = min(POOL_BYTES[kind] // (4 * height * width), recipe.codec_steps * self.batch_size)
        rng = np.random.default_rng(seed)
        runs = [_choose_runs(store, share * wanted, rng) for store, share in zip(stores, shares, strict=True)]
        labelled = [
            store.clips[run.clip].has_masks
            for store, own in zip(stores, runs, strict=True)
            for run in own
            for _ in range(run.start, run.stop)
        ]
        # Filled in place: joining the parts would take twice the memory.
        self.has_mask, filled = torch.tensor(labelled, device=device), 0
        self.frames = torch.empty(len(labelled), height, width, 3, dtype=torch.uint8, device=device)
        self.masks = torch.empty(len(labelled), height, width, dtype=torch.bool, device=device)
        for store, own in zip(stores, runs, strict=True):
            groups = [own[first : first + RUNS_PER_GROUP] for first in range(0, len(own), RUNS_PER_GROUP)]
            for arrays in read_groups(store, groups, ("frames", "masks")):
                rows = slice(filled, filled := filled + len(arrays["frames"]))
                self.frames[rows], self.masks[rows] = arrays["frames"], arrays["masks"]
        if not footage.has_masks:
            self.masks, self.has_mask = rare_colours(self.frames), ~self.has_mask
        self.keys = torch.from_numpy(rng.integers(2**63, size=self.batch_size)).to(device)

    def batch(self, step: int) -> FrameBatch:
        keys = randomness.derive(self.keys, step)
        chosen = keys % len(self.frames)
        batch = FrameBatch(self.frames[chosen], self.masks[chosen], self.has_mask[chosen], keys)
        for pictures in (batch.frames, batch.masks) if self.mirrors else ():
            pictures[::2] = pictures[::2].flip(2)
        return batch


def _choose_runs(store: Store, frames: float, rng: np.random.Generator) -> list[Run]:
    """About `frames` frames in all."""
    clips = training_clips(store)
    ends = np.cumsum([-(-store.clips[clip].length // RUN_FRAMES) for clip in clips])
    picks = np.sort(rng.choice(ends[-1], int(np.clip(frames / RUN_FRAMES, 1, ends[-1])), replace=False))
    runs = []
    for pick, position in zip(picks, np.searchsorted(ends, picks, side="right"), strict=True):
        start = int(pick - (ends[position - 1] if position else 0)) * RUN_FRAMES
        runs.append(Run(clips[position], start, min(start + RUN_FRAMES, store.clips[clips[position]].length)))
    return runs
