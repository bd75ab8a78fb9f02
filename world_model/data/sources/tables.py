"""Action tables: one row per video frame, in Parquet or CSV, with columns found by name."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from world_model.pad import BUTTON_COLUMNS, BUTTONS, CONTROLS, STICK_COLUMNS, STICKS

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv")
MAX_TEXT_BYTES = 200_000_000  # A day of play at 30 rows a second.
MAX_TITLE_LINES = 50

# What each column name holds. A stick column holds a pair.
MEANINGS: dict[str, tuple[str, ...]] = {
    **{control.lower(): (control,) for control in CONTROLS},
    **{column: (control,) for column, control in zip(BUTTON_COLUMNS, CONTROLS[BUTTONS], strict=True)},
    **dict(zip(STICK_COLUMNS, (CONTROLS[0:2], CONTROLS[2:4]), strict=True)),
    **dict.fromkeys(("reward", "rewards"), ("reward",)),
    **dict.fromkeys(("terminated", "terminal", "done", "ending", "endings"), ("ending",)),
    "truncated": ("cut",),
}
WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"} | dict.fromkeys(
    ("", "na", "n/a", "#n/a", "null", "none"), "nan"
)

Columns = list[tuple[str, list[Any]]]


@dataclass(frozen=True)
class ActionTable:
    """T rows of input.

    Attributes:
        actions: float32, (T, 10). An analogue trigger counts as pressed from halfway.
        known: bool, (T, 10). False for an absent column or an empty cell, which reads as 0.
        rewards: float32, (T,).
        endings: bool, (T,), whether the row's action ended an episode by death.
        cuts: bool, (T,), whether an episode stopped at this row for another reason.
    """

    actions: np.ndarray
    known: np.ndarray
    rewards: np.ndarray | None = None
    endings: np.ndarray | None = None
    cuts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.actions)


def read_action_table(path: str | Path) -> ActionTable:
    """Read a Parquet or CSV file whose columns are named as the pad's controls or as CrossFPS names them."""
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"No action table at {path}")
    if path.suffix.lower() != ".parquet" and path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is over {MAX_TEXT_BYTES // 10**6} MB: split it, or save it as Parquet")
    return parse_action_table(path.read_bytes(), str(path))


def parse_action_table(content: bytes, name: str) -> ActionTable:
    """The same for a file's bytes. `name` gives the format and appears in errors."""
    try:
        if name.lower().endswith((".xlsx", ".xls", ".ods")):
            raise ValueError("save this spreadsheet as CSV")
        columns = _parquet_columns(content) if name.lower().endswith(".parquet") else _text_columns(content)
        return _assemble(_by_meaning(columns))
    except (ValueError, OSError, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"Cannot read the actions in {name}: {error}") from error


def _meaning(column: str) -> tuple[str, ...]:
    return MEANINGS.get(re.sub(r"[\s-]+", "_", column.strip().lower()), ())


def _parquet_columns(content: bytes) -> Columns:
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    named = zip(table.column_names, table.columns, strict=True)
    return [(name, column.to_pylist()) for name, column in named if _meaning(name)]


def _text_columns(content: bytes) -> Columns:
    from charset_normalizer import from_bytes

    lines = io.StringIO(str(from_bytes(content).best() or ""), newline=None).readlines()
    # The header is the line that names the most controls; whatever stands above it is a title.
    counts = [sum(bool(_meaning(cell)) for cell in re.split(r"[,;\t|\"']", line)) for line in lines[:MAX_TITLE_LINES]]
    if not any(counts):
        return []
    lines = lines[counts.index(max(counts)) :]
    delimiter = csv.Sniffer().sniff(lines[0], ",;\t|").delimiter if re.search(r"[,;\t|]", lines[0]) else ";"
    header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [row for row in rows if "".join(row).strip() and row != header]
    used = {index: name for index, name in enumerate(header) if _meaning(name)}
    for number, row in enumerate(rows, 1):
        if len(row) <= max(used, default=0) or "".join(row[len(header) :]).strip():
            raise ValueError(f"row {number} has {len(row)} cells, but the header has {len(header)}")
    columns = [(name, [row[index] for row in rows]) for index, name in used.items()]
    single = "".join(cell for name, cells in columns if len(_meaning(name)) == 1 for cell in cells)
    if "," in single and "." in single:
        raise ValueError("its numbers have both commas and points: save them without thousands separators")
    return columns


def _by_meaning(columns: Columns) -> dict[str, np.ndarray]:
    """Each quantity's values, float64 (T,), NaN where the cell is empty."""
    found: dict[str, np.ndarray] = {}
    for name, cells in columns:
        meanings = _meaning(name)
        values = np.empty((len(cells), len(meanings)))
        for row, cell in enumerate(cells):
            try:
                values[row] = _number(cell) if len(meanings) == 1 else _pair(cell)
            except (ValueError, TypeError):
                expected = "a number" if len(meanings) == 1 else "a pair [x, y]"
                raise ValueError(f"row {row + 1} of {name} holds {cell!r:.40}, not {expected}") from None
        for meaning, column in zip(meanings, values.T, strict=True):
            _check_range(name, meaning, column)
            if not np.array_equal(found.setdefault(meaning, column), column, equal_nan=True):
                raise ValueError(f"two columns give different values for {meaning}; one of them is {name}")
    return found


def _number(cell: Any) -> float:
    if isinstance(cell, str):
        text = cell.strip().lower().replace(",", ".").replace("\N{MINUS SIGN}", "-")
        return float(WORDS.get(text, text))
    return np.nan if cell is None else float(cell)


def _pair(cell: Any) -> tuple[float, float]:
    if isinstance(cell, str):
        cell = cell.strip("[]() ").replace(",", " ").split()
    x, y = cell or (None, None)
    return _number(x), _number(y)


def _check_range(name: str, meaning: str, values: np.ndarray) -> None:
    low, high = (-1e30, 1e30) if meaning == "reward" else (-1, 1) if meaning in CONTROLS[STICKS] else (0, 1)
    slack = 0.01  # Drivers scale -32768 by 1 / 32767, and 8-bit pads -128 by 1 / 127.
    if (wrong := np.flatnonzero((values < low - slack) | (values > high + slack))).size:
        raise ValueError(f"row {wrong[0] + 1} of {name} is {values[wrong[0]]:g}, outside {low:g} to {high:g}")


def _assemble(found: dict[str, np.ndarray]) -> ActionTable:
    if not found.keys() & set(CONTROLS):
        names = f"{', '.join(CONTROLS)} or {', '.join(STICK_COLUMNS + BUTTON_COLUMNS)}"
        raise ValueError(f"no column names a control. Expected some of {names}")
    absent = np.full_like(next(iter(found.values())), np.nan)
    if not absent.size:
        raise ValueError("it has no rows")
    values = np.stack([found.get(control, absent) for control in CONTROLS], axis=1)
    actions = np.nan_to_num(values).clip(-1, 1).astype(np.float32)
    actions[:, BUTTONS] = actions[:, BUTTONS] >= 0.5
    return ActionTable(
        actions,
        known=~np.isnan(values),
        rewards=np.nan_to_num(found["reward"]).astype(np.float32) if "reward" in found else None,
        endings=found["ending"] >= 0.5 if "ending" in found else None,
        cuts=found["cut"] >= 0.5 if "cut" in found else None,
    )
