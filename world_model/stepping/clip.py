"""Steps a bidirectional world: each step samples a short clip that begins at the last frame."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from world_model.model.transformer import PATCH
from world_model.runtime import randomness
from world_model.runtime.memory import require_room
from world_model.stepping.interface import Start, Transition, where_rows
from world_model.stepping.sampling import ClipSampler

if TYPE_CHECKING:
    from world_model.world import World

# As far as SCOPE's action window reaches: 16 frames, or 0.8 s, in the release.
LATENTS_PER_STEP = 4
# Token-sized tensors alive at a block's peak without compilation, counting float32 ones twice.
LIVE_ACTIVATIONS = 24


class ClipStepper:
    """A `Stepper`. Only the last frame carries over from step to step, and rewards and deaths are always 0."""

    capturable = False

    def __init__(
        self,
        world: "World",
        batch_size: int,
        guidance: float = 1.0,
        prompt: str | None = None,
        latents_per_step: int = LATENTS_PER_STEP,
    ) -> None:
        stride = world.transformer.config.frames_per_latent
        new_latents = min(latents_per_step, (world.config.clip_frames - 1) // stride)
        require_room(batch_size, bytes_per_row(world, 1 + new_latents), world.config.frame_size, world.device)
        self.codec, self.sampler = world.codec, ClipSampler.of(world, guidance, prompt)
        self.frames_per_step = stride * new_latents
        channels, height, width = world.latent_shape
        self.clip_shape = channels, 1 + new_latents, height, width
        self.first_latent = torch.zeros(batch_size, channels, 1, height, width, device=world.device)
        self.keys = torch.zeros(batch_size, dtype=torch.int64, device=world.device)

    def reset(self, rows: Tensor, start: Start, keys: Tensor) -> None:
        self.first_latent = where_rows(rows, start.latents[:, :, -1:].float(), self.first_latent)
        self.keys = where_rows(rows, keys, self.keys)

    def other_draw(self, actions: Tensor) -> Tensor:
        noise = randomness.normal(randomness.derive(self.keys, 1), *self.clip_shape)
        return self.sampler.sample(noise, self.first_latent, actions)[:, :, 1:]

    def state(self) -> dict[str, Tensor]:
        return {"latents": self.first_latent, "keys": self.keys}

    def step(self, actions: Tensor) -> Transition:
        self.keys = randomness.derive(self.keys, 0)
        return self.step_from_noise(actions, randomness.normal(self.keys, *self.clip_shape))

    @torch.no_grad()
    def step_from_noise(
        self, actions: Tensor, noise: Tensor, on_step: Callable[[Tensor], object] | None = None
    ) -> Transition:
        """`step` with the caller's noise, (batch, *clip_shape). `on_step` is called after each denoising step."""
        latents = self.sampler.sample(noise, self.first_latent, actions, on_step)
        frames = self._decode(latents)[:, 1:]
        # A codec that compresses time codes a clip's first frame unlike the later ones, so the last is coded anew.
        last = latents[:, :, -1:] if self.codec.frames_per_latent == 1 else self.codec.encode(frames[:, -1:])
        self.first_latent = last.to(torch.float32, copy=True)
        reward, death = torch.zeros(2, len(frames), device=frames.device)
        return Transition(frames, latents[:, :, 1:], reward, death)

    def _decode(self, latents: Tensor) -> Tensor:
        """On a 24 GB card, Wan's decoder has no room beside the release's blocks, so they wait in host memory."""
        with suppress(torch.OutOfMemoryError):
            return self.codec.decode(latents)
        blocks = self.sampler.model.blocks.to("cpu")
        try:
            return self.codec.decode(latents)
        finally:
            blocks.to(latents.device)


def bytes_per_row(world: "World", latent_frames: int) -> int:
    """An upper estimate of the memory that each row of a batch adds while a clip is sampled."""
    config = world.transformer.config
    channels, height, width = world.latent_shape
    cells = latent_frames * height * width
    activations = cells // PATCH**2 * (LIVE_ACTIVATIONS * config.dim + 2 * config.ffn_dim)
    pixels = 3 * cells * world.codec.cell**2 * config.frames_per_latent
    # Noise is drawn through a few 64-bit copies. Frames are held twice, beside those of the last step.
    return int(activations * world.transformer.dtype.itemsize + 4 * 8 * channels * cells + 3 * pixels)
