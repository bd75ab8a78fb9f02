"""Whether a world pays and kills when the game did."""

from typing import Any

import numpy as np

from world_model.evaluation.dreamer import Dreamer
from world_model.evaluation.metrics import ratio


def judge_outcomes(dreamer: Dreamer, moments: np.ndarray) -> dict[str, Any]:
    """One step from each real moment. The baseline repeats the outcome of the step before."""
    reel, config, stride = dreamer.reel, dreamer.world.config, dreamer.frames_per_step
    dreams = dreamer.replay(moments, stride, keep=())
    figures = {}
    if reel.rewards is not None and config.reward_range is not None:
        real, previous = (_totals(dreamer, reel.rewards, moments, start, stride) for start in (0, -stride))
        # A step counts as paid from half the usual payment.
        threshold = np.median(real[real > 0]) / 2 if (real > 0).any() else np.inf
        figures["reward"] = _judge(real, {"dream": dreams.rewards[:, 0], "copy": previous}, threshold)
    if reel.deaths is not None and config.has_endings:
        real = _totals(dreamer, reel.deaths, moments, 0, stride)
        figures["death"] = _judge(real, {"dream": dreams.deaths[:, 0], "copy": np.zeros_like(real)}, 0.5)
    return figures


def replayed_reward(dreamer: Dreamer, moments: np.ndarray, dreamed: np.ndarray) -> float | None:
    """The reward of whole dreams under the recorded actions, over the game's."""
    assert dreamer.reel.rewards is not None
    if not len(moments):
        return None
    real = _totals(dreamer, dreamer.reel.rewards, moments, 0, dreamed.shape[1] * dreamer.frames_per_step)
    return ratio(dreamed.sum(), real.sum())


def average_precision(scores: np.ndarray, events: np.ndarray) -> float | None:
    """The mean, over the real events, of the precision among all steps that score at least as high."""
    hits = scores[events]
    above_all, above_hits = (len(group) - np.searchsorted(np.sort(group), hits) for group in (scores, hits))
    return ratio((above_hits / above_all).sum(), len(hits))


def _totals(dreamer: Dreamer, values: np.ndarray, moments: np.ndarray, start: int, length: int) -> np.ndarray:
    offsets = np.arange(start, start + length)
    rows = dreamer.reel.around(moments, offsets)
    return (values[rows] * (rows == moments[:, None] + offsets)).sum(1, dtype=np.float64)


def _judge(real: np.ndarray, predictions: dict[str, np.ndarray], threshold: float) -> dict[str, Any]:
    events = real >= threshold
    figures: dict[str, Any] = {"steps": len(real), "events": int(events.sum())}
    for name, scores in predictions.items():
        called = scores >= threshold
        hits = int((called & events).sum())
        figures[name] = {
            "precision": ratio(hits, int(called.sum())),
            "recall": ratio(hits, figures["events"]),
            "average_precision": average_precision(scores, events),
            "total_over_real": ratio(scores.sum(), real.sum()),
        }
    return figures
