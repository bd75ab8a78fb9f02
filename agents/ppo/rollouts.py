"""A rollout buffer that lives on the device, at fixed addresses for CUDA graphs."""

import math

import torch
from gymnasium import spaces
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from torch import Tensor

from agents.policy import PadPolicy
from agents.policy.distribution import FORBIDDEN
from agents.view import mirrored
from world_model.pad import SIDEWAYS


class DeviceRollouts:
    """Tensors of shape (steps, envs, ...). Takes the constructor arguments of SB3's RolloutBuffer.

    With `mirrors`, the samples are the rollout followed by its mirror image.
    """

    def __init__(
        self,
        steps: int,
        observation_space: spaces.Box,
        action_space: spaces.Box,
        *,
        device: torch.device,
        gamma: float,
        gae_lambda: float,
        n_envs: int,
        mirrors: bool = False,
    ) -> None:
        self.gamma, self.gae_lambda, self.mirrors = gamma, gae_lambda, mirrors
        channels, height, width = observation_space.shape
        shape = 1 + mirrors, steps, n_envs
        self._columns = (
            # Channels-last, as the env makes frames and as convolutions want them, so that nothing is ever transposed.
            torch.zeros(*shape, height, width, channels, dtype=torch.uint8, device=device),
            torch.zeros(*shape, *action_space.shape, device=device),
            *(torch.zeros(shape, device=device) for _ in range(4)),
        )
        self.pixels, self.actions, self.values, self.log_probs, self.advantages, self.returns = (
            column[0] for column in self._columns
        )
        self.size, self.rewards = math.prod(shape), torch.zeros(steps, n_envs, device=device)
        # The value of the last observation of an episode that ended here, and the chance of outliving the step.
        self.final_values, self.survival = torch.zeros(2, steps, n_envs, device=device)
        self.dones = torch.zeros(steps, n_envs, dtype=torch.bool, device=device)

    def compute_returns_and_advantage(self, last_values: Tensor) -> None:
        """Generalised advantage estimation; `last_values` (envs,) are those of the observations after the rollout."""
        next_values = torch.where(self.dones, self.final_values, torch.cat([self.values[1:], last_values[None]]))
        self.advantages.copy_(self.rewards + self.gamma * self.survival * next_values - self.values)
        carry = self.gamma * self.gae_lambda * ~self.dones
        for step in reversed(range(len(carry) - 1)):
            self.advantages[step].addcmul_(carry[step], self.advantages[step + 1])
        torch.add(self.advantages, self.values, out=self.returns)

    @torch.no_grad()
    def mirror(self, policy: PadPolicy) -> None:
        """Each step's mirror image has its advantage and return, and the chance that `policy` gives it now."""
        pixels, actions, values, log_probs, advantages, returns = (column[1] for column in self._columns)
        values[:], advantages[:], returns[:] = self.values, self.advantages, self.returns
        actions[:] = self.actions
        actions[..., SIDEWAYS] *= -1
        for step, own in enumerate(self.pixels):
            views = mirrored(own.permute(0, 3, 1, 2))
            pixels[step] = views.permute(0, 2, 3, 1)
            log_probs[step] = policy.get_distribution(views).log_prob(actions[step])
        advantages *= log_probs > FORBIDDEN / 2  # Footage that only ever went one way rules the other out.

    def samples(self, indices: Tensor) -> RolloutBufferSamples:
        """The minibatch at `indices`, which count as step * envs + env."""
        pixels, *rest = (column.flatten(0, 2).index_select(0, indices) for column in self._columns)
        return RolloutBufferSamples(pixels.permute(0, 3, 1, 2), *rest)
