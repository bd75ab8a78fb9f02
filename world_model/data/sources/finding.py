"""Finding the footage at a path, whatever its layout."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from world_model.data.clip import Clip, is_held_out
from world_model.data.recording import Damaged, Recording
from world_model.data.resampling import make_clips
from world_model.data.sources.crossfps import CHUNK_NAME, find_archives
from world_model.data.sources.pwm_bench import SCENE_FILE, find_scene
from world_model.data.sources.stored import find_stored
from world_model.data.sources.videos import find_videos
from world_model.data.store import is_store
from world_model.media.video import VIDEO_SUFFIXES

SPLITS = {"train": {"train"}, "val": {"val"}, "test": {"test"}, "eval": {"val", "test"}}
HUB_ID = re.compile(r"hf:/+(?:datasets/)?(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<inside>.*?))?/*")
LAYOUTS = "CrossFPS chunks or folders, PWM-Bench scenes, a store, or videos each beside a CSV or Parquet action table"


def read_clips(
    path: str | Path,
    split: str | None = None,
    *,
    games: str | Collection[str] = (),
    on_damage: Callable[[Damaged], object] | None = None,
) -> Iterator[Clip]:
    """The clips of any supported source, one at a time, at their own size and rate.

    Args:
        path: A folder, a file or `hf://owner/name`: CrossFPS, PWM-Bench, videos beside action tables, or a store.
        split: "train", "val", "test", or "eval" for both of those. Footage without splits follows `is_held_out`.
        games: Keep only these games, scenes or tasks.
        on_damage: Told of each unusable recording, which is then skipped. Without it, one raises ValueError.
    """
    return _read(find_recordings(path, split, games), on_damage)


def find_recordings(
    path: str | Path, split: str | None = None, games: str | Collection[str] = ()
) -> Iterator[Recording | Damaged]:
    """Lists a source lazily, decoding nothing."""
    if split is not None and split not in SPLITS:
        raise ValueError(f"Unknown split {split!r}: expected one of {', '.join(SPLITS)}")
    return _select(_walk(locate(path)), path, split, [games] if isinstance(games, str) else games)


def locate(path: str | Path) -> Path:
    """The source on this machine. A Hub data set is downloaded into the Hub's cache first."""
    if str(path).startswith("hf:/"):
        return _download(str(path))
    local = Path(path).expanduser()
    # A file may be a link, as in the Hub's cache, and its table lies beside the link.
    local = local.parent.resolve() / local.name if local.is_file() else local.resolve()
    if not local.exists():
        raise FileNotFoundError(f"No footage at {path}: there is no such file or folder")
    return local


def _download(address: str) -> Path:
    import huggingface_hub

    if not (match := HUB_ID.fullmatch(address)):
        raise ValueError(f"Expected hf://owner/name, optionally with @revision and /folder, got {address}")
    inside = match["inside"] or ""
    patterns = [inside, f"{inside}/*"] if inside else None
    folder = huggingface_hub.snapshot_download(
        match["repo"], repo_type="dataset", revision=match["revision"], allow_patterns=patterns
    )
    return locate(Path(folder) / inside)


def _read(found: Iterator[Recording | Damaged], on_damage: Callable[[Damaged], object] | None) -> Iterator[Clip]:
    for item in found:
        for result in make_clips(item) if isinstance(item, Recording) else [item]:
            if isinstance(result, Clip):
                yield result
            elif on_damage is None:
                raise ValueError(str(result))
            else:
                on_damage(result)


def _walk(source: Path) -> Iterator[Recording | Damaged]:
    if source.is_file():
        yield from _in_file(source)
        return
    visited = set()
    for place, folders, names in os.walk(source, followlinks=True, onerror=_raise):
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
            yield from find_videos(files, source)
            for item in find_archives(files):
                if not (folder / item.name).is_dir():  # Else it was unpacked here too, and would count twice.
                    yield item
            folders[:] = below


def _in_file(file: Path) -> Iterator[Recording | Damaged]:
    siblings = sorted(other for other in file.parent.iterdir() if not other.name.startswith(".") or other == file)
    if CHUNK_NAME.fullmatch(file.name):
        yield from find_archives(siblings, only=file)
    elif file.suffix.lower() in VIDEO_SUFFIXES:
        yield from find_videos(siblings, file.parent, only=file)
    elif file.suffix.lower() == ".h5":
        yield from find_scene(file)


def _select(
    found: Iterator[Recording | Damaged], path: str | Path, split: str | None, games: Collection[str]
) -> Iterator[Recording | Damaged]:
    wanted, scenes, chosen, damaged = {_plain(game) for game in games}, set(), 0, 0
    names: Counter[str] = Counter()
    for item in found:
        if isinstance(item, Damaged):
            damaged += 1
            yield item
            continue
        scenes.add(item.scene)
        if wanted and not wanted & {_plain(item.scene), _plain(item.other_scene_name)}:
            continue
        if split and (item.split or ("val" if is_held_out(item) else "train")) not in SPLITS[split]:
            continue
        names[item.name] += 1
        if names[item.name] > 1:
            item = replace(item, name=f"{item.name}~{names[item.name]}")
        chosen += 1
        yield item
    if not scenes and not damaged:
        raise ValueError(f"{path} is empty: it holds no footage. Expected {LAYOUTS}")
    if scenes and not chosen:
        asked = [f"split {split}"] * bool(split) + [f"game {' or '.join(games)}"] * bool(games)
        named = ", ".join(sorted(filter(None, scenes))[:20]) or "not named"
        raise ValueError(f"No clip in {path} is of {' and '.join(asked)}. Its games are {named}")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _raise(error: OSError) -> None:
    raise error
