"""The pad's action distribution: each control takes one of a few levels, so it can learn keys as well as flicks."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from stable_baselines3.common.distributions import Distribution
from torch import Tensor

from world_model.pad import BUTTONS, CONTROLS

# Finer near rest, where aiming happens. A button takes only 0 and 1.
LEVELS = (-1.0, -0.6, -0.3, -0.12, -0.04, 0.0, 0.04, 0.12, 0.3, 0.6, 1.0)
FORBIDDEN = -1e4


def allowed_levels(key_directions: Mapping[int, set[int]]) -> Tensor:
    """bool (10, levels). A control that only keys drive takes just the levels that keys can give."""
    ways = dict.fromkeys(range(BUTTONS.start, BUTTONS.stop), frozenset({1})) | dict(key_directions)
    return torch.tensor(
        [[control not in ways or level in (0, *ways[control]) for level in LEVELS] for control in range(len(CONTROLS))]
    )


@functools.cache
def _levels_on(device: torch.device) -> Tensor:
    """Copied once, since a CUDA graph cannot copy from the host."""
    return torch.tensor(LEVELS, device=device)


def level_shares(actions: Tensor, allowed: Tensor) -> Tensor:
    """(B, 10) -> (B, 10, levels): each value shared between its two nearest allowed levels, keeping its mean."""
    gaps = _levels_on(actions.device) - actions[..., None]
    above, upper = gaps.masked_fill((gaps < 0) | ~allowed, 1e6).min(-1)
    below, lower = (-gaps).masked_fill((gaps > 0) | ~allowed, 1e6).min(-1)
    share = torch.where(above == 0, 1, below / (above + below))[..., None]
    return (F.one_hot(upper, len(LEVELS)) * share + F.one_hot(lower, len(LEVELS)) * (1 - share)) * allowed


class PadDistribution(Distribution):
    """Actions are (B, 10), the levels themselves.

    The formulas are written out because torch.distributions checks its arguments on the host, which a CUDA graph
    cannot capture.
    """

    def __init__(self, levels: Tensor) -> None:
        self.levels = levels

    def proba_distribution(self, logits: Tensor) -> Self:
        """logits: (B, 10, levels)."""
        self.log_chances = logits.log_softmax(-1)
        return self

    def log_prob(self, actions: Tensor) -> Tensor:
        chosen = (actions[..., None] - self.levels).abs().argmin(-1, keepdim=True)
        return self.log_chances.gather(-1, chosen).sum((1, 2))

    def entropy(self) -> Tensor:
        return -(self.log_chances.exp() * self.log_chances).sum((1, 2))

    def divergence_from(self, other: Self) -> Tensor:
        """Of each control: (B, 10)."""
        return (self.log_chances.exp() * (self.log_chances - other.log_chances)).sum(2)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        return self.draw(torch.rand(self.log_chances.shape, generator=generator, device=self.levels.device))

    def draw(self, uniform: Tensor) -> Tensor:
        """By Gumbel's trick, so equal numbers give the mode."""
        return self.levels[(self.log_chances - (-uniform.clamp(1e-20, 1 - 1e-7).log()).log()).argmax(-1)]

    def mode(self) -> Tensor:
        return self.levels[self.log_chances.argmax(-1)]

    def proba_distribution_net(self, *_: Any) -> Any:
        raise NotImplementedError("PadPolicy builds its own layers")

    def actions_from_params(self, logits: Tensor, deterministic: bool = False) -> Tensor:
        return self.proba_distribution(logits).get_actions(deterministic)

    def log_prob_from_params(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        actions = self.actions_from_params(logits)
        return actions, self.log_prob(actions)
