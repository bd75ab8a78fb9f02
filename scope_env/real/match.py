"""The rules: how the pad drives the engine, what scores, and how an episode starts."""

import threading
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded

from scope_env.real import picture
from scope_env.real.engine import FREEDOOM, naming_crashes, our_engine, vizdoom
from scope_env.real.scenes import LEVELS, check_scene, spawn_points

FRAME_SIZE = (64, 64)
TICS_PER_STEP = 4
FPS = 35 / TICS_PER_STEP
# Per tic, at full deflection.
SIDEWAYS_SPEED, FORWARD_SPEED, YAW_DEGREES, PITCH_DEGREES = 20.0, 25.0, 2.5, 1.5
PITCH_SPRING = 0.1  # the share of the way back to the horizon
NORMAL_FOV, AIMING_FOV = 70, 45
# The weapon given last is the one in hand.
EQUIP = ("take weapons", "give Sidearm", "give Scatter", "give Magazine 8", f"fov {NORMAL_FOV}")
ARRIVAL_TICS, EQUIP_TICS = 9, 12

BUTTONS = (
    "MOVE_LEFT_RIGHT_DELTA",
    "MOVE_FORWARD_BACKWARD_DELTA",
    "TURN_LEFT_RIGHT_DELTA",
    "LOOK_UP_DOWN_DELTA",
    "ATTACK",
    "JUMP",
    "ALTATTACK",
    "RELOAD",
    "SELECT_NEXT_WEAPON",
    "USE",
)
VARIABLES = ("HEALTH", "SELECTED_WEAPON_AMMO", "KILLCOUNT", "USER1", "POSITION_X", "POSITION_Y", "ANGLE", "PITCH")


class Status(NamedTuple):
    """The values of `VARIABLES`."""

    health: float
    magazine: float
    kills: float
    pickups: float  # health_gathering's own count, which also sees a kit that only cancels the floor's damage
    x: float
    y: float
    heading: float
    pitch: float


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


# Engines that start together in threads sometimes die. For one, a process that is forked while another engine's
# launcher is being written holds that file open, and then it cannot be executed.
STARTING = threading.Lock()


class Match:
    """One scene, played through the pad."""

    @naming_crashes
    def __init__(self, scene: str, frame_size: tuple[int, int], labels: bool) -> None:
        check_scene(scene)
        self.scene, self.frame_size, self.labels = scene, frame_size, labels
        self._variables = [getattr(vizdoom.GameVariable, name) for name in VARIABLES]
        with STARTING:
            self._engine = our_engine(scene, frame_size)
            self._doom = self._engine.game
            self._doom.set_available_buttons([getattr(vizdoom.Button, name) for name in BUTTONS])
            self._doom.set_labels_buffer_enabled(labels)
            self._doom.init()
        self._aiming = self._opening = False
        self.over = True

    @naming_crashes
    def start(self, seed: int) -> None:
        """Begins the episode that `seed`, from `draw_seed`, determines."""
        self._doom.set_seed(seed)
        self._doom.new_episode()
        idle = [0.0] * len(BUTTONS)
        self._doom.send_game_command("give Pistol")  # health_gathering starts unarmed, and only a weapon sways
        self._hold_drawing_each_tic(idle, ARRIVAL_TICS)
        for command in EQUIP:
            self._doom.send_game_command(command)
        self._aiming = self._opening = False
        if self.scene in LEVELS:
            rng = np.random.default_rng(seed)
            self._doom.send_game_command("warp {} {}".format(*rng.choice(spawn_points(FREEDOOM, self.scene))))
            idle[BUTTONS.index("TURN_LEFT_RIGHT_DELTA")] = rng.uniform(-180, 180) / EQUIP_TICS
        self._hold_drawing_each_tic(idle, EQUIP_TICS)
        self._look()

    @naming_crashes
    def advance(self, pad: list[float]) -> bool:
        """Holds `pad` (ten controls, a button being pressed above 0) for a step. True if that scored."""
        if self.over:
            raise ResetNeeded("No episode is running: call reset")
        sideways, backward, turn, look_down = pad[:4]
        fire, aim, jump, melee, reload, switch = (value > 0 for value in pad[4:])
        if aim != self._aiming:
            self._aiming = aim
            self._doom.send_game_command(f"fov {AIMING_FOV if aim else NORMAL_FOV}")
        # The pad has no key for doors, so walking into one opens it. The engine wants separate presses.
        self._opening = self.scene in LEVELS and backward < 0 and not self._opening
        before = self.status
        motion = [
            SIDEWAYS_SPEED * sideways,
            -FORWARD_SPEED * backward,
            YAW_DEGREES * turn,
            PITCH_SPRING * before.pitch - PITCH_DEGREES * look_down,
        ]
        self._doom.make_action([*motion, fire, jump, melee, reload, switch, self._opening], TICS_PER_STEP)
        self._look()
        now = self.status
        return now.kills > before.kills or now.pickups > before.pickups or now.health > before.health

    def _hold_drawing_each_tic(self, buttons: list[float], tics: int) -> None:
        """The weapon's sway survives a new episode, and takes up to 16 drawn frames to die down."""
        for _ in range(tics):
            self._doom.make_action(buttons, 1)

    def _look(self) -> None:
        self.status = Status(*map(self._doom.get_game_variable, self._variables))
        self.dead = self._doom.is_player_dead()
        self.over = self._doom.is_episode_finished()
        if not self.over:  # the engine draws nothing after the end, so the last picture stays
            self._state = self._doom.get_state()

    def observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The frame, uint8 (H, W, 3), and what `RealEnv` documents as its info."""
        status = self.status
        health, magazine = max(int(status.health), 0), min(max(int(status.magazine), 0), picture.MAGAZINE_ROUNDS)
        frame = picture.with_bars(picture.shrink(self._state.screen_buffer, self.frame_size), health, magazine)
        info: dict[str, Any] = {"health": health, "magazine": magazine}
        if self.labels:
            info["pose"] = eye = (status.x, status.y, status.heading)
            info |= picture.describe_objects(self._state, eye, self.frame_size)
        return frame, info

    def close(self) -> None:
        self._engine.close()
