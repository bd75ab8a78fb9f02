"""`report.md` of `learn.py`: pictures and a plain verdict first, then the figures behind it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.scoring.report import ROWS, remarks, score_rows, side_by_side
from agents.scoring.scores import Arena, Scores
from world_model.evaluation.report import markdown_table
from world_model.evaluation.verdict import in_words
from world_model.media.animation import write_gif
from world_model.runtime.files import atomic
from world_model.runtime.text import markdown_text

FILMED_STEPS = 120


def outcome_in_words(result: dict[str, Any]) -> str:
    if result["is_clone"]:
        return (
            "The footage has no rewards and no deaths, so the result is the clone: it plays like the footage. "
            "Marks would let it improve."
        )
    trained = "The agent studied which of the footage's actions turned out well"
    if result["steps"]:
        trained += f", and PPO trained it for {result['steps']:,} steps in the dream"
    else:
        trained += ". The world cannot be trusted, so PPO did not train it further"
    compared = [
        figures
        for figures in result["tasks"].values()
        if figures.get("clone_standard_error") is not None and figures.get("real_standard_error") is not None
    ]
    if not compared:
        return f"{trained}. How it plays the game has not been measured."
    gain = sum(figures["real_return"] - figures["clone_return"] for figures in compared)
    error = math.hypot(*(figures[f"{name}_standard_error"] for figures in compared for name in ("real", "clone")))
    standing = "better than" if gain > 2 * error else "worse than" if gain < -2 * error else "within the error of"
    return (
        f"{trained}. In the game it scores {result['real_return']:.3g}, "
        f"{standing} the clone's {result['clone_return']:.3g}."
    )


def write_report(folder: Path, result: dict[str, Any], scores: Scores, arena: Arena, notes: Sequence[str]) -> None:
    parts = ["# What was learned"]
    if (folder / "rollouts.png").exists():
        parts += ["![Held-out footage, and below each row the dream under the same input](rollouts.png)"]
    parts += [f"**{in_words(result['world'])}** {outcome_in_words(result)}", _list(result["world"]["reasons"])]
    if scores.played:
        task = next(iter(scores.played))
        write_gif(folder / "agent.gif", side_by_side(scores, task, 192, FILMED_STEPS), result["settings"]["fps"])
        rows = [
            [title, name, *figures, f"{np.mean(players[player].lengths):.0f}"]
            for name, players in scores.played.items()
            for player, (title, *figures) in zip(
                filter(players.__contains__, ROWS), score_rows(scores, name), strict=True
            )
        ]
        parts += ["## The agent", "![Its first episode](agent.gif)"]
        parts += [markdown_table(["Player", "Task", "Return ± standard error", "Episodes", "Steps an episode"], rows)]
        parts += [f"A dream lasts up to {arena.dreams.episode_steps} steps here."] if arena.dreams else []
        parts += map(markdown_text, remarks(scores, arena))
    times = [[stage, f"{seconds:.0f}"] for stage, seconds in result["stage_seconds"].items()]
    parts += [
        "## The footage",
        _list(notes),
        f"## Time, on {result['hardware']}",
        markdown_table(["Stage", "Seconds"], times),
    ]
    with atomic(folder / "report.md") as partial:
        partial.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _list(lines: Sequence[str]) -> str:
    return "\n".join(f"- {markdown_text(line)}" for line in lines)
