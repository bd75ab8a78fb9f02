"""`ScopeFPS-v0` as a batch: Gymnasium's vector interface over one model call for all rows."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from scope_env import EPISODE_STEPS, resets, spaces
from scope_env.dream.episodes import Episodes, Step, Telling
from scope_env.dream.starts import StartPool, Starts, pool_of_footage, pool_of_pictures, pool_of_store, pool_of_tasks
from scope_env.dream.transfer import PadReader, to_numpy
from scope_env.play.window import Window
from scope_env.rewards import make_reward
from world_model.loading import load_world
from world_model.model.codec import decode_last
from world_model.runtime.errors import InputError
from world_model.stepping.interface import where_rows
from world_model.world import World

RENDER_MODES = ["rgb_array", "human"]
Observation = Literal["frames", "latents"]

IMPORTED_BY = os.getpid()


@dataclass(frozen=True)
class DreamState:
    """All that decides how dreams go on. Each tensor has the rows first, and stays on the env's device."""

    tensors: dict[str, Tensor]
    generator: np.random.Generator

    def __getitem__(self, rows: Any) -> "DreamState":
        """The state of one row, or of those that an index array picks."""
        picked: Any = [rows] if isinstance(rows, int | np.integer) else rows
        return DreamState({name: tensor[picked] for name, tensor in self.tensors.items()}, self.generator)


