"""OpenCS2: a player's round of Counter-Strike 2, as `video.mp4` beside `ticks.parquet`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from world_model.data.sources.bindings import Bindings
from world_model.data.sources.logs import InputLog, held_columns, log_of
from world_model.data.sources.tables import naming_errors
from world_model.runtime.errors import InputError

LOG = "ticks.parquet"
NEEDED = ("t", "active", "delta_yaw", "delta_pitch")
BUTTONS = ("forward", "back", "move_left", "move_right", "attack", "attack2", "jump", "reload")
# In the Source engine, yaw grows to the left and pitch downwards.
ANGLES = {"mouse_dx": ["-delta_yaw"], "mouse_dy": ["delta_pitch"]}


def is_preview(video: Path) -> bool:
    return video.name.lower().endswith(".preview.mp4") and (video.parent / LOG).exists()


def read_log(path: Path, bindings: Bindings) -> InputLog:
    with naming_errors(f"the ticks in {path}"):
        ticks = pq.ParquetFile(path).read(use_threads=False)
        if absent := [name for name in NEEDED if name not in ticks.column_names]:
            raise InputError(f"it has no column {absent[0]}")
        if not len(ticks):
            raise InputError("it has no rows")
        columns = {name: ticks[name].to_numpy() for name in NEEDED if name != "active"}
        columns |= held_columns([held or () for held in ticks["active"].to_pylist()], BUTTONS)
        if "is_alive" in ticks.column_names:
            # The video ends at the death, and the table may run a few ticks longer.
            columns["terminated"] = np.array(ticks["is_alive"].to_pylist(), object) == False  # noqa: E712
        log = log_of(columns, ANGLES | dict(bindings))
    return replace(log, unit=1.0, from_zero=True, looks_back=True)
