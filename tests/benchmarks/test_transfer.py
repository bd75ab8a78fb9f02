import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from agents.players import BLIND_PATTERNS
from agents.settings import TrainSettings
from benchmarks.transfer import TransferSettings, transfer
from benchmarks.transfer_report import interval
from scope_env import TASKS


def test_all_stages_run_and_none_repeats(tiny_world, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("agents.scoring.dream.EPISODE_STEPS", 5)
    monkeypatch.setattr("agents.games.EPISODE_STEPS", 20)
    monkeypatch.setattr("agents.games.BLIND_PATTERNS", {"sweep": BLIND_PATTERNS["sweep"]})
    monkeypatch.setattr("benchmarks.transfer.SNAPSHOT_SHARES", (0.5,))
    monkeypatch.setattr("benchmarks.transfer.TrainSettings", partial(TrainSettings, envs=3))
    sizes = {"real_steps": 384, "dream_steps": 96, "episodes": 1, "curve_episodes": 1, "device": "cpu"}
    paths = {"world": str(tiny_world), "runs": tmp_path, "results": tmp_path / "transfer.json"}
    settings = TransferSettings(("real", "dream", "score", "report"), (0,), **sizes, **paths)
    transfer(settings)

    results, report = json.loads(settings.results.read_text()), capsys.readouterr().out
    assert [point["steps"] for point in results["real"]["0"]["curve"]] == [192, 384]
    assert [point["steps"] for point in results["dream"]["0"]["curve"]] == [48, 96]
    frames = json.loads((tiny_world / "card.json").read_text())["data"]["frames"]
    score = results["dream"]["0"]["final"][TASKS[0]]["returns"][0]
    assert f"| PPO in the dream | {frames:,} | 1 | {score:.1f} [" in report
    assert "| PPO in the real game | 384 | 1 |" in report and "players" in report
    assert np.asarray(Image.open(tmp_path / "transfer.png")).std() > 0

    transfer(replace(settings, stages=("real", "dream", "score")))
    assert capsys.readouterr().out == ""

    other = shutil.copytree(tiny_world, tmp_path / "other")
    next(other.glob("codec/*.safetensors")).write_bytes(b"other weights")
    with pytest.raises(ValueError, match="another world"):
        transfer(replace(settings, stages=("dream",), world=str(other)))


def test_intervals_count_both_seeds_and_episodes():
    episodes = np.random.default_rng(0).normal(10, 2, (1, 100))
    low, high = interval(episodes)
    assert high - low == pytest.approx(2 * 1.96 * episodes.std() / 10, rel=0.05)
    low, high = interval(episodes + np.array([[-5], [0], [5]]))
    assert low < 7 and high > 13
