import json
import os
import time

import pytest
import torch

from benchmarks.harness.job import Row
from benchmarks.harness.results import Results
from benchmarks.harness.runner import Task, run_tasks
from benchmarks.harness.settings import Settings

CPU = torch.device("cpu")


def crashes(bench):
    yield Row("before", "the crash", {"n": 1})
    bench.wait_for_quiet()
    os._exit(3)


def raises(bench):
    raise ImportError("no such extra\nand a second line")


def prepares_slowly(bench):
    time.sleep(0.3)
    yield Row("prepared", "", {"n": 2})
    bench.wait_for_quiet()
    yield Row("timed", "", {"n": 3})


def test_failing_jobs_cost_no_other_rows(tmp_path):
    settings = Settings(out=tmp_path / "run.json", together=2)
    tasks = [Task("test", job.__name__, job) for job in (crashes, raises, prepares_slowly)]
    run_tasks(tasks, settings, CPU, Results(settings, CPU))
    saved = json.loads(settings.out.read_text())
    assert [row["n"] for row in saved["sections"]["test"]] == [1, 2, 3]
    assert saved["failures"] == {
        "test: raises": "ImportError: no such extra",
        "test: crashes": "Its process ended with code 3",
    }
    with pytest.raises(FileExistsError):
        Results(settings, CPU)


def never_ready(bench):
    time.sleep(600)


def test_a_job_that_hangs_is_dropped(tmp_path):
    settings = Settings(out=tmp_path / "run.json", patience=0.2)
    results = Results(settings, CPU)
    run_tasks([Task("test", "hangs", never_ready)], settings, CPU, results)
    assert "--patience" in results.failures["test: hangs"]
