"""The spaces that the dream and the real game share, and the one place that reads an action."""

import copy
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from world_model.pad import BUTTONS, CONTROLS, FIRE, LX, LY, RX, RY, STICKS
from world_model.runtime.errors import InputError

ActionMode = Literal["flat", "hybrid", "discrete"]

_WIDTHS = {"sticks": STICKS.stop - STICKS.start, "buttons": BUTTONS.stop - BUTTONS.start}
NAN_ACTION = "The action holds NaN"
PRESSED_ABOVE = 1e-5  # 0, with room for rounding: a wrapper that computes its way to 0 may give 3e-8


def _discrete_pads() -> np.ndarray:
    moves: tuple[dict[int, float], ...] = ({}, {LY: -1}, {LY: 1}, {LX: -1}, {LX: 1})
    turns: tuple[dict[int, float], ...] = ({}, {RX: -0.25}, {RX: 0.25}, {RX: -1}, {RX: 1})
    combined = [move | turn | fire for fire, move, turn in product(({}, {FIRE: 1}), moves, turns)]
    alone = [{RY: -0.5}, {RY: 0.5}, *({button: 1.0} for button in range(FIRE + 1, BUTTONS.stop))]
    return np.array(
        [[held.get(control, 0) for control in range(len(CONTROLS))] for held in combined + alone], np.float32
    )


DISCRETE_PADS = _discrete_pads()  # (57, 10): the pad of each discrete action. The first is at rest.
BAD_DISCRETE_ACTION = f"A discrete action is a whole number from 0 to {len(DISCRETE_PADS) - 1}"


def single_metadata(fps: float) -> dict[str, Any]:
    """Gymnasium's `play` takes only a whole rate, so the exact one is the env's `fps`."""
    return {"render_modes": ["rgb_array", "human"], "render_fps": max(1, round(fps))}


def observation_space(frame_size: tuple[int, int]) -> spaces.Box:
    return spaces.Box(0, 255, (*frame_size, 3), np.uint8)


def latent_space(shape: tuple[int, int, int]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def batch_of(single: spaces.Box, rows: int) -> spaces.Box:
    """`batch_space` of an observation space, whose four arrays of bounds would take 400 MB at 8,192 rows."""
    space = copy.deepcopy(single)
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
    if mode == "discrete":
        return spaces.Discrete(len(DISCRETE_PADS))
    raise InputError(f"Unknown action_mode {mode!r}: expected 'flat', 'hybrid' or 'discrete'")


def action_parts(action: Any, mode: ActionMode, batch: tuple[int, ...], convert: Callable[[Any], Any]) -> list[Any]:
    """The arrays that, joined along their last axis, give the pad, or a discrete action's one array of numbers.

    Each is made by `convert`, and its shape checked.
    """
    parts: list[tuple[str, Any, tuple[int, ...]]]
    if mode != "hybrid":
        if isinstance(action, Mapping):
            raise InputError("Got a dict as the action: make the env with action_mode='hybrid' to use that form")
        parts = [("an action", action, (len(CONTROLS),) * (mode == "flat"))]
    elif isinstance(action, Mapping) and action.keys() == _WIDTHS.keys():
        parts = [(name, action[name], (width,)) for name, width in _WIDTHS.items()]
    else:
        raise InputError("With action_mode='hybrid', an action is a dict of 'sticks' and 'buttons'")
    arrays = [convert(part) for _, part, _ in parts]
    for (name, _, width), array in zip(parts, arrays, strict=True):
        if tuple(array.shape) != (*batch, *width):
            raise InputError(f"Expected {name} of shape {(*batch, *width)}, got {tuple(array.shape)}")
    return arrays


def as_pad(action: Any, mode: ActionMode, batch: tuple[int, ...] = ()) -> np.ndarray:
    """Any form of action as a new float32 (*batch, 10): sticks clipped to [-1, 1], buttons 1 where above 0."""
    parts = action_parts(action, mode, batch, lambda part: np.asarray(part, np.float32))
    pad = parts[0] if mode == "discrete" else np.concatenate(parts, -1)
    if mode == "discrete":
        if not np.isin(pad, np.arange(len(DISCRETE_PADS))).all():
            raise InputError(BAD_DISCRETE_ACTION)
        return DISCRETE_PADS[pad.astype(int)].copy()
    if np.isnan(pad).any():
        raise InputError(NAN_ACTION)
    pad[..., STICKS] = pad[..., STICKS].clip(-1, 1)
    pad[..., BUTTONS] = pad[..., BUTTONS] > PRESSED_ABOVE
    return pad
