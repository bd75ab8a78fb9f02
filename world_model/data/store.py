"""The store: clips of one size and rate, written by many processes at once and read in random runs.

    store/shard-<id>/index.jsonl    a header line, then one line for each finished clip
    store/shard-<id>/000000.h5      that clip's arrays

Each writer owns a shard. A clip exists once its whole line is in the index, and its file is never touched again, so
a kill or a full disk cannot harm earlier clips. (Appending to one HDF5 file gives no such promise.) A later line
{"retired": [files]} takes clips back.
"""

import copy
import json
import math
import re
import uuid
from collections.abc import Collection, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from world_model.data.clip import Clip, ClipInfo
from world_model.data.clip_file import pack_clip, unpack_arrays
from world_model.data.reading import RECORDERS_PLAYERS, Reading, joined_readings
from world_model.media.framing import Framing
from world_model.runtime.errors import InputError
from world_model.runtime.files import check_version

# Version 2 added the header's reading, the clips' origins, and retiring.
FORMAT_VERSION = 2
INDEX = "index.jsonl"
CLIP_FILE = re.compile(r"\d+\.h5")


class Origin(NamedTuple):
    """What `prepare` made a clip of, so that it can tell when that has changed."""

    recording: str
    video: str
    stamp: str
    clips: int = 0


def is_store(path: str | Path) -> bool:
    """Whether a writer has begun a clip in this folder."""
    return bool(_indexes(Path(path)))


def stored_names(path: str | Path) -> set[str]:
    """The names of the finished clips in a folder, which need not be a store yet."""
    return {line["name"] for index in _indexes(Path(path)) for line in _read_index(index)[1:]}


def retire(path: Path, files: Collection[Path]) -> None:
    """Takes these clips out of a store that nobody is writing to, and frees what killed runs of `prepare` left."""
    for index in _indexes(path):
        if names := [file.name for file in files if file.parent.name == index.parent.name]:
            _append(index, index.read_bytes().rfind(b"\n") + 1, [{"retired": names}])
        lines = _read_index(index)
        # What another writer left may be a clip that it is about to name.
        if lines and lines[0].get("prepared"):
            names += {file.name for file in index.parent.glob("*.h5")} - {line["file"] for line in lines[1:]}
        for name in names:
            (index.parent / name).unlink(missing_ok=True)


