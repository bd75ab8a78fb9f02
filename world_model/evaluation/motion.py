"""Measures of motion, from optical flow."""

import numpy as np

from world_model.media.flow import flows

# VBench's rule: a clip is dynamic if, in a quarter of its frames, the fastest twentieth of the picture
# crosses 6/256 of the shorter side in an eighth of a second.
FASTEST, MOVING_FRAMES, SIDES_PER_SECOND = 0.05, 0.25, 8 * 6 / 256
DRIFTS = ("right", "down", "outward")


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
