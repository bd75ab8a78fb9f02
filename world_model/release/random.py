"""Random weights in the release's layout, for measuring time and memory without the download."""

from typing import Any

import torch
from torch import nn

from world_model.model.transformer import ScopeTransformer
from world_model.release.folder import official_config
from world_model.release.vae import wan22_codec
from world_model.stepping.sampling import NEGATIVE_PROMPT
from world_model.world import World


def random_transformer(device: torch.device, dtype: torch.dtype, **config: Any) -> ScopeTransformer:
    """The release's denoiser, or another `config`. Unlike a new model's, its action modules have an effect."""
    with torch.device("meta"):
        return _fill(ScopeTransformer(**config), device, dtype)


def random_release(device: torch.device, dtype: torch.dtype, **config: Any) -> World:
    """The release with its empty and negative prompts embedded already, so that it needs no text encoder."""
    transformer = random_transformer(device, dtype, **config)
    with torch.device("meta"):
        codec = _fill(wan22_codec(), device, dtype)
    prompts = {text: torch.randn(512, transformer.config.text_dim, dtype=dtype) for text in ("", NEGATIVE_PROMPT)}
    return World(official_config(None), transformer, codec, prompts=prompts)


def _fill[Model: nn.Module](model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """Gives a meta model values at a scale that keeps activations near 1, made directly on the device."""
    weights = {name: torch.empty_like(meta, device=device, dtype=dtype) for name, meta in model.state_dict().items()}
    for name, weight in weights.items():
        if name.endswith("bias"):
            weight.normal_(std=0.02)
        elif weight.ndim == 1 or name.endswith("gamma"):
            weight.fill_(1)
        else:
            weight.normal_(std=weight[0].numel() ** -0.5)
    model.load_state_dict(weights, assign=True)
    return model.eval().requires_grad_(False)
