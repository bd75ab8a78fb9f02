"""What the agent sees and is paid: its last two frames and three actions, and the score less a cost for dying."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.spaces import Box, Space
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from torch import Tensor

from world_model.pad import BUTTONS, CONTROLS, SIDEWAYS
from world_model.stepping.interface import where_rows

VIEW_SIZE = (64, 64)
# The last row of a view holds its actions, so that any rollout buffer for pictures can keep one.
VIEW_SPACE = Box(0, 255, (6, VIEW_SIZE[0] + 1, VIEW_SIZE[1]), np.uint8)
REMEMBERED = 3
AT_REST = 127


def fit(frames: Tensor) -> Tensor:
    """Area-resize uint8 (B, H, W, 3) to the view's size, so that one small network serves worlds of any size."""
    if frames.shape[1:3] == VIEW_SIZE:
        return frames
    resized = F.interpolate(frames.permute(0, 3, 1, 2).float(), VIEW_SIZE, mode="area")
    return resized.round().to(torch.uint8).permute(0, 2, 3, 1)


def stack(previous: Tensor, current: Tensor, actions: Tensor) -> Tensor:
    """Two uint8 (B, 64, 64, 3) and actions (B, 3, 10), oldest first, as a view that stays channels-last in memory."""
    levels = (actions.flatten(1) * AT_REST + AT_REST + 0.5).to(torch.uint8)
    row = F.pad(levels, (0, 6 * VIEW_SIZE[1] - levels.shape[1])).view(-1, 1, VIEW_SIZE[1], 6)
    return torch.cat([torch.cat([previous, current], dim=3), row], dim=1).permute(0, 3, 1, 2)


def unstack(views: Tensor) -> tuple[Tensor, Tensor]:
    """The frames, uint8 (B, 64, 64, 6), and the actions, float32 (B, 30)."""
    rows = views.permute(0, 2, 3, 1)
    return rows[:, :-1], rows[:, -1].flatten(1)[:, : REMEMBERED * len(CONTROLS)].float() / AT_REST - 1


def mirrored(views: Tensor) -> Tensor:
    """The views with left and right swapped, in the frames and in the remembered actions."""
    frames, flat = unstack(views)
    actions = flat.unflatten(1, (REMEMBERED, -1))
    actions[..., SIDEWAYS] *= -1
    previous, current = frames.flip(2).chunk(2, -1)
    return stack(previous, current, actions)


def no_actions(rows: int, device: torch.device) -> Tensor:
    return torch.zeros(rows, REMEMBERED, len(CONTROLS), device=device)


def remember(actions: Tensor, latest: Tensor) -> Tensor:
    pad = torch.cat([latest[:, : BUTTONS.start].clamp(-1, 1), latest[:, BUTTONS] > 0], 1)
    return torch.cat([actions[:, 1:], pad[:, None]], 1)


class AgentView(VectorWrapper):
    """Turns a same-step vector env into one of views and shaped rewards, all tensors on `device`.

    The wrapped env may be the dream with `tensors=True`, which is never synchronised with the host, or a NumPy env
    such as the real game. `info["final_obs"]` is a dense batch of views, meaningful in the rows that just ended.
    Where the env tells the chance of dying, that is charged in place of the death itself. Rewards are counted in
    `reward_unit`s.
    """

    def __init__(
        self, envs: VectorEnv, device: torch.device | str = "cpu", death_cost: float = 0.0, reward_unit: float = 1.0
    ) -> None:
        super().__init__(envs)
        self.device, self.death_cost, self.reward_unit = torch.device(device), death_cost, reward_unit
        self.single_observation_space = VIEW_SPACE

    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        """Made on demand, since the bounds of a large batch take hundreds of megabytes."""
        return batch_space(VIEW_SPACE, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Tensor, dict[str, Any]]:
        frames, info = self.env.reset(seed=seed, options=options)
        self.speaks_numpy = isinstance(frames, np.ndarray)
        self.frames, self.actions = (
            fit(torch.as_tensor(frames, device=self.device)),
            no_actions(self.num_envs, self.device),
        )
        return stack(self.frames, self.frames, self.actions), info

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        step = self._step_numpy if self.speaks_numpy else self.env.step
        frames, rewards, terminated, truncated, info = step(actions)
        previous, self.frames, ended = self.frames, fit(frames), terminated | truncated
        played = remember(self.actions, actions)
        final, self.actions = (
            stack(previous, fit(info.get("final_obs", frames)), played),
            played * ~ended.view(-1, 1, 1),
        )
        views = stack(where_rows(ended, self.frames, previous), self.frames, self.actions)
        death = torch.as_tensor(info.get("death_chance", terminated), dtype=torch.float32, device=self.device)
        return (
            views,
            rewards / self.reward_unit - self.death_cost * death,
            terminated,
            truncated,
            info | {"final_obs": final, "death_chance": death},
        )

    def _step_numpy(self, actions: Tensor) -> tuple[Any, ...]:
        frames, rewards, terminated, truncated, info = self.env.step(actions.cpu().numpy())
        final = frames.copy()  # Gymnasium's own vector envs give an array of objects, and only if a row ended
        for row in np.flatnonzero(terminated | truncated):
            final[row] = info["final_obs"][row]
        arrays = frames, rewards.astype(np.float32), terminated, truncated
        tensors = [torch.as_tensor(array, device=self.device) for array in arrays]
        return *tensors, {**info, "final_obs": torch.as_tensor(final, device=self.device)}
