"""The real game, which is what a dream has to beat."""

from collections.abc import Iterator
from contextlib import closing

import gymnasium
import torch

from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from benchmarks.sections.env import drive_batch, drive_single, figures, warmed
from world_model.runtime.cores import usable_cores

GAME = "scope_env:ScopeFPSReal-v0"
GAMES_PER_CORE = 4  # so that a core is not left idle by one slow step


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    return {"real game": real_game}


def real_game(bench: Bench) -> Iterator[Row]:
    cpu, seconds, size = torch.device("cpu"), 2 * bench.settings.seconds, GAMES_PER_CORE * usable_cores()
    with gymnasium.make(GAME) as env, closing(gymnasium.make_vec(GAME, size)) as envs:
        single, batch = warmed(drive_single(env)), warmed(drive_batch(envs))
        bench.wait_for_quiet()
        yield Row("real game", "make", figures(single, 1, cpu, seconds))
        yield Row("real game", f"all {usable_cores()} cores", figures(batch, size, cpu, seconds))
