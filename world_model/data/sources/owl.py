"""OWL Control's recordings: `recording.mp4` beside `inputs.csv`, which has a row for each event."""

import csv
import io
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from world_model.data.reading import MOUSE
from world_model.data.sources import logs
from world_model.data.sources.bindings import Bindings
from world_model.data.sources.tables import naming_errors, table_bytes
from world_model.runtime.errors import InputError

LOG, REJECTED = "inputs.csv", ".invalid"
# Windows' virtual keys. Letters and digits are their own characters.
KEYS = {9: "tab", 32: "space", 37: "arrow_left", 38: "arrow_up", 39: "arrow_right", 40: "arrow_down"}
KEYS |= dict.fromkeys((16, 160, 161), "shift") | dict.fromkeys((17, 162, 163), "ctrl")
KEYS |= {code: f"key_{chr(code).lower()}" for code in (*range(48, 58), *range(65, 91))}
CLICKS = {1: "left_click", 2: "right_click", 4: "middle_click"}
ALWAYS = (*(f"key_{letter}" for letter in "wasdrqv"), "space", *CLICKS.values())
PAD_AXES = {1: ("LX", 1), 2: ("LY", -1), 4: ("RX", 1), 5: ("RY", -1)}  # its sticks are positive upwards
PAD_BUTTONS = {1: "south", 4: "north", 5: "west", 9: "left_trigger", 10: "right_trigger", 15: "right_thumb"}


def read_log(path: Path, bindings: Bindings) -> logs.InputLog:
    content = table_bytes(path)
    if b"event_args" not in content[:200]:  # someone's own log of this name
        return logs.parse_log(content, str(path), bindings)
    with naming_errors(f"the events in {path}"):
        try:
            columns = _columns(csv.DictReader(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace")))
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise InputError(f"an event is not as OWL Control writes them: {error}") from error
        return replace(logs.log_of(columns, bindings), unit=1.0, from_zero=True)


def _columns(events: csv.DictReader) -> dict[str, np.ndarray]:
    times: list[float] = []
    moments: dict[str, float] = {}
    changes: dict[str, dict[int, float]] = defaultdict(dict)
    for row, event in enumerate(events):
        times.append(float(event["timestamp"]))
        moments.setdefault(kind := event["event_type"], times[-1])
        for name, value in _changes(kind, json.loads(event["event_args"] or "[]")).items():
            changes[name][row] = value
    if not (starts := [moments[kind] for kind in ("VIDEO_START", "START") if kind in moments]):
        raise InputError("it has neither VIDEO_START nor START")
    columns: dict[str, np.ndarray] = {"time": np.array(times) - starts[0]}
    on_pad = changes.keys() & {name for name, _ in PAD_AXES.values()} and "mouse_dx" not in changes
    always = (*(name for name, _ in PAD_AXES.values()), *PAD_BUTTONS.values()) if on_pad else (*ALWAYS, *MOUSE)
    for name in dict.fromkeys((*always, *changes)):
        values, rows = np.zeros(len(times)), list(changes[name])
        values[rows] = list(changes[name].values())
        latest = np.maximum.accumulate(np.isin(np.arange(len(times)), rows) * np.arange(len(times)))
        columns[name] = values if name in MOUSE else values[latest]
    # The frames are black until then, so that input did nothing that can be seen.
    unseen = np.array(times) < moments.get("HOOK_START", times[0])
    if unseen.any() and moments["HOOK_START"] > starts[0]:
        columns |= {name: np.where(unseen, np.nan, values) for name, values in columns.items() if name != "time"}
        columns["truncated"] = np.arange(len(times)) == unseen.argmin()
    return columns


def _changes(kind: str, arguments: Any) -> dict[str, float]:
    """What an event sets, by column."""
    if kind == "MOUSE_MOVE":
        return dict(zip(MOUSE, arguments, strict=False))
    if kind == "KEYBOARD":
        return {KEYS.get(arguments[0], f"code_{arguments[0]}"): arguments[1]}
    if kind == "MOUSE_BUTTON":
        return {CLICKS.get(arguments[0], f"click_{arguments[0]}"): arguments[1]}
    if kind == "GAMEPAD_AXIS" and arguments[0] in PAD_AXES:
        name, sign = PAD_AXES[arguments[0]]
        return {name: sign * arguments[1]}
    if kind in ("GAMEPAD_BUTTON", "GAMEPAD_BUTTON_VALUE") and arguments[0] in PAD_BUTTONS:
        return {PAD_BUTTONS[arguments[0]]: arguments[1]}
    if kind == "START":
        held = arguments.get("inputs", arguments) if isinstance(arguments, dict) else {"keyboard": arguments}
        keys = [KEYS[code] for code in held.get("keyboard", ()) if isinstance(code, int) and code in KEYS]
        return dict.fromkeys([*keys, *(CLICKS[code] for code in held.get("mouse", ()) if code in CLICKS)], 1)
    return {}
