"""Stable-Baselines3's VecEnv over a Gymnasium vector env, so that SB3 steps all dreams in one model call."""

from typing import Any

import numpy as np
import torch
from gymnasium import Wrapper
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from world_model.runtime.errors import InputError


class SB3VecEnv(VecEnv):
    """Wraps a vector env made with `autoreset_mode="SameStep"`. SB3 gets NumPy whatever the env returns."""

    def __init__(self, envs: VectorEnv) -> None:
        mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode != AutoresetMode.SAME_STEP:
            raise InputError(f'SB3 needs an env made with autoreset_mode="SameStep", got "{mode.value}"')
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata |= {name: envs.metadata[name] for name in envs.metadata.keys() & {"render_fps"}}

    def reset(self) -> np.ndarray:
        observations, info = self.envs.reset(seed=self._seeds[0], options=self._options[0] or None)
        self.reset_infos = self._by_row(info)
        self._reset_seeds()
        self._reset_options()
        self.tensor_device = observations.device if isinstance(observations, torch.Tensor) else None
        return _to_numpy(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions if self.tensor_device is None else torch.as_tensor(actions, device=self.tensor_device)

    def step_wait(self) -> VecEnvStepReturn:
        *arrays, info = self.envs.step(self.actions)
        observations, rewards, terminated, truncated = map(_to_numpy, arrays)
        dones = terminated | truncated
        infos, last_infos = self._by_row(info), self._by_row(info.get("final_info", {}))
        for row in np.flatnonzero(dones).tolist():
            # SB3 wants the ended episode's info here, and the new one's apart.
            self.reset_infos[row] = infos[row]
            infos[row] = infos[row] | last_infos[row] | {"terminal_observation": _to_numpy(info["final_obs"][row])}
        for row, cut in enumerate((truncated & ~terminated).tolist()):
            infos[row]["TimeLimit.truncated"] = cut
        return observations, rewards.astype(np.float32), dones, infos

    def _by_row(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        """From Gymnasium's arrays, with their masks under `_name`, to a dict for each row."""
        rows: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for name in (name for name in info if not name.startswith(("_", "final_obs", "final_info"))):
            values = self._by_row(info[name]) if isinstance(info[name], dict) else _to_numpy(info[name])
            for row in np.flatnonzero(_to_numpy(info.get(f"_{name}", np.ones(self.num_envs, bool)))).tolist():
                rows[row][name] = values[row]
        return rows

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[np.ndarray]:
        return [_to_numpy(frame) for frame in self.envs.render() or ()]

    # The rows are one object, so an attribute or a method call is the same for all of them.
    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.envs.unwrapped, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._require_all_rows(indices)
        setattr(self.envs.unwrapped, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._require_all_rows(indices)
        return [getattr(self.envs.unwrapped, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type[Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _require_all_rows(self, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise InputError(f"The rows of a batched env change together; cannot address only {indices}")


def _to_numpy(values: Any) -> np.ndarray:
    return values.cpu().numpy() if isinstance(values, torch.Tensor) else values
