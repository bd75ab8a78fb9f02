"""Gaussian sticks and Bernoulli buttons: what policies saved by 0.1.0 play and resume with."""

import math
from typing import Self

import torch
import torch.nn.functional as F
from stable_baselines3.common.distributions import DiagGaussianDistribution
from torch import Tensor, nn

from world_model.pad import BUTTONS, STICKS

LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class GaussianPad(DiagGaussianDistribution):
    """Actions are (B, 10): unclipped sticks, then buttons as 0 or 1.

    The formulas are written out because torch.distributions checks its arguments on the host, which a CUDA graph
    cannot capture.
    """

    def proba_distribution_net(self, latent_dim: int, log_std_init: float = 0.0) -> tuple[nn.Module, nn.Parameter]:
        return nn.Linear(latent_dim, self.action_dim), nn.Parameter(torch.full((STICKS.stop,), log_std_init))

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Self:
        self.means, self.logits, self.log_std = mean_actions[:, STICKS], mean_actions[:, BUTTONS], log_std
        return self

    def log_prob(self, actions: Tensor) -> Tensor:
        deviations = (actions[:, STICKS] - self.means) * torch.exp(-self.log_std)
        sticks = -0.5 * deviations.square() - self.log_std - LOG_SQRT_TWO_PI
        buttons = F.logsigmoid(torch.where(actions[:, BUTTONS] > 0, self.logits, -self.logits))
        return sticks.sum(1) + buttons.sum(1)

    def entropy(self) -> Tensor:
        sticks = self.log_std + LOG_SQRT_TWO_PI + 0.5
        buttons = F.softplus(self.logits) - self.logits * self.logits.sigmoid()
        return sticks.sum() + buttons.sum(1)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        noise = torch.randn(self.means.shape, generator=generator, device=self.means.device)
        chance = torch.rand(self.logits.shape, generator=generator, device=self.means.device)
        return torch.cat([self.means + noise * self.log_std.exp(), (chance < self.logits.sigmoid()).float()], dim=1)

    def mode(self) -> Tensor:
        return torch.cat([self.means, (self.logits > 0).float()], dim=1)
