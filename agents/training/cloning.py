"""Cloning footage: a policy learns the recorded input, favouring the steps that turned out better than expected."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from agents.policy.distribution import level_shares
from agents.policy.network import PadPolicy
from agents.training.demonstrations import Demonstrations
from agents.training.lesson import DEATH_COST, Lesson
from world_model.training.batches.corpus import Corpus

BATCH, LOOK_AHEAD = 256, 8
VALUE_FIRST = 0.15  # the share of the run in which all steps count alike, since the value is still learning
LARGEST_EDGE = 2.5


@dataclass(frozen=True)
class CloneRecipe:
    """A step weighs exp(favour * advantage), in standard deviations, so a `favour` of 0 is a plain clone."""

    favour: float = 1.0
    passes: float = 10
    gamma: float = 0.97
    death_cost: float = DEATH_COST


def clone_footage(
    stores: Sequence[Path],
    device: torch.device,
    seed: int = 0,
    recipe: CloneRecipe | None = None,
    seconds: float = math.inf,
) -> PadPolicy:
    """A policy on the CPU. The schedule shrinks to fit `seconds`, which include reading the footage."""
    recipe, deadline = recipe or CloneRecipe(), time.monotonic() + seconds
    lesson = Lesson(Demonstrations(Corpus(stores, ()), device, seed, recipe.death_cost), seed)
    shown, policy = lesson.shown, lesson.policy

    def loss(done: Tensor) -> Tensor:
        places, views, actions = shown.draw(BATCH)
        distribution, values = policy.judge(views)
        errors = (shown.returns(places, lesson.values, LOOK_AHEAD, recipe.gamma) - values) * shown.scored[places]
        lesson.values[places], edges = values.detach(), errors.detach()
        edges = edges / (edges.square().sum() / shown.scored[places].sum().clamp(min=1) + 1e-4).sqrt()
        weights = (recipe.favour * (done > VALUE_FIRST) * edges).clamp(max=LARGEST_EDGE).exp()
        shares = level_shares(actions[:, 0], policy.allowed)
        return lesson.imitation(distribution, shares, places, weights) + 0.5 * errors.square().mean()

    lesson.take("Cloning the footage", loss, recipe.passes * len(shown) / BATCH, max(1, deadline - time.monotonic()))
    return policy.on_cpu()
