"""Pearce and Zhu's Counter-Strike Deathmatch, which DIAMOND trains on: frames, input, kills and deaths in HDF5."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from world_model.data.hdf5 import array_in, open_hdf5
from world_model.data.recording import Damaged, Footage, Recording, stamps_of
from world_model.data.sources.logs import LogOptions, log_of
from world_model.data.sources.marks import price
from world_model.data.sources.timing import on_frames
from world_model.media.framing import Fit
from world_model.runtime.errors import InputError

SUFFIX, FPS, SCENE = ".hdf5", 16.0, "Counter-Strike"
KEYS = ("w", "a", "s", "d", "space", "ctrl", "shift", "1", "2", "3", "r", "left_click", "right_click")
MOVES = {"mouse_dx": (2, 4, 10, 20, 30, 60, 100, 200, 300, 500, 1000), "mouse_dy": (2, 4, 10, 20, 50, 100, 200)}
ACTION_WIDTH = len(KEYS) + sum(2 * len(sizes) + 1 for sizes in MOVES.values())


def find_match(file: Path, name: str, split: str | None, options: LogOptions) -> Iterator[Recording | Damaged]:
    try:
        with open_hdf5(file) as data:
            is_ours = "frame_0_x" in data
    except OSError as error:
        yield Damaged(name, f"It cannot be read as HDF5: {error}")
    else:
        if is_ours:
            yield Recording(name, partial(_load, file, options), SCENE, split, stamps=stamps_of(file), logged=True)


def _load(file: Path, options: LogOptions) -> Footage:
    try:
        with open_hdf5(file) as data:
            steps = range(sum(name.endswith("_x") for name in data))
            actions = np.stack([array_in(data, f"frame_{step}_y")[()] for step in steps])
            has_outcomes = "frame_0_helperarr" in data
            outcomes = np.array([array_in(data, f"frame_{step}_helperarr")[:2] for step in steps if has_outcomes])
            size = array_in(data, "frame_0_x").shape[:2]
    except (KeyError, ValueError) as error:
        raise InputError(f"{file} is incomplete: {error}") from error
    if actions.shape[1:] != (ACTION_WIDTH,):
        raise InputError(f"Expected {ACTION_WIDTH} numbers an action, got {actions.shape[1:]}")
    columns, rest = dict(zip(KEYS, actions.T, strict=False)), actions[:, len(KEYS) :]
    for name, sizes in MOVES.items():
        bins = np.array([*(-size for size in reversed(sizes)), 0, *sizes])
        columns[name], rest = rest[:, : len(bins)] @ bins, rest[:, len(bins) :]
    events = {}
    if has_outcomes:
        kills, deaths = outcomes.T > 0
        columns |= {
            "reward": price("kill", options.pay) * kills + price("death", options.pay) * deaths,
            "terminated": deaths,
        }
        events = {"kill": int(kills.sum()), "death": int(deaths.sum())}

    def frames(numbers: np.ndarray, fit: Fit, threads: int) -> Generator[np.ndarray, None, None]:
        with open_hdf5(file) as data:
            for number in numbers:
                yield fit(np.ascontiguousarray(array_in(data, f"frame_{number}_x")[()][..., ::-1], np.uint8))

    times = np.arange(len(steps) + 1) / FPS
    table = on_frames(log_of(columns, options.bindings), times, options.offset)
    return Footage(times, FPS, replace(table, events=events), frames, size)
