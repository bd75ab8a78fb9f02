"""A run's folder: claiming it for one process, remembering its settings, and naming other files from inside it."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from world_model.runtime.errors import InputError, flag
from world_model.runtime.files import check_version, read_json, write_json

SETTINGS_FILE = "settings.json"
# Version 1 held paths as they were typed, or absolute. Since 2 they are relative to the file.
FORMAT_VERSION = 2


@contextmanager
def claimed(folder: Path, record: str | None = SETTINGS_FILE, lock: str = ".lock") -> Iterator[None]:
    """Holds `folder` against every other process. It must be new or empty, or have the file `record` of an earlier run.

    The system drops the lock when its holder dies, so a killed run never blocks its own resumption.
    """
    if folder.is_file() or (record and not is_unused(folder) and not (folder / record).is_file()):
        raise FileExistsError(f"{folder} exists and this command did not make it: choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / lock, blocking=False).acquire()
    except Timeout:
        raise FileExistsError(f"Another process is writing to {folder}: wait for it, or choose another --out") from None
    with held:
        yield


def is_unused(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and all(entry.name.startswith(".") for entry in folder.iterdir()))


def portable(value: Any, folder: Path) -> Any:
    """`value` with each `Path` in it relative to `folder`, and marked as a path by a leading dot."""
    if isinstance(value, Mapping):
        return {name: portable(part, folder) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [portable(part, folder) for part in value]
    if not isinstance(value, Path):
        return value
    target, base = value.expanduser().resolve(), folder.resolve()
    if target.anchor != base.anchor:  # no relative path leads to another drive of Windows
        return str(target)
    relative = Path(os.path.relpath(target, base)).as_posix()
    return relative if _is_relative(relative) else f"./{relative}"


def restored(value: Any, folder: Path) -> Any:
    """The inverse of `portable`, with paths as absolute text."""
    if isinstance(value, Mapping):
        return {name: restored(part, folder) for name, part in value.items()}
    if isinstance(value, list):
        return [restored(part, folder) for part in value]
    return os.path.normpath(folder.resolve() / value) if isinstance(value, str) and _is_relative(value) else value


def as_path(name: str | None) -> Path | str | None:
    """A setting that names either something on disk or something else, such as a Hub id: a `Path` in the first case."""
    return Path(name) if name and name != "bundled" and Path(name).expanduser().exists() else name


def save_settings(folder: Path, settings: Mapping[str, Any], record: str = SETTINGS_FILE) -> None:
    write_json(folder / record, {"format_version": FORMAT_VERSION, **portable(settings, folder)})


def read_settings(path: Path) -> dict[str, Any]:
    saved = read_json(path)
    if not isinstance(saved, dict):
        raise InputError(f"{path} holds no settings: expected an object of names and values")
    version = saved.pop("format_version", 1)
    check_version(version, FORMAT_VERSION, path)
    return saved if version == 1 else restored(saved, path.parent)


def require_same(folder: Path, earlier: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuses to continue the run in `folder` under other settings. One that it predates cannot differ."""
    for name in sorted(now.keys() & earlier.keys()):
        if isinstance(now[name], Mapping) and isinstance(earlier[name], Mapping):
            if not _alike(earlier[name], now[name]):
                raise FileExistsError(
                    f"{folder} began on other data, with {earlier[name]}, not {now[name]}: choose another --out"
                )
        elif not _alike(earlier[name], now[name]):
            was, wanted = earlier[name], json.loads(json.dumps(now[name], default=str))
            raise FileExistsError(f"{folder} began with {flag(name)} {was}, not {wanted}: choose another --out")


@contextmanager
def resumable(folder: Path, settings: Mapping[str, Any], free: Collection[str] = ()) -> Iterator[None]:
    """Claims `folder` for a command that resumes when it is run again. Only the `free` settings may have changed."""
    with claimed(folder):
        if (folder / SETTINGS_FILE).exists():
            fixed = {name: value for name, value in settings.items() if name not in free}
            require_same(folder, read_settings(folder / SETTINGS_FILE), fixed)
        save_settings(folder, settings)
        yield


def _is_relative(text: str) -> bool:
    return text.split("/")[0] in (".", "..")


def _alike(saved: Any, value: Any) -> bool:
    if isinstance(value, Path):
        return isinstance(saved, str) and Path(saved).expanduser().resolve() == value.expanduser().resolve()
    if isinstance(value, list | tuple):
        return isinstance(saved, list) and len(saved) == len(value) and all(map(_alike, saved, value))
    return bool(saved == json.loads(json.dumps(value)))
