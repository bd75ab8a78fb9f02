"""How the picture moves, by OpenCV's DIS optical flow."""

from itertools import pairwise

import cv2
import numpy as np

# Larger frames are shrunk to about this many rows first, and smaller ones enlarged to what DIS needs.
FEWEST_ROWS, MOST_ROWS = 32, 128
# VBench's rule: a clip is dynamic if, in a quarter of its frames, the fastest twentieth of the picture
# crosses 6/256 of the shorter side in an eighth of a second.
FASTEST, MOVING_FRAMES, SIDES_PER_SECOND = 0.05, 0.25, 8 * 6 / 256
DRIFTS = ("right", "down", "outward")


def flows(frames: np.ndarray) -> np.ndarray:
    """(T, H, W, 3) -> (T - 1, h, w, 2): the motion right and down from each frame to the next, in its own pixels."""
    side = min(frames.shape[1:3])
    scale = min(max(side, FEWEST_ROWS), MOST_ROWS) / side
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    if scale != 1:
        greys = [cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for grey in greys]
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    # The presets are for large pictures. At 64x64 their patches lose a brisk turn.
    solver.setFinestScale(0)
    solver.setPatchSize(4)
    solver.setPatchStride(2)
    solver.setVariationalRefinementIterations(0)
    return np.stack([solver.calc(before, after, None) for before, after in pairwise(greys)]) / scale  # type: ignore[call-overload]


def drift(frames: np.ndarray) -> np.ndarray:
    """The mean motion over (T, H, W, 3), in pixels a frame, along each of `DRIFTS`."""
    flow = flows(frames).mean(0)
    rows, columns = np.meshgrid(*(np.arange(side) - (side - 1) / 2 for side in flow.shape[:2]), indexing="ij")
    outward = (flow[..., 0] * columns + flow[..., 1] * rows) / np.hypot(rows, columns).clip(min=1)
    return np.array([*flow.mean((0, 1)), outward.mean()])


def liveliness(clips: np.ndarray, fps: float) -> tuple[float, float]:
    """For (n, T, H, W, 3): the flow score, the mean speed in pixels a frame, and the share of dynamic clips."""
    scores, dynamic = [], []
    for frames in clips:
        speeds = np.linalg.norm(flows(frames), axis=-1).reshape(len(frames) - 1, -1)
        fastest = np.sort(speeds)[:, -int(FASTEST * speeds.shape[1]) :].mean(1)
        scores.append(speeds.mean())
        dynamic.append((fastest * fps > SIDES_PER_SECOND * min(frames.shape[1:3])).mean() >= MOVING_FRAMES)
    return float(np.mean(scores)), float(np.mean(dynamic))
