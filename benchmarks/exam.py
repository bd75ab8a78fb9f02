"""The exam: from footage of a stock ViZDoom scenario alone, does `learn.py` give an agent that plays it well?

    python -m benchmarks.exam film baselines learn score controls report
    python -m benchmarks.exam tune      # where the filmed player stands between random play and its flawless self

Each stage skips what is done. `learn.py` gets the videos, logs and marks, and no option but `--minutes`.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import tyro

from world_model.runtime.cli import run
from world_model.runtime.errors import require_positive
from world_model.runtime.files import read_json, write_json

if TYPE_CHECKING:
    from agents.policy import PadPolicy

Name = Literal["deadly_corridor", "health_gathering_supreme", "predict_position", "take_cover"]
Stage = Literal["tune", "film", "baselines", "learn", "score", "controls", "report"]
SCORING_SEED = 1000
TEMPERATURES = (1.0, 0.5, 0.25)
ROWS = {
    "random": "Random play",
    "blind": "Best blind pattern",
    "recorded": "The recorded player (scripted)",
    "plain_clone": "Best plain clone",
    "weighted_clone": "Best weighted clone",
    "agent": "**`learn.py`**",
    "studied": "Its studied policy",
    "dreamed": "That after PPO in its world, whatever the verdict",
    "still": "The same in a still world",
}


@dataclass(frozen=True)
class ExamSettings:
    """Films stock scenarios as a user would, runs learn.py on the files, and scores its agent beside the baselines."""

    stages: tyro.conf.Positional[tuple[Stage, ...]] = get_args(Stage)[1:]
    games: tuple[Name, ...] = ("deadly_corridor", "health_gathering_supreme", "predict_position", "take_cover")
    minutes: float = 20
    """For learn.py."""
    footage_minutes: float | None = None
    """By default 30, and 100 of take_cover."""
    episodes: int = 50
    control_steps: int = 40_000
    """Of PPO in the learned and in the still world."""
    runs: Path = Path("runs/exam")
    results: Path = Path(__file__).parent / "results" / "exam.json"

    def __post_init__(self) -> None:
        require_positive(self, "minutes", "footage_minutes", "episodes")


def exam(settings: ExamSettings) -> None:
    from benchmarks.stock.filming import film
    from benchmarks.stock.game import SCENARIOS

    for name in settings.games:
        footage, out = settings.runs / name / "footage", settings.runs / name / f"learned-in-{settings.minutes:g}"
        minutes = settings.footage_minutes or SCENARIOS[name].minutes
        if "tune" in settings.stages:
            _tune(name, settings.episodes)
        if "film" in settings.stages:
            film(name, footage, minutes)
        if "baselines" in settings.stages and "recorded" not in _read(settings).get(name, {}):
            _note(settings, name, _baselines(name, settings.episodes))
        if "learn" in settings.stages and not (out / "result.json").exists():
            command = ["-m", "agents.learn", str(footage), "--out", str(out), "--minutes", str(settings.minutes)]
            subprocess.run([sys.executable, *command], check=True)
        if "score" in settings.stages:
            learned = read_json(out / "result.json")
            facts = {key: learned[key] for key in ("world", "steps", "pull", "seconds", "hardware")}
            facts |= {"minutes": settings.minutes, "footage_minutes": minutes}
            _note(settings, name, facts | _score(name, out, settings.episodes))
        if "controls" in settings.stages:
            from benchmarks.stock.controls import trained_controls

            for row, player in trained_controls(out, settings.control_steps):
                _note(settings, name, {row: {"returns": play(name, player, settings.episodes)}})
    if "report" in settings.stages:
        print(table(_read(settings)))


def _read(settings: ExamSettings) -> dict[str, Any]:
    return read_json(settings.results) if settings.results.exists() else {}


def _note(settings: ExamSettings, name: str, figures: dict[str, Any]) -> None:
    """Read anew, since another process may be examining another game."""
    results = _read(settings)
    write_json(settings.results, results | {name: results.get(name, {}) | figures})


def table(results: dict[str, Any]) -> str:
    games = [results[name] for name in sorted(results)]
    lines = [["Real-game score [95% interval]", *sorted(results)], ["---", *["--:"] * len(games)]]
    for row, title in ROWS.items():
        if any(row in game for game in games):
            lines.append([title, *(_interval(game[row]["returns"]) if row in game else "" for game in games)])
    lines.append(["The world's verdict", *(game.get("world", {}).get("verdict", "") for game in games)])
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


def _best(name: str, players: dict[str, Any], episodes: int) -> dict[str, Any]:
    """The baselines may be picked by the real game, and the agent may not."""
    played = {title: play(name, player, episodes) for title, player in players.items()}
    means = {title: float(np.mean(returns)) for title, returns in played.items()}
    winner = max(means, key=means.__getitem__)
    return {"returns": played[winner], "best": winner, "means": means}


def _baselines(name: str, episodes: int) -> dict[str, Any]:
    from agents.players import BLIND_PATTERNS, RandomPlayer
    from benchmarks.stock.game import SCENARIOS
    from benchmarks.stock.person import Person
    from benchmarks.stock.players import MORE_PATTERNS

    return {
        "random": {"returns": play(name, RandomPlayer(), episodes)},
        "blind": _best(name, BLIND_PATTERNS | MORE_PATTERNS, episodes),
        "recorded": {"returns": play(name, Person(name, SCENARIOS[name].flaws), episodes)},
    }


def _score(name: str, out: Path, episodes: int) -> dict[str, Any]:
    import torch

    from agents.policy import PolicyPlayer
    from agents.policy.files import load_policy
    from agents.training.cloning import CloneRecipe, clone_footage
    from world_model.runtime.hub import CLONE_FILE

    def at_its_best(clone: "PadPolicy") -> dict[str, Any]:
        copies = {f"temperature {temperature}": clone.on_cpu() for temperature in TEMPERATURES}
        for copy, temperature in zip(copies.values(), TEMPERATURES, strict=True):
            copy.temperature = temperature
        return _best(name, {title: PolicyPlayer(copy) for title, copy in copies.items()}, episodes)

    plain = clone_footage([out / "store"], torch.device("cpu"), recipe=CloneRecipe(favour=0))
    return {
        "plain_clone": at_its_best(plain),
        "weighted_clone": at_its_best(load_policy(out / CLONE_FILE)[0]),
        "agent": {"returns": play(name, PolicyPlayer(out), episodes)},
    }


if __name__ == "__main__":
    run(exam, ExamSettings)
