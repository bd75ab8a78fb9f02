"""From footage to clips: split at endings, hold some out, change the rate without losing a press, bound the length."""

import math
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from world_model.data.clip import Clip
from world_model.data.reading import Reading
from world_model.data.recording import Footage, Recording
from world_model.media.framing import Fit, Size
from world_model.pad import BUTTONS, RX, RY
from world_model.runtime.errors import InputError

MAX_CLIP_BYTES = 2**30
MAX_SPEED_UP = 8
# A gap between frames of both this many seconds and this many usual gaps is a pause in recording, not play.
PAUSE_SECONDS, PAUSE_GAPS = 1.0, 5
# A video without a split holds out the middle of each stretch of up to this many seconds.
STRETCH_SECONDS, HELD_OUT_SHARE, FEWEST_HELD_OUT = 180, 0.1, 0.35


@dataclass(frozen=True)
class Conversion:
    """What to make of a recording. By default its own size and rate, cut only at its endings.

    Attributes:
        splits: keep only the clips of these. A recording without a split is then divided between train and val.
        threads: for the decoder; 0 means every core.
    """

    reading: Reading = field(default_factory=Reading)
    size: Size | None = None
    fps: float | None = None
    max_frames: int | None = None
    splits: Collection[str] | None = None
    threads: int = 0


@dataclass(frozen=True)
class Piece:
    """A clip to make. Its frame k is source frame `edges[k]`, and its action k covers rows up to `edges[k + 1]`."""

    edges: np.ndarray
    terminated: bool | None
    held_out: bool


def make_clips(recording: Recording, conversion: Conversion, footage: Footage | None = None) -> Iterator[Clip]:
    """A recording's clips. Several are told apart as `name#0000`, `name#0001`, ... `footage` saves loading it."""
    footage, splits = footage or recording.load(), conversion.splits
    fps, framing = conversion.fps or footage.fps, conversion.reading.framing
    if fps > MAX_SPEED_UP * footage.fps:
        raise InputError(f"It has {footage.fps:g} frames a second, too few to make {fps:g} from")
    if recording.overlay is not None:
        framing = replace(framing, blank=(*framing.blank, recording.overlay))
    fit, fitting = (
        Fit(framing, conversion.size),
        max(2, MAX_CLIP_BYTES // (3 * math.prod(conversion.size or footage.frame_size))),
    )
    divides = splits is not None and recording.split is None
    pieces = list(plan_pieces(footage, fps, min(fitting, conversion.max_frames or fitting), divides))
    todo = [
        (recording.name if len(pieces) == 1 else f"{recording.name}#{part:04d}", split, piece)
        for part, piece in enumerate(pieces)
        for split in [("val" if piece.held_out else "train") if divides else recording.split]
        if splits is None or split in splits
    ]
    if not todo:
        return
    labels = {label: getattr(recording, label) for label in ("scene", "caption", "player")}
    numbers = np.concatenate([piece.edges[:-1] for *_, piece in todo])
    with closing(footage.frames(numbers, fit, conversion.threads)) as stream:
        for name, split, piece in todo:
            frames = _take(stream, len(piece.edges) - 1)
            if piece is todo[-1][-1]:
                next(stream, None)  # The decoder learns of lost frames only at the end.
            arrays = resample_labels(footage, piece.edges, fit, conversion.reading.mouse_scale)
            yield Clip(frames, fps=fps, name=name, split=split, terminated=piece.terminated, **arrays, **labels)


def held_out_frames(times: np.ndarray) -> np.ndarray:
    """bool (frames,). It depends on the video's clock alone, so no name, size, rate or neighbour can change it."""
    stretch = times[-1] / math.ceil(times[-1] / STRETCH_SECONDS)
    # Even a short video holds out enough for a few steps, and at least half of it is always left.
    seconds = min(max(HELD_OUT_SHARE * stretch, FEWEST_HELD_OUT), stretch / 2)
    return (
        np.abs((times[:-1] + times[1:]) / 2 % stretch - stretch / 2) < seconds / 2 - 1e-6
        if len(times) > 4
        else np.zeros(len(times) - 1, bool)
    )


def plan_pieces(footage: Footage, fps: float, max_frames: int, holds_out: bool) -> Iterator[Piece]:
    table, times = footage.table, footage.times
    held_out = held_out_frames(times) & holds_out
    last = (np.diff(times) > max(PAUSE_SECONDS, PAUSE_GAPS / footage.fps)) | np.append(np.diff(held_out), True)
    for marks in (table.endings, table.cuts):
        if marks is not None:
            last |= marks
    for start, stop in pairwise([0, *(np.flatnonzero(last) + 1)]):
        shown = times[start:stop] - times[start]
        count = max(1, round((shown[-1] + 1 / footage.fps) * fps))
        # The nearest frame to each tick. The nudge settles ties the same way every time.
        nearest = np.searchsorted((shown[:-1] + shown[1:]) / 2, np.arange(count) / fps - 1e-7)
        edges = np.append(start + nearest, stop)
        for part in np.array_split(np.arange(count), -(-count // max_frames)):
            died = None if table.endings is None else bool(table.endings[stop - 1] and part[-1] == count - 1)
            yield Piece(edges[part[0] : part[-1] + 2], died, bool(held_out[start]))


def mouse_speeds(footage: Footage, edges: np.ndarray) -> np.ndarray:
    """(len(edges) - 1, 2): the mouse's mean movement a second during each new frame."""
    assert footage.table.mouse is not None
    return _gather(np.add, footage.table.mouse, edges) / _gather(np.add, _durations(footage), edges)


def resample_labels(footage: Footage, edges: np.ndarray, fit: Fit, mouse_scale: float | None) -> dict[str, Any]:
    """Sticks are averaged over time, a button is pressed if it ever was, and rewards add up."""
    table, seconds = footage.table, _durations(footage)
    actions = _gather(np.add, table.actions * seconds, edges) / _gather(np.add, seconds, edges)
    if table.mouse is not None and mouse_scale:
        actions[:, [RX, RY]] += mouse_speeds(footage, edges) / mouse_scale
    actions = actions.clip(-1, 1)
    actions[:, BUTTONS] = _gather(np.maximum, table.actions[:, BUTTONS], edges)
    known = _gather(np.logical_and, table.known, edges)
    known[:, BUTTONS] |= actions[:, BUTTONS] > 0
    arrays = {"actions": np.where(known, actions, 0)}
    if not known.all():
        arrays["known"] = known
    if table.rewards is not None:
        arrays["rewards"] = _gather(np.add, table.rewards, edges) * (np.diff(edges) > 0)
    if footage.blind is not None:
        arrays["blind"] = _gather(np.logical_and, footage.blind, edges)
    if footage.masks is not None:
        arrays["masks"] = np.stack([fit(mask * np.uint8(255)) > 127 for mask in footage.masks[edges[:-1]]])
    return arrays


def _durations(footage: Footage) -> np.ndarray:
    return np.diff(footage.times).clip(1e-6, PAUSE_SECONDS)[:, None]


def _gather(operation: np.ufunc, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    # Where a frame repeats, its row is empty of source rows: `reduceat` then gives the row at its start.
    return operation.reduceat(values[edges[0] : max(edges[-1], edges[-2] + 1)], edges[:-1] - edges[0])


def _take(stream: Iterator[np.ndarray], count: int) -> np.ndarray:
    first = next(stream)
    frames = np.empty((count, *first.shape), np.uint8)
    frames[0] = first
    for index in range(1, count):
        frames[index] = next(stream)
    return frames
