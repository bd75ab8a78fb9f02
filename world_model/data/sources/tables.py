"""Tables in CSV or Parquet, as people and spreadsheets save them, read into columns of numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from world_model.runtime.errors import InputError

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv")
MAX_TEXT_BYTES = 200_000_000  # Eight hours of a logger's 125 rows a second.
MAX_TITLE_LINES = 50
ROWS_AT_ONCE = 20_000
DELIMITERS = ";,\t|"
WORDS = {
    **dict.fromkeys(("true", "yes", "down", "pressed"), "1"),
    **dict.fromkeys(("false", "no", "up", "released"), "0"),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "null", "none"), "nan"),
}
GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")

# A "share" lies within 1 of zero, so a comma in it can only be a decimal one.
Kind = Literal["number", "share", "pair", "time", "text"]


@dataclass(frozen=True)
class Table:
    """Attributes:
    columns: by their place in `names`. Numbers are NaN where the cell is empty.
    blank: bool (rows,), the rows of a text table in which every cell is empty.
    """

    names: list[str]
    columns: dict[int, np.ndarray]
    blank: np.ndarray


def table_bytes(path: Path) -> bytes:
    if not path.exists():
        raise FileNotFoundError(f"No action table at {path}")
    if path.suffix.lower() != ".parquet" and path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES // 10**6} MB: split it, or save it as Parquet")
    return path.read_bytes()


@contextmanager
def naming_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {what}: {error}") from error


def parse_table(
    content: bytes, name: str, is_known: Callable[[str], bool], choose: Callable[[list[str]], dict[int, Kind]]
) -> Table:
    """The columns that `choose` picks from the header, which is the line with the most names that are known."""
    if name.lower().endswith((".xlsx", ".xls", ".ods")):
        raise InputError("save this spreadsheet as CSV")
    if not name.lower().endswith(".parquet"):
        return _parse_text(content, is_known, choose)
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    names = table.column_names
    columns = {index: _from_arrow(table.column(index), kind, names[index]) for index, kind in choose(names).items()}
    return Table(names, columns, np.zeros(len(table), bool))


def _from_arrow(column: pa.ChunkedArray, kind: Kind, name: str) -> np.ndarray:
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()
    if is_numeric and kind not in ("pair", "text"):
        return column.cast(pa.float64(), safe=False).to_numpy()
    return _convert(column.to_pylist(), kind, name, 0)


def _parse_text(
    content: bytes, is_known: Callable[[str], bool], choose: Callable[[list[str]], dict[int, Kind]]
) -> Table:
    from charset_normalizer import from_bytes

    lines = io.TextIOWrapper(io.BytesIO(str(from_bytes(content).best() or "").encode()), "utf-8")
    top = list(islice(lines, MAX_TITLE_LINES)) or [""]
    counts = [sum(map(is_known, re.split(f"[{DELIMITERS}\"']", line))) for line in top]
    top = top[counts.index(max(counts)) :]
    rows = csv.reader(chain(top, lines), delimiter=max(DELIMITERS, key=top[0].count), skipinitialspace=True)
    header = next(rows, [])
    kinds, marks = choose([name.strip() for name in header]), _DecimalMarks()
    # An empty line is a row only in a table of one column.
    body = (row for row in rows if row != header and (len(row) > 1 or len(header) == 1 or "".join(row).strip()))
    parts: dict[int, list[np.ndarray]] = {index: [_convert([], kind, "", 0)] for index, kind in kinds.items()}
    blank: list[bool] = []
    for chunk in batched(body, ROWS_AT_ONCE):
        first = len(blank)
        blank += [not "".join(row).strip() for row in chunk]
        for number, row in enumerate(chunk, first):
            if blank[number]:
                row[:] = [""] * len(header)
            elif len(row) != len(header) and (len(row) <= max(kinds) or "".join(row[len(header) :]).strip()):
                raise InputError(f"row {number + 1} has {len(row)} cells, but the header has {len(header)}")
        for index, kind in kinds.items():
            cells = [row[index] for row in chunk]
            marks.note(cells, kind, header[index], first)
            parts[index].append(_convert(cells, kind, header[index], first))
    marks.check()
    columns = {index: np.concatenate(parts.pop(index)) for index in kinds}
    return Table([name.strip() for name in header], columns, np.array(blank, bool))


class _DecimalMarks:
    """A comma is read as a decimal mark, which is safe only if the table shows that it is no thousands separator."""

    def __init__(self) -> None:
        self.points = self.commas = self.decimal_commas = False
        self.doubtful = ""

    def note(self, cells: list[str], kind: Kind, name: str, first: int) -> None:
        joined = "".join(cells) if kind in ("number", "share", "time") else ""
        self.points |= "." in joined and kind != "time"
        if "," not in joined:
            return
        self.commas |= kind != "time"
        for row, cell in enumerate(() if self.decimal_commas else cells, first + 1):
            if kind != "share" and GROUPED.fullmatch(cell.strip()):
                self.doubtful = self.doubtful or f"row {row} of {name} holds {cell!r}"
            elif "," in cell:
                self.decimal_commas = True

    def check(self) -> None:
        if self.points and self.commas:
            raise InputError("its numbers have both commas and points: save them without thousands separators")
        if self.doubtful and not self.decimal_commas:
            raise InputError(f"{self.doubtful}, which has two readings: save it without thousands separators")


def _convert(cells: Sequence[Any], kind: Kind, name: str, first: int) -> np.ndarray:
    if kind == "text":
        return np.array([str(cell or "").strip() for cell in cells], object)
    dtype = np.float64 if kind == "time" else np.float32
    if kind != "pair":
        with suppress(ValueError, TypeError):
            return np.array(cells, dtype)
    read, expected = _READERS[kind]
    values = np.empty((len(cells), 2) if kind == "pair" else len(cells), dtype)
    for row, cell in enumerate(cells):
        try:
            values[row] = read(cell)
        except (ValueError, TypeError):
            raise InputError(f"row {first + row + 1} of {name} holds {cell!r:.40}, not {expected}") from None
    return values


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


def _seconds(cell: Any) -> float:
    """A number, m:ss, h:mm:ss, or a date with its time."""
    if isinstance(cell, str) and re.match(r"\s*\d{4}-\d\d-\d\d", cell):
        cell = datetime.fromisoformat(cell.strip())
    if isinstance(cell, datetime):
        return cell.replace(tzinfo=cell.tzinfo or UTC).timestamp()
    if isinstance(cell, str) and ":" in cell:
        return sum(_number(part) * 60**place for place, part in enumerate(reversed(cell.split(":"))))
    return cell.total_seconds() if hasattr(cell, "total_seconds") else _number(cell)


_READERS: dict[Kind, tuple[Callable[[Any], Any], str]] = {
    "number": (_number, "a number"),
    "share": (_number, "a number"),
    "pair": (_pair, "a pair [x, y]"),
    "time": (_seconds, "a time"),
}
