"""Training checkpoints: whole tensors in safetensors files, so that any number of ranks can resume from them.

`checkpoint.json` names the subfolder that holds the tensors. It is replaced last, in one rename, so a run killed
while saving keeps its previous checkpoint.
"""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from world_model.runtime.errors import InputError
from world_model.runtime.files import atomic, check_version, read_json, write_json
from world_model.runtime.optimizers import MuonAdam
from world_model.runtime.tensor_files import read_shapes, read_tensors, require_shapes, write_tensors
from world_model.training.parallel import Ranks, gather_weights

FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"
SHARD_BYTES = 2**31  # Bounds the host memory that saving takes.


def save_checkpoint(
    folder: Path,
    model: nn.Module,
    optimizer: MuonAdam,
    ema: Mapping[str, Tensor],
    progress: Mapping[str, Any],
    ranks: Ranks,
) -> None:
    """Replace the checkpoint in `folder`. Called by every rank; `progress` must be JSON.

    Frozen parameters are left out: a resumed run reads them from where the first run did.
    """
    tensors = _weights(model, ema) | _moments(model, optimizer)
    subfolder = folder / f"tensors-{uuid4().hex[:8]}"
    if ranks.is_first:
        _remove_unnamed_tensors(folder)
        subfolder.mkdir(parents=True)
    files: list[str] = []
    for shard in _shards(tensors):
        files.append(f"{len(files):05}.safetensors")
        gathered = gather_weights(shard, ranks)
        if ranks.is_first:
            with atomic(subfolder / files[-1]) as partial:
                write_tensors(gathered, partial)
    if ranks.is_first:
        manifest = {"format_version": FORMAT_VERSION, "tensors": subfolder.name, "files": files, "progress": progress}
        write_json(folder / MANIFEST, manifest)
        _remove_unnamed_tensors(folder)
    ranks.barrier()


@torch.no_grad()
def load_checkpoint(
    folder: Path, model: nn.Module, optimizer: MuonAdam, ema: Mapping[str, Tensor], ranks: Ranks
) -> dict[str, Any] | None:
    """Restore what `save_checkpoint` wrote and return its progress, or None if `folder` holds no checkpoint.

    Tensors that exist are overwritten in place, so CUDA graphs that captured them stay valid.
    """
    manifest = _read_manifest(folder)
    if manifest is None:
        return None
    files = [folder / manifest["tensors"] / name for name in manifest["files"]]
    shapes = read_shapes(files)
    moments = _moments(model, optimizer)
    for moment in moments.values():
        moment.zero_()  # A checkpoint of 0.1.0 has none for a parameter that its run never updated.
    targets = _weights(model, ema) | {name: moment for name, moment in moments.items() if name in shapes}
    require_shapes(shapes, targets, f"The checkpoint in {folder}")
    for name, saved in read_tensors(files):
        target = targets[name]
        if isinstance(target, DTensor):
            saved = distribute_tensor(saved, target.device_mesh, target.placements, src_data_rank=None)
        target.copy_(saved)
    ranks.barrier()
    return dict(manifest["progress"])


def saved_names(folder: Path) -> list[str]:
    """Of the tensors in the checkpoint, if there is one."""
    manifest = _read_manifest(folder)
    return [*read_shapes([folder / manifest["tensors"] / name for name in manifest["files"]])] if manifest else []


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    path = folder / MANIFEST
    if not path.exists():
        return None
    manifest = read_json(path)
    check_version(manifest.get("format_version") if isinstance(manifest, dict) else None, FORMAT_VERSION, path)
    if not manifest.keys() >= {"tensors", "files", "progress"}:
        raise InputError(f"{path} is not a training checkpoint of a world model")
    return manifest


def _remove_unnamed_tensors(folder: Path) -> None:
    """Frees the space of the previous checkpoint, and of any that a kill left half written."""
    manifest = _read_manifest(folder)
    for subfolder in folder.glob("tensors-*"):
        if manifest is None or subfolder.name != manifest["tensors"]:
            shutil.rmtree(subfolder)


def _weights(model: nn.Module, ema: Mapping[str, Tensor]) -> dict[str, Tensor]:
    frozen = {name for name, value in model.named_parameters(remove_duplicate=False) if not value.requires_grad}
    learned = {f"model/{name}": value for name, value in model.state_dict().items() if name not in frozen}
    return learned | {f"ema/{name}": value for name, value in ema.items()}


def _moments(model: nn.Module, optimizer: MuonAdam) -> dict[str, Tensor]:
    optimizer.create_state()
    return {
        f"{'Muon' if parameter in optimizer.matrices else 'AdamW'}/{name}/{key}": value
        for name, parameter in model.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
    }


def _shards(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors.items():
        if size >= SHARD_BYTES:
            yield shard
            shard, size = {}, 0
        shard[name] = tensor
        size += tensor.numel() * tensor.element_size()
    yield shard
