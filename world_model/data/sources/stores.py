"""A store as a source, so that recordings can be read, resized and retimed like any other footage."""

from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from world_model.data.clip import is_held_out
from world_model.data.recording import ActionTable, Footage, Recording, stamps_of
from world_model.data.store import Store
from world_model.media.framing import Fit


def find_stored(path: Path) -> Iterator[Recording]:
    """Each clip keeps the split that its store gave it, however it is cut or renamed later."""
    store = Store(path)
    for index, info in enumerate(store.clips):
        split = info.split or ("val" if is_held_out(info) else "train")
        load, stamps = (
            partial(_load, store.only(index)),
            stamps_of(store.file(index)) if store.file(index).exists() else (),
        )
        yield Recording(info.name, load, info.scene, split, info.caption, info.player, stamps=stamps)


def _load(store: Store) -> Footage:
    clip = store.read(0)
    known = np.ones_like(clip.actions, bool) if clip.known is None else clip.known
    endings = None if clip.terminated is None else (np.arange(len(clip)) == len(clip) - 1) & clip.terminated

    def frames(numbers: np.ndarray, fit: Fit, threads: int) -> Generator[np.ndarray, None, None]:
        return (fit(clip.frames[number]) for number in numbers)

    table = ActionTable(clip.actions, known, clip.rewards, endings)
    return Footage(
        np.arange(len(clip) + 1) / clip.fps, clip.fps, table, frames, store.frame_size, clip.masks, clip.blind
    )
