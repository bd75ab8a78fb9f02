"""Writing results so that a kill or a full disk leaves the earlier ones whole, and reading them back."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden sibling to write a file or a new folder at, which takes the name `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.partial{path.suffix}")
    _remove(partial)
    try:
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        partial.replace(path)
    finally:
        _remove(partial)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, default=str) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def check_version(found: object, supported: int, path: Path) -> None:
    """Refuses a file that is not ours, or that a later release wrote."""
    if not isinstance(found, int):
        raise ValueError(f"{path} has no format version, so ScopeFPS did not write it")
    if found > supported:
        raise ValueError(f"{path} has format version {found}, and this ScopeFPS reads up to {supported}: upgrade it")


def remember_settings(folder: Path, settings: Mapping[str, Any], free: Collection[str]) -> None:
    """Claims `folder` for a run. A used one is accepted only if its run had the same settings, apart from `free`."""
    record = folder / "settings.json"
    wanted = json.loads(json.dumps({name: settings[name] for name in settings if name not in free}, default=str))
    if not record.exists():
        if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise FileExistsError(f"{folder} is neither empty nor an earlier run. Choose another --out")
        write_json(record, wanted)
    started = read_json(record)
    for name, value in wanted.items():
        if started.get(name) != value:
            was = started.get(name)
            raise FileExistsError(f"{folder} holds a run with {name} {was}, not {value}. Choose another --out")
