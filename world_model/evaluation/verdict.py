"""Whether a world is worth training in, from checks on held-out footage that blur and a trigger-reading head fail."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from world_model.evaluation.dreamer import Dreamer
from world_model.evaluation.fidelity import real_and_dreamed
from world_model.evaluation.metrics import psnr
from world_model.evaluation.outcomes import average_precision
from world_model.media.flow import flows
from world_model.pad import RX

AHEAD = 4  # steps; by then a dream runs on its own frames alone
LASTS = 16  # steps of a training dream, through which the picture must keep its detail
DREAMS, MOMENTS = 192, 2048
FEWEST_MOMENTS, FEWEST_EVENTS = 100, 10
CELLS = 8  # Pictures are compared as this many cells a side, where blurring gains nothing.
GOOD, FAIR = 0.6, 0.15


@dataclass(frozen=True)
class Check:
    """`figure` earns no marks at `fails` and full marks at `passes`. It is None if the footage cannot tell."""

    name: str
    figure: float | None
    fails: float
    passes: float
    finding: str

    @property
    def marks(self) -> float | None:
        return (
            None
            if self.figure is None
            else float(np.clip((self.figure - self.fails) / (self.passes - self.fails), 0, 1))
        )


def judge(dreamer: Dreamer, share: float = 1.0) -> dict[str, Any]:
    """The verdict, its reasons, and `trust` from 0 to 1. `share` shrinks the samples to save time."""
    reel, seed, span = dreamer.reel, dreamer.settings.seed, AHEAD * dreamer.frames_per_step
    if (usable := int((reel.left >= span).sum())) < FEWEST_MOMENTS:
        return too_little(usable)
    checks = _picture_checks(dreamer, reel.draw(max(8, round(share * DREAMS)), span, seed), span)
    checks.append(_outcome_check(dreamer, max(FEWEST_MOMENTS, round(share * MOMENTS)), span))
    marks = [check.marks for check in checks if check.marks is not None]
    has_outcomes = dreamer.world.config.reward_range is not None or dreamer.world.config.has_endings
    # An agent finds the weakest part of a world, and what pays it must have been checked.
    is_unchecked = has_outcomes and checks[-1].marks is None and min(marks) >= FAIR
    trust = 0.0 if is_unchecked else min(marks)
    verdict = "unknown" if is_unchecked else "good" if trust >= GOOD else "fair" if trust >= FAIR else "poor"
    reasons = [f"{_grade(check.marks)}: {check.finding}" for check in checks]
    return {
        "verdict": verdict,
        "trust": trust,
        "reasons": reasons,
        "checks": {check.name: check.figure for check in checks},
    }


def too_little(moments: int) -> dict[str, Any]:
    reason = f"Only {moments} moments were held out, and judging takes {FEWEST_MOMENTS}: bring more footage."
    return {"verdict": "unknown", "trust": 0.0, "reasons": [reason], "checks": {}}


def in_words(verdict: dict[str, Any]) -> str:
    return {
        "good": "The world is good: it foresees held-out footage, and an agent can learn in it.",
        "fair": "The world is fair: it foresees held-out footage in part, which is too little to train an agent in.",
        "poor": "The world is poor: it does not foresee held-out footage, and an agent would learn its faults.",
        "unknown": "Too little was held out to tell whether the world is any good.",
    }[verdict["verdict"]]


def _grade(marks: float | None) -> str:
    return "Not checked" if marks is None else "Passes" if marks >= GOOD else "Weak" if marks >= FAIR else "Fails"


def _picture_checks(dreamer: Dreamer, moments: np.ndarray, span: int) -> list[Check]:
    real, dream = real_and_dreamed(dreamer, moments, span)
    truth = _cells(real[:, -1])
    errors = [np.square(_cells(guess) - truth).mean() for guess in (dream[:, -1], real[:, 0])]
    gain = float(psnr(errors[0]) - psnr(errors[1]))
    detail = float(_detail(_after_turning(dreamer, moments)) / max(_detail(real[:, -1]), 1e-6))
    slides = [np.stack([np.median(flows(clip)[..., 0], (1, 2)).sum() for clip in clips]) for clips in (dream, real)]
    moves = float(np.square(slides[1]).mean()) > 0.25
    motion = float((slides[0] * slides[1]).sum() / np.square(slides[1]).sum()) if moves else None
    slid = (
        "the footage hardly moves sideways."
        if motion is None
        else f"the picture slides {motion:.0%} as far as in the footage."
    )
    return [
        Check(
            "layout",
            gain,
            -1.0,
            2.0,
            f"after {AHEAD} steps, the picture's layout is {gain:+.1f} dB from a copy of the first frame.",
        ),
        Check(
            "detail",
            detail,
            0.6,
            0.9,
            f"after {LASTS} steps of turning, it has {detail:.0%} of the footage's fine detail.",
        ),
        Check("motion", motion, 0.12, 0.36, slid),
    ]


def _after_turning(dreamer: Dreamer, moments: np.ndarray) -> np.ndarray:
    """A world that only moves its last frame replays footage well, but cannot show where an agent looks next."""
    frames = LASTS * dreamer.frames_per_step
    actions = dreamer.reel.actions_around(moments, np.arange(frames))
    turns = dreamer.reel.actions[:, RX]
    actions[..., RX] = turns[np.abs(turns).argmax()]
    return dreamer.dream(moments, actions, [frames]).frames[:, 0]


def _cells(frames: np.ndarray) -> np.ndarray:
    rows, columns = (side // CELLS for side in frames.shape[1:3])
    return (
        frames[:, : rows * CELLS, : columns * CELLS].reshape(len(frames), CELLS, rows, CELLS, columns, 3).mean((2, 4))
    )


def _detail(frames: np.ndarray) -> float:
    """Of what differs between frames, at half size: a HUD and a decoder's grain are the same in any mush."""
    halved = sum(frames[:, row::2, column::2].astype(np.float32) for row in (0, 1) for column in (0, 1))
    return float(np.square(np.diff(halved - np.mean(halved, 0), axis=2)).mean() ** 0.5)


