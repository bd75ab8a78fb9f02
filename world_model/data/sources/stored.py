"""A store as a source, so that recordings can be read, resized and retimed like any other footage."""

from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from world_model.data.recording import Footage, Recording, Size
from world_model.data.sources.tables import ActionTable
from world_model.data.store import Store
from world_model.media.images import shrink


def find_stored(path: Path) -> Iterator[Recording]:
    store = Store(path)
    for index, info in enumerate(store.clips):
        yield Recording(info.name, partial(_load, store.only(index)), info.scene, info.split, info.caption, info.player)


def _load(store: Store) -> Footage:
    clip = store.read(0)
    known = np.ones_like(clip.actions, bool) if clip.known is None else clip.known
    endings = None if clip.terminated is None else (np.arange(len(clip)) == len(clip) - 1) & clip.terminated

    def frames(numbers: np.ndarray, size: Size | None, threads: int) -> Generator[np.ndarray, None, None]:
        return (shrink(clip.frames[number], size) for number in numbers)

    table = ActionTable(clip.actions, known, clip.rewards, endings)
    return Footage(
        np.arange(len(clip) + 1) / clip.fps, clip.fps, table, frames, store.frame_size, clip.masks, clip.blind
    )
