"""Policies and checkpoints on disk: one safetensors file whose header holds versioned JSON. Nothing is pickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from world_model.files import atomic, check_version

FORMAT_VERSION = 1


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, **notes}, default=str)
    with atomic(path) as partial:
        partial.write_bytes(save({name: tensor.detach().cpu() for name, tensor in tensors.items()}, {kind: header}))


def read_tensors_into(path: Path, kind: str, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Fills `tensors` in place from the file, and returns its notes."""
    if not path.is_file():
        raise FileNotFoundError(f"No {kind} at {path}")
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get(kind, "{}"))
            found = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a mapping)
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    if not notes:
        raise ValueError(f"{path} is not a ScopeFPS {kind}")
    check_version(notes.pop("format_version", None), FORMAT_VERSION, path)
    for name, tensor in tensors.items():
        if name not in found or found[name].shape != tensor.shape:
            raise ValueError(f"{path} does not fit the network: it lacks {name} of shape {tuple(tensor.shape)}")
        with torch.no_grad():
            tensor.copy_(found[name])
    return notes
