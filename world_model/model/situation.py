"""What a world is told beside its last frames: a recap of the episode so far, and which scene this is.

Eight frames do not show how long the enemies behind the player have been closing in. How old the episode is, and how
much the player has lately turned, fired and scored, say much of it. A situation of zeros says nothing, and is how an
episode begins from a lone picture.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from world_model.pad import CONTROLS, STICKS
from world_model.rewards import Band, band_shares

SPANS = (16, 64, 256)  # steps; the recap is a moving average of each step's summary over each of them
SUMMARY = 2 + len(CONTROLS) + STICKS.stop
RECAP = len(SPANS) * SUMMARY
PAY_GAIN = 4  # Few steps pay.


def columns_of(model: Any) -> list[int | str]:
    """A name for each value of a situation, from the transformer's config."""
    return [*range(RECAP * model.recaps), *model.scenes]


def situations(model: Any, recaps: Tensor, scenes: Sequence[str] | np.ndarray) -> Tensor:
    """From the transformer's config, (n, RECAP) and a name for each row. A scene that it does not know goes untold."""
    told = torch.from_numpy(np.array(scenes, str)[:, None] == np.array(model.scenes, str))
    return torch.cat([recaps[:, : RECAP * model.recaps].float(), told.to(recaps.device)], 1)


def recapped(recaps: Tensor, actions: Tensor, rewards: Tensor, bands: Sequence[Band]) -> Tensor:
    """One step later."""
    summary = _summary(actions, rewards, bands)
    return torch.cat(
        [part.lerp(summary, 1 / span) for part, span in zip(recaps.split(SUMMARY, 1), SPANS, strict=True)], 1
    )


def recaps_of(actions: np.ndarray, rewards: np.ndarray | None, ages: np.ndarray, bands: Sequence[Band]) -> Tensor:
    """What `recapped` gives before each step of clips that are joined end to end: (steps, RECAP)."""
    paid = torch.zeros(len(ages)) if rewards is None else torch.tensor(rewards).float()
    age = torch.tensor(ages)[:, None, None]
    rates = 1 / torch.tensor(SPANS)[:, None]
    sums = _summary(torch.tensor(actions).float(), paid, bands).roll(1, 0)[:, None] * rates * (age > 0)
    # Each pass doubles how far back the sums reach.
    for back in (2**power for power in range(min(int(ages.max()), 8 * max(SPANS)).bit_length())):
        sums[back:] += sums[:-back] * ((1 - rates) ** back * (age[back:] >= back))
    return sums.flatten(1)


def _summary(actions: Tensor, rewards: Tensor, bands: Sequence[Band]) -> Tensor:
    paid = PAY_GAIN * band_shares(rewards, bands[:1]) if bands else torch.zeros_like(actions[:, :1])
    return torch.cat([torch.ones_like(paid), paid, actions, actions[:, STICKS].abs()], 1)
