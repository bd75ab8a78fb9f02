"""A look at a source's logs before any frame is decoded: which columns they have, and how far the mouse moves."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from world_model.data.reading import KEYS, MOUSE, PAD, unsigned
from world_model.data.recording import Damaged, Recording
from world_model.data.resampling import mouse_speeds, plan_pieces
from world_model.runtime.errors import InputError

MOST_RECORDINGS = 32
CLIPPED_SHARE = 0.005  # of the steps in which the mouse moves


@dataclass(frozen=True)
class Survey:
    """Attributes:
    meanings: of the columns, by their own names, the most used first.
    """

    meanings: dict[str, str]
    ignored: list[str]
    mouse_scale: float | None

    @property
    def inputs(self) -> dict[str, str]:
        return {
            name: meaning for name, meaning in self.meanings.items() if unsigned(meaning)[0] in (*KEYS, *MOUSE, *PAD)
        }


def survey(found: Iterable[Recording | Damaged], fps: float | None) -> Survey:
    """Of an even sample of the recordings. The scale suits steps at `fps`, or else at each video's own rate."""
    logged = [item for item in found if isinstance(item, Recording) and item.logged]
    meanings: dict[str, str] = {}
    activity: Counter[str] = Counter()
    ignored: dict[str, None] = {}
    speeds, stride, loaded = [np.zeros(0)], max(1, len(logged) // MOST_RECORDINGS), 0
    for recording in (recording for first in range(stride) for recording in logged[first::stride]):
        try:
            footage = recording.load()
        except (InputError, OSError):
            continue  # It is reported when its turn comes.
        use = footage.table.columns
        meanings, ignored = use.meanings | meanings, ignored | dict.fromkeys(use.ignored)
        activity.update(use.activity)
        if footage.table.mouse is not None:
            pieces = plan_pieces(footage, fps or footage.fps, len(footage.table) * 8, holds_out=False)
            speeds += [np.abs(mouse_speeds(footage, piece.edges)).max(1) for piece in pieces]
        if (loaded := loaded + 1) == MOST_RECORDINGS:
            break
    ordered = {name: meanings[name] for name in sorted(meanings, key=lambda name: -activity[name])}
    return Survey(ordered, list(ignored), scale_for(np.concatenate(speeds)))


def scale_for(speeds: np.ndarray) -> float | None:
    """The mouse speed that little exceeds. It has three digits, so that what is printed can be typed again."""
    moving = speeds[speeds > 1e-3 * speeds.max(initial=0)]
    return float(f"{1.005 * np.quantile(moving, 1 - CLIPPED_SHARE):.3g}") if moving.size else None
