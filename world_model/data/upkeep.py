"""Keeping a prepared store true to its source: which of its clips still stand, and which have to be made again."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from world_model.data.recording import Damaged, Recording
from world_model.data.sources.videos import SPLIT_NAMES
from world_model.data.store import Origin, Store
from world_model.runtime.errors import InputError


def review(store: Store, found: Sequence[Recording | Damaged], stamps: Mapping[str, str]) -> tuple[set[str], list[int]]:
    """The recordings that the store holds whole and as they are now, and the clips that are out of date.

    A recording that has left the source stays, since its clips may be all that is left of it. One that only moved, or
    changed its container, goes, and comes back under its new name.
    """
    listed = {item.name: item for item in found}
    current = [item for item in found if isinstance(item, Recording)]
    places, videos = {_place(item.name) for item in current}, {item.stamps[0] for item in current if item.stamps}
    by_recording: dict[str, list[int]] = defaultdict(list)
    for index, (info, origin) in enumerate(zip(store.clips, store.origins, strict=True)):
        unnumbered = info.name if info.name in listed else info.name.rpartition("#")[0] or info.name
        by_recording[origin.recording if origin else unnumbered].append(index)
    done, stale = set(), []
    for name, clips in by_recording.items():
        item, origin = listed.get(name), store.origins[clips[0]]
        if item is None:
            stands = _place(name) not in places and not (origin and origin.video in videos)
        elif isinstance(item, Damaged):
            stands = True  # Only its files' listing is at fault, such as a log that was deleted.
        elif origin is None:
            stands = _unstamped_clips_stand(store, clips, item)
        else:
            stands = all(store.origins[clip] == Origin(name, origin.video, stamps[name], len(clips)) for clip in clips)
        if stands and all(map(store.is_intact, clips)):
            done.add(name)
        else:
            stale += clips
    return done, stale


def _place(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    return *(part for part in path.parts[:-1] if part.strip().lower() not in SPLIT_NAMES), path.stem


def _unstamped_clips_stand(store: Store, clips: list[int], recording: Recording) -> bool:
    """0.1.0 kept no stamps, so clips must be newer than their source, and a cut video's must add up to all of it."""
    written = min(store.file(clip).stat().st_mtime_ns if store.file(clip).exists() else 0 for clip in clips)
    if any(int(stamp.rpartition("@")[2]) > written for stamp in recording.stamps):
        return False
    if store.clips[clips[0]].name == recording.name:
        return True
    try:
        footage = recording.load()
    except (InputError, OSError):
        return False
    frames = sum(store.clips[clip].length for clip in clips)
    return frames >= len(footage.table) / footage.fps * store.fps - len(clips) - 1
