"""The store: clips of one size and rate, written by many processes at once and read in random runs.

    store/shard-<id>/index.jsonl    a header line, then one line for each finished clip
    store/shard-<id>/000000.h5      that clip's arrays

Each writer owns a shard. A clip exists once its whole line is in the index, and its file is never touched again, so
a kill or a full disk cannot harm earlier clips. (Appending to one HDF5 file gives no such promise.)
"""

import copy
import json
import math
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from world_model.data.clip import Clip, ClipInfo
from world_model.data.clip_file import pack_clip, unpack_arrays
from world_model.runtime.files import check_version

FORMAT_VERSION = 1
INDEX = "index.jsonl"


def is_store(path: str | Path) -> bool:
    """Whether a writer has begun a clip in this folder."""
    return bool(_indexes(Path(path)))


def stored_names(path: str | Path) -> set[str]:
    """The names of the finished clips in a folder, which need not be a store yet."""
    return {line["name"] for index in _indexes(Path(path)) for line in _read_index(index)[1:]}


class StoreWriter:
    """Adds clips to a store, new or old. Each process opens its own.

    Args:
        jpeg: Keep frames as JPEG, which is lossy but several times smaller and faster for large frames.
    """

    def __init__(self, path: str | Path, jpeg: bool = False) -> None:
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self._jpeg = jpeg
        self._shard = self.path / f"shard-{uuid.uuid4().hex[:12]}"
        self._count = 0
        self._index_size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is pending: `add` returns with its clip on disk."""

    def add(self, clip: Clip) -> None:
        header = {"format_version": FORMAT_VERSION, "frame_size": list(clip.frames.shape[1:3]), "fps": clip.fps}
        if not self._index_size:
            self._begin(header)
        _check_alike(self._header, header, self.path)
        stem = f"{self._count:06d}"
        info = replace(clip.info, name=clip.name or f"{self._shard.name}/{stem}")
        file = self._shard / f"{stem}.h5"
        try:
            file.write_bytes(pack_clip(clip, self._jpeg))
            self._append({"file": file.name, **asdict(info)})
        except OSError:
            file.unlink(missing_ok=True)
            raise
        self._count += 1

    def _begin(self, header: dict[str, Any]) -> None:
        for index in _indexes(self.path):
            if lines := _read_index(index):
                _check_alike(lines[0], header, self.path)
                break
        self._shard.mkdir(exist_ok=True)
        self._header = header
        self._append(header)

    def _append(self, entry: dict[str, Any]) -> None:
        line = json.dumps(entry).encode() + b"\n"
        with (self._shard / INDEX).open("ab") as index:
            index.truncate(self._index_size)  # Drops the half line that a failed write left.
            index.write(line)
        self._index_size += len(line)


class Store:
    """The clips that a store held when opened, ordered by name. It keeps no file open, so it can be forked."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        if not self.path.is_dir():
            raise FileNotFoundError(f"No store at {path}")
        header, found = None, []
        for index in _indexes(self.path):
            if len(lines := _read_index(index)) < 2:
                continue
            header, shard = header or lines[0], index.parent.name
            _check_alike(header, lines[0], self.path)
            try:
                found += [(f"{shard}/{line.pop('file')}", ClipInfo(**line)) for line in lines[1:]]
            except (KeyError, TypeError) as error:
                raise ValueError(f"{index} is damaged: {error}") from error
        if header is None:
            raise ValueError(f"{path} holds no stored clips. Record some, or import footage with `prepare`")
        found.sort(key=lambda entry: entry[1].name)
        self._files = [file for file, _ in found]
        self.clips: list[ClipInfo] = [info for _, info in found]
        self.frame_size: tuple[int, int] = tuple(header["frame_size"])
        self.fps: float = header["fps"]

    def __len__(self) -> int:
        return len(self.clips)

    def read_actions(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A clip's actions and which are known, both (T, 10), without the cost of its frames."""
        arrays = self._unpack(index, 0, self.clips[index].length, {"actions", "known"})
        return arrays["actions"], arrays.get("known", np.ones_like(arrays["actions"], bool))

    def only(self, index: int) -> Self:
        """A store of that one clip, which is cheap to send to another process."""
        single = copy.copy(self)
        single.clips, single._files = [self.clips[index]], [self._files[index]]
        return single

    def read(self, index: int, start: int = 0, stop: int | None = None) -> Clip:
        """Frames `start` to `stop` of a clip, or to its end if that comes first. Only the last run is `terminated`."""
        info = self.clips[index]
        stop = info.length if stop is None else min(stop, info.length)
        if not 0 <= start < stop:
            raise ValueError(f"No frames from {start} to {stop} in {info.name}, which has {info.length}")
        arrays = self._unpack(index, start, stop)
        labels = {name: getattr(info, name) for name in ("fps", "name", "scene", "split", "caption", "player")}
        return Clip(**arrays, **labels, terminated=info.terminated and stop == info.length)  # type: ignore[arg-type]

    def _unpack(self, index: int, start: int, stop: int, names: set[str] | None = None) -> dict[str, np.ndarray]:
        file = self.path / self._files[index]
        try:
            return unpack_arrays(file, start, stop, names)
        except (OSError, KeyError) as error:
            name = self.clips[index].name
            raise ValueError(f"{file}, which holds clip {name}, is damaged or missing: {error}") from error


def _indexes(path: Path) -> list[Path]:
    return sorted(path.glob(f"shard-*/{INDEX}"))


def _read_index(index: Path) -> list[dict[str, Any]]:
    *whole_lines, _unfinished = index.read_bytes().split(b"\n")
    try:
        lines = json.loads(b"[" + b",".join(whole_lines) + b"]")
    except ValueError as error:
        raise ValueError(f"{index} is damaged: {error}") from error
    if lines:
        check_version(lines[0].get("format_version"), FORMAT_VERSION, index)
    return lines


def _check_alike(held: dict[str, Any], new: dict[str, Any], path: Path) -> None:
    if held["frame_size"] != new["frame_size"] or not math.isclose(held["fps"], new["fps"]):
        first, second = ("{}x{} at {:g} fps".format(*kind["frame_size"], kind["fps"]) for kind in (held, new))
        raise ValueError(f"A store has one frame size and rate, but {path} would mix {first} with {second}")
