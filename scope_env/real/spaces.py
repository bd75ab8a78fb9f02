"""The spaces, and the check of an action against them."""

from typing import Any

import numpy as np
from gymnasium import spaces


def action_space(mode: str) -> spaces.Space:
    if mode == "hybrid":
        return spaces.Dict(sticks=spaces.Box(-1, 1, (4,), np.float32), buttons=spaces.MultiBinary(6))
    return spaces.Box(-1, 1, (10,), np.float32)


def observation_space(frame_size: tuple[int, int]) -> spaces.Box:
    return spaces.Box(0, 255, (*frame_size, 3), np.uint8)


def to_pad(action: Any, batch: tuple[int, ...]) -> np.ndarray:
    if isinstance(action, dict):
        action = np.concatenate([action["sticks"], action["buttons"]], axis=-1)
    pad = np.asarray(action, np.float32)
    if pad.shape != (*batch, 10) or np.isnan(pad).any():
        raise ValueError(f"Expected actions of shape {(*batch, 10)} without NaN, got {pad}")
    return pad.clip(-1, 1)
