"""FP8 matrix products for inference, through torchao."""

import re

import torch
from torch import nn

from world_model.model.transformer import ScopeTransformer
from world_model.runtime.errors import InputError, MissingExtraError

# The layers that read every token. The rest cost little, or have their matrices taken apart by the model.
PER_TOKEN_LAYER = re.compile(r"((self|mouse)_attn\.[qkvo]|cross_attn\.[qo]|mouse_mlp\.2|keyboard_q_proj|ffn\.[02])$")
FIRST_CAPABILITY = (8, 9)


def quantize_to_fp8(transformer: ScopeTransformer) -> None:
    """Converts the large layers in place, with a scale for each row of weights and of activations."""
    device = transformer.device
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < FIRST_CAPABILITY:
        raise InputError(
            f"FP8 needs an NVIDIA GPU of compute capability 8.9 or later (RTX 40, L40, H100), not {device}"
        )
    _convert_layers(transformer)


def _convert_layers(transformer: ScopeTransformer) -> None:
    try:
        from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_
    except ImportError as error:
        raise MissingExtraError("FP8 needs torchao: install the extra, pip install 'scopefps[fp8]'") from error

    def is_per_token(layer: nn.Module, name: str) -> bool:
        return isinstance(layer, nn.Linear) and PER_TOKEN_LAYER.search(name) is not None

    config = Float8DynamicActivationFloat8WeightConfig(granularity=PerRow(), set_inductor_config=False)
    quantize_(transformer, config, is_per_token)
