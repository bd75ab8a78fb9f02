"""Optimiser steps of the bundled preset, from cutting the batch to averaging the weights."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from agents.recording.jobs import RecordSettings, record
from benchmarks.harness import timing
from benchmarks.harness.baselines import Way, computing, ways
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from scope_env import TASKS
from world_model.runtime.graphs import WARM_UP_CALLS
from world_model.training.batches.corpus import Corpus
from world_model.training.loop import Stage, Updater
from world_model.training.monitor import TrainingLog
from world_model.training.parallel import Ranks
from world_model.training.settings import WorldSettings
from world_model.training.stages.export import meaning_of
from world_model.training.stages.origin import borrow_codec
from world_model.training.stages.transformer import WorldTraining

PHASES = ("flow matching", "one-pass energy score, with rollouts")


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    return {way: partial(world_training, way) for way in ways(on_gpu)}


@contextmanager
def training_run(bench: Bench, frames: int) -> Iterator[tuple[Corpus, Stage]]:
    """A new world about to learn from a fresh recording of the real game."""
    tiny = bench.settings.tiny
    with tempfile.TemporaryDirectory() as place:
        store = Path(place, "store")
        record(RecordSettings(store, 200 if tiny else frames, TASKS[:1], workers=1))
        size = {"preset": "tiny", "batch_size": 2} if tiny else {"preset": "bundled"}
        settings = WorldSettings((store,), Path(place, "run"), **size)  # type: ignore[arg-type]
        footage, codec = Corpus([store], ()), borrow_codec(bench.settings.world or "bundled", bench.device)
        training = WorldTraining(
            settings, footage, codec, None, meaning_of(footage, 1, None), Ranks(device=bench.device), TrainingLog(None)
        )
        yield footage, training.stage(None)


def world_training(way: Way, bench: Bench) -> Iterator[Row]:
    """A frame counts once, though the energy score draws it under two noises and also rolls it out."""
    with computing(way), training_run(bench, frames=2000) as (_, stage):
        updater, steps = Updater(stage, Ranks(device=bench.device)), count()
        updater.captures &= way is not Way.EAGER

        def step(phase: float) -> None:
            updater(next(steps), phase, phase)

        for phase in stage.phases:
            step(phase)
        stage.objective.zero_grad()
        bench.wait_for_quiet()
        for name, phase in zip(PHASES, stage.phases, strict=True):
            for _ in range(WARM_UP_CALLS + 1 if updater.captures else 1):
                step(phase)
            rate = timing.calls_per_second(partial(step, phase), bench.device, bench.settings.seconds)
            figures = {"frames/s": rate * stage.frames_per_step, "step ms": 1000 / rate}
            yield Row(name, way, figures | {"memory MB": timing.memory_mb(bench.device)})
            if bench.settings.profile and way is Way.DEFAULT:
                timing.print_profile(f"A step of {name}", partial(step, phase), bench.device, 45)
