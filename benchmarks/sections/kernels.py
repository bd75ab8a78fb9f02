"""Each attention kernel beside its twin and PyTorch's fused attentions, all with QK-norm and RoPE included."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import timing
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from benchmarks.sections import library_attention
from world_model import kernels
from world_model.kernels import twins
from world_model.model.positions import rotation
from world_model.runtime.devices import compute_dtype

EPS = 1e-6
INPUT_SETS = 3  # taken in turn, so that a call never finds its input in the GPU's cache
ROUNDS = 4  # in one replay, to outweigh the wait for it
MAX_FLEX_HEADS = 65_535  # over the batch: FlexAttention's decoding kernel cannot be launched for more


class Case(NamedTuple):
    batch: int
    frames: int  # 1 is a step over the cache
    places: int
    heads: int
    head_size: int
    window: int | None
    shared: bool = False  # all places have the same keys and values
    over_time: bool = True

    @property
    def function(self) -> str:
        return "cached_attention" if self.frames == 1 else "short_attention"


CASES = {
    "bundled, over time": Case(256, 16, 16, 4, 64, 8),
    "bundled, buttons": Case(256, 16, 16, 4, 64, 8, shared=True),
    "bundled, within a frame": Case(256, 16, 16, 4, 64, None, over_time=False),
    "bundled, step": Case(4096, 1, 16, 4, 64, 8),
    "bundled, button step": Case(4096, 1, 16, 4, 64, 8, shared=True),
    "release, over time": Case(1, 21, 390, 24, 128, None),
    "release, buttons": Case(1, 21, 390, 24, 128, None, shared=True),
    "release, step": Case(8, 1, 390, 24, 128, 8),
}


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    if on_gpu:
        return {name: partial(compare, name, case) for name, case in CASES.items()}
    return {"twins": twins_on_cpu}


def arguments(case: Case, device: torch.device) -> list[Any]:
    """Random inputs, laid out as a block has them."""
    width, dtype = case.heads * case.head_size, compute_dtype(device)
    q, k, v = (
        torch.randn(case.batch, case.frames, places, width, dtype=dtype, device=device)
        for places in (case.places, *[1 if case.shared else case.places] * 2)
    )
    weights = torch.rand(2, width, device=device).add(0.5).unbind()
    if case.frames == 1:
        assert case.window is not None
        age = torch.randint(case.window, 500, (case.batch,), device=device)
        cache = kernels.new_cache(case.batch, k.shape[2], case.window, case.heads, q[0, 0, 0]).normal_()
        return [q[:, 0], k[:, 0], v[:, 0], *weights, rotation(age, case.head_size), case.heads, cache, age, EPS]
    if case.over_time:
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    turns = rotation(torch.arange(q.shape[2], device=device), case.head_size)
    return [q, k, v, *weights, turns, case.heads, case.window, EPS]


def least_bytes(inputs: list[Any], backward: bool) -> int:
    """Each input read once and each output written once."""
    q, k = inputs[0].nbytes, inputs[1].nbytes
    if isinstance(inputs[7], Tensor):
        return 2 * q + 2 * k + inputs[7].nbytes
    return 5 * q + 6 * k if backward else 2 * q + 2 * k


def one_call(function: Callable[..., Tensor], inputs: list[Any], backward: bool) -> timing.Call:
    if not backward:
        return partial(function, *inputs)
    leaves, grad = [x.detach().requires_grad_() for x in inputs[:5]], torch.randn_like(inputs[0])
    return lambda: torch.autograd.grad(function(*leaves, *inputs[5:]), leaves, grad)


def prepare(function: Callable[..., Tensor], inputs: list[list[Any]], backward: bool) -> Callable[[float], float]:
    """Compiles and warms up. The result gives one call's median seconds, measured for as long as it is told."""
    device = inputs[0][0].device
    calls = [one_call(function, one, backward) for one in inputs] * (ROUNDS if device.type == "cuda" else 1)
    replay = timing.replayable(calls, device)
    return lambda seconds: float(np.median(timing.latencies(replay, device, seconds))) / len(calls)


def variants(case: Case) -> dict[str, Callable[..., Tensor]]:
    def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return torch.compile(function, dynamic=False, fullgraph=True)

    library = getattr(library_attention, case.function)
    found = {
        "Triton": compiled(getattr(kernels, case.function)),
        "eager twin": getattr(twins, case.function),
        "compiled SDPA": compiled(partial(library, library_attention.sdpa)),
    }
    if case.frames > 1 or case.shared or case.batch * case.places * case.heads <= MAX_FLEX_HEADS:
        found["compiled FlexAttention"] = compiled(partial(library, library_attention.flex))
    return found


def compare(name: str, case: Case, bench: Bench) -> Iterator[Row]:
    inputs = [arguments(case, bench.device) for _ in range(INPUT_SETS)]
    passes = (False,) if case.frames == 1 else (False, True)
    functions = variants(case)
    for function in functions.values():
        for backward in passes:
            one_call(function, inputs[0], backward)()
    bench.wait_for_quiet()
    for backward in passes:
        for variant, function in functions.items():
            seconds = prepare(function, inputs, backward)(bench.settings.seconds / 20)
            figures = {"µs": seconds * 1e6, "useful GB/s": least_bytes(inputs[0], backward) / seconds / 1e9}
            yield Row(name + (", forward and backward" if backward else ""), variant, figures)


def twins_on_cpu(bench: Bench) -> Iterator[Row]:
    """The CPU path beside the library's attention, at the shapes of a step of 64 envs."""
    cases = {
        "64 envs, step": CASES["bundled, step"]._replace(batch=64),
        "64 envs, button step": CASES["bundled, button step"]._replace(batch=64),
    }
    bench.wait_for_quiet()
    for name, case in cases.items():
        inputs = [arguments(case, bench.device)]
        library = partial(getattr(library_attention, case.function), library_attention.sdpa)
        for variant, function in (("CPU path", getattr(kernels, case.function)), ("eager SDPA", library)):
            yield Row(name, variant, {"µs": prepare(function, inputs, False)(bench.settings.seconds / 4) * 1e6})
