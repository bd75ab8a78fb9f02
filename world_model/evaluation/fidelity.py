"""Dreams under the recorded actions, against what really followed."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from world_model.evaluation import metrics, motion, pictures
from world_model.evaluation.dino import Dino
from world_model.evaluation.dreamer import Dreamer, Replay, joined

# Whole dreams are kept only for the slower measures, and only as many as fit in this.
FLOW_DREAMS, WHOLE_DREAM_BYTES = 64, 2**30
CPU_DINO_DREAMS = 4
# Objects come and go, so they are counted over this many frames before the mark.
COUNTED_FRAMES = 20

Figures = dict[str, Any]


def marks(horizon: int) -> np.ndarray:
    """1, 2, 4, ... and the horizon itself."""
    return np.unique([*(2 ** np.arange(horizon.bit_length())), horizon])


def replays(dreamer: Dreamer, moments: np.ndarray, horizon: int, dino: Dino | None) -> tuple[Replay, np.ndarray]:
    """Each dream is dreamed once for all measures: all with their frames at the marks, and the first ones whole."""
    fitting = max(1, WHOLE_DREAM_BYTES // (dreamer.reel.frames[0].nbytes * horizon))
    count = min(fitting, max(FLOW_DREAMS, _seen_by_dino(dreamer) if dino else 0))
    whole, columns = dreamer.replay(moments[:count], horizon, np.arange(1, horizon + 1)), marks(horizon) - 1
    masks = None if whole.masks is None else whole.masks[:, columns]
    parts = [whole._replace(frames=whole.frames[:, columns], masks=masks)]
    if len(moments) > count:
        parts.append(dreamer.replay(moments[count:], horizon, marks(horizon)))
    return joined(parts), whole.frames


def by_horizon(dreamer: Dreamer, moments: np.ndarray, dreams: Replay, horizon: int) -> Figures:
    """{measure: {predictor: {frames ahead: value}}}, and the next frame's figures for each scene."""
    reel, ahead = dreamer.reel, marks(horizon)
    figures: Figures = defaultdict(lambda: defaultdict(dict))
    scenes: Figures = defaultdict(lambda: defaultdict(dict))
    for column, steps in enumerate(ahead.tolist()):
        predictions = {
            "dream": (dreams.frames[:, column], None if dreams.masks is None else dreams.masks[:, column]),
            "copy": (reel.frames[moments], None if reel.masks is None else reel.masks[moments]),
            "codec": dreamer.reconstruct(reel.frames[moments + steps]),
        }
        if reel.masks is not None and dreams.masks is not None:
            predictions["real"] = (reel.frames[moments + steps], reel.masks[moments + steps])
        for name, (frames, masks) in predictions.items():
            masks = None if dreams.masks is None else masks
            for measure, value in _compare(dreamer, frames, masks, moments + steps).items():
                if name != "real" or measure.startswith("object_"):
                    figures[measure][name][steps] = value
            for scene in np.unique(reel.scenes[moments]) if steps == 1 and name in ("dream", "copy") else ():
                rows = reel.scenes[moments] == scene
                found = _compare(dreamer, frames[rows], None if masks is None else masks[rows], moments[rows] + 1)
                for measure in found.keys() & {"psnr", "iou"}:
                    scenes[str(scene)][measure][name] = found[measure]
    return {"by_horizon": figures, "next_frame_by_scene": scenes}


