"""`ScopeFPS-v0` as a single env: a view of a batch of one."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from torch import Tensor

from scope_env import spaces
from scope_env.dream.batch import RENDER_MODES, DreamState, DreamVectorEnv


class DreamEnv(gymnasium.Env[Any, Any]):
    """Takes the options of `DreamVectorEnv`. `gymnasium.make` adds the time limit."""

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}  # noqa: RUF012

    def __init__(self, action_mode: spaces.ActionMode = "flat", render_mode: str | None = None, **options: Any) -> None:
        self._batch = batch = DreamVectorEnv(
            num_envs=1,
            action_mode=action_mode,
            render_mode=render_mode,
            autoreset_mode=AutoresetMode.DISABLED,
            max_episode_steps=None,
            **options,
        )
        self._action_mode, self.render_mode = action_mode, render_mode
        self.world, self.has_reward = batch.world, batch.has_reward
        self.observation_space, self.action_space = batch.single_observation_space, batch.single_action_space
        self.fps, self.metadata = batch.fps, spaces.single_metadata(batch.fps)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.np_random = self.np_random
        frames, info = self._batch.reset(seed=seed, options=options)
        return frames[0], info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        parts = [part[None] for part in spaces.action_parts(action, self._action_mode, (), _as_array)]
        batched = {"sticks": parts[0], "buttons": parts[1]} if self._action_mode == "hybrid" else parts[0]
        frames, reward, terminated, _, info = self._batch.step(batched)
        return frames[0], float(reward[0]), bool(terminated[0]), False, {name: float(info[name][0]) for name in info}

    def clone_state(self) -> DreamState:
        return self._batch.clone_state()

    def restore_state(self, state: DreamState) -> Any:
        """Goes on from `state`, and returns its observation."""
        observations = self._batch.restore_state(state)
        self.np_random = self._batch.np_random
        return observations[0]

    def render(self) -> Any:
        frames = self._batch.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self._batch.close()


def _as_array(part: Any) -> Tensor | np.ndarray:
    return part if isinstance(part, Tensor) else np.asarray(part)
