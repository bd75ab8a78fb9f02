"""`ScopeFPSReal-v0`."""

from typing import Any

import gymnasium
import numpy as np

from scope_env import TASKS, resets, spaces
from scope_env.play.window import Window
from scope_env.real.match import FPS, FRAME_SIZE, Match, draw_seed
from world_model.runtime.errors import InputError


class RealEnv(gymnasium.Env[np.ndarray, Any]):
    """The real game. A step with a kill or a health pickup pays 1, and death terminates the episode.

    Info holds `health` and `magazine`. Unless `labels` is off, it also holds `pose` (x, y, heading in degrees), `mask`
    (bool (H, W): living enemies and health kits), and the visible `enemies` and `kits`: float32 (32, 2) of bearing
    in degrees to the right and distance, nearest first, and zero after the first `enemy_count` or `kit_count` rows.
    """

    metadata: dict[str, Any] = spaces.single_metadata(FPS)
    fps = FPS

    def __init__(
        self,
        task: str = TASKS[0],
        action_mode: spaces.ActionMode = "flat",
        render_mode: str | None = None,
        frame_size: tuple[int, int] = FRAME_SIZE,
        labels: bool = True,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"Unknown render_mode {render_mode!r}: expected 'rgb_array' or 'human'")
        self.task, self.action_mode, self.render_mode = task, action_mode, render_mode
        self.action_space = spaces.action_space(action_mode)
        self.observation_space = spaces.observation_space(frame_size)
        self._game = Match(task, frame_size, labels)
        self._window = Window(f"ScopeFPS: {task}", FPS)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        resets.own_options(options, ())
        super().reset(seed=seed)
        self._game.start(draw_seed(self.np_random))
        return self._observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        game = self._game
        scored = game.advance(spaces.as_pad(action, self.action_mode).tolist())
        frame, info = self._observe()
        return frame, float(scored), game.dead, game.over and not game.dead, info  # a level's exit truncates

    def render(self) -> Any:
        return self._game.observe()[0] if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._game.close()
        self._window.close()

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        frame, info = self._game.observe()
        if self.render_mode == "human":
            self._window.show(frame)
        return frame, info
