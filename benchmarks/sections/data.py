"""Getting frames to the trainer, on one core and from a warm file cache."""

from collections.abc import Iterator
from itertools import count, cycle

import torch

from benchmarks.harness import timing
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from benchmarks.sections.training import training_run


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    return {"loading": loading}


def loading(bench: Bench) -> Iterator[Row]:
    cpu, seconds = torch.device("cpu"), bench.settings.seconds / 2
    with training_run(bench, frames=8000) as (footage, stage):
        store, steps = footage.stores[0], count()
        clips, frames = range(len(store)), sum(info.length for info in store.clips)
        starts = cycle([(clip, start) for start in range(0, 64, 16) for clip in clips])
        read = []

        def read_run() -> None:
            clip, start = next(starts)
            start = min(start, max(0, store.clips[clip].length - 16))
            read.append(len(store.read(clip, start, start + 16)))

        bench.wait_for_quiet()
        passes = timing.latencies(lambda: [len(store.read(clip)) for clip in clips], cpu, seconds, at_least=1)
        yield Row("store", "whole clips", {"frames/s": frames / passes.mean()})
        spent = timing.latencies(read_run, cpu, seconds).sum()
        yield Row("store", "runs of 16 frames", {"frames/s": sum(read) / spent})
        batches = timing.calls_per_second(lambda: stage.batch(next(steps)), cpu, seconds)
        yield Row("latent cache", "training batches", {"frames/s": batches * stage.frames_per_step})
