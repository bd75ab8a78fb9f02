"""The one interface through which every world is played: reset rows by mask, then step a batch of actions."""

from typing import NamedTuple, Protocol

from torch import Tensor


class Start(NamedTuple):
    """Where a batch of dreams begins. `World.start_from` makes one from pictures."""

    frames: Tensor  # uint8 (batch, H, W, 3): what the player sees
    latents: Tensor  # (batch, channels, context, h, w): that frame last, after those that show how it was moving
    actions: Tensor  # (batch, rows, 10): the input that led up to it
    scene: Tensor  # int64 (batch,), from `scene_numbers`


class Transition(NamedTuple):
    frames: Tensor  # uint8 (batch, frames_per_step, H, W, 3); empty if the stepper skips the decoder
    latents: Tensor  # (batch, channels, new latent frames, h, w)
    reward: Tensor  # float32 (batch,): the expected reward; 0 in a world that learned none
    death: Tensor  # float32 (batch,): the probability that this step ends the episode; likewise


class Stepper(Protocol):
    """A batch of running dreams. All tensors are on the world's device, and results are the caller's to keep."""

    frames_per_step: int
    capturable: bool  # both methods have static shapes and never wait for the host, so a CUDA graph can hold them

    def reset(self, rows: Tensor, start: Start, keys: Tensor) -> None:
        """Restarts the rows where the bool mask `rows` is set. `start` and `keys` cover the whole batch.

        `keys`, int64 (batch,), seed each row's noise (see `world_model.runtime.randomness`).
        """

    def step(self, actions: Tensor) -> Transition:
        """actions: float32 (batch, frames_per_step, 10), with sticks in [-1, 1] and buttons 0 or 1."""

    def other_draw(self, actions: Tensor) -> Tensor:
        """The latents that the next `step` might have given instead. It changes nothing of what that step does."""

    def state(self) -> dict[str, Tensor]:
        """Views, rows first, of all that the next steps depend on. Copying into them restores it."""


def where_rows(rows: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """`chosen` in the rows of the bool mask `rows`, and `other` in the rest."""
    return chosen.where(rows.view(-1, *[1] * (chosen.ndim - 1)), other)
