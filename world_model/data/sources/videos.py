"""Videos beside logs: a user's own footage, and CrossFPS once unpacked."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from world_model.data.recording import Damaged, Footage, Recording, stamps_of
from world_model.data.sources import opencs2, owl, vpt
from world_model.data.sources.logs import InputLog, LogOptions, read_log
from world_model.data.sources.marks import MARKS_ENDING, with_marks
from world_model.data.sources.tables import TABLE_SUFFIXES
from world_model.data.sources.timing import logged_video
from world_model.media.framing import Box
from world_model.media.video import VIDEO_SUFFIXES, Video
from world_model.runtime.errors import InputError

# CrossFPS's names for the files in a clip's folder. The first table is the real files'; the second the card's.
CLIP_VIDEO, CLIP_TABLES, CLIP_METADATA = "video", ("actions_raw", "actions"), "metadata.json"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# The data sets whose logs have a format of their own, by the file's name.
LOG_READERS: dict[str, Callable[[Path, Any], InputLog]] = {opencs2.LOG: opencs2.read_log, owl.LOG: owl.read_log}


def find_videos(
    files: Sequence[Path], root: Path, options: LogOptions, only: Path | None = None
) -> Iterator[Recording | Damaged]:
    """The recordings among one folder's files, or just that of the video `only`."""
    by_name = {file.name.lower(): file for file in files}
    videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES and not opencs2.is_preview(file)]
    if not videos and any(f"{stem}.parquet" in by_name for stem in CLIP_TABLES):
        yield Damaged(str(files[0].parent), "It has actions but no video")
    alone, taken = len({video.stem.lower() for video in videos}) == 1, set()
    for video in [only] if only else sorted(videos, key=_preference):
        stem, name = video.stem.lower(), _name(video, root, alone)
        stems = [video.name.lower(), stem, *(f"{stem}_{word}" for word in ("actions", "action", "inputs", "log"))]
        shared = [*(base + suffix for base in CLIP_TABLES for suffix in TABLE_SUFFIXES), *LOG_READERS] * alone
        table = _first(
            by_name, [*(base + suffix for base in stems for suffix in TABLE_SUFFIXES), stem + vpt.SUFFIX, *shared]
        )
        if table is None:
            yield Damaged(name, f"It has no action table: expected {video.stem}.csv or {video.stem}.parquet beside it")
        elif (video.parent / owl.REJECTED).exists():
            yield Damaged(name, "Its recorder marked it as invalid")
        elif table not in taken:  # else this is the same recording in another container
            taken.add(table)
            marks = _first(by_name, [stem + MARKS_ENDING + suffix for suffix in TABLE_SUFFIXES])
            notes = _first(by_name, [f"{stem}.json", *[CLIP_METADATA] * alone])
            yield _recording(name, video, table, marks, notes, root, options)


def read_notes(metadata: bytes | None) -> dict[str, Any]:
    try:
        return {key.strip().lower(): value for key, value in json.loads(metadata or b"{}").items() if value is not None}
    except (ValueError, AttributeError) as error:
        raise InputError(f"Its metadata is not a JSON object: {error}") from error


def describe(name: str, load: Callable[[], Footage], notes: Mapping[str, Any], root: str = "") -> Recording:
    """A recording with what its metadata says of it. Every key is optional. `root` names the source's own folder."""
    stated = str(notes.get("split", "")).strip()
    if stated and stated.lower() not in SPLIT_NAMES:
        raise InputError(f"Its metadata gives the split {stated!r}, which is none of train, val and test")
    return Recording(
        name,
        load,
        scene=str(notes.get("source_game") or notes.get("game") or notes.get("game_exe", "")),
        other_scene_name=str(notes.get("game", "")),
        split=SPLIT_NAMES.get(stated.lower()) or split_by_folder(name, root),
        caption=str(notes.get("prompt", "")),
        overlay=_overlay(notes),
    )


def split_by_folder(name: str, root: str) -> str | None:
    folders = [folder.strip().lower() for folder in (*reversed(PurePath(name).parts[:-1]), root)]
    return next((SPLIT_NAMES[folder] for folder in folders if folder in SPLIT_NAMES), None)


def _recording(
    name: str, video: Path, table: Path, marks: Path | None, metadata: Path | None, root: Path, options: LogOptions
) -> Recording | Damaged:
    try:
        notes = read_notes(metadata.read_bytes() if metadata else None)
        if not isinstance(offset := notes.get("offset", 0), int | float) or not math.isfinite(offset):
            raise InputError(f"Its metadata gives the offset {offset!r}, which is no number of seconds")
        load = partial(_load, video, table, marks, replace(options, offset=options.offset + offset))
        # The source may be one clip's own folder, inside that of its split.
        is_clips_folder = root == video.parent and video.stem.lower() == CLIP_VIDEO
        found = describe(name, load, notes, root.parent.name if is_clips_folder else root.name)
        is_crossfps = table.name.lower() == f"{CLIP_TABLES[0]}.parquet"
        stamps = stamps_of(video, table, marks, metadata)
        return replace(found, stamps=stamps, logged=not is_crossfps, has_marks=marks is not None)
    except (InputError, OSError) as error:
        return Damaged(name, str(error))


def _overlay(notes: Mapping[str, Any]) -> Box | None:
    if not (box := notes.get("bbox_controller_overlay")):
        return None
    try:
        (x, y, across, down), (height, width) = box, notes["original_video"]["resolution"]
        left, top, right, bottom = (
            min(max(share, 0), 1) for share in (x / width, y / height, (x + across) / width, (y + down) / height)
        )
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            "Its metadata marks a controller overlay, but not as [x, y, w, h] with original_video.resolution"
        ) from error
    return (left, top, right - left, bottom - top) if right > left and bottom > top else None


def _first(by_name: Mapping[str, Path], names: Sequence[str]) -> Path | None:
    return next((by_name[name] for name in names if name in by_name), None)


def _preference(video: Path) -> tuple[str, int]:
    return video.stem, VIDEO_SUFFIXES.index(video.suffix.lower())


def _name(video: Path, root: Path, alone: bool) -> str:
    folder = video.parent
    if alone and video.stem.lower() == CLIP_VIDEO:
        if folder.parent.name in ("train", "eval") and root.name == folder.parent.name:
            root = root.parent  # The name that the clip has in CrossFPS's archive.
        return folder.name if folder == root else folder.relative_to(root).as_posix()
    return video.relative_to(root).as_posix()


def read_any_log(table: Path, options: LogOptions) -> InputLog:
    read = vpt.read_log if table.suffix.lower() == vpt.SUFFIX else LOG_READERS.get(table.name.lower(), read_log)
    return read(table, options.bindings)


def _load(video: Path, table: Path, marks: Path | None, options: LogOptions) -> Footage:
    log = read_any_log(table, options)
    footage = logged_video(Video(video), log, options.offset)
    return footage if marks is None else with_marks(footage, marks, options.pay)
