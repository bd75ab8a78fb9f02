"""A clip is one unbroken stretch of play: frames, the input between them, and whatever labels its source has."""

import hashlib
import math
from dataclasses import dataclass, fields, replace
from typing import Protocol

import numpy as np

from world_model.pad import BUTTONS, CONTROLS, STICKS
from world_model.runtime.errors import InputError

HELD_OUT_SPLITS = ("val", "test")
ARRAY_TYPES = {
    "frames": np.uint8,
    "actions": np.float32,
    "known": np.bool_,
    "rewards": np.float32,
    "masks": np.bool_,
    "blind": np.bool_,
}


@dataclass(frozen=True)
class ClipInfo:
    """What is known of a clip without reading its arrays."""

    name: str
    scene: str
    split: str | None
    caption: str
    player: str
    length: int
    fps: float
    terminated: bool | None
    has_rewards: bool
    has_masks: bool


@dataclass(eq=False)
class Clip:
    """T frames and their labels.

    Attributes:
        frames: uint8 RGB, (T, H, W, 3).
        actions: float32, (T, 10), sticks in [-1, 1] and buttons 0 or 1. Row t is the input between frames t and t + 1.
        scene: The task or game.
        split: "train", "val" or "test", where the source says.
        known: bool, (T, 10). False where a control is unlabelled; it then reads as 0. None if all are labelled.
        rewards: float32, (T,), paid for `actions[t]`.
        terminated: True if the last action ended the episode by death, so no frame follows it. None if unlabelled.
        masks: bool, (T, H, W), the pixels that show enemies and pickups.
        blind: bool, (T,), whether `actions[t]` was chosen without looking at the screen.
    """

    frames: np.ndarray
    actions: np.ndarray
    fps: float
    name: str = ""
    scene: str = ""
    split: str | None = None
    caption: str = ""
    player: str = ""
    known: np.ndarray | None = None
    rewards: np.ndarray | None = None
    terminated: bool | None = None
    masks: np.ndarray | None = None
    blind: np.ndarray | None = None

    def __post_init__(self) -> None:
        frames = np.asarray(self.frames)
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.size:
            raise InputError(f"Expected uint8 frames of shape (T, H, W, 3), got {frames.dtype} {frames.shape}")
        for name, array in self.arrays().items():
            setattr(self, name, np.asarray(array, ARRAY_TYPES[name]))
        self.fps = float(self.fps)
        self.terminated = None if self.terminated is None else bool(self.terminated)
        self._check_shapes()
        self._check_values()

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def info(self) -> ClipInfo:
        shared = {field.name: getattr(self, field.name) for field in fields(ClipInfo) if hasattr(self, field.name)}
        return ClipInfo(
            **shared, length=len(self), has_rewards=self.rewards is not None, has_masks=self.masks is not None
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays that this clip has, by name."""
        return {name: array for name in ARRAY_TYPES if (array := getattr(self, name)) is not None}

    def cut(self, start: int, stop: int) -> "Clip":
        """Frames `start` to `stop`, sharing memory with this clip."""
        parts = {name: array[start:stop] for name, array in self.arrays().items()}
        return replace(self, terminated=self.terminated and stop >= len(self), **parts)  # type: ignore[arg-type]

    def _check_shapes(self) -> None:
        if len(self.actions) != len(self):
            raise InputError(f"Frames and actions differ in length: {len(self)} frames, {len(self.actions)} actions")
        pad = (len(self), len(CONTROLS))
        shapes = {"actions": pad, "known": pad, "rewards": pad[:1], "blind": pad[:1], "masks": self.frames.shape[:3]}
        for name, array in self.arrays().items():
            if array.shape != shapes.get(name, array.shape):
                raise InputError(f"Expected {name} of shape {shapes[name]}, got {array.shape}")

    def _check_values(self) -> None:
        if not 0 < self.fps < math.inf:
            raise InputError(f"Expected a positive frame rate, got {self.fps}")
        buttons = self.actions[:, BUTTONS]
        if not (np.abs(self.actions[:, STICKS]) <= 1).all() or not ((buttons == 0) | (buttons == 1)).all():
            raise InputError("Expected sticks in [-1, 1] and buttons of 0 or 1")
        if self.rewards is not None and not np.isfinite(self.rewards).all():
            raise InputError("Expected finite rewards")


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def split(self) -> str | None: ...


def is_held_out(info: Named, share: float = 0.03) -> bool:
    """Whether training must leave this clip for evaluation.

    The source's own split decides; without one, a hash of the name does, so adding clips never moves the others.
    """
    if info.split is not None:
        return info.split in HELD_OUT_SPLITS
    digest = hashlib.sha256(info.name.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


def task_of(info: ClipInfo) -> str:
    return info.scene or "default"
