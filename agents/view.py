"""What the agent sees and is paid: its last two frames, and the score less a cost for dying."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium.spaces import Box, Space
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from torch import Tensor

VIEW_SIZE = (64, 64)
VIEW_SPACE = Box(0, 255, (6, *VIEW_SIZE), np.uint8)


def fit(frames: Tensor) -> Tensor:
    """Area-resize uint8 (B, H, W, 3) to the view's size, so that one small network serves worlds of any size."""
    if frames.shape[1:3] == VIEW_SIZE:
        return frames
    resized = F.interpolate(frames.permute(0, 3, 1, 2).float(), VIEW_SIZE, mode="area")
    return resized.round().to(torch.uint8).permute(0, 2, 3, 1)


def stack(previous: Tensor, current: Tensor) -> Tensor:
    """Join two uint8 (B, 64, 64, 3) into a view (B, 6, 64, 64) that stays channels-last in memory."""
    return torch.cat([previous, current], dim=3).permute(0, 3, 1, 2)


class AgentView(VectorWrapper):
    """Turns a same-step vector env into one of views and shaped rewards, all tensors on `device`.

    The wrapped env may be the dream with `tensors=True`, which is never synchronised with the host, or a NumPy env
    such as the real game. `info["final_obs"]` is a dense batch of views, meaningful in the rows that just ended.
    """

    def __init__(self, envs: VectorEnv, device: torch.device | str = "cpu", death_cost: float = 0.0) -> None:
        super().__init__(envs)
        self.device, self.death_cost = torch.device(device), death_cost
        self.single_observation_space = VIEW_SPACE

    @cached_property
    def observation_space(self) -> Space[Any]:  # type: ignore[override]
        """Made on demand, since the bounds of a large batch take hundreds of megabytes."""
        return batch_space(VIEW_SPACE, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Tensor, dict[str, Any]]:
        frames, info = self.env.reset(seed=seed, options=options)
        self.speaks_numpy = isinstance(frames, np.ndarray)
        self.frames = fit(torch.as_tensor(frames, device=self.device))
        return stack(self.frames, self.frames), info

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        step = self._step_numpy if self.speaks_numpy else self.env.step
        frames, rewards, terminated, truncated, info = step(actions)
        previous, self.frames = self.frames, fit(frames)
        final = stack(previous, fit(info["final_obs"]))
        views = stack(torch.where((terminated | truncated).view(-1, 1, 1, 1), self.frames, previous), self.frames)
        return views, rewards - self.death_cost * terminated, terminated, truncated, {**info, "final_obs": final}

    def _step_numpy(self, actions: Tensor) -> tuple[Any, ...]:
        frames, rewards, terminated, truncated, info = self.env.step(actions.cpu().numpy())
        final = frames.copy()  # Gymnasium's own vector envs give an array of objects, and only if a row ended
        for row in np.flatnonzero(terminated | truncated):
            final[row] = info["final_obs"][row]
        arrays = frames, rewards.astype(np.float32), terminated, truncated
        tensors = [torch.as_tensor(array, device=self.device) for array in arrays]
        return *tensors, {**info, "final_obs": torch.as_tensor(final, device=self.device)}
