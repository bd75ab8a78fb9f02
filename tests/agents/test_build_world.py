from shlex import split

import gymnasium

from agents.build_world import BuildSettings, build
from agents.policy.files import load_policy
from benchmarks.gpu import TINY_BUILD
from scope_env import TASKS
from world_model.runtime.cli import parse


def test_a_tiny_build_gives_a_world_with_its_card_and_its_clone(tmp_path, monkeypatch):
    monkeypatch.setattr("agents.training.lesson.MOST_STEPS", 2)
    settings = parse(BuildSettings, [*split(TINY_BUILD), "--out", str(tmp_path)])
    folder = build(settings)
    world = gymnasium.make("ScopeFPS-v0", world=folder).unwrapped.world
    assert set(TASKS) <= set(world.tasks) and len(world.card["training"]) == 3 and "by_horizon" in world.card["quality"]
    assert set(TASKS) <= set(world.steadier.config.scenes)
    assert "--preset tiny" in world.card["command"] and str(tmp_path) not in str(world.card)
    assert load_policy(folder / "clone.safetensors")[1]["footage"]["player"] == "middling script"
    built = (folder / "card.json").stat().st_mtime_ns
    assert (build(settings) / "card.json").stat().st_mtime_ns == built
