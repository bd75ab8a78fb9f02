"""Matching a log's rows with a video's frames, so that no press, movement, reward or ending is lost."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from world_model.data.recording import ActionTable, Footage
from world_model.data.sources.logs import SECONDS_IN, InputLog
from world_model.media.video import Video
from world_model.pad import BUTTONS, CONTROLS, STICKS
from world_model.runtime.errors import InputError

MOST_STRAY_ROWS = 8  # Recorders and video editors differ by a few frames at the end.
JITTER = 1e-3  # Seconds by which a row may miss a frame's edge, since loggers round their times.
MOST_DISORDER = 0.25  # Threads may write their rows this many seconds out of order.
LONGEST_LOG = 86_400
ARRAYS = ("actions", "known", "rewards", "endings", "cuts", "mouse")


def logged_video(video: Video, log: InputLog, offset: float = 0.0) -> Footage:
    return Footage(video.times, video.fps, on_frames(log, video.times, offset), video.frames, video.frame_size)


def on_frames(log: InputLog, edges: np.ndarray, offset: float = 0.0) -> ActionTable:
    """A row for each frame. `edges`, (frames + 1,), are the seconds between them."""
    frames = len(edges) - 1
    is_by_frame = log.is_of_a_pad and (~log.blank).sum() == frames and not log.from_zero
    if log.times is not None and not is_by_frame:
        rows, times = _timed_rows(log, edges[-1])
        return _retimed(rows, times + offset, edges, looks_back=log.looks_back)
    rows = _fitted(_counted_rows(log, frames), frames)
    return _retimed(rows, edges[:-1] + offset, edges, held_flags=False) if offset else rows


def at_rate(log: InputLog, fps: float) -> ActionTable:
    """The whole of a log that has no video. Without a clock, or as a pad's table at this rate, a row is a frame."""
    if log.times is None:
        return _counted_rows(log, None)
    rows, times = _timed_rows(log, None)
    gap = _usual_gap(times, 1 / fps)
    if log.is_of_a_pad and np.allclose(np.diff(times), 1 / fps, rtol=0.1):
        return rows
    return _retimed(rows, times, np.arange(max(1, math.ceil((times[-1] + gap - JITTER) * fps)) + 1) / fps)


def _changed(rows: ActionTable, change: Callable[[np.ndarray], np.ndarray]) -> ActionTable:
    return replace(rows, **{name: change(part) for name in ARRAYS if (part := getattr(rows, name)) is not None})  # type: ignore[arg-type]


def _counted_rows(log: InputLog, frames: int | None) -> ActionTable:
    """An empty row is either a frame of which nothing is known, or a spreadsheet's spacing. The frames tell which."""
    filled = np.flatnonzero(~log.blank)
    inner = np.flatnonzero(log.blank[: filled[-1]])
    if not inner.size or len(filled) == frames:
        return _changed(log.rows, lambda part: part[filled])
    spanned = int(filled[-1]) + 1
    near = [frames is not None and abs(count - frames) <= MOST_STRAY_ROWS for count in (len(filled), spanned)]
    if frames is not None and (spanned <= frames <= len(log.blank) or near == [False, True]):
        return _changed(log.rows, lambda part: part[: max(frames, spanned)])
    if frames is None or all(near):
        raise InputError(
            f"Row {inner[0] + 1} of the actions is empty, and may be a frame or only spacing: "
            "delete it, or write NA in its cells"
        )
    return _changed(log.rows, lambda part: part[filled])


