"""Input logs: a pad's or a keyboard's and mouse's columns, with a row for each frame or on a clock of their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from world_model.data.reading import KEYS, MOUSE, PAD, unsigned
from world_model.data.recording import ActionTable, ColumnUse
from world_model.data.sources import bindings as naming
from world_model.data.sources.tables import Kind, Table, naming_errors, parse_table, table_bytes
from world_model.pad import BUTTONS, CONTROLS, STICKS
from world_model.runtime.errors import InputError

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
UNIT_NAMES = {"sec": "s", "secs": "s", "seconds": "s", "millis": "ms", "milliseconds": "ms"}


@dataclass(frozen=True)
class LogOptions:
    """Attributes:
    offset: seconds added to a log's times.
    pay: the reward for a word of the marks, where it is not the usual one.
    """

    bindings: naming.Bindings = field(default_factory=dict)
    offset: float = 0.0
    pay: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class InputLog:
    """A table whose rows are not yet matched with frames.

    Attributes:
        times: of each row, NaN where it has none. None if the log has no clock.
        unit: the seconds in one unit of `times`, if the log says.
        from_zero: `times` are known to count from the video's first frame.
        looks_back: a row says what was held since the row before it, and not from now on.
        blank: bool, the rows in which every cell is empty.
    """

    rows: ActionTable
    blank: np.ndarray
    times: np.ndarray | None = None
    unit: float | None = None
    from_zero: bool = False
    looks_back: bool = False

    @property
    def is_of_a_pad(self) -> bool:
        return not any(unsigned(meaning)[0] in (*KEYS, *MOUSE) for meaning in self.rows.columns.meanings.values())


def read_log(path: Path, bindings: naming.Bindings) -> InputLog:
    return parse_log(table_bytes(path), str(path), bindings)


def parse_log(content: bytes, name: str, bindings: naming.Bindings) -> InputLog:
    """The same for a file's bytes. `name` gives the format and appears in errors."""

    def choose(names: list[str]) -> dict[int, Kind]:
        return {index: _kind(unsigned(meaning)[0]) for index, meaning in naming.bind(names, bindings).items()}

    with naming_errors(f"the actions in {name}"):
        return _assemble(parse_table(content, name, partial(naming.is_known, bindings=bindings), choose), bindings)


def log_of(columns: Mapping[str, np.ndarray], bindings: naming.Bindings) -> InputLog:
    """For a layout with a format of its own: its columns under names that the bindings know."""
    length = len(next(iter(columns.values())))
    arrays = {index: np.asarray(column, np.float64) for index, column in enumerate(columns.values())}
    return _assemble(Table(list(columns), arrays, np.zeros(length, bool)), bindings)


def held_columns(rows: Sequence[Iterable[str]], always: Iterable[str]) -> dict[str, np.ndarray]:
    """From the keys that are held in each row, a column for each key. Those in `always` are known even if unused."""
    columns = {name: np.zeros(len(rows)) for name in always}
    for number, held in enumerate(rows):
        for name in held:
            if name not in columns:
                columns[name] = np.zeros(len(rows))
            columns[name][number] = 1
    return columns


def _kind(meaning: str) -> Kind:
    if meaning in PAD:
        return "pair" if len(PAD[meaning]) == 2 else "share"
    return "time" if meaning == "time" else "number"


