"""Many real games at once, spread over the cores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from scope_env import EPISODE_STEPS, TASKS, resets, spaces
from scope_env.real.engine import resolution_for
from scope_env.real.match import FPS, FRAME_SIZE, draw_seed
from scope_env.real.scenes import check_scene
from scope_env.real.worker import Order, Workers
from world_model.runtime.cores import usable_cores
from world_model.runtime.errors import InputError

MAX_ENVS = 1024  # each is an engine process
Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class RealVectorEnv(resets.NativeBatch, VectorEnv):
    """Row i plays exactly as a `RealEnv` seeded with `seed + i`. A list of tasks is dealt to the rows in turn.

    Each of `workers` processes (default: one a core) plays its share of the rows, so a step costs one message a core.
    """

    def __init__(
        self,
        num_envs: int = 1,
        task: str | Sequence[str] = TASKS[0],
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = EPISODE_STEPS,
        action_mode: spaces.ActionMode = "flat",
        render_mode: str | None = None,
        frame_size: tuple[int, int] = FRAME_SIZE,
        labels: bool = False,
        workers: int | None = None,
    ) -> None:
        tasks = [task] if isinstance(task, str) else list(task)
        if not tasks or not 1 <= num_envs <= MAX_ENVS:
            raise InputError(f"Expected a task and 1 to {MAX_ENVS} envs, got {tasks} and {num_envs}")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"Many real games render only as 'rgb_array', got render_mode {render_mode!r}")
        resolution_for(frame_size)
        for name in tasks:
            check_scene(name)
        if num_envs < len(tasks):
            raise InputError(f"{len(tasks)} tasks need at least as many envs, got {num_envs}")
        self.num_envs, self.render_mode, self.max_episode_steps = num_envs, render_mode, max_episode_steps
        self.action_mode, self.fps = action_mode, FPS
        self.tasks = [tasks[row % len(tasks)] for row in range(num_envs)]
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": ["rgb_array"], "render_fps": FPS}
        self.single_action_space = spaces.action_space(action_mode)
        self.single_observation_space = spaces.observation_space(frame_size)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = spaces.batch_of(self.single_observation_space, num_envs)
        self._rngs = [seeding.np_random()[0] for _ in range(num_envs)]
        self._frames = np.zeros((num_envs, *frame_size, 3), np.uint8)
        self._infos: list[dict[str, Any]] = []
        self._ages = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)
        self._workers = Workers(self.tasks, frame_size, labels, usable_cores() if workers is None else workers)

    def reset(
        self, *, seed: resets.Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        given = resets.own_options(options, ("reset_mask",))
        mask = resets.rows_to_reset(given.get("reset_mask"), self.num_envs, started=bool(self._infos))
        for row, row_seed in enumerate(resets.row_seeds(seed, self.num_envs)):
            if mask[row] and row_seed is not None:
                self._rngs[row] = seeding.np_random(row_seed)[0]
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
        self._infos = self._infos or [{} for _ in range(self.num_envs)]
        self._play(self._new_episodes(mask))
        return self._frames.copy(), _stack(self._infos)

    def step(self, actions: Any) -> Step:
        if not self._infos or (self.autoreset_mode is AutoresetMode.DISABLED and self._ended.any()):
            raise ResetNeeded("Reset before the first step, and with autoreset disabled, every row that has ended")
        pads = spaces.as_pad(actions, self.action_mode, (self.num_envs,)).tolist()
        self._ages += 1
        scored, terminated, over = self._play(dict(enumerate(pads)) | self._new_episodes(self._ended))
        truncated = over & ~terminated
        if self.max_episode_steps is not None:
            truncated |= self._ages >= self.max_episode_steps
        self._ended = terminated | truncated
        final = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and self._ended.any():
            final = {"final_obs": self._frames.copy(), "final_info": _stack(self._infos)}
            final |= {"_final_obs": self._ended.copy(), "_final_info": self._ended.copy()}
            self._play(self._new_episodes(self._ended))
        return self._frames.copy(), scored.astype(np.float32), terminated, truncated, _stack(self._infos) | final

    def render(self) -> Any:
        return tuple(self._frames.copy()) if self.render_mode else None

    def close_extras(self, **kwargs: Any) -> None:
        self._workers.close()

    def _new_episodes(self, mask: np.ndarray) -> dict[int, Order]:
        rows = np.flatnonzero(mask)
        self._ages[rows], self._ended[rows] = 0, False
        return {row: draw_seed(self._rngs[row]) for row in rows.tolist()}

    def _play(self, orders: dict[int, Order]) -> np.ndarray:
        """Carries out the orders for their rows. Returns bool (3, rows): scored, dead, over."""
        flags = np.zeros((3, self.num_envs), bool)
        for row, (frame, *outcome, info) in self._workers.play(orders):
            self._frames[row], flags[:, row], self._infos[row] = frame, outcome, info
        return flags


def _stack(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """The rows' infos in Gymnasium's layout. All rows have the same keys, which saves its loop over both."""
    stacked = {}
    for key, first in infos[0].items():
        values = [info[key] for info in infos]
        stacked[key] = np.fromiter(values, object) if isinstance(first, tuple) else np.array(values)
        stacked[f"_{key}"] = np.ones(len(infos), bool)
    return stacked


make_vector = RealVectorEnv
