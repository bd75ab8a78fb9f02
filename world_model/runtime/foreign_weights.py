"""Putting weights from another program's files into a model, strictly and without a second copy."""

import pickle
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from world_model.runtime.errors import InputError
from world_model.runtime.tensor_files import require_shapes

Renames = Iterable[tuple[str, str]]


def rename(name: str, renames: Renames) -> str:
    """`name` after each (regular expression, replacement) in turn."""
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    return name


def read_pth(path: Path, renames: Renames) -> dict[str, Tensor]:
    """The tensors of a PyTorch file under our names, mapped from disk. No code in the file is run."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, OSError) as error:
        raise InputError(f"{path} is damaged, or holds something other than weights") from error
    weights = content.get("model_state", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise InputError(f"{path} holds something other than weights")
    return {rename(name, renames): tensor for name, tensor in weights.items()}


def shape_of(weights: Mapping[str, Tensor], name: str, path: Path) -> torch.Size:
    if name not in weights:
        raise InputError(f"{path} does not fit the model: {name} is missing")
    return weights[name].shape


def adopt(model: nn.Module, weights: Mapping[str, Tensor], source: Path, dtype: torch.dtype | None = None) -> None:
    """Makes `weights` the frozen parameters of `model`, which was built on the meta device."""
    require_shapes({name: tuple(tensor.shape) for name, tensor in weights.items()}, model.state_dict(), str(source))
    model.load_state_dict({name: tensor.to(dtype) for name, tensor in weights.items()}, assign=True)
    model.eval().requires_grad_(False)
