"""A batch of dreamed episodes, on tensors: stepping, dying, running out of time and starting again."""

from typing import NamedTuple

import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from scope_env.dream.starts import StartPool
from world_model.rewards import RewardDraw
from world_model.runtime import randomness
from world_model.runtime.graphs import graphed
from world_model.stepping.interface import Stepper, where_rows
from world_model.world import World

# Labels of the random streams that an episode's key gives rise to. Death takes the step's number, from 1.
NEXT_EPISODE, START, NOISE, REWARD = 0, -2, -3, -4


class Step(NamedTuple):
    observations: Tensor  # after any restart
    final: Tensor | None  # before it, in SAME_STEP mode
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    restarted: Tensor
    extras: dict[str, Tensor]  # for the info, one number a row


class Telling(NamedTuple):
    """What a step gives."""

    frames: bool  # or else latents
    expectations: bool  # the expected reward in place of a drawn one, and the chance of dying
    uncertainty: bool


class Episodes:
    """Each row has its own random stream, so it plays alike whatever its neighbours do.

    State changes only in place and by mask. On a GPU, a whole step with its restarts is therefore one CUDA graph.
    """

    def __init__(
        self,
        world: World,
        stepper: Stepper,
        pool: StartPool | None,
        rows: int,
        limit: int | None,
        mode: AutoresetMode,
        telling: Telling,
    ) -> None:
        self.stepper, self.pool, self.mode, self.device = stepper, pool, mode, world.device
        self.limit = torch.iinfo(torch.int64).max if limit is None else limit
        self.keys = torch.zeros(rows, dtype=torch.int64, device=self.device)
        self.steps = torch.zeros_like(self.keys)
        self.ended = torch.zeros(rows, dtype=torch.bool, device=self.device)
        shape, dtype = (
            ((*world.config.frame_size, 3), torch.uint8) if telling.frames else (world.latent_shape, torch.float32)
        )
        self.observations, self.telling = torch.zeros(rows, *shape, dtype=dtype, device=self.device), telling
        payments = world.config.payments
        self.draw_reward = RewardDraw(payments, self.device) if payments and not telling.expectations else None
        self.step = graphed(self._step, self.device) if stepper.capturable and pool is not None else self._step

    def state(self) -> dict[str, Tensor]:
        """The live tensors, rows first."""
        own = {name: getattr(self, name) for name in ("keys", "steps", "ended", "observations")}
        return own | {f"world {name}": tensor for name, tensor in self.stepper.state().items()}

    def seed(self, rows: Tensor, seeds: Tensor) -> None:
        self.keys.copy_(where_rows(rows, seeds, self.keys))

    def restart(self, rows: Tensor, pool: StartPool) -> None:
        self.keys.copy_(where_rows(rows, randomness.derive(self.keys, NEXT_EPISODE), self.keys))
        start = pool.draw(randomness.derive(self.keys, START))
        self.stepper.reset(rows, start, randomness.derive(self.keys, NOISE))
        first = start.frames if self.telling.frames else start.latents[:, :, -1].float()
        self.observations.copy_(where_rows(rows, first, self.observations))
        self.steps.masked_fill_(rows, 0)
        self.ended.masked_fill_(rows, False)

    @torch.no_grad()
    def _step(self, pad: Tensor) -> Step:
        assert self.pool is not None
        held = pad[:, None].expand(-1, self.stepper.frames_per_step, -1)
        other = self.stepper.other_draw(held) if self.telling.uncertainty else None
        transition = self.stepper.step(held)
        final = transition.frames[:, -1] if self.telling.frames else transition.latents[:, :, -1].float()
        self.observations.copy_(final)
        self.steps.add_(1)
        # In NEXT_STEP mode, a row that has just ended spends this step on its restart.
        playing = ~self.ended
        keys, reward, death = (
            randomness.derive(self.keys, self.steps),
            transition.reward * playing,
            transition.death * playing,
        )
        terminated = randomness.uniform(keys) < death
        if self.draw_reward is not None:
            reward = self.draw_reward(reward, randomness.uniform(randomness.derive(keys, REWARD), 2))
        extras = {"death_chance": death} if self.telling.expectations else {}
        if other is not None:
            extras["uncertainty"] = (other - transition.latents).square().flatten(1).mean(1).sqrt() * playing
        truncated = playing & (self.steps >= self.limit)
        same_step = self.mode is AutoresetMode.SAME_STEP
        restarted = terminated | truncated if same_step else ~playing
        if self.mode is AutoresetMode.NEXT_STEP:
            self.ended.copy_(terminated | truncated)
        # Asking whether any row restarts is free on the CPU, and would stall a GPU.
        if self.mode is not AutoresetMode.DISABLED and (self.device.type != "cpu" or restarted.any()):
            self.restart(restarted, self.pool)
        return Step(
            self.observations.clone(), final if same_step else None, reward, terminated, truncated, restarted, extras
        )
