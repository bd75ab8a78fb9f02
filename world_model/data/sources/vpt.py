"""VPT's JSON lines, which many home-made recorders copy: `name.jsonl` beside the video, with a line for each frame."""

import json
from pathlib import Path

import numpy as np

from world_model.data.sources.bindings import Bindings
from world_model.data.sources.logs import InputLog, held_columns, log_of
from world_model.data.sources.tables import naming_errors, table_bytes
from world_model.runtime.errors import InputError

SUFFIX = ".jsonl"
KEY = "key.keyboard."
CLICKS = {0: "left_click", 1: "right_click", 2: "middle_click"}
ALWAYS = (*(KEY + name for name in ("w", "a", "s", "d", "space")), CLICKS[0], CLICKS[1])


def read_log(path: Path, bindings: Bindings) -> InputLog:
    with naming_errors(f"the actions in {path}"):
        try:
            steps = [
                json.loads(line)
                for line in table_bytes(path).decode("utf-8-sig", "replace").split("\n")
                if line.strip()
            ]
            clicks = [
                [CLICKS[button] for button in step["mouse"].get("buttons", ()) if button in CLICKS] for step in steps
            ]
            columns = held_columns(
                [[*step["keyboard"]["keys"], *held] for step, held in zip(steps, clicks, strict=True)], ALWAYS
            )
            # In a menu the mouse moves a cursor, and not the view.
            playing = np.array([not step.get("isGuiOpen") for step in steps])
            columns |= {
                f"mouse_{axis}": np.array([float(step["mouse"][axis]) for step in steps]) * playing
                for axis in ("dx", "dy")
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"a line is not as VPT's recorder writes them: {error!r}") from error
        # Attack can be stuck down from the first line, until the player really presses it.
        fresh = [row for row, step in enumerate(steps) if 0 in step["mouse"].get("newButtons", ())]
        if steps and steps[0]["mouse"].get("newButtons") == [0]:
            columns[CLICKS[0]][: (*fresh[1:], len(steps))[0]] = 0
        for click in CLICKS.values():
            if click in columns:
                columns[click] = columns[click] * playing
        return log_of(columns, bindings)
