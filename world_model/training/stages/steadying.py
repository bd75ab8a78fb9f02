"""What a steadier learns: to bring long dreams to the game's frames under the same input, by as little as it can."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from world_model.model.steadier import Steadier, as_tokens
from world_model.model.transformer import PATCH
from world_model.training.batches.twins import TwinBatch
from world_model.training.stages.energy import energy_losses

SCENERY_WEIGHT, NUDGE_WEIGHT = 0.1, 2.0
SCENERY_NOISE = 0.5  # Under this much, no change that is too small to see can pass for another scene.


class SceneReader(nn.Module):
    """Tells from each patch alone which scene it shows."""

    def __init__(self, steadier: Steadier, width: int = 64) -> None:
        super().__init__()
        self.read = nn.Linear(steadier.config.latent_shape[0] * PATCH**2, width)
        self.place_embedding = nn.Parameter(0.3 * torch.randn(*steadier.place_embedding.shape[:2], width))
        scenes = 1 + len(steadier.config.scenes)
        self.logits = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, scenes))

    def forward(self, latents: Tensor, scene: Tensor) -> Tensor:
        """How unlike their scenes the latents are."""
        tokens = as_tokens(latents + SCENERY_NOISE * torch.randn_like(latents))
        logits = self.logits(self.read(tokens) + self.place_embedding)
        return F.cross_entropy(logits.float().mT, scene[:, None].expand(logits.shape[:2]))


class SteadyingObjective(nn.Module):
    def __init__(self, steadier: Steadier, object_channels: int) -> None:
        super().__init__()
        self.steadier, self.reader, self.object_channels = steadier, SceneReader(steadier), object_channels

    def forward(self, batch: TwinBatch, phase: float) -> dict[str, Tensor]:
        drawn, scenes = batch.drawn.flatten(0, 1), batch.scene.repeat_interleave(2)
        nudges = self.steadier(drawn, batch.last.flatten(0, 1), scenes)
        pairs, every = (drawn + nudges).view_as(batch.drawn), torch.ones_like(batch.scene)[:, None]
        # The reader learns from real frames alone.
        fixed = {name: weight.detach() for name, weight in self.reader.named_parameters()}
        return energy_losses(pairs[:, :, :, None], batch.truth[:, :, None], every, self.object_channels) | {
            "scenery": SCENERY_WEIGHT * functional_call(self.reader, fixed, (pairs.flatten(0, 1), scenes)),
            "nudge": NUDGE_WEIGHT * nudges.square().mean(),
            "reader": self.reader(batch.truth, batch.scene),
        }
