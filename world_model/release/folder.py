"""A release folder as a `World`."""

from pathlib import Path

import torch

from world_model.config import WorldConfig
from world_model.model.shards import denoiser_files, read_denoiser
from world_model.model.transformer import ScopeTransformer
from world_model.release.vae import VAE_FILE, read_release_vae
from world_model.runtime.devices import compute_dtype
from world_model.stepping.sampling import shifted_sigmas
from world_model.world import World


def official_config(text_encoder: str | None) -> WorldConfig:
    """The defaults of the official script."""
    return WorldConfig(
        fps=20,
        frame_size=(480, 832),
        sigmas=shifted_sigmas(30),
        clip_frames=81,
        text_guidance=5.0,
        text_encoder=text_encoder,
    )


def is_release(folder: Path) -> bool:
    """True of a partial download too, so that loading it names what is missing."""
    return bool(denoiser_files(folder)) or (folder / VAE_FILE).exists()


def load_release(folder: Path, device: torch.device, dtype: torch.dtype | None = None) -> World:
    """The text encoder stays on disk until a prompt needs it."""
    dtype = dtype or compute_dtype(device)
    codec = read_release_vae(folder / VAE_FILE, dtype).to(device)
    transformer = read_denoiser(ScopeTransformer, folder, device, dtype)
    return World(official_config(str(folder.resolve())), transformer, codec)