class DreamVectorEnv(resets.NativeBatch, VectorEnv):
    """A world as `num_envs` games. Row i of a batch reset with `seed` plays as a single env reset with `seed + i`.

    Args:
        task: one of the world's tasks, or a list that is dealt to the rows in turn. By default its first.
        world: a folder, a Hub id or a loaded `World`. By default the bundled one.
        device: where the world runs; a loaded `World` stays where it is.
        tensors: return tensors on the device, without ever waiting for it, instead of NumPy arrays.
        starts: begin at the first frame of an "episode", or "anywhere" in one. Or the `Path` of a store, to begin
            at any of its moments.
        image: a picture to begin every episode from, instead of the world's own starts.
        reward: "goal", "explore", or a function of (frames before, actions, frames after), instead of the learned one.
        goal: the picture that the "goal" reward leads to.
        guidance: the Action-CFG scale. Above 1, actions have a stronger effect and a step costs twice as much.
        prompt: the caption, for worlds that take one.
        expected_reward: pay the expectation instead of a draw, and give the chance of dying as `info["death_chance"]`.
        observation: "latents" skips the decoder.
        uncertainty: give the distance between two draws of each step's latents as `info["uncertainty"]`.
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
        starts: Starts | Path = "episode",
        image: Any = None,
        reward: str | Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
        goal: Any = None,
        guidance: float = 1.0,
        prompt: str | None = None,
        render_mode: str | None = None,
        expected_reward: bool = False,
        observation: Observation = "frames",
        uncertainty: bool = False,
    ) -> None:
        self._window: Window | None = None
        # OpenMP's threads do not survive a fork, so the workers of an AsyncVectorEnv would wait for them for ever.
        if os.getpid() != IMPORTED_BY:
            torch.set_num_threads(1)
        if num_envs < 1 or (max_episode_steps is not None and max_episode_steps < 1):
            raise InputError(f"num_envs and max_episode_steps must be positive, got {num_envs} and {max_episode_steps}")
        choices = {"render_mode": (render_mode, (None, *RENDER_MODES)), "starts": (starts, get_args(Starts))}
        if isinstance(starts, Path):
            del choices["starts"]
        for name, (value, allowed) in (choices | {"observation": (observation, get_args(Observation))}).items():
            if value not in allowed:
                raise InputError(f"Unknown {name} {value!r}: expected one of {allowed}")
        if not np.isfinite(guidance):
            raise InputError(f"guidance must be a finite number, got {guidance}")
        if image is not None and (task is not None or starts != "episode"):
            raise InputError("image says where dreams begin, so it goes with neither task nor starts")
        if isinstance(starts, Path) and task is not None:
            raise InputError("A store as starts says where dreams begin, so it does not go with task")
        has_own_reward, self._decodes = reward is not None or goal is not None, observation == "frames"
        if has_own_reward and not self._decodes:
            raise InputError("A reward of your own looks at frames, so it cannot go with observation='latents'")
        self.single_action_space = spaces.action_space(action_mode)
        self.world = world if isinstance(world, World) else load_world(world, device)
        if uncertainty and self.world.transformer.mover is not None:
            raise InputError("A moving world draws no noise, so it has no uncertainty")
        self.num_envs, self.device, self.tensors, self.render_mode = num_envs, self.world.device, tensors, render_mode
        stepper = self.world.stepper(num_envs, guidance, prompt, self._decodes)
        frame_size, self.autoreset_mode = self.world.config.frame_size, AutoresetMode(autoreset_mode)
        if self._decodes:
            self.single_observation_space = spaces.observation_space(frame_size)
        else:
            self.single_observation_space = spaces.latent_space(self.world.latent_shape)
        self.observation_space = spaces.batch_of(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.fps = self.world.config.fps / stepper.frames_per_step
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": RENDER_MODES, "render_fps": self.fps}

        pool: StartPool | None = None
        if image is not None:
            pool = pool_of_pictures(self.world, image, num_envs)
        elif isinstance(starts, Path):
            pool = pool_of_store(self.world, starts, num_envs)
        elif self.world.tasks or task is not None:
            pool = pool_of_tasks(self.world, task, starts, num_envs)
        telling = Telling(self._decodes, expected_reward, uncertainty)
        self._episodes = Episodes(self.world, stepper, pool, num_envs, max_episode_steps, self.autoreset_mode, telling)
        self._read_pad = PadReader(action_mode, num_envs, self.device)
        self._reward = None
        if has_own_reward:
            sizes: dict[str, Any] = {"frame_size": frame_size, "batch_size": num_envs, "device": self.device}
            self._reward = make_reward(reward or "goal", goal=goal, framing=self.world.config.picture_framing, **sizes)
        self.has_reward = has_own_reward or self.world.config.reward_range is not None
        self._started = False

    def reset(self, *, seed: resets.Seeds = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """`options` may hold an "image" or "footage" to start from, and a "reset_mask" of the rows to restart."""
        given, episodes = resets.own_options(options, resets.OPTIONS), self._episodes
        rows = torch.from_numpy(resets.rows_to_reset(given.get("reset_mask"), self.num_envs, self._started)).to(
            self.device
        )
        pool = self._pool_for(given.get("image"), given.get("footage"))
        episodes.pool = episodes.pool or pool
        seeds = resets.row_seeds(seed, self.num_envs)
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        if not self._started:
            seeds = [int(self.np_random.integers(2**63)) if value is None else value for value in seeds]
        seeded = torch.tensor([value is not None for value in seeds], device=self.device)
        episodes.seed(rows & seeded, torch.tensor([(value or 0) % 2**63 for value in seeds], device=self.device))
        if self.num_envs == 1 and seeds[0] is not None:
            pool.deal(seeds[0])
        episodes.restart(rows, pool)
        if self._reward is not None:
            self._reward.reset(rows, episodes.observations.clone())
        return self._begin(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._started:
            raise ResetNeeded("Call reset before step")
        pad = self._read_pad(actions)
        step = self._episodes.step(pad) if self._reward is None else self._step_with_own_reward(pad)
        self._show()
        results: list[Any] = [step.observations, step.reward, step.terminated, step.truncated, step.restarted]
        results += step.extras.values()
        observations, reward, terminated, truncated, restarted, *extras = (
            results if self.tensors else to_numpy(*results)
        )
        info: dict[str, Any] = dict(zip(step.extras, extras, strict=True))
        if step.final is not None and (self.tensors or restarted.any()):
            final = step.final if self.tensors else to_numpy(step.final)[0]
            info |= {"final_obs": final, "_final_obs": restarted, "final_info": {}, "_final_info": restarted}
        return observations, reward, terminated, truncated, info

    def clone_state(self) -> DreamState:
        if not self._started:
            raise ResetNeeded("Call reset before clone_state")
        tensors = {name: tensor.clone() for name, tensor in self._live_state().items()}
        return DreamState(tensors, copy.deepcopy(self.np_random))

    def restore_state(self, state: DreamState) -> Any:
        """Goes on from `state`, and returns its observation. A state of one row is copied into every row."""
        live = self._live_state()
        for name, tensor in live.items():
            if name not in state.tensors or state.tensors[name].shape[1:] != tensor.shape[1:]:
                raise InputError("This state is of an env with another world, guidance, observation or reward")
            if len(state.tensors[name]) not in (1, self.num_envs):
                raise InputError(f"Expected a state of 1 or {self.num_envs} rows, got {len(state.tensors[name])}")
        if self._episodes.pool is None:
            raise ResetNeeded("This world has no starts of its own: reset the env with an image first")
        for name, tensor in live.items():
            tensor.copy_(state.tensors[name])
        self.np_random = copy.deepcopy(state.generator)
        return self._begin()

    def render(self) -> tuple[np.ndarray, ...] | None:
        return tuple(self._frames(slice(None))) if self.render_mode == "rgb_array" else None

    def close_extras(self, **_: Any) -> None:
        if self._window is not None:
            self._window.close()

    def _live_state(self) -> dict[str, Tensor]:
        return self._episodes.state() | (self._reward.state() if self._reward else {})

    def _pool_for(self, image: Any, footage: Any) -> StartPool:
        if image is not None and footage is not None:
            raise InputError("The options image and footage both say where to begin: give one of them")
        if footage is not None:
            return pool_of_footage(self.world, footage, self.num_envs)
        pool = self._episodes.pool if image is None else pool_of_pictures(self.world, image, self.num_envs)
        if pool is None:
            raise InputError("This world has no starts of its own: pass image=..., or reset(options={'image': ...})")
        return pool

    def _begin(self) -> Any:
        self._started = True
        self._show()
        observations = self._episodes.observations.clone()
        return observations if self.tensors else to_numpy(observations)[0]

    def _step_with_own_reward(self, pad: Tensor) -> Step:
        # A user's function may do anything, so it stays outside the step's CUDA graph.
        assert self._reward is not None
        before, playing = self._episodes.observations.clone(), ~self._episodes.ended
        step = self._episodes.step(pad)
        try:
            reward = self._reward(before, pad, step.observations if step.final is None else step.final)
        finally:
            self._reward.reset(step.restarted, step.observations)
        return step._replace(reward=where_rows(playing, reward, torch.zeros_like(reward)))

    @torch.no_grad()
    def _frames(self, rows: slice) -> np.ndarray:
        seen = self._episodes.observations[rows]
        return (seen if self._decodes else decode_last(self.world.codec, seen[:, :, None])[:, -1]).cpu().numpy().copy()

    def _show(self) -> None:
        if self.render_mode == "human":
            self._window = self._window or Window("ScopeFPS", self.fps)
            self._window.show(self._frames(slice(1))[0])
