"""Policies and checkpoints on disk: one safetensors file whose header holds versioned JSON. Nothing is pickled."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from agents.policy.network import PadPolicy, blank_policy
from world_model.data.reading import Habitat, Reading
from world_model.runtime.errors import InputError
from world_model.runtime.files import atomic, check_version
from world_model.runtime.folders import portable, restored
from world_model.runtime.tensor_files import read_shapes, read_tensors, require_shapes

# Version 2 brought levels in place of Gaussian sticks, the memory, the habitat, and paths relative to the file.
FORMAT_VERSION = 2
POLICY_FILE = "policy.safetensors"


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, **portable(notes, path.parent)})
    with atomic(path) as partial:
        partial.write_bytes(save({name: tensor.detach().cpu() for name, tensor in tensors.items()}, {kind: header}))


@torch.no_grad()
def load_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Fills `tensors` in place from the file, and returns its notes."""
    shapes = read_shapes([path])
    with safe_open(path, "pt") as file:
        try:
            notes = dict(json.loads((file.metadata() or {})[kind]))
        except (KeyError, ValueError, TypeError):
            raise InputError(f"{path} is not a ScopeFPS {kind}") from None
    check_version(notes.pop("format_version", None), FORMAT_VERSION, path)
    require_shapes(shapes, tensors, str(path))
    for name, stored in read_tensors([path]):
        tensors[name].copy_(stored)
    return notes


def is_gaussian(path: Path) -> bool:
    """Of a policy or a checkpoint."""
    return "log_std" in read_shapes([path])


def policy_file(source: str | Path) -> Path:
    return Path(source) / POLICY_FILE if Path(source).is_dir() else Path(source)


def save_policy(policy: PadPolicy, path: Path, notes: Mapping[str, Any]) -> None:
    own = {"habitat": asdict(policy.habitat), "temperature": policy.temperature}
    save_tensors(path, "policy", policy.weights(), own | dict(notes))


def load_policy(source: str | Path) -> tuple[PadPolicy, dict[str, Any]]:
    """The policy in a run folder or a weights file, on the CPU, with the notes that were saved with it."""
    policy = blank_policy(is_gaussian(path := policy_file(source)))
    notes = load_tensors(path, "policy", policy.weights())
    if habitat := notes.pop("habitat", None):
        policy.habitat = Habitat(Reading.from_json(habitat["reading"]), tuple(habitat["frame_size"]), habitat["fps"])
    policy.temperature = notes.pop("temperature", 1.0)
    dream = notes.get("dream", {})
    dream |= {
        name: restored(dream[name], path.parent) for name in ("world", "goal", "image", "reward") if name in dream
    }
    return policy, notes
