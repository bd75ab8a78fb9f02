"""Rewards for worlds whose footage had none. They look at frames alone, and never wait for the device."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from world_model.media.framing import Framing
from world_model.media.images import Picture, load_image
from world_model.runtime.devices import LateFault
from world_model.runtime.errors import InputError
from world_model.runtime.user_code import user_function

CHOICES = {
    "goal": "up to 1 a step for seeing what the goal picture shows",
    "explore": "1 for each view unlike those seen earlier in the episode",
    "FILE.py:FUNCTION": "your own function(frames_before, actions, frames_after), giving one reward a row",
}
# Distances count against a picture's own contrast, so that dark and bright games pay alike. A blank wall has none.
LEAST_CONTRAST = 0.02

RewardFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class Reward(Protocol):
    """Frames are uint8, (B, H, W, 3); actions are float32, (B, 10)."""

    def reset(self, rows: Tensor, frames: Tensor) -> None:
        """The rows marked in `rows`, bool (B,), begin new episodes at `frames`."""

    def __call__(self, frames_before: Tensor, actions: Tensor, frames_after: Tensor) -> Tensor:
        """The step's rewards: float32, (B,)."""

    def state(self) -> dict[str, Tensor]:
        """The live tensors of its memory, rows first."""


def make_reward(
    reward: str | RewardFunction,
    *,
    goal: Picture | None = None,
    frame_size: tuple[int, int],
    batch_size: int,
    device: torch.device | str,
    framing: Framing | None = None,
) -> Reward:
    """One of `CHOICES`, or a function itself. `module:function` names one that can be imported."""
    device = torch.device(device)
    if reward == "goal":
        if goal is None:
            raise InputError("The goal reward needs a goal: a picture of the view to reach")
        return GoalReward(torch.from_numpy(load_image(goal, frame_size, framing)).to(device))
    if goal is not None:
        raise InputError(f"A goal picture goes with the reward 'goal', not with {reward!r}")
    if reward == "explore":
        return ExploreReward(batch_size, device)
    function = user_function(reward) if isinstance(reward, str) and ":" in reward else reward
    if not callable(function):
        choices = "; ".join(f"{name} ({meaning})" for name, meaning in CHOICES.items())
        raise InputError(f"Unknown reward {reward!r}. The choices are: {choices}")
    return UserReward(function, batch_size, device)


class GoalReward:
    """Closeness to a picture, from 0 to 1, paid at every step: reach the view soon, and stay."""

    # The coarse thumbnails give a slope to follow from afar; the fine one tells the view from its neighbours.
    SIDES = (4, 8, 16)

    def __init__(self, goal: Tensor) -> None:
        self._goals = _thumbnails(goal[None], self.SIDES)
        self._contrast = _contrast(self._goals[-1])

    def reset(self, rows: Tensor, frames: Tensor) -> None:
        """Closeness has no memory."""

    def state(self) -> dict[str, Tensor]:
        return {}

    def __call__(self, frames_before: Tensor, actions: Tensor, frames_after: Tensor) -> Tensor:
        views = _thumbnails(frames_after, self.SIDES)
        distance = torch.stack([_distance(view, goal) for view, goal in zip(views, self._goals, strict=True)]).mean(0)
        return torch.exp(-2 * distance / self._contrast)


class ExploreReward:
    """Pays for a view that is far from all that the row remembers, then remembers it. Spinning pays for one turn."""

    SIDE = 8
    REMEMBERED = 128
    NEW_BEYOND = 0.35  # Of the view's contrast: more than a muzzle flash or a dream's flicker changes.

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self._memory = torch.zeros(batch_size, self.REMEMBERED, 3 * self.SIDE**2, device=device)
        self._oldest = torch.zeros(batch_size, dtype=torch.long, device=device)
        self._rows = torch.arange(batch_size, device=device)

    def reset(self, rows: Tensor, frames: Tensor) -> None:
        (view,) = _thumbnails(frames, (self.SIDE,))
        torch.where(rows[:, None, None], view[:, None], self._memory, out=self._memory)
        self._oldest.masked_fill_(rows, 0)

    def state(self) -> dict[str, Tensor]:
        return {"views": self._memory, "oldest view": self._oldest}

    def __call__(self, frames_before: Tensor, actions: Tensor, frames_after: Tensor) -> Tensor:
        (view,) = _thumbnails(frames_after, (self.SIDE,))
        new = _distance(self._memory, view[:, None]).amin(1) > self.NEW_BEYOND * _contrast(view)
        slots = (self._rows, self._oldest)
        self._memory[slots] = torch.where(new[:, None], view, self._memory[slots])
        self._oldest.add_(new).remainder_(self.REMEMBERED)
        return new.float()


class UserReward:
    """A user's function, with its results checked."""

    def __init__(self, function: RewardFunction, batch_size: int, device: torch.device) -> None:
        self._function, self._batch_size, self._device = function, batch_size, device
        self._fault = LateFault(device)

    def reset(self, rows: Tensor, frames: Tensor) -> None:
        """A function with a memory may have a `reset` of its own."""
        if hasattr(self._function, "reset"):
            self._function.reset(rows.clone(), frames.clone())

    def __call__(self, frames_before: Tensor, actions: Tensor, frames_after: Tensor) -> Tensor:
        # The frames after are the observation too, and the function may work in place.
        result = self._function(frames_before, actions, frames_after.clone())
        if result is None:
            raise InputError("The reward function returned nothing")
        rewards = torch.as_tensor(result).detach().to(self._device, torch.float32)
        if rewards.shape != (self._batch_size,):
            raise InputError(f"Expected rewards of shape ({self._batch_size},), got {tuple(rewards.shape)}")
        self._fault.check(~rewards.isfinite().all(), "The reward function returned NaN or infinity")
        return rewards.nan_to_num(0, 0, 0)

    def state(self) -> dict[str, Tensor]:
        """A function with a memory gives its live tensors, rows first, from a `state` of its own."""
        if hasattr(self._function, "reset") and not hasattr(self._function, "state"):
            raise InputError("The reward has a memory that cannot be cloned: give it a state() of its tensors by name")
        return {f"reward {name}": tensor for name, tensor in getattr(self._function, "state", dict)().items()}


def _thumbnails(frames: Tensor, sides: tuple[int, ...]) -> list[Tensor]:
    """For each side, in rising order, the frames shrunk to it and flattened: (B, 3 * side * side), from 0 to 1."""
    finest = functional.adaptive_avg_pool2d(frames.permute(0, 3, 1, 2).float(), sides[-1]) / 255
    return [functional.avg_pool2d(finest, sides[-1] // side).flatten(1) for side in sides]


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.vector_norm(first - second, dim=-1) / first.shape[-1] ** 0.5


def _contrast(view: Tensor) -> Tensor:
    return view.std(-1).clamp(min=LEAST_CONTRAST)
