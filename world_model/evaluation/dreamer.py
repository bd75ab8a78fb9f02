"""Dreaming from a reel's moments, in batches, through the one stepping interface."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from world_model.evaluation.reel import Reel
from world_model.evaluation.settings import EvaluateSettings
from world_model.runtime import randomness
from world_model.runtime.graphs import graphed
from world_model.world import World

BATCH_PIXELS = {"cpu": 64 * 64 * 64, "cuda": 1024 * 64 * 64}
# More history than any world's context; `start_from` keeps what it needs.
LEAD_UP = 32
# Capturing a CUDA graph pays only over this many steps.
GRAPH_FROM_STEPS = 100


class Replay(NamedTuple):
    frames: np.ndarray  # uint8 (dreams, kept, H, W, 3)
    masks: np.ndarray | None  # bool (dreams, kept, H, W)
    rewards: np.ndarray  # (dreams, steps)
    deaths: np.ndarray  # (dreams, steps)


def joined(parts: Sequence[Replay]) -> Replay:
    return Replay(*(None if part[0] is None else np.concatenate(part) for part in zip(*parts, strict=True)))  # type: ignore[arg-type]


class Dreamer:
    def __init__(self, world: World, reel: Reel, settings: EvaluateSettings) -> None:
        self.world, self.reel, self.settings = world, reel, settings
        height, width = world.config.frame_size
        pixels = BATCH_PIXELS.get(world.device.type, BATCH_PIXELS["cpu"])
        self.batch_size = settings.batch_size or max(1, pixels // (height * width))
        self.finds_objects = world.codec.object_channels > 0
        probe = world.stepper(1, settings.guidance, settings.prompt)
        self.frames_per_step, self.streams = probe.frames_per_step, probe.capturable

    def dream(self, moments: np.ndarray, actions: np.ndarray, keep: Sequence[int] | np.ndarray) -> Replay:
        """Plays `actions`, (moments, frames, 10), and keeps the frames `keep`, rising, where 1 is the first dreamed.

        A dream's noise depends on its moment alone, so two dreams from one moment differ only through their actions.
        """
        parts = [self._batch(moments[rows], actions[rows], np.asarray(keep, int)) for rows in self._batches(moments)]
        return joined(parts)

    def replay(self, moments: np.ndarray, length: int, keep: Sequence[int] | np.ndarray) -> Replay:
        """Dreams under the actions that were really played."""
        length += -length % self.frames_per_step
        return self.dream(moments, self.reel.actions_around(moments, np.arange(length)), keep)

    def reconstruct(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Real frames, (n, H, W, 3), through the codec alone, and the objects that it finds: a dream's ceiling."""
        pictures, masks = [], []
        for rows in self._batches(frames):
            latents = self.world.codec.encode(self.to_device(frames[rows])[:, None])
            pictures.append(self.world.codec.decode(latents)[:, 0].cpu())
            if self.finds_objects:
                masks.append(self._objects(latents)[:, 0].cpu())
        return torch.cat(pictures).numpy(), torch.cat(masks).numpy() if masks else None

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.world.device)

    def _batches(self, items: np.ndarray) -> Iterator[slice]:
        return (slice(start, start + self.batch_size) for start in range(0, len(items), self.batch_size))

    def _objects(self, latents: Tensor) -> Tensor:
        return self.world.codec.objects(latents) > 0

    def _batch(self, moments: np.ndarray, actions: np.ndarray, keep: np.ndarray) -> Replay:
        world, reel, stride = self.world, self.reel, self.frames_per_step
        config = world.transformer.config
        context = 1 + config.frames_per_latent * (max(config.past_latents, 1) - 1)
        seen = reel.frames[reel.around(moments, np.arange(1 - context, 1))]
        lead_up = reel.actions_around(moments, np.arange(-LEAD_UP, 0))
        stepper = world.stepper(len(moments), self.settings.guidance, self.settings.prompt)
        seed = randomness.derive(torch.tensor(self.settings.seed, device=world.device), 0)
        keys = randomness.derive(self.to_device(moments), seed)
        start = world.start_from(
            self.to_device(seen), self.to_device(lead_up), world.scene_numbers(reel.scenes[moments])
        )
        stepper.reset(torch.ones_like(keys, dtype=torch.bool), start, keys)

        pads = self.to_device(np.pad(actions, ((0, 0), (0, -actions.shape[1] % stride), (0, 0)), mode="edge"))
        long = stepper.capturable and pads.shape[1] >= GRAPH_FROM_STEPS * stride
        step = graphed(stepper.step, world.device) if long else stepper.step
        frames, masks, rewards, deaths = [start.frames[:, None][:, :0]], [], [], []
        for index, pad in enumerate(pads.float().split(stride, 1)):
            transition = step(pad)
            rewards.append(transition.reward)
            deaths.append(transition.death)
            for offset in keep[(keep - 1) // stride == index] - 1 - index * stride:
                frames.append(transition.frames[:, offset : offset + 1])
                if self.finds_objects:
                    masks.append(self._objects(transition.latents)[:, offset : offset + 1])
        found = torch.cat(masks, 1).cpu().numpy() if masks else None
        outcomes = (torch.stack(values, 1).float().cpu().numpy() for values in (rewards, deaths))
        return Replay(torch.cat(frames, 1).cpu().numpy(), found, *outcomes)
