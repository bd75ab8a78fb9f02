"""Scores as a table and as moving pictures."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agents.scoring.game import Episodes, game_is_installed
from agents.scoring.scores import Scores
from scope_env import TASKS

ROWS = {
    "dream": "Agent, in the dream",
    "dream_random": "Random play, in the dream",
    "real": "Agent, in the real game",
    "random": "Random play, in the real game",
    "blind": "Best blind pattern, in the real game",
}


def print_scores(scores: Scores, own_reward: bool) -> None:
    table = Table("Return an episode ± standard error", "task", "", "episodes", box=None)
    for task, players in scores.played.items():
        for name in (name for name in ROWS if name in players):
            episodes = players[name]
            error = "" if episodes.standard_error is None else f" ± {episodes.standard_error:.1f}"
            table.add_row(ROWS[name], Text(task), f"{episodes.mean:6.1f}{error}", str(len(episodes.returns)))
        table.add_section()
    Console().print(table)
    if not any(task in TASKS for task in scores.played):
        print("No real score: the real game has no such task.")
    elif not game_is_installed():
        print("For the real score, install the game (pip install 'scopefps[game]') and run agents/evaluate.py.")
    elif own_reward:
        print("The dream paid your reward and the game its own score, so the two do not compare.")


def side_by_side(scores: Scores, task: str, scale: int, limit: int | None = None) -> Iterator[np.ndarray]:
    """The agent's first episode in the dream and in the game. The one that ends first holds its last frame."""
    panels = {name: scores.played[task][name] for name in ("dream", "real") if name in scores.played[task]}
    for step in range(max(len(episodes.frames) for episodes in panels.values()))[:limit]:
        yield np.hstack([_panel(episodes, step, scale, f"{name}: {task}") for name, episodes in panels.items()])


def film(scores: Scores) -> Iterator[np.ndarray]:
    for task in scores.played:
        yield from side_by_side(scores, task, scale=5)


def _panel(episodes: Episodes, step: int, scale: int, label: str) -> np.ndarray:
    ended = step >= len(episodes.frames)
    frame = episodes.frames[-1] // 3 if ended else episodes.frames[step]
    picture = Image.fromarray(frame.repeat(scale, axis=0).repeat(scale, axis=1))
    if ended:
        label += f"\nended with {episodes.returns[0]:.0f}"
    ImageDraw.Draw(picture).text((4, 2), label, fill="white", stroke_width=1, stroke_fill="black")
    return np.asarray(picture)
