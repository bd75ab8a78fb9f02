import time
from functools import partial

import pytest
import torch
from PIL import Image

from benchmarks.harness import timing
from benchmarks.harness.job import Bench, Row
from benchmarks.harness.plot import draw, kernel_leads
from benchmarks.harness.results import Results
from benchmarks.harness.settings import Settings
from benchmarks.sections import env, kernels, library_attention, memory, ppo, release
from world_model.kernels import twins

CPU = torch.device("cpu")


@pytest.mark.parametrize("section", [env, memory, ppo, release], ids=lambda section: section.__name__)
def test_sections_give_finite_figures_that_can_be_shown(section, tiny_world, tmp_path, capsys):
    settings = Settings(
        world=str(tiny_world), out=tmp_path / "run.json", seconds=0.01, envs=(1,), long_run=5, tiny=True
    )
    results, name = Results(settings, CPU), section.__name__.split(".")[-1]
    for title, job in section.jobs(settings, on_gpu=False).items():
        for row in () if title == "start" else job(Bench(settings, CPU, lambda: None)):
            assert row.figures and torch.tensor(list(row.figures.values())).isfinite().all()
            results.add(name, row)
    capsys.readouterr()
    results.show()
    shown = capsys.readouterr().out
    assert all(row.variant in shown for row in results.rows[name])
    draw(results, tmp_path / "run.png")
    assert Image.open(tmp_path / "run.png").width > 400 if section is env else not (tmp_path / "run.png").exists()


@pytest.mark.parametrize("name", kernels.CASES)
def test_the_library_baseline_computes_what_the_kernels_do(name):
    case = kernels.CASES[name]._replace(batch=2, places=3, heads=2, head_size=16)
    inputs = [x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in kernels.arguments(case, CPU)]
    baseline = partial(getattr(library_attention, case.function), library_attention.sdpa)
    # The baseline goes first, so that it has to write the cache itself.
    torch.testing.assert_close(baseline(*inputs), getattr(twins, case.function)(*inputs))


def test_a_kernel_is_held_against_its_fastest_baseline():
    times = {"Triton": 10, "eager twin": 50, "compiled SDPA": 40, "compiled FlexAttention": 25}
    assert kernel_leads([Row("case", variant, {"µs": time}) for variant, time in times.items()]) == {"case": 2.5}


def test_latencies_are_of_single_calls(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def call():
        now[0] += 0.25

    assert timing.latencies(call, CPU, seconds=2).tolist() == [0.25] * 8
    assert timing.calls_per_second(call, CPU, seconds=2) == 4
