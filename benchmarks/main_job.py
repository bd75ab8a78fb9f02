"""The bundled job as a user runs it: its wall time with scoring, and its real score beside the best clone's.

    python -m benchmarks.main_job

Each run is skipped once it is in the results. Keep the machine quiet meanwhile, since the runs are timed.
"""

import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tyro

from scope_env import EPISODE_STEPS, TASKS
from world_model.runtime.cli import run
from world_model.runtime.files import read_json, write_json

Part = Literal["seeds", "plain", "all", "clones"]
KEPT = ("real_return", "real_standard_error", "clone_return", "dream_return", "random_return", "blind_return")


@dataclass(frozen=True)
class MainJobSettings:
    """Runs train_ppo.py on several seeds, without its clone, and on all tasks; and scores clones of its footage."""

    parts: tyro.conf.Positional[tuple[Part, ...]] = ("seeds", "plain", "all", "clones")
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    runs: Path = Path("runs/main-job")
    results: Path = Path(__file__).parent / "results" / "main_job.json"


def measure(settings: MainJobSettings) -> None:
    commands = {"seeds": [f"--seed {seed}" for seed in settings.seeds], "plain": ["--plain"], "all": ["--task all"]}
    for part in settings.parts:
        for name in commands.get(part, ["clones"]):
            results = read_json(settings.results) if settings.results.exists() else {}
            if name not in results:
                figures = _clones(settings.runs) if part == "clones" else _train(name, settings.runs)
                write_json(settings.results, results | {name: figures})
    print(settings.results.read_text(encoding="utf-8"))


def _train(options: str, runs: Path) -> dict[str, Any]:
    out, began = runs / options.strip("-").replace(" ", "-"), time.monotonic()
    subprocess.run([sys.executable, "-m", "agents.train_ppo", *options.split(), "--out", str(out)], check=True)
    seconds, result = round(time.monotonic() - began), read_json(out / "result.json")
    tasks = {
        task: {name: figures[name] for name in KEPT if name in figures} for task, figures in result["tasks"].items()
    }
    return {"wall_seconds": seconds, "steps": result["steps"], "hardware": result["hardware"], "tasks": tasks}


def _clones(runs: Path) -> dict[str, Any]:
    """The shipped clone and a plain one of its footage, on seed 0's episodes of the default task."""
    import torch

    from agents.games import bundled_game
    from agents.policy import PolicyPlayer
    from agents.policy.files import load_policy
    from agents.recording import RecordSettings, record
    from agents.scoring.game import episode_seeds, play_in_game
    from agents.training.cloning import CloneRecipe, clone_footage
    from benchmarks.exam import TEMPERATURES
    from world_model.runtime.hub import BUNDLED, CLONE_FILE

    shipped, notes = load_policy(BUNDLED / CLONE_FILE)
    store = record(RecordSettings(runs / "middling", notes["footage"]["frames"], TASKS, player="middling"))
    plain = clone_footage([store.path], torch.device("cpu"), recipe=replace(CloneRecipe(), favour=0))
    episodes = [index for index, info in enumerate(store.clips) if info.scene == TASKS[0] and info.length > 1]
    whole = [index for index in episodes if store.clips[index].terminated or store.clips[index].length == EPISODE_STEPS]
    figures = {"recorded player": sum(float(store.read_labels(index)[2].sum()) for index in whole) / len(whole)}
    for name, clone in (("weighted", shipped), ("plain", plain)):
        for clone.temperature in TEMPERATURES:
            played = play_in_game(PolicyPlayer(clone), bundled_game(), TASKS[0], episode_seeds(0, 32))
            figures[f"{name} at temperature {clone.temperature}"] = played.mean
    return figures


if __name__ == "__main__":
    run(measure, MainJobSettings)
