import json

import pytest

from benchmarks import gpu
from benchmarks.gpu import Command, GpuSettings, check_all


def test_a_check_that_fails_or_hangs_is_named_and_only_those_run_again(tmp_path, monkeypatch):
    checks = {
        "exam": (Command("timeit -n 1 '__import__(\"time\").sleep(60)'"),),
        "world": (Command("json.tool OUT/absent.json"),),
        "tests": (Command("platform"),),
    }
    monkeypatch.setattr(gpu, "CHECKS", checks)
    settings, out = GpuSettings(tuple(checks), tmp_path / "a b", 0.05, rehearse=True), tmp_path / "a b" / "rehearsal"
    with pytest.raises(SystemExit):
        check_all(settings)
    outcomes = [check["outcome"] for check in json.loads((out / "checks.json").read_text()).values()]
    assert outcomes == ["out of time", "failed", "passed"]
    checks["exam"] = checks["tests"]
    (out / "world" / "absent.json").write_text("1")
    check_all(settings)
    assert len((out / "tests" / "log.txt").read_text().splitlines()) == 1
