"""`read_clips`: any source as clips, without a store in between."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from world_model.data.clip import Clip
from world_model.data.recording import Damaged, Recording
from world_model.data.resampling import Conversion, make_clips
from world_model.data.sources.finding import SPLITS, find_recordings, footage_at, select
from world_model.data.survey import survey
from world_model.runtime.errors import InputError


def read_clips(
    path: str | Path,
    split: str | None = None,
    *,
    games: str | Collection[str] = (),
    on_damage: Callable[[Damaged], object] | None = None,
) -> Iterator[Clip]:
    """The clips of any supported source, one at a time, at their own size and rate.

    Args:
        path: A folder, a file or `hf://owner/name`, in any layout that `prepare` reads.
        split: "train", "val", "test", or "eval" for both of those. Footage without splits is divided as `prepare`
            divides it.
        games: Keep only these games, scenes or tasks.
        on_damage: Told of each unusable recording, which is then skipped. Without it, one raises ValueError.
    """
    if split is not None and split not in SPLITS:
        raise InputError(f"Unknown split {split!r}: expected one of {', '.join(SPLITS)}")
    return _read(footage_at(path), split, [games] if isinstance(games, str) else games, on_damage)


def _read(
    source: Path, split: str | None, games: Collection[str], on_damage: Callable[[Damaged], object] | None
) -> Iterator[Clip]:
    conversion, surveyed = Conversion(splits=None if split is None else SPLITS[split]), False
    for item in select(find_recordings(source), source, split, games):
        try:
            if isinstance(item, Recording):
                footage = item.load()
                if footage.table.mouse is not None and not surveyed:
                    reading = replace(conversion.reading, mouse_scale=survey(find_recordings(source), None).mouse_scale)
                    conversion, surveyed = replace(conversion, reading=reading), True
                yield from make_clips(item, conversion, footage)
                continue
        except (InputError, OSError) as error:
            item = Damaged(item.name, str(error))
        if on_damage is None:
            raise InputError(str(item))
        on_damage(item)
