"""Evaluation through the real steppers and codecs."""

import json
import sys
from dataclasses import replace

import pytest

from tests.tiny_release import write_release
from world_model import load_world
from world_model.__main__ import main
from world_model.evaluation.run import evaluate
from world_model.evaluation.settings import EvaluateSettings


def test_the_command_is_repeatable_and_works_without_transformers(footage, tiny_world, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    sizes = ["--dreams=4", "--horizon=4", "--moments=16", "--control-dreams=1", "--persistence=8", "--endurance=8"]
    reports = []
    for out in (tmp_path / "first", tmp_path / "second"):
        main(["evaluate", f"--data={footage}", f"--world={tiny_world}", f"--out={out}", "--device=cpu", *sizes])
        reports.append(json.loads((out / "report.json").read_text()) | {"settings": None})
    assert reports[0] == reports[1]
    assert reports[0].keys() >= {"by_horizon", "motion", "controls", "reward", "death", "persistence", "endurance"}
    assert "scopefps[pretrained]" in reports[0]["not_measured"]["DINOv2 distance"]


def test_a_release_is_evaluated_at_its_own_size_and_rate(footage, tmp_path):
    world = load_world(write_release(tmp_path / "release"))
    world.config = replace(world.config, frame_size=(32, 64), sigmas=(1.0,))
    sizes = {"dreams": 2, "horizon": 6, "control_dreams": 0}
    report = evaluate(EvaluateSettings(str(footage), out=tmp_path / "report", dino=None, **sizes), world)
    assert report["data"]["frames"] == 3 * 48
    assert list(report["by_horizon"]["psnr"]["dream"]) == ["1", "2", "4", "6"]
    assert list(report["not_measured"]) == ["Reward and death", "Objects"]
    assert "endurance" not in report


@pytest.mark.gpu
def test_a_gpu_measures_what_a_cpu_does(footage, tiny_world, tmp_path):
    settings = EvaluateSettings(str(footage), str(tiny_world), dino=None, horizon=4, control_dreams=2, endurance=120)
    on_cpu, on_gpu = (evaluate(replace(settings, device=name, out=tmp_path / name)) for name in ("cpu", "cuda"))
    for measure, tolerance in (("psnr", 0.3), ("ssim", 0.02)):
        for name, curve in on_cpu["by_horizon"][measure].items():
            assert on_gpu["by_horizon"][measure][name] == pytest.approx(curve, abs=tolerance)
    brightness = [report["endurance"]["statistics"]["spin"]["brightness"] for report in (on_cpu, on_gpu)]
    assert brightness[1] == pytest.approx(brightness[0], abs=5)
