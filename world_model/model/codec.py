"""A small autoencoder between frames and latents, and the interface that it shares with the Wan VAE."""

from typing import Any, Protocol

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn

from world_model.runtime.errors import InputError

NO_OBJECTS = "This codec did not learn from object masks, so it cannot find objects"


class Codec(Protocol):
    """A diffusers model between frames and latents."""

    cell: int  # pixels to a side of one latent cell
    token: int  # and of what the transformer reads as one token
    frames_per_latent: int
    object_channels: int  # how many of the latent's first channels map the objects; without any, `objects` raises
    learns: bool  # from the footage, in a stage before the transformer's

    @property
    def config(self) -> Any: ...

    @property
    def device(self) -> torch.device: ...

    def encode(self, frames: Tensor) -> Tensor:
        """uint8 (batch, time, H, W, 3) -> (batch, channels, 1 + (time - 1) // frames_per_latent, h, w)."""

    def decode(self, latents: Tensor) -> Tensor:
        """The inverse of `encode`."""

    def objects(self, latents: Tensor) -> Tensor:
        """The logits that a pixel shows an object: (batch, channels, time, h, w) -> (batch, time, H, W)."""

    def state_dict(self) -> dict[str, Tensor]: ...

    def to(self, *args: Any) -> Any: ...

    def register_to_config(self, **entries: object) -> None: ...

    def save_pretrained(self, folder: str, /) -> None: ...


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _conv(width, width), _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.silu(self.first(F.silu(x))))


def _conv(channels_in: int, channels_out: int) -> nn.Conv2d:
    return nn.Conv2d(channels_in, channels_out, 3, padding=1)


class FrameCodec(ModelMixin, ConfigMixin):
    """Codes each frame alone. Decoding is paid at every env step, so no layer works at full resolution.

    Args:
        latent_channels: values for each cell of 8x8 pixels. Each channel has zero mean and unit variance.
        fine_width: channels at a quarter of the frame's resolution.
        coarse_width: channels at the latent's resolution.
        finds_objects: make the latent's first four channels a map of the objects, at a quarter of the frame's
            resolution, and add a head that reads their exact mask. Enemies are a few pixels, and a transformer
            keeps hold of them more easily in channels of their own than mixed with the walls.
    """

    cell, token, frames_per_latent, learns = 8, 16, 1, True

    @register_to_config
    def __init__(
        self, latent_channels: int = 12, fine_width: int = 64, coarse_width: int = 96, finds_objects: bool = True
    ) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.PixelUnshuffle(4),
            _conv(48, fine_width),
            Residual(fine_width),
            Residual(fine_width),
            nn.Conv2d(fine_width, coarse_width, 4, stride=2, padding=1),
            Residual(coarse_width),
            Residual(coarse_width),
            nn.Conv2d(coarse_width, latent_channels, 1),
            nn.BatchNorm2d(latent_channels, affine=False),
        )
        self.decoder = nn.Sequential(
            _conv(latent_channels, coarse_width),
            Residual(coarse_width),
            Residual(coarse_width),
            nn.Conv2d(coarse_width, 4 * fine_width, 1),
            nn.PixelShuffle(2),
            Residual(fine_width),
            nn.SiLU(),
            _conv(fine_width, 48),
        )
        self.object_channels, self.object_head = 4 * finds_objects, None
        if finds_objects:
            self.object_head = nn.Sequential(
                _conv(latent_channels, 64), nn.SiLU(), _conv(64, 64), nn.SiLU(), nn.Conv2d(64, self.cell**2, 1)
            )

    def to_pixels(self, frames: Tensor) -> Tensor:
        """uint8 (n, H, W, 3) -> (n, 3, H, W) in [-1, 1]."""
        return (frames.permute(0, 3, 1, 2) / 127.5 - 1).to(next(self.parameters()).dtype)

    def paint(self, latents: Tensor) -> Tensor:
        """(n, channels, h, w) -> pixels (n, 3, H, W), unclamped."""
        return F.pixel_shuffle(self.decoder(latents), 4)

    def encode(self, frames: Tensor) -> Tensor:
        return self.encoder(self.to_pixels(frames.flatten(0, 1))).unflatten(0, frames.shape[:2]).transpose(1, 2)

    def decode(self, latents: Tensor) -> Tensor:
        levels = self.paint(self._images(latents)).float() * 127.5 + 128
        frames = levels.clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()
        return frames.unflatten(0, (len(latents), -1))

    def objects(self, latents: Tensor) -> Tensor:
        if self.object_head is None:
            raise InputError(NO_OBJECTS)
        logits = F.pixel_shuffle(self.object_head(self._images(latents)), self.cell)
        return logits[:, 0].unflatten(0, (len(latents), -1))

    def _images(self, latents: Tensor) -> Tensor:
        images = latents.transpose(1, 2).flatten(0, 1)
        return images.to(next(self.parameters()).dtype).contiguous(memory_format=torch.channels_last)


class PixelCodec(ModelMixin, ConfigMixin):
    """Loses nothing and learns nothing: its latents are the pixels, from -4 to 4. It serves worlds that move frames."""

    cell, token, frames_per_latent, learns, object_channels = 1, 16, 1, False, 0
    LEVELS_A_UNIT = 32

    @register_to_config
    def __init__(self, latent_channels: int = 3) -> None:
        super().__init__()
        # Diffusers finds a model's device through its weights.
        self.grey = nn.Parameter(torch.tensor(128.0), requires_grad=False)

    def encode(self, frames: Tensor) -> Tensor:
        planes = frames.permute(0, 1, 4, 2, 3).contiguous().transpose(1, 2)
        return (planes.to(self.grey.dtype) - self.grey) / self.LEVELS_A_UNIT

    def decode(self, latents: Tensor) -> Tensor:
        levels = (latents.float() * self.LEVELS_A_UNIT + self.grey).round_().clamp_(0, 255)
        return torch.stack(levels.to(torch.uint8).unbind(1), -1)

    def objects(self, latents: Tensor) -> Tensor:
        raise InputError(NO_OBJECTS)


def latent_shape(codec: Codec, frame_size: tuple[int, int]) -> tuple[int, int, int]:
    return codec.config.latent_channels, frame_size[0] // codec.cell, frame_size[1] // codec.cell


def decode_last(codec: Codec, latents: Tensor) -> Tensor:
    """The frames of the last of `latents`: (batch, channels, context, h, w) -> uint8 (batch, time, H, W, 3)."""
    stride = codec.frames_per_latent
    # A codec that compresses time reads a lone latent as a single frame, so it needs the predecessors too.
    return codec.decode(latents[:, :, -1:] if stride == 1 else latents)[:, -stride:]
