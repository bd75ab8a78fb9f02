import pytest

from agents.improve import ImproveSettings, _weights, improve
from world_model import load_world
from world_model.data import Store


def test_a_round_fine_tunes_the_world_on_the_agents_own_play(tmp_path):
    brief = {"task": "health_gathering", "agent_steps": 64, "frames": 1100, "minutes": 1e-4, "batch_size": 1}
    settings = ImproveSettings(tmp_path / "loop", rounds=1, device="cpu", **brief)
    folder = improve(settings)
    before, after = load_world(), load_world(folder)
    assert after.tasks == before.tasks and len(after.card["training"]) == len(before.card["training"]) + 1
    assert all("-policy" in clip.name for clip in Store(settings.out / "round-1" / "recording").clips)
    finished = (folder / "world.json").stat().st_mtime_ns
    assert (improve(settings) / "world.json").stat().st_mtime_ns == finished
    with pytest.raises(FileExistsError, match="--frames 1100, not 300"):
        improve(ImproveSettings(tmp_path / "loop", **brief | {"frames": 300}))


def test_the_agents_recordings_keep_their_share_in_every_round(footage):
    assert _weights((footage, footage), 2) == pytest.approx((0.3, 0.3, 0.2, 0.2))
