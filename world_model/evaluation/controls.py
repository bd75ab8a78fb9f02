"""Whether each control does in the dream what it does in the footage.

In the dream, two runs with the same start and noise differ in one control. Footage cannot be replayed, so there a
regression on all ten controls tells one's effect from those of the others that were used with it.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from world_model.evaluation import motion, pictures
from world_model.evaluation.dreamer import Dreamer
from world_model.evaluation.metrics import ratio
from world_model.evaluation.reel import Reel
from world_model.pad import BUTTONS, CONTROLS, LX, LY, RX, RY

HOLD_SECONDS = 0.45
DEFLECTION = 0.5
# Pushing a stick the positive way moves the picture against this drift: turn right, and it slides left.
STICK_DRIFTS = {LX: "right", LY: "outward", RX: "right", RY: "down"}
FLOW_SAMPLES, THUMBNAIL = 2_000, 16
LEAST_USES = 8
# A stick must give this share of the footage's motion, and a button this likeness, so that noise does not pass.
LEAST_MOTION, LEAST_LIKENESS = 0.1, 0.15


def judge_controls(dreamer: Dreamer, moments: np.ndarray, folder: Path) -> dict[str, Any]:
    reel, hold = dreamer.reel, max(2, round(HOLD_SECONDS * dreamer.reel.fps))
    real_drifts, real_changes = _real_drifts(reel, hold, dreamer.settings.seed), _real_changes(reel, hold)
    seen = ((np.abs(np.diff(reel.actions, axis=0)) > 0.1) & (reel.left[:-1, None] > 0)).sum(0) >= LEAST_USES
    real_buttons = {CONTROLS[index]: real_changes[index] for index in np.flatnonzero(seen) if index >= BUTTONS.start}

    def holding(control: int, value: float) -> np.ndarray:
        actions = np.zeros((len(moments), hold, len(CONTROLS)), np.float32)
        actions[..., control] = value
        return dreamer.dream(moments, actions, np.arange(1, hold + 1)).frames

    idle = holding(0, 0)
    figures, shown = {}, {"idle": idle[:, -1]}
    for control, name in enumerate(CONTROLS):
        if name not in dreamer.world.config.controls:
            continue
        held = holding(control, DEFLECTION if control in STICK_DRIFTS else 1)
        shown[name] = held[:, -1]
        if control in STICK_DRIFTS:
            opposite = holding(control, -DEFLECTION)
            plus, minus = (np.concatenate([reel.frames[moments, None], run], 1) for run in (held, opposite))
            figures[name] = _judge_stick(control, plus, minus, real_drifts[control] if seen[control] else None)
        else:
            figures[name] = _judge_button(name, held, idle, real_buttons)
    pictures.save_controls(folder / "controls.png", shown)
    return figures


def _judge_stick(control: int, plus: np.ndarray, minus: np.ndarray, real: np.ndarray | None) -> dict[str, Any]:
    axis = motion.DRIFTS.index(STICK_DRIFTS[control])
    effects = np.array([motion.drift(a)[axis] - motion.drift(b)[axis] for a, b in zip(plus, minus, strict=True)])
    dream = float(effects.mean() / (2 * DEFLECTION))
    share = None if real is None else ratio(dream, real[axis])
    return {
        "drift": STICK_DRIFTS[control],
        "dream": dream,
        "real": None if real is None else float(real[axis]),
        "copy": 0.0,
        "right_way": float((effects < 0).mean()),
        "agrees": None if share is None else share > LEAST_MOTION,
    }


def _judge_button(name: str, held: np.ndarray, idle: np.ndarray, real: dict[str, np.ndarray]) -> dict[str, Any]:
    """A button agrees with the footage if its mean effect is more like its own there than like any other button's."""
    changes, localities = [], []
    for pressed, released in zip(held, idle, strict=True):
        difference = pressed.astype(np.float32) - released
        energy = np.sort(np.square(difference).sum((0, 3)), axis=None)
        changes.append(np.abs(difference).mean())
        localities += [energy[-len(energy) // 10 :].sum() / energy.sum()] if energy.any() else []
    dream = (_thumbnails(held) - _thumbnails(idle)).mean(0)
    cosines = {
        button: ratio((dream * change).sum(), float(np.linalg.norm(dream) * np.linalg.norm(change))) or 0.0
        for button, change in real.items()
    }
    likeness = cosines.get(name)
    return {
        "change": float(np.mean(changes)),
        "copy": 0.0,
        "locality": ratio(sum(localities), len(localities)),
        "likeness": likeness,
        "agrees": None if likeness is None else likeness >= max(LEAST_LIKENESS, *cosines.values()),
    }


def _real_drifts(reel: Reel, hold: int, seed: int) -> np.ndarray:
    """(10, 3): the mean drift while a control is held from rest, for each unit of it."""
    moments = reel.draw(FLOW_SAMPLES, 1, seed)
    drifts = np.stack([motion.drift(reel.frames[moment : moment + 2]) for moment in moments])
    by_delay = np.einsum("dcn,nk->dck", _estimator(reel, moments, -np.arange(hold)), drifts)
    return by_delay.cumsum(0).mean(0)


def _real_changes(reel: Reel, hold: int) -> np.ndarray:
    """(10, hold, values): what holding a control does to the thumbnail of each frame that follows."""
    moments, thumbnails = np.flatnonzero(reel.left >= 1), _thumbnails(reel.frames)
    # A press also shows through what it ends, so earlier input is accounted for too.
    estimator = _estimator(reel, moments, -np.arange(2 * hold))[:hold]
    by_delay = estimator.astype(np.float32) @ (thumbnails[moments + 1] - thumbnails[moments])
    return by_delay.cumsum(0).cumsum(0).swapaxes(0, 1)


def _estimator(reel: Reel, moments: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(offsets, 10, moments): weights that turn any quantity at `moments` into its ridge regression on the actions."""
    inputs = reel.actions_around(moments, offsets).reshape(len(moments), -1).astype(np.float64)
    inputs -= inputs.mean(0)
    weights = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T)
    return weights.reshape(len(offsets), len(CONTROLS), -1)


def _thumbnails(frames: np.ndarray) -> np.ndarray:
    flat = frames.reshape(-1, *frames.shape[-3:])
    small = [cv2.resize(frame, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA) for frame in flat]
    return np.array(small, np.float32).reshape(*frames.shape[:-3], -1)
