"""Training on several processes. A single process is the same code with one rank and no communication."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from world_model.runtime.errors import InputError

# The other ranks wait while the first one trains a codec or writes a large checkpoint.
PATIENCE = timedelta(hours=6)
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Ranks:
    """This process's place in a run. Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    device: torch.device = CPU

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()

    def broadcast[Value](self, value: Value) -> Value:
        """The first rank's `value`, a small Python object."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0)
        return box[0]

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's `value` in order on the first rank, and nothing on the others."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size if self.is_first else []
        dist.gather_object(value, values or None, dst=0)
        return values

    def mean(self, tensor: Tensor) -> Tensor:
        """The detached mean of `tensor` over the ranks."""
        tensor = whole(tensor.detach())
        if self.size == 1:
            return tensor
        share = tensor.to(self.device) / self.size
        dist.all_reduce(share)
        return share


@contextmanager
def join_ranks(device: torch.device | str) -> Iterator[Ranks]:
    """Join the run that torchrun started, or a process group that already exists. Each rank takes its own GPU."""
    device = torch.device(device)
    if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Ranks(device=device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise InputError(f"More processes were started on this machine than its {torch.cuda.device_count()} GPUs")
        torch.cuda.set_device(device)
    owns_group = not dist.is_initialized()
    if owns_group:
        dist.init_process_group(dist.get_default_backend_for_device(device), timeout=PATIENCE)
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), device)
    finally:
        if owns_group:
            dist.destroy_process_group()


def distribute(
    objective: nn.Module, blocks: Iterable[nn.Module], ranks: Ranks, strategy: Literal["ddp", "fsdp"]
) -> nn.Module:
    """Move `objective` to the rank's device and return the module to call so that gradients are averaged.

    All ranks start from the first one's weights. FSDP shards `blocks` one at a time, so a model on the CPU never has
    to fit on one GPU. It replaces the parameters: build optimisers and moving averages afterwards.
    """
    if strategy not in ("ddp", "fsdp"):
        raise InputError(f"Expected the strategy 'ddp' or 'fsdp', got {strategy!r}")
    if ranks.size == 1:
        return objective.to(ranks.device)
    if strategy == "ddp":
        # A batch without rewards or captions leaves some heads out of the loss.
        return DistributedDataParallel(objective.to(ranks.device), find_unused_parameters=True)
    for tensor in objective.state_dict().values():
        first = tensor.to(ranks.device).contiguous()
        dist.broadcast(first, src=0)
        tensor.copy_(first)
    mesh = init_device_mesh(ranks.device.type, (ranks.size,))
    for module in (*blocks, objective):
        # By default the root stays whole after a pass without gradients, with stand-ins for its parameters.
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    return objective


def accumulating(distributed: nn.Module, more_to_come: bool) -> AbstractContextManager[None]:
    """Wrap a forward and backward pass; skips the exchange of gradients if another pass follows in this step.

    FSDP exchanges them every time, because holding them back would keep a whole model's gradients on each rank.
    """
    skips = more_to_come and isinstance(distributed, DistributedDataParallel)
    return distributed.no_sync() if skips else nullcontext()  # type: ignore[operator]


def whole(tensor: Tensor) -> Tensor:
    """`tensor` itself, or if it is sharded, its parts joined from all ranks."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def gather_weights(weights: Mapping[str, Tensor], ranks: Ranks) -> dict[str, Tensor]:
    """Whole CPU copies of `weights` on the first rank, and nothing on the others."""
    gathered = {}
    for name, tensor in weights.items():
        tensor = whole(tensor.detach())
        if ranks.is_first:
            gathered[name] = tensor.to("cpu", copy=True).contiguous()
    return gathered
