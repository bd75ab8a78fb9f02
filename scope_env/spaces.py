"""The spaces that the dream and the real game share, and the one place that reads an action."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from world_model.pad import BUTTONS, CONTROLS, STICKS

ActionMode = Literal["flat", "hybrid"]

_WIDTHS = {"sticks": STICKS.stop - STICKS.start, "buttons": BUTTONS.stop - BUTTONS.start}
NAN_ACTION = "The action holds NaN"


def observation_space(frame_size: tuple[int, int]) -> spaces.Box:
    return spaces.Box(0, 255, (*frame_size, 3), np.uint8)


def batch_of_frames(frame_size: tuple[int, int], rows: int) -> spaces.Box:
    """`batch_space` of the observation space, whose four arrays of bounds would take 400 MB at 8,192 rows."""
    space = observation_space(frame_size)
    space._shape = (rows, *space.shape)
    for bound in ("low", "high", "bounded_below", "bounded_above"):
        setattr(space, bound, np.broadcast_to(getattr(space, bound), space.shape))
    return space


def action_space(mode: ActionMode) -> spaces.Space[Any]:
    if mode == "flat":
        return spaces.Box(-1, 1, (len(CONTROLS),), np.float32)
    if mode == "hybrid":
        sticks = spaces.Box(-1, 1, (_WIDTHS["sticks"],), np.float32)
        return spaces.Dict(sticks=sticks, buttons=spaces.MultiBinary(_WIDTHS["buttons"]))
    raise ValueError(f"Unknown action_mode {mode!r}: expected 'flat' or 'hybrid'")


def action_parts(action: Any, mode: ActionMode, batch: tuple[int, ...], convert: Callable[[Any], Any]) -> list[Any]:
    """The arrays that, joined along their last axis, give the pad. Each is made by `convert` and its shape checked."""
    if mode == "flat":
        if isinstance(action, Mapping):
            raise ValueError("Got a dict as the action: make the env with action_mode='hybrid' to use that form")
        parts = [("an action", action, len(CONTROLS))]
    elif isinstance(action, Mapping) and action.keys() == _WIDTHS.keys():
        parts = [(name, action[name], width) for name, width in _WIDTHS.items()]
    else:
        raise ValueError("With action_mode='hybrid', an action is a dict of 'sticks' and 'buttons'")
    arrays = [convert(part) for _, part, _ in parts]
    for (name, _, width), array in zip(parts, arrays, strict=True):
        if tuple(array.shape) != (*batch, width):
            raise ValueError(f"Expected {name} of shape {(*batch, width)}, got {tuple(array.shape)}")
    return arrays


def as_pad(action: Any, mode: ActionMode, batch: tuple[int, ...] = ()) -> np.ndarray:
    """Either form of action as a new float32 (*batch, 10): sticks clipped to [-1, 1], buttons 1 where above 0."""
    pad = np.concatenate(action_parts(action, mode, batch, lambda part: np.asarray(part, np.float32)), -1)
    if np.isnan(pad).any():
        raise ValueError(NAN_ACTION)
    pad[..., STICKS] = pad[..., STICKS].clip(-1, 1)
    pad[..., BUTTONS] = pad[..., BUTTONS] > 0
    return pad
