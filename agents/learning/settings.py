"""What `learn.py` can be told. Free of torch, so that `--help` is quick."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import tyro

from world_model.data.prepare import ReadingSettings
from world_model.runtime.errors import require_positive, require_within


@dataclass(frozen=True)
class LearnSettings(ReadingSettings):
    """Studies footage, learns a world from it, trains the agent further there, and reports. Run it again to resume."""

    MAY_BE_CODE: ClassVar[tuple[str, ...]] = ("game",)

    footage: tyro.conf.Positional[str]
    """Videos beside their logs and marks, or anything else that `prepare` reads."""
    out: Path
    """Gets the agent, its world and the report."""
    minutes: float = 20
    """Bounds the whole command."""
    game: str | None = None
    """Your game, only to score in: a Gymnasium id, module:function or file.py:function."""
    fps: float = 8.75
    """The agent's steps a second."""
    episodes: int = 32
    """The most episodes behind a score."""
    device: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "minutes", "episodes")
        require_within(self, 0.1, 240, "fps")
        require_within(self, 0, math.inf, "seed")
