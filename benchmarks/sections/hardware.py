"""The two limits that every other figure can be held against."""

from collections.abc import Iterator

import torch

from benchmarks.harness import timing
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from world_model.runtime.devices import compute_dtype


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    return {"limits": limits}


def limits(bench: Bench) -> Iterator[Row]:
    device, seconds = bench.device, bench.settings.seconds
    side = 128 if bench.settings.tiny else 8192 if bench.on_gpu else 2048
    left, right = torch.randn(2, side, side, device=device, dtype=compute_dtype(device))
    source, target = torch.randn(2, 8, side, side, device=device, dtype=left.dtype)
    torch.mm(left, right)
    bench.wait_for_quiet()
    copies = timing.calls_per_second(lambda: target.copy_(source), device, seconds / 4)
    yield Row("copy", "bytes read and written", {"GB/s": 2 * source.nbytes * copies / 1e9})
    products = timing.calls_per_second(lambda: torch.mm(left, right), device, seconds)
    yield Row("matrix product", f"{side} square, sustained", {"TFLOP/s": 2 * side**3 * products / 1e12})