def whole_dreams(dreamer: Dreamer, moments: np.ndarray, whole: np.ndarray, dino: Dino | None, folder: Path) -> Figures:
    """The measures that need every frame, and the pictures."""
    reel, seen, horizon = dreamer.reel, _seen_by_dino(dreamer), whole.shape[1]
    real, dreamed = _real_beside(dreamer, moments[: len(whole)], whole)
    pictures.save_rollouts(folder, real, dreamed, reel.fps)
    clips = {"dream": dreamed[:FLOW_DREAMS], "real": real[:FLOW_DREAMS], "copy": real[:1, [0, 0]]}
    lively = {name: motion.liveliness(frames, reel.fps) for name, frames in clips.items()}
    figures: Figures = {
        "motion": {
            measure: {name: values[index] for name, values in lively.items()}
            for index, measure in enumerate(("flow_score", "dynamic_degree"))
        }
    }
    if dino is not None:
        truth = dino.embed(real[:seen])
        guesses = {"dream": dino.embed(dreamed[:seen, 1:]), "copy": truth[:, :1]}
        distances = {name: (1 - (guess * truth[:, 1:]).sum(-1)).mean(0).tolist() for name, guess in guesses.items()}
        figures["dino"] = {
            "dreams": len(truth),
            "d_pair": {name: float(np.mean(values)) for name, values in distances.items()},
            "by_horizon": {
                name: {steps: values[steps - 1] for steps in marks(horizon).tolist()}
                for name, values in distances.items()
            },
        }
    return figures


def show_rollouts(dreamer: Dreamer, folder: Path, horizon: int = 16) -> None:
    """The pictures of `whole_dreams` alone, if any clip is long enough for one."""
    reel = dreamer.reel
    if horizon := min(horizon, int(reel.left.max())):
        moments = reel.draw(pictures.SHOWN_DREAMS, horizon, dreamer.settings.seed)
        pictures.save_rollouts(folder, *real_and_dreamed(dreamer, moments, horizon), reel.fps)


def real_and_dreamed(dreamer: Dreamer, moments: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    return _real_beside(dreamer, moments, dreamer.replay(moments, horizon, np.arange(1, horizon + 1)).frames)


def _real_beside(dreamer: Dreamer, moments: np.ndarray, dreamed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both begin with the real first frame."""
    real = dreamer.reel.frames[moments[:, None] + np.arange(dreamed.shape[1] + 1)]
    return real, np.concatenate([real[:, :1], dreamed], 1)


def _seen_by_dino(dreamer: Dreamer) -> int:
    settings = dreamer.settings
    return settings.dino_dreams or (CPU_DINO_DREAMS if dreamer.world.device.type == "cpu" else settings.dreams)


def persistence(dreamer: Dreamer, moments: np.ndarray, steps: int) -> Figures:
    """Objects on screen late in a dream, against the same frames of the real clips."""
    reel, late = dreamer.reel, np.arange(max(1, steps - COUNTED_FRAMES + 1), steps + 1)
    dreamed = dreamer.replay(moments, steps, late).masks
    assert dreamed is not None and reel.masks is not None
    rows = moments[:, None] + late
    found = dreamer.reconstruct(reel.frames[rows.ravel()])[1]
    masks = {"dream": dreamed, "real": reel.masks[rows], "codec": found, "copy": reel.masks[moments]}
    figures: Figures = {"steps": steps, "dreams": len(moments)}
    for measure, function in (("object_count", metrics.object_count), ("object_area", np.mean)):
        values = {name: float(function(mask)) for name, mask in masks.items()}  # type: ignore[operator]
        figures[measure] = values | {"dream_over_real": metrics.ratio(values["dream"], values["real"])}
    return figures


def _compare(dreamer: Dreamer, frames: np.ndarray, masks: np.ndarray | None, truth: np.ndarray) -> Figures:
    reel, size, scores = dreamer.reel, dreamer.batch_size, []
    for start in range(0, len(truth), size):
        pair = [dreamer.to_device(side) for side in (frames[start:][:size], reel.frames[truth[start:][:size]])]
        scores.append(torch.stack([metrics.squared_error(*pair), metrics.ssim(*pair)]))
    errors, similarities = torch.cat(scores, 1).cpu().numpy()
    figures: Figures = {
        "psnr": float(metrics.psnr(errors).mean()),
        "psnr_pooled": float(metrics.psnr(errors.mean())),
        "ssim": float(similarities.mean()),
    }
    if masks is not None and reel.masks is not None:
        figures["iou"] = metrics.overlap(masks, reel.masks[truth])
        figures |= {"object_count": metrics.object_count(masks), "object_area": float(masks.mean())}
    return figures
