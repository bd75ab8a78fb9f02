"""From footage to clips: split at endings, change the frame rate without losing a press, and bound the length."""

from collections.abc import Container, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from world_model.data.clip import Clip
from world_model.data.recording import Damaged, Footage, Recording, Size
from world_model.media.images import shrink
from world_model.pad import BUTTONS

MAX_CLIP_BYTES = 2**30
MAX_SPEED_UP = 8
# A gap between frames of both this many seconds and this many usual gaps is a pause in recording, not play.
PAUSE_SECONDS, PAUSE_GAPS = 1.0, 5


@dataclass(frozen=True)
class Piece:
    """A clip to make. Its frame k is source frame `edges[k]`, and its action k covers rows up to `edges[k + 1]`."""

    edges: np.ndarray
    terminated: bool | None


def make_clips(
    recording: Recording,
    size: Size | None = None,
    fps: float | None = None,
    max_frames: int | None = None,
    skip: Container[str] = (),
    threads: int = 0,
) -> Iterator[Clip | Damaged]:
    """A recording's clips, but for those named in `skip`, and then its damage if it has any.

    Several clips are told apart as `name#0000`, `name#0001`, ... `threads` is for the decoder; 0 means every core.
    """
    try:
        yield from _clips(recording, size, fps, max_frames, skip, threads)
    except (ValueError, OSError) as error:
        yield Damaged(recording.name, str(error))


def _clips(
    recording: Recording,
    size: Size | None,
    fps: float | None,
    max_frames: int | None,
    skip: Container[str],
    threads: int,
) -> Iterator[Clip]:
    footage = recording.load()
    fps = fps or footage.fps
    if fps > MAX_SPEED_UP * footage.fps:
        raise ValueError(f"It has {footage.fps:g} frames a second, too few to make {fps:g} from")
    height, width = size or footage.frame_size
    fitting = max(2, MAX_CLIP_BYTES // (3 * height * width))
    pieces = list(plan_pieces(footage, fps, min(fitting, max_frames or fitting)))
    names = [recording.name] if len(pieces) == 1 else [f"{recording.name}#{part:04d}" for part in range(len(pieces))]
    todo = [(name, piece) for name, piece in zip(names, pieces, strict=True) if name not in skip]
    if not todo:
        return
    labels = {label: getattr(recording, label) for label in ("scene", "split", "caption", "player")}
    with closing(footage.frames(np.concatenate([piece.edges[:-1] for _, piece in todo]), size, threads)) as stream:
        for name, piece in todo:
            frames = _take(stream, len(piece.edges) - 1)
            if piece is todo[-1][1]:
                next(stream, None)  # The decoder learns of lost frames only at the end.
            arrays = resample_labels(footage, piece.edges, size)
            yield Clip(frames, fps=fps, name=name, terminated=piece.terminated, **arrays, **labels)


def plan_pieces(footage: Footage, fps: float, max_frames: int) -> Iterator[Piece]:
    table, times = footage.table, footage.times
    last = np.diff(times) > max(PAUSE_SECONDS, PAUSE_GAPS / footage.fps)
    for marks in (table.endings, table.cuts):
        if marks is not None:
            last |= marks
    last[-1] = True
    for start, stop in pairwise([0, *(np.flatnonzero(last) + 1)]):
        shown = times[start:stop] - times[start]
        count = max(1, round((shown[-1] + 1 / footage.fps) * fps))
        # The nearest frame to each tick. The nudge settles ties the same way every time.
        nearest = np.searchsorted((shown[:-1] + shown[1:]) / 2, np.arange(count) / fps - 1e-7)
        edges = np.append(start + nearest, stop)
        for part in np.array_split(np.arange(count), -(-count // max_frames)):
            died = None if table.endings is None else bool(table.endings[stop - 1] and part[-1] == count - 1)
            yield Piece(edges[part[0] : part[-1] + 2], died)


def resample_labels(footage: Footage, edges: np.ndarray, size: Size | None) -> dict[str, Any]:
    """Sticks are averaged over time, a button is pressed if it ever was, and rewards add up."""
    table, starts = footage.table, edges[:-1]
    # Where a frame repeats, its row is empty of source rows: `reduceat` then gives the row at its start.
    rows = slice(edges[0], max(edges[-1], starts[-1] + 1))

    def gather(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, starts - edges[0])

    seconds = np.diff(footage.times[rows.start : rows.stop + 1]).clip(1e-6, PAUSE_SECONDS)[:, None]
    actions = (gather(np.add, table.actions[rows] * seconds) / gather(np.add, seconds)).clip(-1, 1)
    actions[:, BUTTONS] = gather(np.maximum, table.actions[rows, BUTTONS])
    known = gather(np.logical_and, table.known[rows])
    known[:, BUTTONS] |= actions[:, BUTTONS] > 0
    arrays = {"actions": np.where(known, actions, 0)}
    if not known.all():
        arrays["known"] = known
    if table.rewards is not None:
        paid = np.append(0, table.rewards[rows].cumsum(dtype=np.float64))
        arrays["rewards"] = np.diff(paid[edges - edges[0]])
    if footage.blind is not None:
        arrays["blind"] = gather(np.logical_and, footage.blind[rows])
    if footage.masks is not None:
        arrays["masks"] = np.stack([shrink(mask * np.uint8(255), size) > 127 for mask in footage.masks[starts]])
    return arrays


def _take(stream: Iterator[np.ndarray], count: int) -> np.ndarray:
    first = next(stream)
    frames = np.empty((count, *first.shape), np.uint8)
    frames[0] = first
    for index in range(1, count):
        frames[index] = next(stream)
    return frames
