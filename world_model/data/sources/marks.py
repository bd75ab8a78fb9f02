"""Marks: the times at which something happened in a video, which become its rewards and endings."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from world_model.data.recording import Footage
from world_model.data.sources.bindings import plain
from world_model.data.sources.tables import Kind, naming_errors, parse_table, table_bytes
from world_model.runtime.errors import InputError

MARKS_ENDING = "_events"
DEATH, WIN, CUT = "death", "win", "cut"
COLUMNS: dict[str, Kind] = {"time": "time", "event": "text"}
LATEST = 1.0  # Seconds after a video's end, since a player shows its length rounded.


def read_prices(entries: Sequence[str]) -> dict[str, float]:
    """EVENT=AMOUNT entries."""
    prices = {}
    for entry in entries:
        event, _, amount = entry.rpartition("=")
        try:
            prices[event.strip().casefold()] = float(amount)
        except ValueError:
            event = ""
        if not event or not math.isfinite(float(amount)):
            raise InputError(f"--pay takes EVENT=AMOUNT, such as kill=2, got {entry!r}")
    return prices


def price(event: str, pay: Mapping[str, float]) -> float:
    return pay.get(event, float(event not in (DEATH, WIN, CUT)))


def with_marks(footage: Footage, path: Path, pay: Mapping[str, float]) -> Footage:
    """A mark belongs to the action that led up to it, so a new episode's first frame never falls before its start."""
    with naming_errors(f"the marks in {path}"):
        times, events = _read(path, footage.times[-1])
    table, frames = footage.table, len(footage.table)
    rows = (np.searchsorted(footage.times, times - 1e-3) - 1).clip(0, frames - 1)

    def plus(values: np.ndarray | None, amounts: Sequence[float]) -> np.ndarray:
        return np.bincount(rows, np.array(amounts, float), frames) + (0 if values is None else values)

    marked = replace(
        table,
        rewards=plus(table.rewards, [price(event, pay) for event in events]).astype(np.float32),
        endings=plus(table.endings, [event == DEATH for event in events]) > 0,
        cuts=plus(table.cuts, [event in (WIN, CUT) for event in events]) > 0,
        events=dict(Counter(events)),
    )
    return replace(footage, table=marked)


def _read(path: Path, duration: float) -> tuple[np.ndarray, list[str]]:
    def choose(names: list[str]) -> dict[int, Kind]:
        found = list(map(plain, names))
        if not COLUMNS.keys() <= set(found):
            raise InputError(f"expected the columns time and event, got {', '.join(names):.200}")
        return {found.index(name): kind for name, kind in COLUMNS.items()}

    table = parse_table(table_bytes(path), path.name, lambda name: plain(name) in COLUMNS, choose)
    times, events = table.columns.values()
    for row in np.flatnonzero(~table.blank):
        if np.isnan(times[row]) or not events[row]:
            raise InputError(f"row {row + 1} needs both a time and an event")
        if not 0 <= times[row] <= duration + LATEST:
            raise InputError(
                f"row {row + 1} is at {times[row]:g} s, outside the video's {duration:.1f} s. "
                "Give seconds or m:ss; a spreadsheet may have saved m:ss as hours and minutes"
            )
    return times[~table.blank], [event.casefold() for event in events[~table.blank]]
