"""The planner of docs/env.md, as it is written there, over whole episodes of the real game.

python -m benchmarks.planner
"""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents.scoring.game import Played
from world_model.runtime.cli import run

PAGE = Path(__file__).parents[1] / "docs" / "env.md"


@dataclass(frozen=True)
class PlannerSettings:
    """Scores and times the manual's planner on defend_the_line."""

    episodes: int = 8


def measure(settings: PlannerSettings) -> None:
    (code,) = (
        code for code in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL) if "PLANS" in code
    )
    played, began = Played([], []), time.monotonic()
    for seed in range(settings.episodes):
        names: dict[str, Any] = {}
        exec(code.replace(", max_episode_steps=5", "").replace("game.reset(seed=0)", f"game.reset(seed={seed})"), names)
        played.returns.append(names["score"])
        played.lengths.append(len(names["frames"]))
    speed = sum(played.lengths) / (time.monotonic() - began)
    print(f"Score {played.mean:.1f} ± {played.standard_error or 0:.1f}, at {speed:.1f} moves a second")


if __name__ == "__main__":
    run(measure, PlannerSettings)