def _assemble(table: Table, bindings: naming.Bindings) -> InputLog:
    if table.blank.all():
        raise InputError("it has no rows")
    meanings = naming.bind(table.names, bindings)
    clock = _choose_clock(table, meanings)
    meanings = {index: meaning for index, meaning in meanings.items() if meaning != "time" or index == clock}
    _refuse_cursor(table, meanings, bindings)
    found = _by_meaning(table, meanings)
    length = len(table.blank)
    actions, known = np.zeros((length, len(CONTROLS)), np.float32), np.zeros((length, len(CONTROLS)), bool)
    mouse = np.zeros((length, 2), np.float32) if found.keys() & MOUSE.keys() else None
    for meaning, values in found.items():
        if meaning in MOUSE and mouse is not None:
            control = MOUSE[meaning]
            mouse[:, list(MOUSE).index(meaning)] = np.nan_to_num(values)
        elif meaning in KEYS:
            control, way = KEYS[meaning]
            actions[:, control] += way * (values >= 0.5)
        elif meaning in CONTROLS:
            control = CONTROLS.index(meaning)
            actions[:, control] += np.nan_to_num(values)
        else:
            continue
        known[:, control] |= ~np.isnan(values)
    actions[:, STICKS], actions[:, BUTTONS] = actions[:, STICKS].clip(-1, 1), actions[:, BUTTONS] >= 0.5
    use = ColumnUse(
        {table.names[index]: meaning for index, meaning in meanings.items()},
        {table.names[index]: int(np.count_nonzero(np.nan_to_num(table.columns[index]))) for index in meanings},
        tuple(name for index, name in enumerate(table.names) if index not in meanings and name),
    )
    rewards = np.nan_to_num(found["reward"]).astype(np.float32) if "reward" in found else None
    endings, cuts = (found[name] >= 0.5 if name in found else None for name in ("terminated", "truncated"))
    rows = ActionTable(actions, known, rewards, endings, cuts, mouse, use)
    if clock is None:
        return InputLog(rows, table.blank)
    named = naming.TIME_UNIT.fullmatch(naming.plain(table.names[clock]))
    return InputLog(rows, table.blank, table.columns[clock], named and SECONDS_IN[UNIT_NAMES.get(named[1], named[1])])


def _choose_clock(table: Table, meanings: dict[int, str]) -> int | None:
    """The time column that tells most rows apart. A column T of ones and zeros is a key."""
    counts = {index: len(np.unique(table.columns[index])) for index, meaning in meanings.items() if meaning == "time"}
    clocks = [index for index, count in counts.items() if count > 2 or naming.plain(table.names[index]) != "t"]
    return max(clocks, key=counts.__getitem__, default=None)


def _refuse_cursor(table: Table, meanings: dict[int, str], bindings: naming.Bindings) -> None:
    letters = [index for index in meanings if naming.plain(table.names[index]) in ("x", "y")]
    values = np.nan_to_num([table.columns[index] for index in letters if meanings[index] not in bindings])
    if len(values) == 2 and not np.isin(values, (0, 1)).all():
        raise InputError(
            "its columns x and y hold more than ones and zeros, so they are a cursor and not the pad's buttons: "
            'remove them, or write ignore = ["x", "y"] in --bindings'
        )


def _by_meaning(table: Table, meanings: dict[int, str]) -> dict[str, np.ndarray]:
    """Each quantity's values, (rows,), NaN where the cell is empty. Keys of one meaning count if any is held."""
    found: dict[str, np.ndarray] = {}
    for index, signed in meanings.items():
        (meaning, sign), name = unsigned(signed), table.names[index]
        parts = [CONTROLS[control] for control in PAD[meaning]] if meaning in PAD else [meaning] * (meaning != "time")
        for part, values in zip(parts, sign * table.columns[index].reshape(len(table.blank), -1).T, strict=False):
            _check_range(name, part, values)
            if part in KEYS:
                found[part] = np.fmax(found.get(part, values), values)
            elif not np.array_equal(found.setdefault(part, values), values, equal_nan=True):
                raise InputError(f"two columns give different values for {part}; one of them is {name}")
    return found


def _check_range(name: str, meaning: str, values: np.ndarray) -> None:
    low, high = (-1e30, 1e30) if meaning in ("reward", *MOUSE) else (-1, 1) if meaning in CONTROLS[STICKS] else (0, 1)
    slack = 0.01  # Drivers scale -32768 by 1 / 32767, and 8-bit pads -128 by 1 / 127.
    if (wrong := np.flatnonzero((values < low - slack) | (values > high + slack))).size:
        raise InputError(f"row {wrong[0] + 1} of {name} is {values[wrong[0]]:g}, outside {low:g} to {high:g}")
