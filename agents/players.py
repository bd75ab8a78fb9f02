"""Players that need no training: the baselines that an agent is measured against."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from world_model.pad import CONTROLS, FIRE, JUMP, LX, LY, MELEE, RELOAD, RX, SWITCH
from world_model.runtime.errors import InputError

Info = Mapping[str, Any]
TURN_PER_STEP = 10.0  # degrees, at full deflection


class Player(Protocol):
    """Plays one env. Players keep state, so give each env a copy."""

    def reset(self, rng: np.random.Generator) -> None:
        """Begins an episode, whose randomness comes from `rng` alone."""

    def __call__(self, observation: np.ndarray, info: Info) -> np.ndarray:
        """The action, float32 (10,) in [-1, 1], for a uint8 (H, W, 3) frame."""


def released_pad() -> np.ndarray:
    return np.zeros(len(CONTROLS), np.float32)


class RandomPlayer:
    """Uniform over the action space, anew each step."""

    def reset(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def __call__(self, observation: np.ndarray, info: Info) -> np.ndarray:
        return self.rng.uniform(-1, 1, len(CONTROLS)).astype(np.float32)


@dataclass
class ScriptedPlayer:
    """Reads the real game's labels: shoots the enemy that is quickest to hit, reloads, and gathers health kits.

    The defaults are the baseline. Other styles add variety to recordings.
    """

    scatter: bool = False  # keep the scatter gun, which an episode starts with, instead of drawing the sidearm
    dodge: float = 0.5  # how hard to strafe from side to side
    distance: float = 250.0  # back away from enemies nearer than this
    roam: bool = False  # with nothing in sight, walk on instead of turning on the spot
    gain: float = 1.0  # the share of the aiming error that one step removes

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.steps = rng, 0
        self.search = rng.choice((-1.0, 1.0))
        self.position, self.detour = (math.inf, math.inf), 0

    def __call__(self, observation: np.ndarray, info: Info) -> np.ndarray:
        if "enemies" not in info:
            raise InputError("The scripted player reads labels, which only the real game with labels=True gives")
        action = released_pad()
        enemies, kits = info["enemies"][: info["enemy_count"]].tolist(), info["kits"][: info["kit_count"]].tolist()
        if enemies:
            self._fight(action, enemies)
        elif kits and (info["health"] < 100 or not self.roam):
            self._gather(action, kits)
        elif self.roam:
            self._wander(action, info["pose"][:2])
        else:
            action[RX] = self.search
        if info["magazine"] == 0 or (info["magazine"] < 5 and not enemies):
            action[FIRE], action[RELOAD] = 0, 1
        action[SWITCH] = not self.scatter and self.steps == 0
        self.steps += 1
        return action.clip(-1, 1)

    def _fight(self, action: np.ndarray, enemies: list[list[float]]) -> None:
        bearing, distance = min(enemies, key=lambda enemy: abs(enemy[0]) + min(enemy[1], 300) / 8)
        action[RX] = turn = min(max(self.gain * bearing / TURN_PER_STEP, -1), 1)
        # A shot leaves in the step's first tic, when a quarter of the turn is done.
        action[FIRE] = any(
            abs(angle - turn * TURN_PER_STEP / 4) < math.degrees(math.atan2(22, far)) + 3 * self.scatter
            for angle, far in enemies
        )
        action[LX] = self.dodge * (1 if (self.steps + 6) // 12 % 2 else -1)
        action[LY] = 1 if enemies[0][1] < self.distance else -0.6 if self.roam and distance > 2 * self.distance else 0

    def _gather(self, action: np.ndarray, kits: list[list[float]]) -> None:
        bearing, _ = min(kits, key=lambda kit: kit[1] + 3 * abs(kit[0]))
        action[RX] = self.gain * bearing / TURN_PER_STEP
        action[LX], action[LY] = bearing / 15, -1

    def _wander(self, action: np.ndarray, position: tuple[float, float]) -> None:
        blocked = math.dist(position, self.position) < 4
        self.position = position
        if self.detour < -4 and (blocked or self.rng.random() < 0.04):
            self.detour, self.search = int(self.rng.integers(3, 14)), self.rng.choice((-1.0, 1.0))
        self.detour -= 1
        action[RX], action[LY] = (self.search, -0.2) if self.detour >= 0 else (0, -1)


@dataclass
class Pattern:
    """Fixed input that never looks at the screen. A stick with a period flips its sign every half of it."""

    sideways: float = 0.0
    forward: float = 0.0
    turn: float = 0.0
    sideways_period: int = 0
    turn_period: int = 0
    corner_every: int = 0  # turn only in the last 12 of this many steps, to run straight between corners
    weapon: str = "scatter"  # or "sidearm", or "fist"
    jump: bool = False
    steps: int = field(default=0, init=False)

    def reset(self, rng: np.random.Generator) -> None:
        self.steps = 0

    def __call__(self, observation: np.ndarray, info: Info) -> np.ndarray:
        action = released_pad()
        action[LX], action[LY] = self.sideways * self._sign(self.sideways_period), -self.forward
        if not self.corner_every or self.steps % self.corner_every >= self.corner_every - 12:
            action[RX] = self.turn * self._sign(self.turn_period)
        action[JUMP] = self.jump
        if self.weapon == "fist":
            action[MELEE] = 1
        elif self.weapon == "sidearm" and self.steps < 3:
            action[SWITCH] = 1
        else:
            firing = 40 if self.weapon == "scatter" else 16  # steps that empty the magazine; reloading takes 5
            action[FIRE if (self.steps - 3 * (self.weapon == "sidearm")) % (firing + 5) < firing else RELOAD] = 1
        self.steps += 1
        return action

    def _sign(self, period: int) -> int:
        """Starts a quarter of a period in, so that the motion is centred on the starting place."""
        return -1 if period and (self.steps + period // 4) % period >= period / 2 else 1


BLIND_PATTERNS: dict[str, Player] = {
    "stand and fire": Pattern(),
    "spin": Pattern(turn=0.5),
    "spin and punch": Pattern(turn=1, weapon="fist"),
    "sweep": Pattern(turn=0.4, turn_period=24),
    "sweep with sidearm": Pattern(turn=0.4, turn_period=24, weapon="sidearm"),
    "strafe": Pattern(sideways=1, sideways_period=32, weapon="sidearm"),
    "circle": Pattern(forward=1, turn=0.5),
    "circle backwards": Pattern(forward=-1, turn=0.5),
    "orbit": Pattern(sideways=1, turn=-0.4),
    "run and turn": Pattern(forward=1, turn=1, corner_every=36),
    "run, turn and hop": Pattern(forward=1, turn=1, corner_every=36, jump=True),
}
