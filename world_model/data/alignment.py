"""Whether the picture moves when the look stick does. If not, a log's clock or sign is off."""

from collections.abc import Iterator, Sequence

import numpy as np

from world_model.data.clip import Clip
from world_model.media.flow import flows
from world_model.pad import RX, RY

MOST_SECONDS = 3.0
FEWEST_STEPS, FEWEST_TO_CONDEMN = 20, 200
CLEAR, FAINT = 0.45, 0.2  # correlations
# Less than half a step is the game's own delay, or lies in how frames were chosen.
TOLERATED_STEPS = 0.6


def misalignments(clips: Sequence[Clip], offset: float) -> Iterator[str]:
    """Warnings about clips of one recording, which was read with `offset`."""
    clips = [clip for clip in clips if len(clip) > 2]
    sticks = [clip.actions[:-1, [RX, RY]] for clip in clips]
    steps = sum(map(len, sticks))
    if steps < FEWEST_STEPS or not (used := np.concatenate(sticks).std(0) > 0.02).any():
        return
    # Turn right, and the picture slides left. The bottom of the picture is mostly a weapon and a status bar.
    motions = [-np.median(flow[:, : 2 * flow.shape[1] // 3], (1, 2)) for flow in (flows(clip.frames) for clip in clips)]
    fps = clips[0].fps
    reach = int(min(MOST_SECONDS * fps, max(map(len, sticks)) / 4))
    for axis in np.flatnonzero(used):
        lags = np.arange(-reach, reach + 1)
        fits = np.array(
            [
                _correlation([one[:, axis] for one in sticks], [one[:, axis] for one in motions], lag)
                for lag in lags.tolist()
            ]
        )
        # Sweeping to and fro also fits half a period later with the other sign, so the smaller lag wins a tie.
        best = int((np.abs(fits) - 0.01 * np.abs(lags)).argmax())
        name, column = (("sideways", "mouse_dx or RX"), ("up and down", "mouse_dy or RY"))[axis]
        if abs(fits[best]) < max(CLEAR, 3 / steps**0.5):
            if abs(fits[best]) < FAINT and steps >= FEWEST_TO_CONDEMN and axis == 0:
                yield (
                    f"the picture does not follow the look stick at any lag up to {reach / fps:.1f} s: "
                    "check that the log is this video's"
                )
            continue
        if fits[best] < 0:
            yield (
                f"the picture moves {name} against the look stick: the opposite sign would fit. "
                f"Put a minus before the column of {column} in --bindings"
            )
        if abs(lag := lags[best] + _peak_shift(np.abs(fits), best)) > TOLERATED_STEPS and axis == used.argmax():
            yield (
                f"the picture follows the look stick with a lag of {lag / fps:+.2f} s: "
                f"--offset {offset + lag / fps:.2f} would fit"
            )


def _correlation(sticks: list[np.ndarray], motions: list[np.ndarray], lag: int) -> float:
    """Of the stick with the motion `lag` steps later. By rank, since optical flow loses the fastest turns."""
    early, late = (sticks, motions) if lag >= 0 else (motions, sticks)
    pairs = (
        np.concatenate([one[: max(0, len(one) - abs(lag))] for one in early]),
        np.concatenate([one[abs(lag) :] for one in late]),
    )
    first, second = (
        np.sort(values).searchsorted(values) + np.sort(values).searchsorted(values, "right") for values in pairs
    )
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _peak_shift(values: np.ndarray, peak: int) -> float:
    """Where the top of a parabola through the peak and its neighbours lies."""
    if not 0 < peak < len(values) - 1:
        return 0.0
    before, top, after = values[peak - 1 : peak + 2]
    return float(np.clip((before - after) / min(2 * (before - 2 * top + after), -1e-9), -0.5, 0.5))
