"""The exam at a tiny size: a stock scenario is filmed, learned from the files alone, and played through inputs."""

import json

from benchmarks.exam import ROWS, ExamSettings, exam
from benchmarks.stock import players
from world_model.data import Store
from world_model.pad import FIRE, RX


def test_a_stock_scenario_goes_from_video_to_a_score(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.exam.TEMPERATURES", (1.0,))
    monkeypatch.setattr("agents.players.BLIND_PATTERNS", {})
    monkeypatch.setattr(players, "MORE_PATTERNS", {"charge": players.MORE_PATTERNS["charge"]})
    monkeypatch.setattr("agents.training.lesson.MOST_STEPS", 2)
    sizes = {"minutes": 0.05, "footage_minutes": 0.5, "episodes": 2, "control_steps": 1}
    sizes |= {"results": tmp_path / "exam.json"}
    exam(ExamSettings(games=("predict_position",), runs=tmp_path, **sizes))
    result, printed = json.loads((tmp_path / "exam.json").read_text())["predict_position"], capsys.readouterr().out
    assert all(len(result[row]["returns"]) == 2 and title in printed for row, title in ROWS.items())
    assert not result["steps"] and result["world"]["verdict"] == "unknown"
    store = Store(next(tmp_path.glob("*/learned*/store")))
    clips = [store.read(index) for index in range(len(store))]
    assert store.reading.columns["left_click"] == "fire" and len(clips) > 5
    assert all(any(clip.actions[:, control].any() for clip in clips) for control in (RX, FIRE))
