"""The project's code with its accelerations taken away."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from unittest import mock

import torch

from world_model import kernels
from world_model.stepping.causal import CausalStepper


class Way(StrEnum):
    DEFAULT = "default"
    COMPILED = "compiled PyTorch"  # with CUDA graphs, and without the Triton kernels
    EAGER = "eager PyTorch"


def ways(on_gpu: bool) -> tuple[Way, ...]:
    """On a CPU the default is eager PyTorch."""
    return tuple(Way) if on_gpu else (Way.DEFAULT,)


@contextmanager
def computing(way: Way) -> Iterator[None]:
    with ExitStack() as stack:
        if way is not Way.DEFAULT:
            stack.enter_context(kernels.twins_only())
        if way is Way.EAGER:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(mock.patch.object(CausalStepper, "capturable", False))
        yield
