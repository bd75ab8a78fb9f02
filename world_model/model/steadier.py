"""A small network that nudges each dreamed latent, so that a long dream stays like the game."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn

from world_model.model.action_module import zeroed
from world_model.model.transformer import PATCH

LARGEST_NUDGE = 0.2  # of a latent's standard deviation


def as_tokens(latents: Tensor) -> Tensor:
    """(batch, channels, h, w) -> (batch, places, channels * 4)."""
    return F.pixel_unshuffle(latents, PATCH).flatten(2).mT


class Steadier(ModelMixin, ConfigMixin):
    """A transformer learns from a few steps at a time, so errors too slight to show there add up over hundreds.

    Args:
        latent_shape: (channels, h, w).
        scenes: numbered as by `scene_numbers`. Dreams of those that it never learned, or of none, are left alone.
    """

    @register_to_config
    def __init__(self, latent_shape: Sequence[int], scenes: Sequence[str], width: int = 128) -> None:
        super().__init__()
        channels, rows, columns = latent_shape
        self.read = nn.Linear(2 * channels * PATCH**2, width)
        self.place_embedding = nn.Parameter(0.3 * torch.randn(1, rows * columns // PATCH**2, width))
        self.scene_embedding = nn.Parameter(torch.randn(1, 1 + len(scenes), width))
        self.own, self.shared = nn.Linear(width, width), nn.Linear(width, width)
        self.write = zeroed(nn.Linear(width, channels * PATCH**2))
        self.learned = nn.Buffer(torch.zeros(1 + len(scenes)))

    def forward(self, drawn: Tensor, last: Tensor, scene: Tensor) -> Tensor:
        """What to add to the latents just `drawn`, (batch, channels, h, w), which follow the `last` ones."""
        x = self.read(as_tokens(torch.cat([drawn.to(last.dtype), last], 1)))
        x = F.silu(x + self.place_embedding + self.scene_embedding[0, scene, None])
        x = F.silu(self.own(x) + self.shared(x.mean(1, keepdim=True)))
        nudges = F.pixel_shuffle(self.write(x).mT.unflatten(2, (drawn.shape[2] // PATCH, -1)), PATCH).float()
        return LARGEST_NUDGE * (nudges / 2).tanh() * self.learned[scene].view(-1, 1, 1, 1)
