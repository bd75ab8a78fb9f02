"""The pad, drawn over a frame: the two sticks in the lower corners and the six buttons between them."""

import cv2
import numpy as np

from world_model.pad import BUTTONS, CONTROLS, STICKS
from world_model.runtime.errors import InputError

IDLE, ACTIVE, PANEL = (225, 225, 225), (255, 196, 0), (20, 20, 20)
PANEL_OPACITY = 0.6
FONT = cv2.FONT_HERSHEY_SIMPLEX
# Below this button radius in pixels, a label would be a smudge.
LEGIBLE_RADIUS = 7
# OpenCV takes fixed-point coordinates, which keeps a small stick movement visible on a 64-pixel frame.
FRACTION_BITS = 4


def draw_pad(frame: np.ndarray, action: np.ndarray) -> np.ndarray:
    """A copy of `frame`, uint8 RGB (H, W, 3), showing `action` (10,). A button above 0 counts as pressed."""
    action = np.asarray(action, dtype=np.float32)
    if action.shape != (len(CONTROLS),):
        raise InputError(f"Expected an action of shape ({len(CONTROLS)},), got {action.shape}")
    height, width = frame.shape[:2]
    unit = min(width / 26, height / 22)
    stick_radius, button_radius = 2 * unit, unit
    sticks = np.array([[2.6 * unit, height - 2.6 * unit], [width - 2.6 * unit, height - 2.6 * unit]])
    buttons = np.array([[width / 2 + (slot - 2.5) * 2.5 * unit, height - 1.6 * unit] for slot in range(6)])

    panels = np.array(frame, order="C")
    for centres, radius in ((sticks, stick_radius), (buttons, button_radius)):
        for centre in centres:
            _disc(panels, centre, radius, PANEL)
    canvas = cv2.addWeighted(panels, PANEL_OPACITY, np.ascontiguousarray(frame), 1 - PANEL_OPACITY, 0)

    for centre, tilt in zip(sticks, action[STICKS].clip(-1, 1).reshape(2, 2), strict=True):
        _disc(canvas, centre + tilt * 0.65 * stick_radius, 0.35 * stick_radius, ACTIVE if tilt.any() else IDLE)
    for centre, name, pressed in zip(buttons, CONTROLS[BUTTONS], action[BUTTONS] > 0, strict=True):
        if pressed:
            _disc(canvas, centre, button_radius, ACTIVE)
        if button_radius >= LEGIBLE_RADIUS:
            _label(canvas, centre, name, button_radius, PANEL if pressed else IDLE)
    return canvas


def _disc(canvas: np.ndarray, centre: np.ndarray, radius: float, colour: tuple[int, int, int]) -> None:
    x, y, size = (round(float(value) * 2**FRACTION_BITS) for value in (*centre, radius))
    cv2.circle(canvas, (x, y), size, colour, cv2.FILLED, cv2.LINE_AA, FRACTION_BITS)


def _label(canvas: np.ndarray, centre: np.ndarray, text: str, height: float, colour: tuple[int, int, int]) -> None:
    scale = cv2.getFontScaleFromHeight(FONT, round(0.85 * height))
    (text_width, text_height), _ = cv2.getTextSize(text, FONT, scale, 1)
    corner = round(centre[0] - text_width / 2), round(centre[1] + text_height / 2)
    cv2.putText(canvas, text, corner, FONT, scale, colour, 1, cv2.LINE_AA)
