"""The exam: from footage of a stock ViZDoom scenario alone, does `learn.py` give an agent that plays it well?

    python -m benchmarks.exam film learn score report
    python -m benchmarks.exam tune      # where the filmed player stands between random play and its flawless self

Each stage skips what is done. `learn.py` gets the videos, logs and marks, and no option but `--minutes`.
"""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import tyro

from world_model.runtime.cli import run
from world_model.runtime.errors import require_positive
from world_model.runtime.files import read_json, write_json

if TYPE_CHECKING:
    from agents.policy import PadPolicy

Name = Literal["deadly_corridor", "health_gathering_supreme", "predict_position", "take_cover"]
Stage = Literal["tune", "film", "learn", "score", "report"]
SCORING_SEED = 1000
TEMPERATURES = (1.0, 0.5, 0.25)
ROWS = {
    "random": "Random play",
    "blind": "Best blind pattern",
    "recorded": "The recorded player (scripted)",
    "plain_clone": "Best plain clone",
    "weighted_clone": "Best weighted clone",
    "agent": "**`learn.py`**",
}


@dataclass(frozen=True)
class ExamSettings:
    """Films stock scenarios as a user would, runs learn.py on the files, and scores its agent beside the baselines."""

    stages: tyro.conf.Positional[tuple[Stage, ...]] = ("film", "learn", "score", "report")
    games: tuple[Name, ...] = ("deadly_corridor", "health_gathering_supreme", "predict_position", "take_cover")
    minutes: float = 20
    """For learn.py."""
    footage_minutes: float | None = None
    """By default 30, and 100 of take_cover."""
    episodes: int = 50
    runs: Path = Path("runs/exam")
    results: Path = Path(__file__).parent / "results" / "exam.json"

    def __post_init__(self) -> None:
        require_positive(self, "minutes", "footage_minutes", "episodes")


def exam(settings: ExamSettings) -> None:
    from benchmarks.stock.filming import film
    from benchmarks.stock.game import SCENARIOS

    results = read_json(settings.results) if settings.results.exists() else {}
    for name in settings.games:
        footage, out = settings.runs / name / "footage", settings.runs / name / f"learned-in-{settings.minutes:g}"
        minutes = settings.footage_minutes or SCENARIOS[name].minutes
        if "tune" in settings.stages:
            _tune(name, settings.episodes)
        if "film" in settings.stages:
            film(name, footage, minutes)
        if "learn" in settings.stages and not (out / "result.json").exists():
            command = ["-m", "agents.learn", str(footage), "--out", str(out), "--minutes", str(settings.minutes)]
            subprocess.run([sys.executable, *command], check=True)
        if "score" in settings.stages:
            learned = read_json(out / "result.json")
            facts = {key: learned[key] for key in ("world", "steps", "pull", "is_clone", "seconds", "hardware")}
            results[name] = {"minutes": settings.minutes, "footage_minutes": minutes, **facts}
            results[name] |= _score(name, out, settings.episodes)
            write_json(settings.results, results)
    if "report" in settings.stages:
        print(table(results))


def table(results: dict[str, Any]) -> str:
    lines = [["Real-game score [95% interval]", *results], ["---", *["--:"] * len(results)]]
    lines += [[title, *(_interval(game[row]["returns"]) for game in results.values())] for row, title in ROWS.items()]
    lines.append(["The world's verdict", *(game["world"]["verdict"] for game in results.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _interval(returns: list[float]) -> str:
    means = np.random.default_rng(0).choice(returns, (2000, len(returns))).mean(1)
    digits = 2 if np.mean(returns) < 10 else 0
    mean, low, high = (f"{value:,.{digits}f}" for value in (np.mean(returns), *np.quantile(means, (0.025, 0.975))))
    return f"{mean} [{low}, {high}]"


def play(name: str, player: Any, episodes: int) -> list[float]:
    from agents.games import Game
    from agents.scoring.game import episode_seeds, play_in_game
    from benchmarks.stock.game import TICS_A_STEP, StockGame
    from benchmarks.stock.person import Person
    from benchmarks.stock.players import AtTheKeys

    is_person = isinstance(player, Person)
    game = Game(lambda task, labels: StockGame(task, 1 if is_person else TICS_A_STEP, labels), engines=4)
    seeds = episode_seeds(SCORING_SEED, episodes)
    return play_in_game(player if is_person else AtTheKeys(player), game, name, seeds, labels=is_person).returns


def _tune(name: str, episodes: int) -> None:
    from agents.players import RandomPlayer
    from benchmarks.stock.game import SCENARIOS
    from benchmarks.stock.person import Person

    players = RandomPlayer(), Person(name, SCENARIOS[name].flaws), Person(name, 0)
    low, middling, high = (np.mean(play(name, player, episodes)) for player in players)
    print(
        f"{name}: random {low:.2f}, filmed {middling:.2f}, flawless {high:.2f}: "
        f"{(middling - low) / (high - low):.0%} of the way"
    )


def _score(name: str, out: Path, episodes: int) -> dict[str, Any]:
    """The baselines may be picked by the real game, and the agent may not."""
    import torch

    from agents.players import BLIND_PATTERNS, RandomPlayer
    from agents.policy import PolicyPlayer
    from agents.policy.files import load_policy
    from agents.training.cloning import CloneRecipe, clone_footage
    from benchmarks.stock.game import SCENARIOS
    from benchmarks.stock.person import Person
    from benchmarks.stock.players import MORE_PATTERNS
    from world_model.runtime.hub import CLONE_FILE

    def best(players: dict[str, Any]) -> dict[str, Any]:
        played = {title: play(name, player, episodes) for title, player in players.items()}
        means = {title: float(np.mean(returns)) for title, returns in played.items()}
        winner = max(means, key=means.__getitem__)
        return {"returns": played[winner], "best": winner, "means": means}

    def at_each_temperature(clone: "PadPolicy") -> dict[str, Any]:
        copies = {f"temperature {temperature}": clone.on_cpu() for temperature in TEMPERATURES}
        for copy, temperature in zip(copies.values(), TEMPERATURES, strict=True):
            copy.temperature = temperature
        return {title: PolicyPlayer(copy) for title, copy in copies.items()}

    plain = clone_footage([out / "store"], torch.device("cpu"), recipe=replace(CloneRecipe(), favour=0))
    return {
        "random": {"returns": play(name, RandomPlayer(), episodes)},
        "blind": best(BLIND_PATTERNS | MORE_PATTERNS),
        "recorded": {"returns": play(name, Person(name, SCENARIOS[name].flaws), episodes)},
        "plain_clone": best(at_each_temperature(plain)),
        "weighted_clone": best(at_each_temperature(load_policy(out / CLONE_FILE)[0])),
        "agent": {"returns": play(name, PolicyPlayer(out), episodes)},
    }


if __name__ == "__main__":
    run(exam, ExamSettings)
