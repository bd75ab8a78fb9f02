"""A world's bank of real moments from which dreams begin."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from world_model.runtime.errors import InputError

# Latents have unit variance, so a tenth is far below the noise that a codec is trained to ignore.
LATENT_STEP = 0.1
ACTION_STEP = 1 / 127


@dataclass(frozen=True)
class StartBank:
    latents: Tensor  # (n, channels, context, h, w)
    actions: Tensor  # (n, rows, 10): the input that led to each moment
    task: Tensor  # int64 (n,): an index into the world's tasks
    opening: Tensor  # bool (n,): the first frame of an episode

    def save(self, path: Path) -> None:
        np.savez_compressed(
            path,
            latents=_quantise(self.latents, LATENT_STEP),
            actions=_quantise(self.actions, ACTION_STEP),
            task=self.task.numpy(),
            opening=self.opening.numpy(),
        )

    def fits(self, latent_shape: tuple[int, int, int], tasks: int) -> bool:
        """Whether a world with these latents can begin each of its tasks from here."""
        shape, count = self.latents.shape, len(self.latents)
        is_whole = len(shape) == 5 and self.task.shape == self.opening.shape == self.actions.shape[:1] == (count,)
        return is_whole and (shape[1], *shape[3:]) == latent_shape and set(self.task.tolist()) == set(range(tasks))

    @classmethod
    def load(cls, path: Path) -> "StartBank":
        try:
            with np.load(path) as arrays:
                latents, actions, task, opening = (torch.from_numpy(arrays[name]) for name in cls.__annotations__)
        except (
            BadZipFile,
            EOFError,
            KeyError,
            ValueError,
            TypeError,
            NotImplementedError,
            zlib.error,
            TokenError,
        ) as error:
            raise InputError(f"{path} is damaged, or is not a bank of starts: {error}") from error
        return cls(latents * LATENT_STEP, actions * ACTION_STEP, task, opening)


def _quantise(values: Tensor, step: float) -> np.ndarray:
    return (values.float() / step).round().clamp(-127, 127).to(torch.int8).numpy()
