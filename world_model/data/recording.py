"""What every reader hands over: recordings that are cheap to list, and loaded only where they are needed."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from world_model.media.framing import Box, Fit, Size


@dataclass(frozen=True)
class ColumnUse:
    """What was made of a log's columns, by their own names."""

    meanings: dict[str, str] = field(default_factory=dict)
    activity: dict[str, int] = field(default_factory=dict)  # rows in which it is not at rest
    ignored: tuple[str, ...] = ()


@dataclass(frozen=True)
class ActionTable:
    """T rows of input.

    Attributes:
        actions: float32, (T, 10). An analogue trigger counts as pressed from halfway.
        known: bool, (T, 10). False for an absent column or an empty cell, which reads as 0.
        rewards: float32, (T,).
        endings: bool, (T,), whether the row's action ended an episode by death.
        cuts: bool, (T,), whether an episode stopped at this row for another reason.
        mouse: (T, 2), the movement during the row, right and down. It joins the look stick once its scale is known.
        events: how often each word stood in the video's marks.
    """

    actions: np.ndarray
    known: np.ndarray
    rewards: np.ndarray | None = None
    endings: np.ndarray | None = None
    cuts: np.ndarray | None = None
    mouse: np.ndarray | None = None
    columns: ColumnUse = field(default_factory=ColumnUse)
    events: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True)
class Footage:
    """N frames that are not decoded yet, and a row of labels for each.

    Attributes:
        times: (N + 1,), the second at which each frame appears, then the one at which the last ends.
        frames: Given rising frame numbers, which may repeat, how to fit them, and a number of threads that it may
            use, yields those frames as uint8 RGB.
    """

    times: np.ndarray
    fps: float
    table: ActionTable
    frames: Callable[[np.ndarray, Fit, int], Generator[np.ndarray, None, None]]
    frame_size: Size
    masks: np.ndarray | None = None
    blind: np.ndarray | None = None


@dataclass(frozen=True)
class Recording:
    """One video, or one stored clip. It pickles, so that another process can load it.

    Attributes:
        split: the source's own. Without one, stretches of the video are held out.
        stamps: of its files, the video's first. They change when a file does, and not when it is moved.
        logged: its input is a log whose columns and mouse scale have to be found out.
        overlay: where the picture shows the labels, which is painted over.
    """

    name: str
    load: Callable[[], Footage]
    scene: str = ""
    split: str | None = None
    caption: str = ""
    player: str = ""
    other_scene_name: str = ""
    stamps: tuple[str, ...] = ()
    logged: bool = False
    has_marks: bool = False
    overlay: Box | None = None


@dataclass(frozen=True)
class Damaged:
    """A recording that cannot be used, and why."""

    name: str
    cause: str

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


def stamps_of(*files: Path | None) -> tuple[str, ...]:
    return tuple(f"{(status := file.stat()).st_size}@{status.st_mtime_ns}" for file in files if file is not None)
