"""Writing results so that a kill or a full disk leaves the earlier ones whole, and reading them back."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from world_model.runtime.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden sibling to write a file or a new folder at, which takes the name `path` only once it is whole."""
    path = path.resolve()  # a link stays, and its target is written
    path.parent.mkdir(parents=True, exist_ok=True)
    # An empty folder that exists may be a mount point, which can be neither replaced nor reached by renaming.
    fills = path.is_dir() and all(entry.name.startswith(".") for entry in path.iterdir())
    partial = path / ".partial" if fills else path.with_name(f".{path.stem}.partial{path.suffix}")
    _remove(partial)
    try:
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        if fills:
            for entry in list(partial.iterdir()):
                entry.replace(path / entry.name)
        else:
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
        raise InputError(f"{path} is not valid JSON: {error}") from error


def check_version(found: object, supported: int, path: Path) -> None:
    """Refuses a file that is not ours, or that a later release wrote."""
    if not isinstance(found, int):
        raise InputError(f"{path} has no format version, so ScopeFPS did not write it")
    if found > supported:
        raise InputError(f"{path} has format version {found}, and this ScopeFPS reads up to {supported}: upgrade it")