class StoreWriter:
    """Adds clips to a store, new or old. Each process opens its own.

    Args:
        jpeg: Keep frames as JPEG, which is lossy but several times smaller and faster for large frames.
        reading: How the footage was read, which worlds and policies then inherit.
    """

    def __init__(self, path: str | Path, jpeg: bool = False, reading: Reading | None = None) -> None:
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self._jpeg, self._reading = jpeg, reading
        self._shard = self.path / f"shard-{uuid.uuid4().hex[:12]}"
        self._count = 0
        self._index_size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is pending: `add` returns with its clip on disk."""

    def add(self, clip: Clip) -> None:
        self.add_all([clip])

    def add_all(self, clips: Iterable[Clip], origin: Origin | None = None) -> None:
        """Adds every one of `clips`, or none if making or writing one of them fails."""
        lines: list[dict[str, Any]] = []
        try:
            for clip in clips:
                header = {"format_version": FORMAT_VERSION, "frame_size": list(clip.frames.shape[1:3]), "fps": clip.fps}
                if not self._index_size:
                    self._begin(
                        header | {"reading": self._reading and self._reading.to_json(), "prepared": bool(origin)}
                    )
                _check_alike(self._header, header, self.path)
                stem, self._count = f"{self._count:06d}", self._count + 1
                lines.append(
                    {"file": f"{stem}.h5", **asdict(clip.info), "name": clip.name or f"{self._shard.name}/{stem}"}
                )
                (self._shard / lines[-1]["file"]).write_bytes(pack_clip(clip, self._jpeg))
            if lines:
                whole = {"origin": origin._replace(clips=len(lines))} if origin else {}
                self._index_size = _append(self._shard / INDEX, self._index_size, [line | whole for line in lines])
        except (OSError, InputError):
            for line in lines:
                (self._shard / line["file"]).unlink(missing_ok=True)
            raise

    def _begin(self, header: dict[str, Any]) -> None:
        for index in _indexes(self.path):
            if len(lines := _read_index(index)) > 1:
                _check_alike(lines[0], header, self.path)
                break
        self._shard.mkdir(exist_ok=True)
        self._header = header
        self._index_size = _append(self._shard / INDEX, 0, [header])


class Store:
    """The clips that a store held when opened, ordered by name. It keeps no file open, so it can be forked."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        if not self.path.is_dir():
            raise FileNotFoundError(f"No store at {path}")
        header, found, readings = None, [], []
        for index in _indexes(self.path):
            if len(lines := _read_index(index)) < 2:
                continue
            header, shard = header or lines[0], index.parent.name
            try:
                _check_alike(header, lines[0], self.path)
                for line in lines[1:]:
                    file, origin = line.pop("file"), line.pop("origin", None)
                    if not CLIP_FILE.fullmatch(file):
                        raise InputError(f"{index} names {file!r}, which is no clip of its own folder")
                    found.append((ClipInfo(**line), f"{shard}/{file}", origin and Origin(*origin)))
                readings.append(self._reading_of(lines))
            except (KeyError, TypeError) as error:
                raise InputError(f"{index} is damaged: {error}") from error
        if header is None:
            raise InputError(f"{path} holds no stored clips. Record some, or import footage with `prepare`")
        found.sort(key=lambda entry: entry[0].name)
        self.clips: list[ClipInfo] = [info for info, _, _ in found]
        self._files = [file for _, file, _ in found]
        self.origins: list[Origin | None] = [origin for _, _, origin in found]
        self.frame_size: tuple[int, int] = tuple(header["frame_size"])
        self.fps: float = header["fps"]
        self.reading = joined_readings(readings)

    def _reading_of(self, lines: list[dict[str, Any]]) -> Reading | None:
        header, *clips = lines
        if header["format_version"] > 1:
            return header["reading"] and Reading.from_json(header["reading"])
        if all(clip["player"] in RECORDERS_PLAYERS and clip["name"].startswith("seed") for clip in clips):
            return Reading(bundled_game=True)
        height, width = header["frame_size"]
        return Reading(Framing(aspect=width / height)) if (self.path / "prepared.json").exists() else None

    def __len__(self) -> int:
        return len(self.clips)

    def file(self, index: int) -> Path:
        return self.path / self._files[index]

    def is_intact(self, index: int) -> bool:
        """HDF5 notices on opening that a file is cut short."""
        try:
            self.read_labels(index)
        except InputError:
            return False
        return True

    def read_labels(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A clip's actions and which are known, both (T, 10), and its rewards, (T,), without the cost of its frames."""
        arrays = self._unpack(index, 0, self.clips[index].length, {"actions", "known", "rewards"})
        actions = arrays["actions"]
        return actions, arrays.get("known", np.ones_like(actions, bool)), arrays.get("rewards", np.zeros(len(actions)))

    def only(self, index: int) -> Self:
        """A store of that one clip, which is cheap to send to another process."""
        single = copy.copy(self)
        single.clips, single._files, single.origins = [self.clips[index]], [self._files[index]], [self.origins[index]]
        return single

    def read(self, index: int, start: int = 0, stop: int | None = None) -> Clip:
        """Frames `start` to `stop` of a clip, or to its end if that comes first. Only the last run is `terminated`."""
        info = self.clips[index]
        stop = info.length if stop is None else min(stop, info.length)
        if not 0 <= start < stop:
            raise InputError(f"No frames from {start} to {stop} in {info.name}, which has {info.length}")
        arrays = self._unpack(index, start, stop)
        labels = {name: getattr(info, name) for name in ("fps", "name", "scene", "split", "caption", "player")}
        return Clip(**arrays, **labels, terminated=info.terminated and stop == info.length)  # type: ignore[arg-type]

    def _unpack(self, index: int, start: int, stop: int, names: set[str] | None = None) -> dict[str, np.ndarray]:
        file = self.file(index)
        try:
            return unpack_arrays(file, start, stop, names)
        except (OSError, KeyError) as error:
            name = self.clips[index].name
            raise InputError(f"{file}, which holds clip {name}, is damaged or missing: {error}") from error


def _indexes(path: Path) -> list[Path]:
    return sorted(path.glob(f"shard-*/{INDEX}"))


def _append(index: Path, size: int, entries: list[dict[str, Any]]) -> int:
    """Writes whole lines after the first `size` bytes, or none. Returns the new size."""
    text = b"".join(json.dumps(entry).encode() + b"\n" for entry in entries)
    with index.open("ab", buffering=0) as file:
        file.truncate(size)  # Drops the half line that a kill left.
        try:
            written = 0
            while written < len(text):
                written += file.write(text[written:])
        except OSError:
            file.truncate(size)
            raise
    return size + len(text)


def _read_index(index: Path) -> list[dict[str, Any]]:
    """The header, and the lines of the clips that are not retired."""
    *whole_lines, _unfinished = index.read_bytes().split(b"\n")
    try:
        lines = json.loads(b"[" + b",".join(whole_lines) + b"]")
    except ValueError as error:
        raise InputError(f"{index} is damaged: {error}") from error
    if not all(isinstance(line, dict) for line in lines):
        raise InputError(f"{index} is damaged: a line is not an object")
    if lines:
        check_version(lines[0].get("format_version"), FORMAT_VERSION, index)
    retired = {name for line in lines for name in line.get("retired", ())}
    return [line for line in lines if "retired" not in line and line.get("file") not in retired]


def _check_alike(held: dict[str, Any], new: dict[str, Any], path: Path) -> None:
    if held["frame_size"] != new["frame_size"] or not math.isclose(held["fps"], new["fps"]):
        first, second = ("{}x{} at {:g} fps".format(*kind["frame_size"], kind["fps"]) for kind in (held, new))
        raise InputError(f"A store has one frame size and rate, but {path} would mix {first} with {second}")
