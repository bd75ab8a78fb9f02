"""What every reader hands over: recordings that are cheap to list, and loaded only where they are needed."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from world_model.data.sources.tables import ActionTable

Size = tuple[int, int]


@dataclass(frozen=True)
class Footage:
    """N frames that are not decoded yet, and their labels.

    Attributes:
        times: (N + 1,), the second at which each frame appears, then the one at which the last ends.
        frames: Given rising frame numbers, which may repeat, a size (H, W) or None for their own, and a number of
            threads that it may use, yields those frames as uint8 RGB.
    """

    times: np.ndarray
    fps: float
    table: ActionTable
    frames: Callable[[np.ndarray, Size | None, int], Generator[np.ndarray, None, None]]
    frame_size: Size
    masks: np.ndarray | None = None
    blind: np.ndarray | None = None

    def __post_init__(self) -> None:
        if (count := len(self.times) - 1) != len(self.table):
            raise ValueError(f"Frames and actions differ in length: {count} frames, {len(self.table)} rows of actions")


@dataclass(frozen=True)
class Recording:
    """One video, or one stored clip. It pickles, so that another process can load it."""

    name: str
    load: Callable[[], Footage]
    scene: str = ""
    split: str | None = None
    caption: str = ""
    player: str = ""
    other_scene_name: str = ""


@dataclass(frozen=True)
class Damaged:
    """A recording that cannot be used, and why."""

    name: str
    cause: str

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"
