"""Clocks and memory gauges."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil
import torch

Call = Callable[[], Any]


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def latencies(call: Call, device: torch.device, seconds: float, at_least: int = 3) -> np.ndarray:
    """The seconds that each call takes, waited for one by one."""
    finish(device)
    marks = [time.perf_counter()]
    while len(marks) <= at_least or marks[-1] - marks[0] < seconds:
        call()
        finish(device)
        marks.append(time.perf_counter())
    return np.diff(marks)


def calls_per_second(call: Call, device: torch.device, seconds: float) -> float:
    """The rate of calls that are not waited for one by one, so that the host runs ahead of a GPU as it does in use."""
    count = max(3, round(seconds / latencies(call, device, 0, at_least=1)[0]))
    began = time.perf_counter()
    for _ in range(count):
        call()
    finish(device)
    return count / (time.perf_counter() - began)


def replayable(calls: Sequence[Call], device: torch.device) -> Call:
    """All `calls`, warmed up, as one. On a GPU it is a CUDA graph, since a launch can take longer than a kernel."""

    def run() -> None:
        for call in calls:
            call()

    if device.type != "cuda":
        run()
        return run
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    finish(device)
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


def memory_mb(device: torch.device) -> float:
    """What the process holds now: PyTorch's reservation on a GPU, which covers CUDA graphs, or resident memory."""
    held = torch.cuda.memory_reserved(device) if device.type == "cuda" else psutil.Process().memory_info().rss
    return held / 1e6


def print_profile(title: str, call: Call, device: torch.device, count: int = 25) -> None:
    """Lists the costliest GPU kernels of one call, or on a CPU its costliest operators."""
    on_gpu = device.type == "cuda"
    activity = torch.profiler.ProfilerActivity.CUDA if on_gpu else torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[activity]) as profiler:
        call()
        finish(device)
    costs = [
        (event.key, event.count, (event.self_device_time_total if on_gpu else event.self_cpu_time_total) / 1000)
        for event in profiler.key_averages()
    ]
    print(f"{title}: {sum(cost[2] for cost in costs):.2f} ms in all")
    for name, calls, milliseconds in sorted(costs, key=lambda cost: -cost[2])[:count]:
        print(f"{milliseconds:9.3f} ms {calls:5d}x {name[:100]}", flush=True)
