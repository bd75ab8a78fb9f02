"""Policies and checkpoints on disk: one safetensors file whose header holds versioned JSON. Nothing is pickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from world_model.runtime.files import atomic, check_version
from world_model.runtime.tensor_files import read_shapes, read_tensors, require_shapes

FORMAT_VERSION = 1


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, **notes}, default=str)
    with atomic(path) as partial:
        partial.write_bytes(save({name: tensor.detach().cpu() for name, tensor in tensors.items()}, {kind: header}))


@torch.no_grad()
def load_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Fills `tensors` in place from the file, and returns its notes."""
    shapes = read_shapes([path])
    with safe_open(path, "pt") as file:
        header = (file.metadata() or {}).get(kind)
    if header is None:
        raise ValueError(f"{path} is not a ScopeFPS {kind}")
    notes = json.loads(header)
    check_version(notes.pop("format_version", None), FORMAT_VERSION, path)
    require_shapes(shapes, tensors, str(path))
    for name, stored in read_tensors([path]):
        tensors[name].copy_(stored)
    return notes
