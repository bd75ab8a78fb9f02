"""The moments from which each row of a batch may begin."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from world_model.media.images import load_image
from world_model.runtime import randomness
from world_model.stepping.interface import Start
from world_model.world import World

Starts = Literal["episode", "anywhere"]

DECODE_BATCH_PIXELS = 2**20


class StartPool:
    """Row i draws from `starts[first[i] : first[i] + count[i]]`."""

    def __init__(self, starts: Start, first: Tensor, count: Tensor) -> None:
        self.starts, self.first, self.count = starts, first, count

    def draw(self, keys: Tensor) -> Start:
        index = self.first + randomness.derive(keys, 0) % self.count
        return Start(*(part[index] for part in self.starts))


@torch.no_grad()
def pool_of_tasks(world: World, task: str | Sequence[str] | None, starts: Starts, rows: int) -> StartPool:
    """The world's own starts. Several tasks are dealt to the rows in turn."""
    tasks = world.tasks[:1] if task is None else [task] if isinstance(task, str) else list(task)
    if world.starts is None or not tasks or not set(tasks) <= set(world.tasks):
        raise ValueError(f"Unknown task {task!r}: this world has {', '.join(world.tasks) or 'none'}")
    bank = world.starts
    eligible = bank.opening | (starts == "anywhere")
    groups = [((bank.task == world.tasks.index(name)) & eligible).nonzero()[:, 0] for name in tasks]
    chosen, count = torch.cat(groups), torch.tensor([len(group) for group in groups])
    latents, actions = bank.latents[chosen].to(world.device), bank.actions[chosen].to(world.device)
    height, width = world.config.frame_size
    batches = latents.split(max(1, DECODE_BATCH_PIXELS // (height * width)))
    frames = torch.cat([world.decode_last(batch)[:, -1] for batch in batches])
    dealt = torch.arange(rows) % len(tasks)
    first = count.cumsum(0) - count
    return StartPool(Start(frames, latents, actions), first[dealt].to(world.device), count[dealt].to(world.device))


def pool_of_pictures(world: World, image: Any, rows: int) -> StartPool:
    """A user's picture for every row, or a list of them that is dealt to the rows in turn."""
    image = image.cpu().numpy() if isinstance(image, Tensor) else image
    several = isinstance(image, list | tuple) or (isinstance(image, np.ndarray) and image.ndim == 4)
    pictures = [load_image(picture, world.config.frame_size) for picture in (image if several else [image])]
    if not 1 <= len(pictures) <= rows:
        raise ValueError(f"Expected from 1 to {rows} pictures for {rows} env(s), got {len(pictures)}")
    starts = world.start_from(torch.from_numpy(np.stack(pictures))[:, None])
    first = torch.arange(rows, device=world.device) % len(pictures)
    return StartPool(starts, first, torch.ones_like(first))
