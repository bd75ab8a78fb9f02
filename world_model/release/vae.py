"""Wan's video VAE as a codec, and the release's file of it."""

from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor

from world_model.model.codec import NO_OBJECTS
from world_model.runtime.errors import InputError
from world_model.runtime.foreign_weights import adopt, read_pth, shape_of

VAE_FILE = "Wan2.2_VAE.pth"
TILE = (480, 832)  # Larger frames are coded in overlapping tiles, which bounds the memory.

# fmt: off
LATENTS_MEAN = (
    -0.2289, -0.0052, -0.1323, -0.2339, -0.2799, 0.0174, 0.1838, 0.1557, -0.1382, 0.0542, 0.2813, 0.0891,
    0.1570, -0.0098, 0.0375, -0.1825, -0.2246, -0.1207, -0.0698, 0.5109, 0.2665, -0.2108, -0.2158, 0.2502,
    -0.2055, -0.0322, 0.1109, 0.1567, -0.0729, 0.0899, -0.2799, -0.1230, -0.0313, -0.1649, 0.0117, 0.0723,
    -0.2839, -0.2083, -0.0520, 0.3748, 0.0152, 0.1957, 0.1433, -0.2944, 0.3573, -0.0548, -0.1681, -0.0667,
)
LATENTS_STD = (
    0.4765, 1.0364, 0.4514, 1.1677, 0.5313, 0.4990, 0.4818, 0.5013, 0.8158, 1.0344, 0.5894, 1.0901,
    0.6885, 0.6165, 0.8454, 0.4978, 0.5759, 0.3523, 0.7135, 0.6804, 0.5833, 1.4146, 0.8986, 0.5659,
    0.7069, 0.5338, 0.4889, 0.4917, 0.4069, 0.4999, 0.6866, 0.4093, 0.5709, 0.6065, 0.6415, 0.4944,
    0.5726, 1.2042, 0.5458, 1.6887, 0.3971, 1.0600, 0.3943, 0.5537, 0.5444, 0.4089, 0.7468, 0.7744,
)
# fmt: on

# Diffusers' own converter knows only Wan2.1's layout.
RENAMES = (
    (r"^conv1\.", "quant_conv."),
    (r"^conv2\.", "post_quant_conv."),
    (r"coder\.conv1\.", "coder.conv_in."),
    (r"\.head\.0\.", ".norm_out."),
    (r"\.head\.2\.", ".conv_out."),
    (r"\.middle\.0\.", ".mid_block.resnets.0."),
    (r"\.middle\.1\.", ".mid_block.attentions.0."),
    (r"\.middle\.2\.", ".mid_block.resnets.1."),
    (r"\.(down|up)samples\.(\d+)\.\1samples\.\d+\.(resample|time_conv)", r".\1_blocks.\2.\1sampler.\3"),
    (r"\.(down|up)samples\.(\d+)\.\1samples\.", r".\1_blocks.\2.resnets."),
    (r"\.residual\.0\.", ".norm1."),
    (r"\.residual\.2\.", ".conv1."),
    (r"\.residual\.3\.", ".norm2."),
    (r"\.residual\.6\.", ".conv2."),
    (r"\.shortcut\.", ".conv_shortcut."),
    (r"^", "vae."),
)


class WanCodec(ModelMixin, ConfigMixin):
    """A `Codec` whose first latent frame holds one picture, and each later one four.

    Args:
        vae_config: the other arguments of diffusers' `AutoencoderKLWan`.
    """

    @register_to_config
    def __init__(self, latent_channels: int, vae_config: dict[str, Any]) -> None:
        super().__init__()
        self.vae = AutoencoderKLWan(z_dim=latent_channels, **vae_config)
        self.vae.enable_tiling(*TILE, TILE[0] // 2, TILE[1] // 2)
        self._statistics_on: dict[torch.device, Tensor] = {}
        self.cell: int = self.vae.config.scale_factor_spatial
        self.token, self.object_channels, self.learns = 2 * self.cell, 0, False
        self.frames_per_latent: int = self.vae.config.scale_factor_temporal

    def objects(self, latents: Tensor) -> Tensor:
        raise InputError(NO_OBJECTS)

    @torch.no_grad()
    def encode(self, frames: Tensor) -> Tensor:
        """uint8 (batch, time, H, W, 3) -> the normalised mean of the posterior."""
        mean, std = self._statistics()
        parts = []
        for part in frames.split(_rows_at_once(*frames.shape[2:4])):
            pixels = (part.permute(0, 4, 1, 2, 3) / 127.5 - 1).to(self.dtype).contiguous()
            parts.append((self.vae.encode(pixels).latent_dist.mean - mean) / std)
        return torch.cat(parts).to(self.dtype)

    @torch.compiler.disable  # Its loop over cached frames would take minutes to compile.
    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        mean, std = self._statistics()
        parts = []
        for part in latents.split(_rows_at_once(*(self.cell * side for side in latents.shape[3:]))):
            pixels = self.vae.decode((part * std + mean).to(self.dtype)).sample
            parts.append(pixels.float().add_(1).mul_(127.5).to(torch.uint8).permute(0, 2, 3, 4, 1).contiguous())
        return torch.cat(parts)

    def _statistics(self) -> Tensor:
        """Not a buffer, which would be rounded with the weights. Kept, since a CUDA graph cannot upload it."""
        if self.device not in self._statistics_on:
            values = self.vae.config.latents_mean, self.vae.config.latents_std
            self._statistics_on[self.device] = torch.tensor(values, device=self.device).view(2, -1, 1, 1, 1)
        return self._statistics_on[self.device]


def _rows_at_once(height: int, width: int) -> int:
    """Small frames are batched up to the area of one tile, so a batch needs no more working memory than a tile."""
    return max(1, TILE[0] * TILE[1] // (height * width))


def wan22_codec(encoder_width: int = 160, decoder_width: int = 256) -> WanCodec:
    """Wan2.2's VAE with new weights. The default widths are the release's."""
    layout = {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2}
    statistics = {"latents_mean": list(LATENTS_MEAN), "latents_std": list(LATENTS_STD), "scale_factor_spatial": 16}
    return WanCodec(48, {"base_dim": encoder_width, "decoder_base_dim": decoder_width, **layout, **statistics})


def read_release_vae(path: Path, dtype: torch.dtype) -> WanCodec:
    weights = read_pth(path, RENAMES)
    encoder_width = shape_of(weights, "vae.encoder.conv_in.weight", path)[0]
    decoder_width = shape_of(weights, "vae.decoder.conv_out.weight", path)[1]
    with torch.device("meta"):
        codec = wan22_codec(encoder_width, decoder_width)
    adopt(codec, weights, path, dtype)
    return codec