def _fitted(rows: ActionTable, frames: int) -> ActionTable:
    """Frames past the last row have unknown input. Rows past the last frame give it their rewards and endings."""
    missing = frames - len(rows)
    if abs(missing) > min(MOST_STRAY_ROWS, frames // 2):
        raise InputError(
            f"Frames and actions differ in length: {frames} frames, {len(rows)} rows of actions. "
            "A log at a rate of its own needs a time column"
        )
    fitted = _changed(
        rows,
        lambda part: np.concatenate([part, np.zeros_like(part, shape=(max(missing, 0), *part.shape[1:]))])[:frames],
    )
    for name in ("rewards", "endings", "cuts"):
        if missing < 0 and (values := getattr(rows, name)) is not None:
            getattr(fitted, name)[-1] = values[frames - 1 :].sum()
    return fitted


def _timed_rows(log: InputLog, duration: float | None) -> tuple[ActionTable, np.ndarray]:
    """The rows in order, and their seconds from the video's start."""
    assert log.times is not None
    if (untimed := np.flatnonzero(~np.isfinite(log.times) & ~log.blank)).size:
        raise InputError(f"Row {untimed[0] + 1} of the actions has no time")
    filled = np.flatnonzero(~log.blank)
    times = log.times[filled]
    if len(times) > 2 and times.min() == times.max():
        raise InputError(f"Every row of the actions has the time {times[0]:g}: save the times with all their digits")
    unit = log.unit or _unit(times, duration)
    if (back := np.flatnonzero(np.diff(times) * unit < -MOST_DISORDER)).size:
        raise InputError(f"The time goes backwards at row {filled[back[0] + 1] + 1} of the actions")
    # A clock that did not start with the video, such as Unix time, is taken to do so at its first row.
    start = 0 if log.from_zero or abs(times.min()) * unit < (duration or 10) / 2 else times.min()
    order = np.argsort(times, kind="stable")
    seconds = (times[order] - start) * unit
    if seconds[-1] > LONGEST_LOG:
        raise InputError(
            f"The actions span {seconds[-1] / 3600:,.0f} hours. If the times are not seconds, "
            "say so in the column's name, as in time_ms"
        )
    return _changed(log.rows, lambda part: part[filled[order]]), seconds


def _unit(times: np.ndarray, duration: float | None) -> float:
    """Units are a thousand times apart, so the date, the video's length or the rows' rate leaves no doubt."""
    for unit in SECONDS_IN.values():
        if 1.4e9 < times.min() * unit < 2.6e9:
            return unit
    found, expected = (_usual_gap(times, 1), 0.03) if duration is None else (np.ptp(times) or duration, duration)
    return min(SECONDS_IN.values(), key=lambda unit: abs(math.log(found * unit / expected)))


def _usual_gap(times: np.ndarray, otherwise: float) -> float:
    gaps = np.diff(np.unique(times))
    return float(np.median(gaps)) if gaps.size else otherwise


def _retimed(
    rows: ActionTable, times: np.ndarray, edges: np.ndarray, held_flags: bool = True, looks_back: bool = False
) -> ActionTable:
    """A row holds until the next. Sticks are averaged over a frame, and a button is pressed if it ever was."""
    frames, frame_gap = len(edges) - 1, _usual_gap(edges, 1)
    gap = _usual_gap(times, frame_gap)
    times = np.append(times[0] - gap, times[:-1]) if looks_back else times
    # A press and its release may bear the same time.
    nudges = 1e-6 * np.arange(len(times) + 1)
    bounds = np.maximum.accumulate(np.append(times, times[-1] + gap) - nudges) + nudges
    first = np.searchsorted(edges, bounds[:-1] + JITTER, "right") - 1
    last = np.maximum(first, np.searchsorted(edges, bounds[1:] - JITTER) - 1)
    if first[0] >= frames or last[-1] < 0:
        raise InputError(
            f"The actions run from {times[0]:.1f} to {times[-1]:.1f} s, outside the video's {edges[-1]:.1f} s"
        )

    def ever(held: np.ndarray) -> np.ndarray:
        starts, stops = (np.bincount(ends[held].clip(0, frames), minlength=frames + 1) for ends in (first, last + 1))
        return (starts - stops).cumsum()[:-1] > 0

    def spread(amounts: np.ndarray, between: np.ndarray) -> np.ndarray:
        return np.diff(np.interp(edges, between, np.append(0, amounts.cumsum(dtype=np.float64))))

    def summed(values: np.ndarray) -> np.ndarray:
        inside = (first >= 0) & (bounds[:-1] < edges[-1] + frame_gap)
        return np.bincount(first[inside].clip(max=frames - 1), values[inside], frames)

    def raised(flags: np.ndarray | None) -> np.ndarray | None:
        """A fast logger repeats an ending for as many rows as it lasts."""
        return None if flags is None else summed(flags & ~(np.append(False, flags[:-1]) & held_flags)) > 0

    known = np.stack([ever(column) for column in rows.known.T], 1)
    actions, seconds = np.zeros((frames, len(CONTROLS)), np.float32), np.diff(bounds)
    for stick in range(STICKS.stop):
        labelled = spread(rows.known[:, stick] * seconds, bounds).clip(min=1e-9)
        mean = (spread(rows.actions[:, stick] * seconds, bounds) / labelled).clip(-1, 1)
        actions[:, stick] = mean.round(6) * ever(rows.actions[:, stick] != 0)
    actions[:, BUTTONS] = np.stack([ever(column > 0) for column in rows.actions[:, BUTTONS].T], 1)
    mouse = None
    if rows.mouse is not None:
        # A logger reports what the mouse did since its last row, unless it writes a row for each frame.
        if looks_back or math.isclose(gap, frame_gap, rel_tol=0.03):
            starts, stops = bounds[:-1], np.minimum(bounds[1:], bounds[:-1] + 2 * gap)
        else:
            starts, stops = np.maximum(np.append(bounds[0] - gap, bounds[:-2]), bounds[:-1] - 2 * gap), bounds[:-1]
            starts[0] = min(
                max(starts[0], edges[0]), stops[0]
            )  # what the first row reports is not lost before the video
            starts, stops = starts + 1e-7, stops + 2e-7
        between = np.stack([starts, stops], 1).ravel()
        mouse = np.stack([spread(np.stack([axis, 0 * axis], 1).ravel()[:-1], between) for axis in rows.mouse.T], 1)
    rewards = None if rows.rewards is None else summed(rows.rewards).astype(np.float32)
    return replace(
        rows,
        actions=actions,
        known=known,
        rewards=rewards,
        endings=raised(rows.endings),
        cuts=raised(rows.cuts),
        mouse=mouse,
    )
