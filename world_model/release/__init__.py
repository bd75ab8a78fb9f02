"""The released SCOPE model: its denoiser, VAE and text encoder, read from the folder as it is published."""

from world_model.release.denoiser import load_transformer
from world_model.release.folder import is_release, load_release

__all__ = ["is_release", "load_release", "load_transformer"]
