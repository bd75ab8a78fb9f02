"""Turns what the engine draws into a frame, an object mask and a list of objects."""

import math
from typing import Any

import cv2
import numpy as np

FULL_HEALTH = 100
MAGAZINE_ROUNDS = 8
HEALTH_COLOUR = (40, 230, 40)
MAGAZINE_COLOUR = (250, 220, 40)
ENEMIES = frozenset({"Brute", "Brute2", "Caster"})  # ours; stock ones are known by their category
KITS = frozenset({"Medikit", "Stimpack"})
MOST_OBJECTS = 32
MASK_COVERAGE = 0.3  # below a half, so that a distant kit keeps a pixel


def shrink(screen: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(screen, frame_size[::-1], interpolation=cv2.INTER_AREA)


def with_bars(scenery: np.ndarray, health: int, magazine: int) -> np.ndarray:
    """A copy of `scenery` (H, W, 3) with health from the bottom left and the magazine from the bottom right.

    At 64x64 the bars are 3 rows high, full health is 32 pixels long and a round is 3.
    """
    frame = scenery.copy()
    height, width, _ = frame.shape
    bars = frame[height - math.ceil(height * 3 / 64) :]
    bars[:, : math.ceil(min(health, FULL_HEALTH) * width / (2 * FULL_HEALTH))] = HEALTH_COLOUR
    bars[:, width - magazine * 3 * width // 64 :] = MAGAZINE_COLOUR
    return frame


def describe_objects(state: Any, eye: tuple[float, float, float], frame_size: tuple[int, int]) -> dict[str, Any]:
    """The living enemies and health kits in a ViZDoom state, seen from `eye` (x, y, heading in degrees).

    `mask` is bool (H, W). `enemies` and `kits` hold (bearing in degrees to the right, distance), nearest first.
    """
    x, y, heading = eye
    shown = np.zeros(256, np.uint8)
    enemies: list[tuple[float, float]] = []
    kits: list[tuple[float, float]] = []
    for label in state.labels:
        name = label.object_name
        if name in KITS:
            found = kits
        elif name in ENEMIES or (label.object_category == "Monster" and not name.startswith("Dead")):
            found = enemies
        else:
            continue
        shown[label.value] = 255
        east, north = label.object_position_x - x, label.object_position_y - y
        bearing = (heading - math.degrees(math.atan2(north, east)) + 180) % 360 - 180
        found.append((bearing, math.hypot(east, north)))
    if enemies or kits:
        mask = shrink(cv2.LUT(state.labels_buffer, shown), frame_size) > 255 * MASK_COVERAGE
    else:
        mask = np.zeros(frame_size, bool)
    counts = {"enemy_count": min(len(enemies), MOST_OBJECTS), "kit_count": min(len(kits), MOST_OBJECTS)}
    return {"mask": mask, "enemies": _nearest_first(enemies), "kits": _nearest_first(kits), **counts}


def _nearest_first(objects: list[tuple[float, float]]) -> np.ndarray:
    """Of one shape at every step, which replay buffers need."""
    rows = np.zeros((MOST_OBJECTS, 2), np.float32)
    if objects:
        rows[: len(objects)] = sorted(objects, key=lambda seen: seen[1])[:MOST_OBJECTS]
    return rows
