"""Held-out clips joined end to end, so that any moment is one index."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from world_model.config import WorldConfig
from world_model.data import Clip
from world_model.data.reading import Reading
from world_model.data.recording import Recording
from world_model.data.resampling import Conversion, make_clips
from world_model.data.sources.finding import SPLITS, find_recordings, footage_at, select
from world_model.data.sources.logs import LogOptions
from world_model.data.store import is_store
from world_model.data.survey import survey
from world_model.runtime.errors import InputError

MAX_FRAMES, MAX_BYTES = 40_000, 2**31


class Reel:
    """N frames with their labels. `first` and `stop`, (N,), bound the clip that each belongs to."""

    def __init__(self, clips: Sequence[Clip]) -> None:
        lengths = [len(clip) for clip in clips]
        self.clips, self.fps = [clip.info for clip in clips], clips[0].fps
        self.stop = np.repeat(np.cumsum(lengths), lengths)
        self.first = self.stop - np.repeat(lengths, lengths)
        self.left = self.stop - np.arange(len(self.stop)) - 1
        self.scenes = np.repeat([clip.scene for clip in clips], lengths)
        self.frames = np.concatenate([clip.frames for clip in clips])
        self.actions = np.concatenate([clip.actions for clip in clips])
        self.masks, self.rewards, self.deaths = None, None, None
        if all(clip.masks is not None for clip in clips):
            self.masks = np.concatenate([clip.arrays()["masks"] for clip in clips])
        # Part of the footage may be unmarked. Outcomes are judged on the rest.
        self.marked = np.repeat([clip.rewards is not None or clip.terminated is not None for clip in clips], lengths)
        if any(clip.rewards is not None for clip in clips):
            self.rewards = np.concatenate(
                [clip.arrays().get("rewards", np.zeros(len(clip), np.float32)) for clip in clips]
            )
        if any(clip.terminated is not None for clip in clips):
            self.deaths = (self.left == 0) & np.repeat([bool(clip.terminated) for clip in clips], lengths)

    def __len__(self) -> int:
        return len(self.frames)

    def draw(self, count: int, ahead: int, seed: int, from_start: bool = False, marked: bool = False) -> np.ndarray:
        """Up to `count` distinct moments, in random order, that have `ahead` more frames in their clip."""
        allowed = (
            (self.left >= ahead)
            & ((self.first == np.arange(len(self))) | (not from_start))
            & (self.marked | (not marked))
        )
        return np.random.default_rng(seed).permutation(np.flatnonzero(allowed))[:count]

    def around(self, moments: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The indices `offsets` away from each moment, (moments, offsets), held inside its clip."""
        return (moments[:, None] + offsets).clip(self.first[moments, None], self.stop[moments, None] - 1)

    def actions_around(self, moments: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """(moments, offsets, 10), at rest outside the clip."""
        rows = self.around(moments, offsets)
        return self.actions[rows] * (rows == moments[:, None] + offsets)[..., None]


def load_reel(source: str, split: str | None, scenes: Collection[str], world: WorldConfig, seed: int) -> Reel:
    """A random sample of a source's clips, read as the world's own footage was."""
    path, reading, size = footage_at(source), world.reading or Reading(), world.frame_size
    listed = list(find_recordings(path, LogOptions(reading.bindings)))
    if is_store(path):  # Its frames have been cropped already.
        reading = Reading()
    elif reading.mouse_scale is None:
        reading = replace(reading, mouse_scale=survey(listed, world.fps).mouse_scale)
    room = min(MAX_FRAMES, MAX_BYTES // (3 * size[0] * size[1]))
    conversion = Conversion(reading, size, world.fps, room, None if split is None else SPLITS[split])
    found, clips = [item for item in select(listed, source, split, scenes) if isinstance(item, Recording)], []
    for index in np.random.default_rng(seed).permutation(len(found)):
        try:
            for clip in make_clips(found[index], conversion):
                clips.append(clip.cut(0, room))
                if (room := room - len(clip)) <= 0:
                    return Reel(clips)
        except (InputError, OSError) as error:
            raise InputError(
                f"{found[index].name}: {error}. `prepare` makes a store without the damaged clips"
            ) from error
    if not clips:
        raise InputError(f"{source} has no usable clip")
    return Reel(clips)
