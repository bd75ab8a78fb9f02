"""What the dream and the real game share as vector envs: reading `reset`'s arguments, and answering clients."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from world_model.runtime.errors import InputError

OPTIONS = ("image", "footage", "reset_mask")
Seeds = int | Sequence[int | None] | None


def own_options(options: Mapping[str, Any] | None, known: Collection[str]) -> Mapping[str, Any]:
    """Wrappers hand their own options down to the env, so only one that looks meant for us is refused."""
    for name in (options or {}).keys() - set(known):
        if get_close_matches(str(name), OPTIONS, cutoff=0.75):
            raise InputError(f"Unknown reset option {name!r}: this env takes {', '.join(known) or 'none'}")
    return options or {}


def row_seeds(seed: Seeds, rows: int) -> list[int | None]:
    """Row i gets `seed + i`. None leaves a row's random stream as it is."""
    if seed is None or isinstance(seed, int | np.integer):
        return [None if seed is None else int(seed) + row for row in range(rows)]
    if len(seed) != rows:
        raise InputError(f"Expected one seed or {rows} of them, got {len(seed)}")
    return [None if value is None else int(value) for value in seed]


def rows_to_reset(mask: Any, rows: int, started: bool) -> np.ndarray:
    chosen = np.ones(rows, bool) if mask is None else np.asarray(mask.cpu() if hasattr(mask, "cpu") else mask)
    if chosen.shape != (rows,) or chosen.dtype != bool:
        raise InputError(f"Expected a bool reset_mask of shape ({rows},), got {chosen.dtype} {chosen.shape}")
    if not started and not chosen.all():
        raise ResetNeeded("Reset every row once before resetting some by mask")
    return chosen


class NativeBatch:
    """What clients expect of Gymnasium's own vector envs. The rows are one object, so each answers alike.

    It is mixed in beside `VectorEnv`, since skrl knows an env by its direct bases.
    """

    num_envs: int

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        found = getattr(self, name)
        result = found(*args, **kwargs) if callable(found) else found
        return result if name == "render" and result is not None else (result,) * self.num_envs

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)
