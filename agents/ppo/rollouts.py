"""A rollout buffer that lives on the device, at fixed addresses for CUDA graphs."""

import torch
from gymnasium import spaces
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from torch import Tensor


class DeviceRollouts:
    """Tensors of shape (steps, envs, ...). Takes the constructor arguments of SB3's RolloutBuffer."""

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
    ) -> None:
        self.gamma, self.gae_lambda = gamma, gae_lambda
        channels, height, width = observation_space.shape
        # Channels-last, as the env makes frames and as convolutions want them, so that nothing is ever transposed.
        self.pixels = torch.zeros(steps, n_envs, height, width, channels, dtype=torch.uint8, device=device)
        self.actions = torch.zeros(steps, n_envs, *action_space.shape, device=device)
        self.values, self.log_probs, self.rewards, self.advantages, self.returns = (
            torch.zeros(steps, n_envs, device=device) for _ in range(5)
        )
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

    def samples(self, indices: Tensor) -> RolloutBufferSamples:
        """The minibatch at `indices`, which count as step * envs + env."""
        columns = self.pixels, self.actions, self.values, self.log_probs, self.advantages, self.returns
        pixels, *rest = (column.flatten(0, 1).index_select(0, indices) for column in columns)
        return RolloutBufferSamples(pixels.permute(0, 3, 1, 2), *rest)
