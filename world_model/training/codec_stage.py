"""Training the frame codec."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world_model import randomness
from world_model.data import Store
from world_model.graphs import fused
from world_model.model.codec import FrameCodec
from world_model.training.loop import Stage
from world_model.training.optimizers import make_optimizers
from world_model.training.presets import Preset
from world_model.training.reading import Run, read_groups, training_clips

# The decoder and the object head learn to ignore this much error, which the transformer will make.
LATENT_NOISE = 0.25
LEARNING_RATE = 4e-3
POOL_BYTES = {"cuda": 2**32, "cpu": 2**29}
BATCH_PIXELS = {"cuda": 2**20, "cpu": 2**17}
RUN_FRAMES, RUNS_PER_GROUP = 8, 32


class FrameBatch(NamedTuple):
    frames: Tensor  # uint8 (batch, H, W, 3)
    masks: Tensor  # bool (batch, H, W)
    has_mask: Tensor  # bool (batch,)
    keys: Tensor


class CodecObjective(nn.Module):
    def __init__(self, codec: FrameCodec) -> None:
        super().__init__()
        self.codec = codec
        self.forward = fused(self.forward, codec.device)  # type: ignore[method-assign]

    def forward(self, batch: FrameBatch, phase: float) -> dict[str, Tensor]:
        pixels, masks = self.codec.to_pixels(batch.frames), batch.masks[:, None].float()
        exact = self.codec.encoder(pixels)
        level = LATENT_NOISE * randomness.uniform(randomness.derive(batch.keys, 1), 1, 1, 1).sqrt()
        latents = exact + level * randomness.normal(batch.keys, *exact.shape[1:])
        error = self.codec.paint(latents).float() - pixels
        # A distant enemy is a dozen pixels, and matters more than a wall. So it and its surroundings weigh more.
        crowding = F.avg_pool2d(F.avg_pool2d(masks, 5, 1, 2), 5, 1, 2)
        weight = 1 + 8 * F.max_pool2d(masks, 3, 1, 1) * (1.15 - crowding)
        losses = {
            "pixels": (weight * (error.abs() + 2 * error.square())).mean(),
            "edges": (error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()) / 2,
        }
        if self.codec.object_head is not None:
            logits = self.codec.objects(latents[:, :, None]).float()
            labelled = weight * batch.has_mask.view(-1, 1, 1, 1)
            losses["objects"] = 0.5 * F.binary_cross_entropy_with_logits(logits, masks, labelled)
            misplaced = (exact[:, : self.codec.object_channels].float() - _object_map(masks)).square()
            losses["object_map"] = 0.5 * (misplaced * batch.has_mask.view(-1, 1, 1, 1)).mean()
        return losses


def _object_map(masks: Tensor) -> Tensor:
    """What the object channels should hold: (n, 1, H, W) -> (n, 4, H / 8, W / 8), with zero mean and unit variance."""
    # Blurred first, so that a move of one pixel shows. Saturated, so that a far enemy is almost as bright as any.
    cover = F.pixel_unshuffle((2 * F.avg_pool2d(F.avg_pool2d(masks, 5, 1, 2), 4)).tanh(), 2)
    variance, mean = torch.var_mean(cover, (0, 2, 3), keepdim=True)
    return (cover - mean) / (variance + 1e-4).sqrt()


def codec_stage(
    codec: FrameCodec,
    stores: Sequence[Store],
    shares: Sequence[float],
    recipe: Preset,
    seconds: float | None,
    seed: int,
) -> Stage:
    """Trains on a random pool of frames of bounded size, which stays on the device."""
    device, (height, width) = codec.device, stores[0].frame_size
    kind = "cuda" if device.type == "cuda" else "cpu"
    batch_size = max(2, min(BATCH_PIXELS[kind] // (height * width), 4 * recipe.batch_size))
    wanted = min(POOL_BYTES[kind] // (4 * height * width), recipe.codec_steps * batch_size)
    rng = np.random.default_rng(seed)
    parts = [_sample(store, share * wanted, rng, device) for store, share in zip(stores, shares, strict=True)]
    pool = [torch.cat(column) for column in zip(*(group for part in parts for group in part), strict=True)]
    first_keys = randomness.derive(torch.arange(batch_size, device=device), seed << 32)

    def batch(step: int) -> FrameBatch:
        keys = randomness.derive(first_keys, step << 20)
        chosen = keys % len(pool[0])
        return FrameBatch(pool[0][chosen], pool[1][chosen], pool[2][chosen], keys)

    objective = CodecObjective(codec)
    optimizers = make_optimizers(objective, device, muon=True)
    return Stage(
        "codec", objective, objective, optimizers, batch, batch_size, LEARNING_RATE, recipe.codec_steps, seconds
    )


def _sample(store: Store, frames: float, rng: np.random.Generator, device: torch.device) -> list[list[Tensor]]:
    """Groups of [frames, masks, has_mask], about `frames` frames in all."""
    clips = training_clips(store)
    ends = np.cumsum([-(-store.clips[clip].length // RUN_FRAMES) for clip in clips])
    picks = np.sort(rng.choice(ends[-1], int(np.clip(frames / RUN_FRAMES, 1, ends[-1])), replace=False))
    runs = []
    for pick, position in zip(picks, np.searchsorted(ends, picks, side="right"), strict=True):
        start = int(pick - (ends[position - 1] if position else 0)) * RUN_FRAMES
        runs.append(Run(clips[position], start, min(start + RUN_FRAMES, store.clips[clips[position]].length)))
    groups = [runs[first : first + RUNS_PER_GROUP] for first in range(0, len(runs), RUNS_PER_GROUP)]
    sample = []
    for group, arrays in zip(groups, read_groups(store, groups, ("frames", "masks")), strict=True):
        has_mask = torch.tensor([store.clips[run.clip].has_masks for run in group for _ in range(run.start, run.stop)])
        sample.append([part.to(device, copy=True) for part in (arrays["frames"], arrays["masks"], has_mask)])
    return sample
