"""The moments from which each row of a batch may begin."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from world_model.data import Clip, Store, is_held_out
from world_model.media.framing import Fit
from world_model.media.images import load_image
from world_model.model.codec import decode_last
from world_model.runtime import randomness
from world_model.runtime.errors import InputError
from world_model.stepping.interface import Start
from world_model.world import World

Starts = Literal["episode", "anywhere"]

DECODE_BATCH_PIXELS = 2**20
STORE_BYTES = 2**30  # of frames; a larger store is sampled
HISTORY_FRAMES = 32  # more than any world's context


class StartPool:
    """Groups of `sizes` starts, one after another. They are dealt to the rows in turn, and a row draws from its own."""

    def __init__(self, starts_at: Callable[[Tensor], Start], sizes: Sequence[int], rows: int, device: torch.device):
        self.starts_at, self.sizes = starts_at, torch.tensor(sizes, device=device)
        self.first, self.count = self.sizes.new_zeros(2, rows)
        self.deal(0)

    def deal(self, offset: int) -> None:
        """The first row gets the group at `offset`. Single envs with consecutive seeds so share out a list of tasks."""
        dealt = (torch.arange(len(self.first), device=self.first.device) + offset % len(self.sizes)) % len(self.sizes)
        self.first.copy_((self.sizes.cumsum(0) - self.sizes)[dealt])
        self.count.copy_(self.sizes[dealt])

    def draw(self, keys: Tensor) -> Start:
        return self.starts_at(self.first + randomness.derive(keys, 0) % self.count)


def _pool_of(starts: Start, sizes: Sequence[int], rows: int) -> StartPool:
    return StartPool(lambda index: Start(*(part[index] for part in starts)), sizes, rows, starts.frames.device)


@torch.no_grad()
def pool_of_tasks(world: World, task: str | Sequence[str] | None, starts: Starts, rows: int) -> StartPool:
    """The world's own starts. Several tasks are dealt to the rows in turn."""
    tasks = world.tasks[:1] if task is None else [task] if isinstance(task, str) else list(task)
    if world.starts is None or not tasks or not set(tasks) <= set(world.tasks):
        raise InputError(f"Unknown task {task!r}: this world has {', '.join(world.tasks) or 'none'}")
    if 1 < rows < len(tasks):
        raise InputError(f"{len(tasks)} tasks need at least as many envs, got {rows}")
    bank = world.starts
    eligible = bank.opening | (starts == "anywhere")
    groups = [((bank.task == world.tasks.index(name)) & eligible).nonzero()[:, 0] for name in tasks]
    chosen = torch.cat(groups)
    latents, actions = bank.latents[chosen].to(world.device), bank.actions[chosen].to(world.device)
    height, width = world.config.frame_size
    batches = latents.split(max(1, DECODE_BATCH_PIXELS // (height * width)))
    frames = torch.cat([decode_last(world.codec, batch)[:, -1] for batch in batches])
    scenes = world.scene_numbers(world.tasks)[bank.task[chosen]].to(world.device)
    return _pool_of(Start(frames, latents, actions, scenes), [len(group) for group in groups], rows)


def pool_of_pictures(world: World, image: Any, rows: int) -> StartPool:
    """A user's picture for every row, or a list of them that is dealt to the rows in turn."""
    image = image.cpu().numpy() if isinstance(image, Tensor) else image
    several = isinstance(image, list | tuple) or (isinstance(image, np.ndarray) and image.ndim == 4)
    pictures = [
        load_image(picture, world.config.frame_size, world.config.picture_framing)
        for picture in (image if several else [image])
    ]
    if not 1 <= len(pictures) <= rows:
        raise InputError(f"Expected from 1 to {rows} pictures for {rows} env(s), got {len(pictures)}")
    starts = world.start_from(torch.from_numpy(np.stack(pictures))[:, None])
    return _pool_of(starts, [1] * len(pictures), rows)


def pool_of_footage(world: World, footage: Clip | Sequence[Clip], rows: int) -> StartPool:
    """The last frame of a clip, with the frames and the input that led up to it. A list is dealt to the rows."""
    clips = list(footage) if isinstance(footage, list | tuple) else [footage]
    if not 1 <= len(clips) <= rows or not all(isinstance(clip, Clip) for clip in clips):
        raise InputError(f"Expected as footage from 1 to {rows} Clips for {rows} env(s), each ending where to begin")
    config, starts = world.config, []
    for clip in clips:
        assert isinstance(clip, Clip)
        if not math.isclose(clip.fps, config.fps, rel_tol=0.01):
            raise InputError(
                f"The clip has {clip.fps:g} frames a second and the world {config.fps:g}: "
                "read it from a store that was prepared at that rate"
            )
        recent = clip.cut(max(0, len(clip) - HISTORY_FRAMES), len(clip))
        is_framed = recent.frames.shape[1:3] == config.frame_size
        frames = (
            recent.frames.copy()
            if is_framed
            else np.stack([*map(Fit(config.framing, config.frame_size), recent.frames)])
        )
        seen = torch.from_numpy(frames)[None], torch.tensor(recent.actions[None, :-1])
        starts.append(world.start_from(*seen, world.scene_numbers([clip.scene])))
    return _pool_of(Start(*map(torch.cat, zip(*starts, strict=True))), [1] * len(clips), rows)


def pool_of_store(world: World, path: Path, rows: int) -> StartPool:
    """Every moment of a store that is not held out. A world's own bank has room for few of them."""
    store, config, model = Store(path), world.config, world.transformer
    if store.frame_size != config.frame_size or not math.isclose(store.fps, config.fps, rel_tol=0.01):
        raise InputError(
            f"{path} has frames of {store.frame_size} at {store.fps:g} fps, and the world {config.frame_size} at "
            f"{config.fps:g}: prepare it alike"
        )
    order = np.random.default_rng(0).permutation([i for i, info in enumerate(store.clips) if not is_held_out(info)])
    lengths = np.array([store.clips[index].length for index in order])
    kept = lengths.cumsum() - lengths < STORE_BYTES // (3 * math.prod(config.frame_size))
    if not kept.any():
        raise InputError(f"{path} has no clip that is not held out")
    chosen, lengths = order[kept].tolist(), lengths[kept]
    frames = torch.empty(int(lengths.sum()), *config.frame_size, 3, dtype=torch.uint8, device=world.device)
    for index, place in zip(chosen, frames.split(lengths.tolist()), strict=True):
        place.copy_(torch.tensor(store.read(index).frames))
    columns = [store.read_labels(index)[0] for index in chosen], [np.arange(length) for length in lengths]
    actions, ages = (torch.from_numpy(np.concatenate(column)).to(world.device) for column in columns)
    seen = 1 + model.config.frames_per_latent * (max(model.config.past_latents, 1) - 1)
    back = torch.arange(max(seen, model.action_rows), -1, -1, device=world.device)
    scenes = world.scene_numbers(np.repeat([store.clips[index].scene for index in chosen], lengths)).to(world.device)

    def starts_at(moments: Tensor) -> Start:
        earlier, is_real = moments[:, None] - back.minimum(ages[moments, None]), back <= ages[moments, None]
        return world.start_from(
            frames[earlier[:, -seen:]], (actions[earlier] * is_real[..., None])[:, :-1], scenes[moments]
        )

    # A GPU draws a start for every row at every step, so it encodes them once. A CPU draws few of them.
    if world.device.type == "cuda" and world.codec.learns:
        batches = torch.arange(len(frames), device=world.device).split(
            max(1, DECODE_BATCH_PIXELS // math.prod(config.frame_size))
        )
        return _pool_of(Start(*map(torch.cat, zip(*map(starts_at, batches), strict=True))), [len(frames)], rows)
    return StartPool(starts_at, [len(frames)], rows, world.device)
