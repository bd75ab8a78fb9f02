"""CrossFPS as downloaded: one tar, cut into chunks. Members are read where they lie and never written to disk."""

import io
import re
import tarfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path, PurePosixPath

from world_model.data.recording import Damaged, Footage, Recording, stamps_of
from world_model.data.sources.logs import parse_log
from world_model.data.sources.timing import logged_video
from world_model.data.sources.videos import CLIP_METADATA, CLIP_TABLES, CLIP_VIDEO, describe, read_notes
from world_model.media.video import Video
from world_model.runtime.errors import InputError

CHUNK_NAME = re.compile(r"(?P<archive>.*?)(?:_chunk(?P<number>\d+))?\.tar", re.IGNORECASE)
ROLES = {f"{CLIP_VIDEO}.mp4": "video", CLIP_METADATA: "metadata"} | {f"{t}.parquet": "actions" for t in CLIP_TABLES}
MAX_MEMBER_BYTES = 2**30  # A real clip has about 2 MB.
END_MARK = bytes(2 * tarfile.BLOCKSIZE)


class Chunks:
    """Files read as if they were joined."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.starts = [0, *accumulate(path.stat().st_size for path in paths)]
        self.size = self.starts[-1]

    def holder(self, offset: int) -> int:
        return min(bisect_right(self.starts, offset), len(self.paths)) - 1

    def read(self, offset: int, size: int) -> bytes:
        parts = []
        for index in range(self.holder(offset), self.holder(offset + size) + 1):
            skip = max(0, offset - self.starts[index])
            with self.paths[index].open("rb") as file:
                file.seek(skip)
                parts.append(file.read(offset + size - self.starts[index] - skip))
        return b"".join(parts)


class _JoinedFile(io.BytesIO):
    """Just enough of a file for `tarfile` to hop from header to header."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks

    def read(self, size: int | None = -1) -> bytes:
        data = self._chunks.read(self.tell(), self._chunks.size if size is None or size < 0 else size)
        self.seek(len(data), io.SEEK_CUR)
        return data


@dataclass(frozen=True)
class Member:
    chunks: Chunks
    name: str
    offset: int
    size: int

    def read(self) -> bytes:
        return self.chunks.read(self.offset, self.size)


def find_archives(files: Sequence[Path], only: Path | None = None) -> Iterator[Recording | Damaged]:
    """The clips in the tars among one folder's files, or just in the tar that the chunk `only` is part of."""
    archives: dict[str, dict[int, Path]] = defaultdict(dict)
    for file in files:
        if match := CHUNK_NAME.fullmatch(file.name):
            archive = match["archive"] if match["number"] else file.name
            archives[archive][int(match["number"] or 0)] = file
    joined = []
    for name, parts in archives.items():
        try:
            joined += [_join(parts)] if only is None or only in parts.values() else []
        except (InputError, OSError) as error:
            # A lone tar that is not whole may be anything. Numbered chunks are the data set, so their fault stops it.
            if only or not name.lower().endswith(".tar"):
                raise
            yield Damaged(name, str(error))
    for chunks in joined:
        try:
            yield from _clips(chunks)
        except InputError as error:
            if len(chunks.paths) > 1:
                raise
            yield Damaged(chunks.paths[0].name, str(error))


def _join(parts: dict[int, Path]) -> Chunks:
    """Checks all that can be checked at once, so that a missing chunk does not end an hour's work."""
    numbers = sorted(parts)
    chunks = Chunks([parts[number] for number in numbers])
    first, last = chunks.paths[0], chunks.paths[-1]
    for number, following in enumerate(numbers, numbers[0]):
        if number != following:
            raise FileNotFoundError(f"Chunk {number:04d} is missing before {parts[following]}")
    try:
        tarfile.TarInfo.frombuf(chunks.read(0, tarfile.BLOCKSIZE), "utf-8", "replace")
    except tarfile.HeaderError:
        if numbers[0]:
            raise FileNotFoundError(f"Chunk {numbers[0] - 1:04d} is missing before {first}") from None
        raise InputError(f"{first} is not the start of an uncompressed tar archive") from None
    if chunks.read(max(0, chunks.size - len(END_MARK)), len(END_MARK)) != END_MARK:
        raise FileNotFoundError(f"The archive does not end with {last}: a later chunk is missing, or it is cut short")
    return chunks


def _clips(chunks: Chunks) -> Iterator[Recording | Damaged]:
    """Members may come in any order, so a clip waits until it is whole or the archive ends."""
    waiting: dict[str, dict[str, Member]] = defaultdict(dict)
    whole = set()
    for member in _members(chunks):
        path = PurePosixPath(member.name)
        name = "/".join(path.parent.parts[-2:])
        if (role := ROLES.get(path.name.lower())) and name not in whole:
            waiting[name].setdefault(role, member)
            if len(waiting[name]) == 3:
                whole.add(name)
                yield _recording(name, waiting.pop(name))
    yield from (_recording(name, members) for name, members in waiting.items() if members.keys() != {"metadata"})


def _members(chunks: Chunks) -> Iterator[Member]:
    offset = 0
    try:
        with tarfile.open(fileobj=_JoinedFile(chunks), mode="r:") as archive:
            while header := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                if archive.offset > chunks.size:
                    break
                offset = archive.offset
                if header.isfile():
                    yield Member(chunks, header.name, header.offset_data, header.size)
    except tarfile.TarError:
        pass  # Reported below, with the bad headers that `tarfile` takes for the end without a word.
    if chunks.size - offset > 2**24 or chunks.read(offset, chunks.size - offset).strip(b"\0") or offset == chunks.size:
        chunk = chunks.paths[chunks.holder(offset)]
        raise InputError(f"The archive breaks off in or just before {chunk}: a chunk is missing, cut short or damaged")


def _recording(name: str, members: dict[str, Member]) -> Recording | Damaged:
    if absent := {"video", "actions"} - members.keys():
        return Damaged(name, f"The archive lacks its {' and '.join(sorted(absent))}")
    if any(member.size > MAX_MEMBER_BYTES for member in members.values()):
        return Damaged(name, f"It has a file of over {MAX_MEMBER_BYTES // 2**20} MiB: unpack this archive first")
    metadata = members["metadata"].read() if "metadata" in members else None
    video, table = members["video"], members["actions"]
    try:
        found = describe(name, partial(_load, video, table), read_notes(metadata))
    except InputError as error:
        return Damaged(name, str(error))
    return replace(
        found, stamps=(f"{video.offset}+{stamps_of(video.chunks.paths[video.chunks.holder(video.offset)])[0]}",)
    )


def _load(video: Member, actions: Member) -> Footage:
    return logged_video(Video(video.read()), parse_log(actions.read(), actions.name, {}))
