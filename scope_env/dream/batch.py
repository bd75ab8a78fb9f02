"""`ScopeFPS-v0` as a batch: Gymnasium's vector interface over one model call for all rows."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from scope_env import EPISODE_STEPS, spaces
from scope_env.dream.episodes import Episodes, Step
from scope_env.dream.starts import StartPool, Starts, pool_of_pictures, pool_of_tasks
from scope_env.dream.transfer import PadReader, to_numpy
from scope_env.play.window import Window
from scope_env.rewards import make_reward
from world_model.loading import load_world
from world_model.stepping.interface import where_rows
from world_model.world import World

RENDER_MODES = ["rgb_array", "human"]

# OpenMP's threads do not survive a fork, so the workers of an AsyncVectorEnv would wait for them for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class DreamVectorEnv(VectorEnv):
    """A world as `num_envs` games. Row i of a batch reset with `seed` plays as a single env reset with `seed + i`.

    Args:
        task: one of the world's tasks, or a list that is dealt to the rows in turn. By default its first.
        world: a folder, a Hub id or a loaded `World`. By default the bundled one.
        device: where the world runs; a loaded `World` stays where it is.
        tensors: return tensors on the device, without ever waiting for it, instead of NumPy arrays.
        starts: begin at the first frame of an "episode", or "anywhere" in one.
        image: a picture to begin every episode from, instead of the world's own starts.
        reward: "goal", "explore", or a function of (frames before, actions, frames after), instead of the learned one.
        goal: the picture that the "goal" reward leads to.
        guidance: the Action-CFG scale. Above 1, actions have a stronger effect and a step costs twice as much.
        prompt: the caption, for worlds that take one.
    """

    def __init__(
        self,
        num_envs: int = 1,
        task: str | Sequence[str] | None = None,
        world: str | Path | World | None = None,
        device: str | torch.device = "cpu",
        tensors: bool = False,
        action_mode: spaces.ActionMode = "flat",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = EPISODE_STEPS,
        starts: Starts = "episode",
        image: Any = None,
        reward: str | Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
        goal: Any = None,
        guidance: float = 1.0,
        prompt: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._window: Window | None = None
        if num_envs < 1 or (max_episode_steps is not None and max_episode_steps < 1):
            raise ValueError(f"num_envs and max_episode_steps must be positive, got {num_envs} and {max_episode_steps}")
        if render_mode not in (None, *RENDER_MODES):
            raise ValueError(f"Unknown render_mode {render_mode!r}: expected one of {RENDER_MODES}")
        if starts not in get_args(Starts):
            raise ValueError(f"Unknown starts {starts!r}: expected one of {get_args(Starts)}")
        if not np.isfinite(guidance):
            raise ValueError(f"guidance must be a finite number, got {guidance}")
        self.single_action_space = spaces.action_space(action_mode)
        self.world = world if isinstance(world, World) else load_world(world, device)
        self.num_envs, self.device, self.tensors, self.render_mode = num_envs, self.world.device, tensors, render_mode
        stepper = self.world.stepper(num_envs, guidance, prompt)
        frame_size, mode = self.world.config.frame_size, AutoresetMode(autoreset_mode)
        self.single_observation_space = spaces.observation_space(frame_size)
        self.observation_space = spaces.batch_of_frames(frame_size, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        fps = self.world.config.fps / stepper.frames_per_step
        self.metadata = {"autoreset_mode": mode, "render_modes": RENDER_MODES, "render_fps": fps}

        pool: StartPool | None = None
        if image is not None:
            pool = pool_of_pictures(self.world, image, num_envs)
        elif self.world.tasks or task is not None:
            pool = pool_of_tasks(self.world, task, starts, num_envs)
        self._episodes = Episodes(self.world, stepper, pool, num_envs, max_episode_steps, mode)
        self._read_pad = PadReader(action_mode, num_envs, self.device)
        self._reward = None
        if reward is not None or goal is not None:
            sizes: dict[str, Any] = {"frame_size": frame_size, "batch_size": num_envs, "device": self.device}
            self._reward = make_reward(reward or "goal", goal=goal, **sizes)
        self.has_reward = self._reward is not None or self.world.config.reward_range is not None
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`options` may hold an "image" to start from, and a "reset_mask" of the rows to restart."""
        options, episodes = options or {}, self._episodes
        if strays := options.keys() - {"image", "reset_mask"}:
            raise ValueError(f"Unknown reset option {strays.pop()!r}: expected 'image' or 'reset_mask'")
        rows = self._rows_of(options.get("reset_mask"))
        image = options.get("image")
        pool = episodes.pool if image is None else pool_of_pictures(self.world, image, self.num_envs)
        if pool is None:
            raise ValueError("This world has no starts of its own: pass image=..., or reset(options={'image': ...})")
        episodes.pool = episodes.pool or pool
        if seed is not None or not self._started:
            episodes.seed(rows, self._seeds(seed))
        episodes.restart(rows, pool)
        frames = episodes.frames.clone()
        if self._reward is not None:
            self._reward.reset(rows, frames)
        self._started = True
        self._show()
        return (frames if self.tensors else to_numpy(frames)[0]), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._started:
            raise ResetNeeded("Call reset before step")
        pad = self._read_pad(actions)
        step = self._episodes.step(pad) if self._reward is None else self._step_with_own_reward(pad)
        self._show()
        results: list[Any] = [step.frames, step.reward, step.terminated, step.truncated, step.restarted]
        frames, reward, terminated, truncated, restarted = results if self.tensors else to_numpy(*results)
        info: dict[str, Any] = {}
        if step.final_frames is not None and (self.tensors or restarted.any()):
            final = step.final_frames if self.tensors else to_numpy(step.final_frames)[0]
            info = {"final_obs": final, "_final_obs": restarted, "final_info": {}, "_final_info": restarted}
        return frames, reward, terminated, truncated, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        return tuple(self._episodes.frames.cpu().numpy().copy()) if self.render_mode == "rgb_array" else None

    def close_extras(self, **_: Any) -> None:
        if self._window is not None:
            self._window.close()

    def _step_with_own_reward(self, pad: Tensor) -> Step:
        # A user's function may do anything, so it stays outside the step's CUDA graph.
        assert self._reward is not None
        before, playing = self._episodes.frames.clone(), ~self._episodes.ended
        step = self._episodes.step(pad)
        reward = self._reward(before, pad, step.frames if step.final_frames is None else step.final_frames)
        self._reward.reset(step.restarted, step.frames)
        return step._replace(reward=where_rows(playing, reward, torch.zeros_like(reward)))

    def _rows_of(self, mask: Any) -> Tensor:
        if mask is None:
            return torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
        rows = torch.as_tensor(mask, device=self.device)
        if rows.shape != (self.num_envs,) or rows.dtype != torch.bool:
            raise ValueError(f"Expected a bool reset_mask of shape ({self.num_envs},), got {rows.dtype} {rows.shape}")
        if not self._started and not rows.all():
            raise ResetNeeded("Reset every row once before resetting some by mask")
        return rows

    def _seeds(self, seed: int | Sequence[int] | None) -> Tensor:
        if seed is None:
            seeds: Sequence[int] = self.np_random.integers(2**63, size=self.num_envs).tolist()
        elif isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seeds = range(int(seed), int(seed) + self.num_envs)
        elif len(seeds := seed) != self.num_envs:
            raise ValueError(f"Expected one seed or {self.num_envs} of them, got {len(seeds)}")
        return torch.tensor([int(value) % 2**63 for value in seeds], device=self.device)

    def _show(self) -> None:
        if self.render_mode == "human":
            self._window = self._window or Window("ScopeFPS", self.metadata["render_fps"])
            self._window.show(self._episodes.frames[0].cpu().numpy())
