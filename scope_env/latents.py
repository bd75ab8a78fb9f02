"""Gives a game of frames the observation of `ScopeFPS-v0` with `observation="latents"`."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from scope_env import spaces
from world_model import World, load_world
from world_model.media.framing import Fit


class _Encoder:
    def __init__(self, world: str | Path | World | None) -> None:
        self.world = world if isinstance(world, World) else load_world(world)
        self.fit = Fit(self.world.config.framing, self.world.config.frame_size)
        self.space = spaces.latent_space(self.world.latent_shape)

    @torch.no_grad()
    def __call__(self, frames: Any) -> np.ndarray:
        """uint8 (rows, H, W, 3) at any size -> float32 (rows, channels, h, w)."""
        fitted = torch.from_numpy(np.stack([self.fit(frame) for frame in frames])).to(self.world.device)
        return self.world.codec.encode(fitted[:, None])[:, :, 0].float().contiguous().cpu().numpy()


class LatentObservation(gymnasium.ObservationWrapper[np.ndarray, Any, np.ndarray]):
    """Frames the picture as `world`'s footage was framed, and encodes it. By default the world is the bundled one."""

    def __init__(self, env: gymnasium.Env, world: str | Path | World | None = None) -> None:
        super().__init__(env)
        self._encode = _Encoder(world)
        self.observation_space = self._encode.space

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return self._encode(observation[None])[0]


class VectorLatentObservation(VectorWrapper):
    """The same for a vector env, in any autoreset mode."""

    def __init__(self, envs: VectorEnv, world: str | Path | World | None = None) -> None:
        super().__init__(envs)
        self._encode = _Encoder(world)
        self.single_observation_space = self._encode.space
        self.observation_space = batch_space(self._encode.space, envs.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        frames, info = self.env.reset(seed=seed, options=options)
        return self._encode(frames), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        frames, rewards, terminated, truncated, info = self.env.step(actions)
        latents = self._encode(frames)
        if "final_obs" in info:
            final, ended = latents.copy(), info["_final_obs"]
            final[ended] = self._encode(info["final_obs"][ended])
            info = info | {"final_obs": final}
        return latents, rewards, terminated, truncated, info
