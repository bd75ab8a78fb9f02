"""Whether a dream is still the same game after minutes of one input. Deaths are ignored, so it cannot start afresh."""

from pathlib import Path
from typing import Any

import numpy as np

from world_model.evaluation import pictures
from world_model.evaluation.dreamer import Dreamer
from world_model.evaluation.metrics import object_count
from world_model.pad import CONTROLS, LY, RX

PATTERNS = {"idle": (RX, 0.0), "spin": (RX, 0.5), "push": (LY, -1.0)}
DEFAULT_FRAMES, SHOWN_FRAMES = 2_000, 10
DREAMS, CPU_DREAMS = 6, 3  # of each pattern. On a CPU they are the larger part of an evaluation.
# The statistics cover the last tenth of a dream, in this many frames.
SAMPLED_FRAMES, REAL_FRAMES, REAL_BYTES = 20, 512, 2**27
COLOUR_LEVELS = 8


def judge_endurance(dreamer: Dreamer, length: int, folder: Path) -> dict[str, Any]:
    reel, seed = dreamer.reel, dreamer.settings.seed
    moments = _from_each_scene(dreamer)
    shown = np.geomspace(1, length, SHOWN_FRAMES).round().astype(int)
    late = np.linspace(0.9 * length, length, SAMPLED_FRAMES).round().astype(int).clip(1)
    keep = np.union1d(shown, late)
    pads = np.zeros((len(PATTERNS), len(CONTROLS)), np.float32)
    for pad, (control, value) in zip(pads, PATTERNS.values(), strict=True):
        pad[control] = value
    actions = np.repeat(pads, len(moments), 0)[:, None].repeat(length, 1)
    dreams = dreamer.dream(np.tile(moments, len(PATTERNS)), actions, keep)

    sample = reel.draw(min(REAL_FRAMES, max(1, REAL_BYTES // reel.frames[0].nbytes)), 0, seed)
    colours = _colours(reel.frames[sample])
    figures = {
        "real": _statistics(reel.frames[sample], None if reel.masks is None else reel.masks[sample], colours),
        "copy": _statistics(reel.frames[moments], None if reel.masks is None else reel.masks[moments], colours),
    }
    strips = {}
    for index, name in enumerate(PATTERNS):
        rows, columns = slice(index * len(moments), (index + 1) * len(moments)), np.isin(keep, late)
        masks = None if dreams.masks is None else dreams.masks[rows, columns]
        figures[name] = _statistics(dreams.frames[rows, columns], masks, colours)
        strips[name] = dreams.frames[rows][:, np.isin(keep, shown)]
    pictures.save_endurance(folder / "endurance.png", strips, np.unique(shown))
    return {"frames": length, "statistics": figures}


def _from_each_scene(dreamer: Dreamer) -> np.ndarray:
    """Starts in the first half of their clips, since the last moments of an episode are often past saving."""
    reel = dreamer.reel
    moments = reel.draw(len(reel), 0, dreamer.settings.seed)
    moments = moments[reel.left[moments] >= moments - reel.first[moments]]
    groups = [moments[reel.scenes[moments] == scene] for scene in np.unique(reel.scenes)]
    count = CPU_DREAMS if dreamer.world.device.type == "cpu" else DREAMS
    return np.array([group[turn] for turn in range(count) for group in groups if turn < len(group)][:count])


def _colours(frames: np.ndarray) -> np.ndarray:
    levels = (frames.reshape(-1, 3) // (256 // COLOUR_LEVELS)).T
    counts = np.bincount(np.ravel_multi_index(tuple(levels), (COLOUR_LEVELS,) * 3), minlength=COLOUR_LEVELS**3)
    return counts / counts.sum()


def _statistics(frames: np.ndarray, masks: np.ndarray | None, real_colours: np.ndarray) -> dict[str, float | None]:
    grey = frames.mean(-1, dtype=np.float32)
    return {
        "brightness": float(grey.mean()),
        "contrast": float(grey.std((-2, -1)).mean()),
        "detail": float(sum(np.abs(np.diff(grey, axis=axis)).mean() for axis in (-2, -1)) / 2),
        "colour_shift": float(np.abs(_colours(frames) - real_colours).sum() / 2),
        "object_count": None if masks is None else object_count(masks),
    }
