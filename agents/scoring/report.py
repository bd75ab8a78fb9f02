"""Scores as a table and as moving pictures."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw
from rich.table import Table

from agents.scoring.game import Played
from agents.scoring.scores import Arena, Scores
from world_model.runtime.display import say
from world_model.runtime.text import printable

ROWS = {
    "dream": "Agent, in the dream",
    "dream_clone": "Clone of the footage, in the dream",
    "dream_random": "Random play, in the dream",
    "real": "Agent, in the real game",
    "clone": "Clone of the footage, in the real game",
    "random": "Random play, in the real game",
    "blind": "Best blind pattern, in the real game",
}
# A dream this much more generous than the game, or than the footage ever was, is being exploited.
TOO_GENEROUS = 2.5


def score_rows(scores: Scores, task: str) -> Iterator[tuple[str, str, str]]:
    """Who played, their return with its standard error, and their episodes."""
    for name in (name for name in ROWS if name in scores.played[task]):
        played = scores.played[task][name]
        digits = 1 if abs(played.mean) >= 10 else 2
        error = "" if played.standard_error is None else f" ± {played.standard_error:.{digits}f}"
        yield ROWS[name], f"{played.mean:6.{digits}f}{error}", str(len(played.returns))


def print_scores(scores: Scores, arena: Arena) -> None:
    table = Table("Return an episode ± standard error", "task", "", "episodes", box=None)
    for task in scores.played:
        for title, *figures in score_rows(scores, task):
            table.add_row(title, printable(task), *figures)
        table.add_section()
    say(table, *remarks(scores, arena))


def remarks(scores: Scores, arena: Arena) -> Iterator[str]:
    dreams = arena.dreams
    if arena.game is None and dreams and dreams.world.config.is_of_bundled_game:
        yield "For the real score, install the game (pip install 'scopefps[game]') and run agents/evaluate.py."
    elif arena.game is None:
        yield "No real score: --game plugs in your game. A score in the dream says nothing by itself."
    elif not arena.real_tasks:
        yield "No real score: the real game has no such task."
    elif dreams and dreams.has_own_reward:
        yield "The dream paid your reward and the game its own score, so the two do not compare."
    best = (
        dreams.world.card.get("data", {}).get("best_reward_per_step") if dreams and not dreams.has_own_reward else None
    )
    for task, players in scores.played.items():
        if best and "dream" in players and (paid := players["dream"].reward_per_step) > TOO_GENEROUS * best:
            yield (
                f"In {task} the dream pays the agent {paid / best:.1f} times what the footage's best minute paid: "
                "it exploits the world."
            )


def side_by_side(scores: Scores, task: str, height: int, limit: int | None = None) -> Iterator[np.ndarray]:
    """The agent's first episode in the dream and in the game. The one that ends first holds its last frame."""
    panels = {name: scores.played[task][name] for name in ("dream", "real") if name in scores.played[task]}
    for step in range(max(len(played.frames) for played in panels.values()))[:limit]:
        yield np.hstack([_panel(played, step, height, f"{name}: {task}") for name, played in panels.items()])


def film(scores: Scores) -> Iterator[np.ndarray]:
    """Of the tasks that were played in the most places, since a video has one size."""
    places = {task: len(players.keys() & {"dream", "real"}) for task, players in scores.played.items()}
    for task in (task for task in places if places[task] == max(places.values())):
        yield from side_by_side(scores, task, height=320)


def _panel(played: Played, step: int, height: int, label: str) -> np.ndarray:
    ended = step >= len(played.frames)
    frame = played.frames[-1] // 3 if ended else played.frames[step]
    picture = Image.fromarray(frame).resize(
        (frame.shape[1] * height // frame.shape[0], height), Image.Resampling.NEAREST
    )
    label = printable(label) + f"\nended with {played.returns[0]:.0f}" * ended
    ImageDraw.Draw(picture).text((4, 2), label, fill="white", stroke_width=1, stroke_fill="black")
    return np.asarray(picture)
