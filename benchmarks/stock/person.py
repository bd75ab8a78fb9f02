"""A scripted player who acts like a middling person: it always looks, reacts late, aims unsteadily and lapses."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.stock.game import COLUMNS, DEGREES_A_COUNT

ROCKET_SPEED, ROCKET_DELAY = 20, 8  # units a tic, and tics from the click to the launch
FASTEST_TURN, TURN_GAIN = 5.0, 0.25  # degrees a tic, and the share of the error that a tic removes


class Aim(NamedTuple):
    """What to do about what was seen. It is carried out a reaction time later."""

    heading: float  # radians
    walk: bool = False
    fire_within: float = 0.0  # degrees of error


class Person:
    """Called at every tic. With `flaws` of 0 it is the same script at full strength."""

    def __init__(self, scenario: str, flaws: float) -> None:
        self.scenario, self.flaws = scenario, flaws

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.tremor, self.lapse, self.detour, self.tics = rng, 0.0, 0, 0, 0
        self.plans: deque[Aim] = deque(maxlen=1 + round(7 * min(self.flaws, 1.5)))
        self.places: deque[tuple[float, float]] = deque(maxlen=10)
        self.side, self.strafe, self.patience = rng.choice((-1, 1)), "", rng.integers(20, 60)

    def __call__(self, frame: np.ndarray, info: Mapping[str, Any]) -> Any:
        rng, inputs = self.rng, dict.fromkeys(COLUMNS, 0)
        self.tics += 1
        if self.scenario == "take_cover":  # aimless, so there is nothing to do badly
            self.strafe = rng.choice(("A", "A", "", "D", "D")) if rng.random() < 0.07 else self.strafe
            return inputs | ({self.strafe: 1} if self.strafe else {})
        plan = {
            "deadly_corridor": self._fight,
            "health_gathering_supreme": self._gather,
            "predict_position": self._lead,
        }
        self.plans.append(plan[self.scenario](info))
        self.tremor = 0.93 * self.tremor + rng.normal(0, 1.3 * self.flaws)
        self.lapse = (
            int(rng.integers(12, 45))
            if not self.lapse and rng.random() < 0.008 * self.flaws
            else max(0, self.lapse - 1)
        )
        if self.lapse or len(self.plans) != self.plans.maxlen:
            return inputs
        aim = self.plans[0]
        error = _degrees_right(aim.heading, info["heading"]) + self.tremor
        turn = float(np.clip(TURN_GAIN * error, -FASTEST_TURN, FASTEST_TURN))
        keys = {"W": int(aim.walk and abs(error) < 40), "left_click": int(abs(error) < aim.fire_within)}
        return inputs | keys | {"mouse_dx": round(turn / DEGREES_A_COUNT)}

    def _fight(self, info: Mapping[str, Any]) -> Aim:
        enemies = [_towards(label, info) for label in info["seen"] if _is_enemy(label)]
        if near := [(heading, far) for heading, far in enemies if far < 420]:
            heading, far = min(near, key=lambda enemy: abs(_degrees_right(enemy[0], info["heading"])) + enemy[1] / 4)
            return Aim(heading, fire_within=math.degrees(math.atan2(24, far)))
        return Aim(math.atan2(-info["place"][1], 250), walk=True)  # the corridor runs east

    def _gather(self, info: Mapping[str, Any]) -> Aim:
        self.places.append(info["place"])
        if (
            len(self.places) == self.places.maxlen
            and math.dist(self.places[0], self.places[-1]) < 6
            and self.detour < -20
        ):
            self.detour = 12
        self.detour -= 1
        kits = [_towards(label, info) for label in info["seen"] if "Medikit" in label.object_name]
        if self.detour > 0 or not kits:
            return Aim(info["heading"] + self.side * 0.6, walk=self.detour <= 0)
        heading, _ = min(kits, key=lambda kit: kit[1] + 2 * abs(_degrees_right(kit[0], info["heading"])))
        return Aim(heading, walk=True)

    def _lead(self, info: Mapping[str, Any]) -> Aim:
        target = next(filter(_is_enemy, info["seen"]), None)
        if target is None:
            return Aim(info["heading"])
        # A monster moves in strides, and the engine gives it no velocity.
        self.places.append((target.object_position_x, target.object_position_y))
        pace = np.subtract(self.places[-1], self.places[0]) / max(1, len(self.places) - 1)
        ahead = 0.0
        for _ in range(3):
            heading, far = _towards(target, info, ahead * pace)
            ahead = ROCKET_DELAY + far / ROCKET_SPEED
        return Aim(heading, fire_within=2.5 * (self.tics > self.patience))


def _is_enemy(label: Any) -> bool:
    return bool(label.object_category == "Monster" and not label.object_name.startswith("Dead"))


def _towards(label: Any, info: Mapping[str, Any], shift: Any = (0, 0)) -> tuple[float, float]:
    """The heading to an object, and its distance."""
    east = label.object_position_x + shift[0] - info["place"][0]
    north = label.object_position_y + shift[1] - info["place"][1]
    return math.atan2(north, east), math.hypot(east, north)


def _degrees_right(heading: float, own: float) -> float:
    return (math.degrees(own - heading) + 180) % 360 - 180