def _outcome_check(dreamer: Dreamer, count: int, span: int) -> Check:
    """The same input is played from its own moment and from another. A head that reads the trigger pays both alike."""
    reel, config = dreamer.reel, dreamer.world.config
    happened = np.zeros((2, len(reel)), bool)
    if reel.rewards is not None and config.reward_range is not None:
        happened[0] = reel.rewards > np.median(reel.rewards)
    if reel.deaths is not None and config.has_endings:
        happened[1] = reel.deaths
    kind, name = (0, "rewards") if happened[0].sum() >= min(FEWEST_EVENTS, int(happened[1].sum())) else (1, "deaths")
    moments = reel.draw(len(reel), span - 1, dreamer.settings.seed, marked=True)
    events = happened[kind][moments[:, None] + np.arange(span - dreamer.frames_per_step, span)].any(1)
    if min(events.sum(), (~events).sum()) < FEWEST_EVENTS:
        return Check("outcomes", None, 0, 1, f"{events.sum()} {name} were held out, and judging takes {FEWEST_EVENTS}.")
    # Events are rare, so they get a fixed share of the sample.
    hits = moments[events][: count // 8]
    moments = np.concatenate([hits, moments[~events][: 7 * len(hits)]])
    events, actions = np.arange(len(moments)) < len(hits), reel.actions_around(moments, np.arange(span))
    others = np.random.default_rng(0).choice(np.flatnonzero(reel.left >= span - 1), len(moments))
    dreams = (dreamer.dream(starts, actions, keep=()) for starts in (moments, others))
    own, swapped = (average_precision((one.rewards, one.deaths)[kind][:, -1], events) or 0.0 for one in dreams)
    finding = (
        f"{name} {AHEAD} steps ahead are foreseen with a precision of {own:.2f}, "
        f"against {swapped:.2f} from the input alone."
    )
    return Check("outcomes", (own - swapped) / max(1 - swapped, 0.05), 0.2, 0.7, finding)
