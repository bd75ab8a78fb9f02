"""A stock scenario, with its HUD, behind a keyboard and a mouse."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from scope_env.real.engine import Engine, naming_crashes, vizdoom
from scope_env.real.match import STARTING

TICS_A_SECOND, TICS_A_STEP = 35, 4
SCREEN = (240, 320)
DEGREES_A_COUNT = 0.05
KEYS = {"W": "MOVE_FORWARD", "A": "MOVE_LEFT", "S": "MOVE_BACKWARD", "D": "MOVE_RIGHT", "left_click": "ATTACK"}
COLUMNS = (*KEYS, "mouse_dx", "mouse_dy")


@dataclass(frozen=True)
class Scenario:
    """Attributes:
    controls: the columns that act. They are the scenario's own buttons, with the mouse for its turning keys.
    scored: in "kills" or in "tics" survived.
    flaws: of the scripted player who is filmed. Tuned before any learning, by `python -m benchmarks.exam tune`.
    """

    controls: tuple[str, ...]
    scored: str
    minutes: float = 30
    flaws: float = 1.0
    skill: int | None = None


SCENARIOS = {
    "deadly_corridor": Scenario((*KEYS, "mouse_dx"), "kills", flaws=3, skill=3),
    "health_gathering_supreme": Scenario(("W", "mouse_dx"), "tics", flaws=1.1),
    "predict_position": Scenario(("left_click", "mouse_dx"), "kills", flaws=1.3),
    "take_cover": Scenario(("A", "D"), "tics", minutes=100),
}
LONGEST_EPISODE = 2100  # tics


class StockGame(gymnasium.Env[np.ndarray, Any]):
    """An action is a dict by `COLUMNS`, held for `tics`. The reward is the score.

    `info["marks"]` is what a viewer would note. With `labels`, the info also has what the scripted player reads.
    """

    def __init__(self, name: str, tics: int = TICS_A_STEP, labels: bool = False) -> None:
        self.scenario, self.tics, self.labels = SCENARIOS[name], tics, labels
        self.observation_space = spaces.Box(0, 255, (*SCREEN, 3), np.uint8)
        self.action_space = spaces.Dict({name: spaces.Box(-np.inf, np.inf, ()) for name in COLUMNS})
        self._state: Any = None
        with STARTING:
            game = self._game = vizdoom.DoomGame()
            game.load_config(str(Path(vizdoom.scenarios_path) / f"{name}.cfg"))
            game.set_screen_resolution(vizdoom.ScreenResolution.RES_320X240)
            game.set_screen_format(vizdoom.ScreenFormat.RGB24)
            game.set_window_visible(False)
            game.set_render_hud(True)
            game.set_labels_buffer_enabled(labels)
            game.set_episode_timeout(game.get_episode_timeout() or LONGEST_EPISODE)
            game.set_doom_skill(self.scenario.skill) if self.scenario.skill else None
            game.set_available_buttons(
                [getattr(vizdoom.Button, button) for button in (*KEYS.values(), "TURN_LEFT_RIGHT_DELTA")]
            )
            self._engine = Engine(game)
            game.init()

    @naming_crashes
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.set_seed(int(self.np_random.integers(2**31)))
        self._game.new_episode()
        return self._look([])

    @naming_crashes
    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        game, held = self._game, {name: action.get(name, 0) * (name in self.scenario.controls) for name in COLUMNS}
        kills, health, began = self._read("KILLCOUNT"), self._read("HEALTH"), game.get_episode_time()
        game.make_action([*(held[key] for key in KEYS), held["mouse_dx"] * DEGREES_A_COUNT / self.tics], self.tics)
        kills, dead, over = int(self._read("KILLCOUNT") - kills), game.is_player_dead(), game.is_episode_finished()
        ending = "death" if dead else "cut" if game.is_episode_timeout_reached() else "win"
        frame, info = self._look(["kill"] * kills + ["kit"] * (self._read("HEALTH") > health) + [ending] * over)
        return (
            frame,
            kills if self.scenario.scored == "kills" else game.get_episode_time() - began,
            dead,
            over and not dead,
            info,
        )

    def close(self) -> None:
        self._engine.close()

    def _read(self, name: str) -> float:
        return float(self._game.get_game_variable(getattr(vizdoom.GameVariable, name)))

    def _look(self, marks: list[str]) -> tuple[np.ndarray, dict[str, Any]]:
        self._state = self._game.get_state() or self._state  # the engine draws nothing after the end
        info: dict[str, Any] = {"marks": marks}
        if self.labels:
            info |= {
                "place": (self._read("POSITION_X"), self._read("POSITION_Y")),
                "heading": math.radians(self._read("ANGLE")),
            }
            info["seen"] = self._state.labels
        return self._state.screen_buffer, info
