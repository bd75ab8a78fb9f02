"""SB3's PPO with rollouts, advantages and minibatches kept on the device."""

from typing import Any

import torch
import torch.nn.functional as F
from stable_baselines3 import PPO
from stable_baselines3.common import utils
from stable_baselines3.common.callbacks import BaseCallback
from torch import Tensor

from agents.policy import PadPolicy
from agents.policy.optimizer import PolicyOptimizer
from agents.ppo.rollouts import DeviceRollouts
from agents.vec_env import SB3VecEnv
from world_model.pad import CONTROLS, LX, LY
from world_model.runtime.errors import InputError
from world_model.runtime.graphs import graphed

DIAGNOSTICS = (
    "loss",
    "policy_gradient_loss",
    "value_loss",
    "entropy_loss",
    "approx_kl",
    "clip_fraction",
    "kl_from_clone",
)


class DevicePPO(PPO):
    """Makes the same update as PPO, for a `PadPolicy` on `SB3VecEnv(AgentView(envs, device))`.

    On CUDA, acting and each minibatch update are one graph launch, and the host reads one small tensor a rollout.
    """

    rollout_buffer: Any
    policy: PadPolicy

    def _setup_model(self) -> None:
        if self.use_sde or self.target_kl is not None or self.clip_range_vf is not None:
            raise InputError("DevicePPO does not support use_sde, target_kl or clip_range_vf")
        self.rollout_buffer_class = DeviceRollouts  # type: ignore[assignment]
        super()._setup_model()
        if self.rollout_buffer.size % self.batch_size:
            raise InputError(f"batch_size {self.batch_size} must divide the {self.rollout_buffer.size}-step rollout")
        if self.policy.optimizer_class is not PolicyOptimizer:
            raise InputError("DevicePPO needs a PadPolicy with its own optimiser, which a CUDA graph can hold")
        # Schedules are tensors, because a graph would freeze a Python number.
        rate, self._clip = torch.zeros((), device=self.device), torch.zeros((), device=self.device)
        self.policy.optimizer = PolicyOptimizer(self.policy.parameters(), rate, **self.policy.optimizer_kwargs)
        self.policy.optimizer.create_state()
        self._clone: PadPolicy | None = None
        self._pulls = torch.zeros(len(CONTROLS), device=self.device)
        self._steering, self._steer_from = torch.ones((), device=self.device), 0
        self._graphed_act = graphed(self._act, self.device)
        self._graphed_value = graphed(self._value, self.device)
        self._graphed_update = graphed(self._update, self.device)

    def hold_near(self, clone: PadPolicy, pull: float, walking_pull: float, steer_from: int = 0) -> None:
        """Adds the exact KL divergence from `clone`, times `walking_pull` for the move stick and `pull` for the rest.

        Up to step `steer_from`, only the value learns.
        """
        self._clone, self._steer_from = clone, steer_from
        self._pulls.fill_(pull)[[LX, LY]] = walking_pull

    def set_random_seed(self, seed: int | None = None) -> None:
        # SB3 would also confine the whole process to cuDNN's deterministic, slower algorithms.
        if seed is not None and self.env is not None:
            utils.set_random_seed(seed, using_cuda=False)
            self.env.seed(seed)

    def training_state(self) -> dict[str, Tensor]:
        """Every tensor that an update changes: the weights and the optimiser's moments. Copy into them to restore."""
        state = {name: tensor.detach() for name, tensor in self.policy.weights().items()}
        for name, parameter in self.policy.named_parameters():
            state |= {f"{name}.{key}": value for key, value in self.policy.optimizer.state[parameter].items()}
        return state

    def collect_rollouts(  # type: ignore[override]
        self, env: SB3VecEnv, callback: BaseCallback, rollout_buffer: DeviceRollouts, n_rollout_steps: int
    ) -> bool:
        buffer, observations = rollout_buffer, torch.as_tensor(self._last_obs, device=self.device)
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        for step in range(n_rollout_steps):
            buffer.pixels[step] = observations.permute(0, 2, 3, 1)
            actions, buffer.values[step], buffer.log_probs[step] = self._graphed_act(observations)
            buffer.actions[step] = actions
            observations, rewards, terminated, truncated, info = env.envs.step(actions.clamp(-1, 1))
            dones = terminated | truncated
            buffer.rewards[step], buffer.dones[step] = rewards, dones
            buffer.survival[step] = 1 - info["death_chance"]
            if dones.is_cuda:  # valuing every row costs less than asking which have ended
                buffer.final_values[step] = self._graphed_value(info["final_obs"])
            elif dones.any():
                buffer.final_values[step, dones] = self._value(info["final_obs"][dones])
            self._last_obs = observations  # type: ignore[assignment]
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return False
        buffer.compute_returns_and_advantage(self._graphed_value(observations))
        callback.on_rollout_end()
        return True

    def train(self) -> None:
        buffer, remaining = self.rollout_buffer, self._current_progress_remaining
        rate, clip = self.lr_schedule(remaining), self.clip_range(remaining)  # type: ignore[operator]
        self.policy.optimizer.param_groups[0]["lr"].fill_(rate)
        self._clip.fill_(clip)
        self._steering.fill_(self.num_timesteps > self._steer_from)
        self.policy.set_training_mode(True)
        if buffer.mirrors:
            buffer.mirror(self.policy)
        size, totals = buffer.size, torch.zeros(len(DIAGNOSTICS), device=self.device)
        for _ in range(self.n_epochs):
            for indices in torch.randperm(size, device=self.device).split(self.batch_size):
                totals += self._graphed_update(indices)
        self._n_updates += self.n_epochs

        means = totals / (self.n_epochs * size // self.batch_size)
        logs = {f"train/{name}": mean for name, mean in zip(DIAGNOSTICS, means, strict=True)}
        logs["train/explained_variance"] = 1 - buffer.advantages.var() / buffer.returns.var()
        logs["rollout/reward_per_step"] = buffer.rewards.mean()
        for name, value in zip(logs, torch.stack(list(logs.values())).tolist(), strict=True):
            self.logger.record(name, value)
        self.logger.record("train/learning_rate", rate)

    @torch.no_grad()
    def _act(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        actions, values, log_probs = self.policy(observations)
        return actions, values.flatten(), log_probs

    @torch.no_grad()
    def _value(self, observations: Tensor) -> Tensor:
        return self.policy.predict_values(observations).flatten()

    def _update(self, indices: Tensor) -> Tensor:
        """One optimiser step on a minibatch; returns the DIAGNOSTICS."""
        batch = self.rollout_buffer.samples(indices)
        distribution, values = self.policy.judge(batch.observations)
        log_probs, entropy = distribution.log_prob(batch.actions), distribution.entropy()
        advantages = batch.advantages
        if self.normalize_advantage:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_ratio = log_probs - batch.old_log_prob
        ratio = log_ratio.exp()
        policy_loss = -torch.min(advantages * ratio, advantages * ratio.clamp(1 - self._clip, 1 + self._clip)).mean()
        value_loss, entropy_loss = F.mse_loss(values, batch.returns), -entropy.mean()
        loss = self._steering * policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        strayed = torch.zeros_like(loss)
        if self._clone is not None:
            with torch.no_grad():
                anchor = self._clone.get_distribution(batch.observations)
            by_control = distribution.divergence_from(anchor).mean(0)
            loss, strayed = loss + ((self._pulls + 1 - self._steering) * by_control).sum(), by_control.sum()

        self.policy.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()
        with torch.no_grad():
            approx_kl, clipped = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > self._clip).float().mean()
            return torch.stack([loss, policy_loss, value_loss, entropy_loss, approx_kl, clipped, strayed])

    def _excluded_save_params(self) -> list[str]:
        ours = ["_last_obs", "_clip", "_clone", "_pulls", "_steering"]
        ours += ["_graphed_act", "_graphed_value", "_graphed_update"]
        return super()._excluded_save_params() + ours
