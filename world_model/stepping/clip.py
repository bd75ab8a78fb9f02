"""Steps a bidirectional world: each step samples a short clip that begins at the last frame."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from world_model.model.codec import Codec, latent_shape
from world_model.model.transformer import PATCH, ScopeTransformer
from world_model.runtime import randomness
from world_model.runtime.memory import free_bytes, require_room
from world_model.stepping.interface import Start, Transition, where_rows
from world_model.stepping.sampling import ClipDenoiser

# As far as SCOPE's action window reaches: 16 frames, or 0.8 s, in the release.
LATENTS_PER_STEP = 4
# Token-sized tensors alive at a block's peak without compilation, counting float32 ones twice.
LIVE_ACTIVATIONS = 24
# An upper estimate for Wan's decoder, 14 GiB for a frame of the release. It works on that many pixels at once.
DECODER_BYTES_A_PIXEL, DECODED_AT_ONCE = 37_000, 480 * 832


class ClipStepper:
    """A `Stepper`. Only the last frame carries over from step to step, and rewards and deaths are always 0."""

    capturable = False

    def __init__(
        self, denoiser: ClipDenoiser, codec: Codec, frame_size: tuple[int, int], batch_size: int, new_latents: int
    ) -> None:
        self.codec, self.denoiser, device = codec, denoiser, denoiser.model.device
        self.frames_per_step = codec.frames_per_latent * new_latents
        channels, height, width = latent_shape(codec, frame_size)
        pixels = min(DECODED_AT_ONCE, batch_size * math.prod(frame_size))
        self.makes_room = device.type == "cuda" and free_bytes(device) < DECODER_BYTES_A_PIXEL * pixels
        self.clip_shape = channels, 1 + new_latents, height, width
        self.first_latent = torch.zeros(batch_size, channels, 1, height, width, device=device)
        self.keys = torch.zeros(batch_size, dtype=torch.int64, device=device)

    def reset(self, rows: Tensor, start: Start, keys: Tensor) -> None:
        self.first_latent = where_rows(rows, start.latents[:, :, -1:].float(), self.first_latent)
        self.keys = where_rows(rows, keys, self.keys)

    def other_draw(self, actions: Tensor) -> Tensor:
        noise = randomness.normal(randomness.derive(self.keys, 1), *self.clip_shape)
        return self.denoiser.sample(noise, self.first_latent, actions)[:, :, 1:]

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
        latents = self.denoiser.sample(noise, self.first_latent, actions, on_step)
        frames = self._decode(latents)[:, 1:]
        # A codec that compresses time codes a clip's first frame unlike the later ones, so the last is coded anew.
        last = latents[:, :, -1:] if self.codec.frames_per_latent == 1 else self.codec.encode(frames[:, -1:])
        self.first_latent = last.to(torch.float32, copy=True)
        reward, death = torch.zeros(2, len(frames), device=frames.device)
        return Transition(frames, latents[:, :, 1:], reward, death)

    def _decode(self, latents: Tensor) -> Tensor:
        """On a 24 GB card, Wan's decoder has no room beside the release's blocks, so they wait in host memory."""
        if not self.makes_room:
            return self.codec.decode(latents)
        blocks = self.denoiser.model.blocks.to("cpu")
        try:
            return self.codec.decode(latents)
        finally:
            blocks.to(latents.device)


def require_clip_room(
    model: ScopeTransformer, codec: Codec, frame_size: tuple[int, int], batch_size: int, latent_frames: int
) -> None:
    require_room(batch_size, bytes_per_row(model, codec, frame_size, latent_frames), frame_size, model.device)


def bytes_per_row(model: ScopeTransformer, codec: Codec, frame_size: tuple[int, int], latent_frames: int) -> int:
    """An upper estimate of the memory that each row of a batch adds while a clip is sampled."""
    config = model.config
    channels, height, width = latent_shape(codec, frame_size)
    cells = latent_frames * height * width
    activations = cells // PATCH**2 * (LIVE_ACTIVATIONS * config.dim + 2 * config.ffn_dim)
    pixels = 3 * cells * codec.cell**2 * config.frames_per_latent
    # Noise is drawn through a few 64-bit copies. Frames are held twice, beside those of the last step.
    return int(activations * model.dtype.itemsize + 4 * 8 * channels * cells + 3 * pixels)
