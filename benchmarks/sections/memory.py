"""Whether a long run of the env holds more memory at its end than near its start."""

from collections.abc import Iterator

import torch

from benchmarks.harness import timing
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from benchmarks.sections.env import warmed, with_tensors
from world_model.loading import load_world


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    return {"long run": long_run}


def long_run(bench: Bench) -> Iterator[Row]:
    """Nothing here is timed, so it runs while other jobs compile."""
    steps = bench.settings.long_run or (100_000 if bench.on_gpu else 10_000)
    size = 8 if bench.on_gpu else 1
    driver = warmed(with_tensors(load_world(bench.settings.world, bench.device), size))
    devices = {device.type: device for device in (torch.device("cpu"), bench.device)}
    readings = []
    # The allocators settle in the first hundredth.
    for count in (steps // 100, steps):
        for _ in range(count):
            driver.step()
        timing.finish(bench.device)
        readings.append({name: timing.memory_mb(device) for name, device in devices.items()})
    before, after = readings
    for name in devices:
        found = {"before MB": before[name], "after MB": after[name], "growth MB": after[name] - before[name]}
        yield Row(f"{steps:,} steps of {size} env(s)", name, found)
