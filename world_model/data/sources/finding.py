"""Finding the footage at a path, whatever its layout."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from world_model.data.recording import Damaged, Recording
from world_model.data.sources import counter_strike
from world_model.data.sources.bindings import plain
from world_model.data.sources.crossfps import CHUNK_NAME, find_archives
from world_model.data.sources.logs import LogOptions
from world_model.data.sources.pwm_bench import SCENE_FILE, find_scene
from world_model.data.sources.stores import find_stored
from world_model.data.sources.videos import find_videos, split_by_folder
from world_model.data.store import is_store
from world_model.media.video import VIDEO_SUFFIXES
from world_model.runtime.errors import InputError
from world_model.runtime.hub import download

SPLITS = {"train": {"train"}, "val": {"val"}, "test": {"test"}, "eval": {"val", "test"}}
HUB_ID = re.compile(r"hf:/+(?:datasets/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<inside>.*?))?/*")
LAYOUTS = (
    "videos each beside a CSV, Parquet or VPT log, a store, or the layout of CrossFPS, PWM-Bench, OpenCS2, "
    "OWL Control or Counter-Strike Deathmatch"
)
Found = Recording | Damaged


def footage_at(path: str | Path) -> Path:
    """The source on this machine. A Hub data set is downloaded into the Hub's cache first."""
    if str(path).startswith("hf:/"):
        if not (match := HUB_ID.fullmatch(str(path))):
            raise InputError(f"Expected hf://owner/name, optionally with @revision and /folder, got {path}")
        inside = match["inside"] or ""
        patterns = [inside, f"{inside}/*"] if inside else None
        path = download(match["repo"], patterns, repo_type="dataset", revision=match["revision"]) / inside
    local = Path(path).expanduser()
    # A file may be a link, as in the Hub's cache, and its table lies beside the link.
    local = local.parent.resolve() / local.name if local.is_file() else local.resolve()
    if not local.exists():
        raise FileNotFoundError(f"No footage at {path}: there is no such file or folder")
    return local


def find_recordings(source: Path, options: LogOptions | None = None) -> Iterator[Found]:
    """Lists a source lazily, decoding nothing."""
    names: Counter[str] = Counter()
    for item in (_in_file if source.is_file() else _walk)(source, options or LogOptions()):
        names[item.name] += 1
        yield item if names[item.name] == 1 else replace(item, name=f"{item.name}~{names[item.name]}")
    if not names:
        files = [source] if source.is_file() else (file for file in source.rglob("[!.]*") if file.is_file())
        kinds = ", ".join(sorted({file.suffix.lower() or file.name for file in files})[:10])
        state = f"holds no footage in a known layout, only files of the kinds {kinds}" if kinds else "is empty"
        raise InputError(f"{source} {state}. Expected {LAYOUTS}")


def select(found: Iterable[Found], source: str | Path, split: str | None, games: Collection[str]) -> Iterator[Found]:
    """The recordings of these games that have footage in this split, and all that are damaged."""
    wanted, scenes, chosen = set(map(plain, games)), set(), 0
    for item in found:
        if isinstance(item, Recording):
            scenes.add(item.scene)
            if wanted and not wanted & {plain(item.scene), plain(item.other_scene_name)}:
                continue
            if split and not SPLITS[split] & ({item.split} if item.split else {"train", "val"}):
                continue
            chosen += 1
        yield item
    if scenes and not chosen:
        asked = [f"split {split}"] * bool(split) + [f"game {' or '.join(games)}"] * bool(games)
        named = ", ".join(sorted(filter(None, scenes))[:20]) or "not named"
        raise InputError(f"No clip in {source} is of {' and '.join(asked)}. Its games are {named}")


def _walk(source: Path, options: LogOptions) -> Iterator[Found]:
    visited = set()
    unreadable: list[OSError] = []
    for place, folders, names in os.walk(source, followlinks=True, onerror=unreadable.append):
        folder = Path(place)
        below, folders[:] = sorted(name for name in folders if not name.startswith(".")), []
        if folder.resolve() in visited:
            continue
        visited.add(folder.resolve())
        # Hidden files are never footage: macOS leaves a `._name.mp4` beside each video that it copies.
        files = [folder / name for name in sorted(names) if not name.startswith(".")]
        if below and is_store(folder):
            # A store inside footage was most likely prepared from it.
            yield from find_stored(folder) if folder == source else ()
        elif SCENE_FILE in names:
            yield from find_scene(folder / SCENE_FILE)
        else:
            yield from find_videos(files, source, options)
            for file in files:
                yield from _in_match(file, source, options)
            for item in find_archives(files):
                if not (folder / item.name).is_dir():  # Else it was unpacked here too, and would count twice.
                    yield item
            folders[:] = below
    yield from (Damaged(error.filename, f"The folder cannot be listed: {error.strerror}") for error in unreadable)


def _in_file(file: Path, options: LogOptions) -> Iterator[Found]:
    siblings = sorted(other for other in file.parent.iterdir() if not other.name.startswith(".") or other == file)
    if CHUNK_NAME.fullmatch(file.name):
        yield from find_archives(siblings, only=file)
    elif file.suffix.lower() in VIDEO_SUFFIXES:
        yield from find_videos(siblings, file.parent, options, only=file)
    elif file.suffix.lower() == ".h5":
        yield from find_scene(file)
    else:
        yield from _in_match(file, file.parent, options)


def _in_match(file: Path, root: Path, options: LogOptions) -> Iterator[Found]:
    if file.suffix.lower() == counter_strike.SUFFIX:
        name = file.relative_to(root).as_posix()
        yield from counter_strike.find_match(file, name, split_by_folder(name, root.name), options)
