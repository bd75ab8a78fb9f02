"""Reads runs of frames from a store on all cores, in order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from world_model.data import Store, is_held_out
from world_model.pad import CONTROLS
from world_model.runtime.cores import usable_cores
from world_model.runtime.errors import InputError

MOST_WORKERS = 12


class Run(NamedTuple):
    clip: int
    start: int
    stop: int


class _Groups(Dataset[dict[str, Tensor] | InputError]):
    def __init__(self, store: Store, groups: Sequence[Sequence[Run]], names: Sequence[str]) -> None:
        self.store, self.groups, self.names = store, groups, names

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> dict[str, Tensor] | InputError:
        try:
            runs = [self._arrays(run) for run in self.groups[index]]
        except InputError as error:
            return error  # Raised in a worker, it would reach the user wrapped in a traceback.
        return {name: torch.from_numpy(np.concatenate([run[name] for run in runs])) for name in self.names}

    def _arrays(self, run: Run) -> dict[str, np.ndarray]:
        clip = self.store.read(*run)
        unlabelled = {
            "known": np.ones((len(clip), len(CONTROLS)), bool),
            "rewards": np.zeros(len(clip), np.float32),
            "masks": np.zeros(clip.frames.shape[:3], bool),
            "blind": np.zeros(len(clip), bool),
        }
        return unlabelled | clip.arrays()


def read_groups(store: Store, groups: Sequence[Sequence[Run]], names: Sequence[str]) -> Iterator[dict[str, Tensor]]:
    """For each group of runs, the named arrays of a `Clip`, joined along time. Absent labels get neutral values."""
    # Beside a model that computes on two or three cores, workers would only be in the way.
    workers = max(0, min(MOST_WORKERS, usable_cores() - 3, len(groups) // 4))
    loader = DataLoader(_Groups(store, groups, names), None, num_workers=workers, generator=torch.Generator())
    for group in loader:
        if isinstance(group, InputError):
            raise group
        yield group


def training_clips(store: Store) -> list[int]:
    clips = [index for index, info in enumerate(store.clips) if not is_held_out(info)]
    if not clips:
        raise InputError(f"All clips of {store.path} are held out for evaluation, so there is nothing to train on")
    return clips
