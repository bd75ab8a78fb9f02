"""How the picture moves, by OpenCV's DIS optical flow."""

from itertools import pairwise

import cv2
import numpy as np

# Larger frames are shrunk to about this many rows first, and smaller ones enlarged to what DIS needs.
FEWEST_ROWS, MOST_ROWS = 32, 128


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
