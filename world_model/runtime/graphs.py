"""Making a step cheap on a GPU: fused kernels, replayed as one CUDA graph. On other devices both are no-ops."""

import functools
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

# The first calls compile, choose cuDNN algorithms and allocate optimiser state, none of which can be captured.
WARM_UP_CALLS = 2
# Each batch size is compiled on its own, and one process may hold envs of many sizes.
SHAPES_PER_FUNCTION = 256


@functools.cache
def triton_obstacle() -> str | None:
    """Why Triton cannot run here, if it cannot. It builds a small C extension for each kernel's launch."""
    if find_spec("triton") is None:
        return "Triton is not installed"
    if not any(map(shutil.which, filter(None, (os.getenv("CC"), "gcc", "clang")))):
        return "Triton needs a C compiler (on Debian and Ubuntu: apt install gcc)"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Triton needs Python.h (on Debian and Ubuntu: apt install python3-dev)"
    return None


def can_compile(device: torch.device) -> bool:
    if device.type == "cuda" and (obstacle := triton_obstacle()):
        _announce(f"{obstacle}, so the GPU runs plain PyTorch, which is several times slower.")
    return device.type == "cuda" and triton_obstacle() is None


def fused[Function: Callable[..., Any]](function: Function, device: torch.device) -> Function:
    """`function` through `torch.compile`, with static shapes, where the device can."""
    if not can_compile(device):
        return function
    _announce("Compiling GPU kernels at the first step. Later runs find them in PyTorch's cache.")
    return cast(Function, torch.compile(function, dynamic=False))


@functools.cache
def _announce(message: str) -> None:
    print(message, file=sys.stderr)


def graphed[Function: Callable[..., Any]](
    function: Function, device: torch.device, generators: Sequence[torch.Generator] = ()
) -> Function:
    """`function` replayed as a CUDA graph. Every call runs it exactly once, and returns fresh tensors.

    It takes tensors of fixed shapes, changes other state only in place, and never reads a value on the host.
    `generators` are the ones that it draws from, besides the default.
    """
    return cast(Function, _Graph(function, device, generators)) if device.type == "cuda" else function


class _Graph:
    def __init__(self, function: Callable[..., Any], device: torch.device, generators: Sequence[torch.Generator]):
        self.function, self.device = function, device
        self.stream = torch.cuda.Stream(device)
        self.graph = torch.cuda.CUDAGraph()
        for generator in generators:
            self.graph.register_generator_state(generator)
        self.calls = 0
        self.inputs: list[Tensor] = []
        self.outputs: Any = None

    def __call__(self, *inputs: Tensor) -> Any:
        with torch.cuda.device(self.device):
            if self.calls == 0:
                self.inputs = [torch.empty_like(given, device=self.device) for given in inputs]
            for static, given in zip(self.inputs, inputs, strict=True):
                static.copy_(given, non_blocking=True)
            if self.calls < WARM_UP_CALLS:
                self._warm_up()
            else:
                if self.calls == WARM_UP_CALLS:
                    self._capture()
                self.graph.replay()
            self.calls += 1
            return tree_map_only(Tensor, lambda output: output.detach().clone(), self.outputs)

    def _warm_up(self) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), torch._dynamo.config.patch(recompile_limit=SHAPES_PER_FUNCTION):
            self.outputs = self.function(*self.inputs)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self) -> None:
        self.outputs = None
        # Thread-local, so that a data loader may keep pinning memory meanwhile.
        with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
            self.outputs = self.function(*self.inputs)
