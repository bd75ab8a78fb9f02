"""Videos beside action tables: a user's own footage, and CrossFPS once unpacked."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath

from world_model.data.recording import Damaged, Footage, Recording
from world_model.data.sources.tables import TABLE_SUFFIXES, read_action_table
from world_model.media.video import VIDEO_SUFFIXES, video_footage

# CrossFPS's names for the files in a clip's folder. The first table is the real files'; the second the card's.
CLIP_VIDEO, CLIP_TABLES, CLIP_METADATA = "video", ("actions_raw", "actions"), "metadata.json"
SPLIT_NAMES = {"train": "train", "val": "val", "validation": "val", "eval": "val", "test": "test"}


def find_videos(files: Sequence[Path], root: Path, only: Path | None = None) -> Iterator[Recording | Damaged]:
    """The recordings among one folder's files, or just that of the video `only`."""
    by_name = {file.name.lower(): file for file in files}
    videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]
    if not videos and any(f"{stem}.parquet" in by_name for stem in CLIP_TABLES):
        yield Damaged(str(files[0].parent), "It has actions but no video")
    for video in [only] if only else videos:
        stem, alone = video.stem.lower(), len(videos) == 1
        stems = [stem, video.name.lower(), f"{stem}_actions", f"{stem}_action", *(CLIP_TABLES if alone else ())]
        tables = [by_name[base + suffix] for base in stems for suffix in TABLE_SUFFIXES if base + suffix in by_name]
        name = _name(video, root, alone)
        if not tables:
            yield Damaged(name, f"It has no action table: expected {video.stem}.csv or {video.stem}.parquet beside it")
            continue
        notes = by_name.get(f"{stem}.json") or (by_name.get(CLIP_METADATA) if alone else None)
        yield describe(name, partial(_load, video, tables[0]), notes.read_bytes() if notes else None)


def describe(name: str, load: Callable[[], Footage], metadata: bytes | None) -> Recording | Damaged:
    """A recording with what CrossFPS's metadata says of it. Every key is optional."""
    try:
        notes = {key: str(value) for key, value in json.loads(metadata or b"{}").items() if value is not None}
    except (ValueError, AttributeError) as error:
        return Damaged(name, f"Its metadata is not a JSON object: {error}")
    hints = [notes.get("split", ""), *reversed(PurePath(name).parts[:-1])]
    return Recording(
        name,
        load,
        scene=notes.get("source_game") or notes.get("game", ""),
        other_scene_name=notes.get("game", ""),
        split=next((SPLIT_NAMES[hint.lower()] for hint in hints if hint.lower() in SPLIT_NAMES), None),
        caption=notes.get("prompt", ""),
    )


def _name(video: Path, root: Path, alone: bool) -> str:
    folder = video.parent
    if alone and video.stem.lower() == CLIP_VIDEO:
        if folder.parent.name in ("train", "eval") and root.name == folder.parent.name:
            root = root.parent  # The name that the clip has in CrossFPS's archive.
        return folder.name if folder == root else folder.relative_to(root).as_posix()
    return video.relative_to(root).as_posix()


def _load(video: Path, table: Path) -> Footage:
    return video_footage(video, read_action_table(table))
