"""How footage was read. It travels from store to world to policy, so that the way back is the exact inverse."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from world_model.media.framing import Framing
from world_model.pad import AIM, BUTTONS, CONTROLS, FIRE, JUMP, LX, LY, MELEE, RELOAD, RX, RY, STICK_COLUMNS, SWITCH
from world_model.runtime.errors import InputError

# What a column of a log can mean: the control that it moves, and which way.
KEYS = {
    **{"forward": (LY, -1), "back": (LY, 1), "left": (LX, -1), "right": (LX, 1)},
    **{"turn_left": (RX, -1), "turn_right": (RX, 1), "look_up": (RY, -1), "look_down": (RY, 1)},
    **{"fire": (FIRE, 1), "aim": (AIM, 1), "jump": (JUMP, 1), "melee": (MELEE, 1)},
    **{"reload": (RELOAD, 1), "switch": (SWITCH, 1)},
}
MOUSE = {"mouse_dx": RX, "mouse_dy": RY}
PAD = {name: [index] for index, name in enumerate(CONTROLS)} | dict(
    zip(STICK_COLUMNS, ([LX, LY], [RX, RY]), strict=True)
)
# `record.py` of 0.1.0 left no other sign that footage is of the bundled game.
RECORDERS_PLAYERS = {"uniform", "sticky", "script", "noisy script", "policy", "noisy policy"}


def unsigned(meaning: str) -> tuple[str, int]:
    """A leading minus inverts an axis."""
    return meaning.removeprefix("-"), -1 if meaning.startswith("-") else 1


@dataclass(frozen=True)
class Reading:
    """Attributes:
    bindings: what the user's file changed in the usual ones: column names by meaning.
    columns: the meaning of each input column of the logs, under its own name, the most used first.
    mouse_scale: the mouse's movement a second, in the log's units, that is a full deflection of the look stick.
    bundled_game: the footage is `record.py`'s, of the bundled game.
    """

    framing: Framing = field(default_factory=Framing)
    bindings: dict[str, list[str]] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    mouse_scale: float | None = None
    bundled_game: bool = False

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        try:
            crop, blank, aspect = (saved["framing"][name] for name in ("crop", "blank", "aspect"))
            return cls(**{**saved, "framing": Framing(tuple(crop), tuple(map(tuple, blank)), aspect)})
        except (KeyError, TypeError) as error:
            raise InputError(f"The record of how the footage was read is damaged: {error!r}") from error

    def joined(self, other: "Reading") -> Self:
        """Of both lots of footage together. Where they differ, the way back follows this one."""
        if self.mouse_scale and other.mouse_scale and not math.isclose(self.mouse_scale, other.mouse_scale):
            raise InputError(
                f"A full turn of the stick would mean both {self.mouse_scale:g} and {other.mouse_scale:g} mouse units "
                f"a second: prepare all of the footage with --mouse-scale {self.mouse_scale:g}"
            )
        return replace(
            self,
            columns=self.columns or other.columns,
            mouse_scale=self.mouse_scale or other.mouse_scale,
            bundled_game=self.bundled_game and other.bundled_game,
        )

    def inputs(self, action: Sequence[float] | np.ndarray, fps: float) -> dict[str, Any]:
        """An action as a row of the log that lasts one step. Footage that had no log gives the pad's own names."""
        pad = np.array(action, float)
        if pad.shape != (len(CONTROLS),) or np.isnan(pad).any():
            raise InputError(f"Expected one action of {len(CONTROLS)} numbers, got {action!r:.80}")
        pad = pad.clip(-1, 1)
        pad[BUTTONS] = pad[BUTTONS] > 0
        analogue, given = self._analogue_controls(), set()
        row: dict[str, Any] = {}
        for name, signed in (self.columns or dict(zip(CONTROLS, CONTROLS, strict=True))).items():
            meaning, sign = unsigned(signed)
            if meaning in KEYS:
                control, way = KEYS[meaning]
                row[name] = int(way * pad[control] >= 0.5 and control not in analogue and meaning not in given)
                given.add(meaning)
            elif meaning in MOUSE:
                row[name] = float(sign * pad[MOUSE[meaning]] * (self.mouse_scale or 0) / fps)
            else:
                values = [sign * float(pad[one]) if one < BUTTONS.start else int(pad[one]) for one in PAD[meaning]]
                row[name] = values if len(values) > 1 else values[0]
        return row

    def key_directions(self) -> dict[int, set[int]]:
        """For each control that no stick or mouse of the log drives, the ways that its keys push it: perhaps none."""
        keys = [KEYS[meaning] for meaning in self.columns.values() if meaning in KEYS]
        keyed = set(range(len(CONTROLS))) - self._analogue_controls() if self.columns else set()
        return {control: {way for moved, way in keys if moved == control} for control in keyed}

    def _analogue_controls(self) -> set[int]:
        meanings = [unsigned(meaning)[0] for meaning in self.columns.values()]
        by_mouse = {MOUSE[meaning] for meaning in meanings if meaning in MOUSE and self.mouse_scale}
        return by_mouse | {control for meaning in meanings for control in PAD.get(meaning, ())}


@dataclass(frozen=True)
class Habitat:
    """The footage that a policy comes from, which says how it meets the game. By default, as the bundled one."""

    reading: Reading = field(default_factory=Reading)
    frame_size: tuple[int, int] = (64, 64)
    fps: float = 8.75


def joined_readings(readings: Sequence[Reading | None]) -> Reading | None:
    """None stands for clips that a program of the user's wrote, of which nothing is known."""
    known = [reading for reading in readings if reading is not None]
    if not known:
        return None
    joined = reduce(Reading.joined, known)
    return joined if len(known) == len(readings) else replace(joined, bundled_game=False)
