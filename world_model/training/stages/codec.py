"""Training the frame codec: first to be exact, then its decoder alone to paint texture."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from world_model.model.codec import FrameCodec
from world_model.runtime import randomness
from world_model.runtime.graphs import fused
from world_model.training.batches.frame_pool import FrameBatch, FramePool
from world_model.training.loop import Stage

# The decoder and the object head learn to ignore this much error, which the transformer will make.
LATENT_NOISE = 0.25
ADVERSARIAL_WEIGHT = 0.04
TEXTURE_SHARE = 0.3  # of the codec's steps and time


def codec_stages(codec: FrameCodec, pool: FramePool, steps: int, seconds: float | None) -> list[Stage]:
    def stage(name: str, objective: nn.Module, learning_rate: float, share: float) -> Stage:
        objective.to(pool.keys.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        objective.forward = fused(objective.forward, pool.keys.device)  # type: ignore[method-assign]
        length = max(1, round(share * steps)), seconds and share * seconds
        return Stage(name, objective, objective, pool.batch, pool.batch_size, learning_rate, *length)

    return [
        stage("codec", CodecObjective(codec), 4e-3, 1 - TEXTURE_SHARE),
        stage("texture", TextureObjective(codec), 1.5e-3, TEXTURE_SHARE),
    ]


class CodecObjective(nn.Module):
    def __init__(self, codec: FrameCodec) -> None:
        super().__init__()
        self.codec = codec

    def forward(self, batch: FrameBatch, phase: float) -> dict[str, Tensor]:
        pixels, masks = self.codec.to_pixels(batch.frames), batch.masks[:, None].float()
        exact, weight = self.codec.encoder(pixels), _importance(masks)
        latents = _noisy(exact, batch.keys)
        error = self.codec.paint(latents).float() - pixels
        losses = {
            "pixels": _pixel_loss(error, weight),
            "edges": (error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()) / 2,
        }
        if self.codec.object_head is not None:
            logits, labelled = self.codec.objects(latents[:, :, None]).float(), batch.has_mask.view(-1, 1, 1, 1)
            losses["objects"] = 0.5 * F.binary_cross_entropy_with_logits(logits, masks, weight * labelled)
            misplaced = (exact[:, : self.codec.object_channels].float() - _object_map(masks)).square()
            losses["object_map"] = 0.5 * (misplaced * labelled).mean()
        return losses


class TextureObjective(nn.Module):
    """Bricks are finer than a latent can hold, so an exact decoder leaves walls smooth. A critic makes it paint them.

    The encoder takes no part: it would start to encode the texture's noise, which no model of motion can predict.
    """

    def __init__(self, codec: FrameCodec) -> None:
        super().__init__()
        self.codec = codec
        self.critic = nn.Sequential(
            nn.Conv2d(6, 32, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(32, 64, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(64, 64, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(64, 1, 3, 1, 1),
        )

    def forward(self, batch: FrameBatch, phase: float) -> dict[str, Tensor]:
        pixels = self.codec.to_pixels(batch.frames)
        with torch.no_grad():
            latents = _noisy(self.codec.encoder(pixels), batch.keys)
        painted = self.codec.paint(latents).float()
        real, fake = (torch.cat([x, 8 * (x - F.avg_pool2d(x, 3, 1, 1))], 1) for x in (pixels, painted))
        # One backward pass trains both players, since each loss reaches only its own player's weights.
        fixed = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        convincing = functional_call(self.critic, fixed, (fake,)).float()
        on_real, on_fake = self.critic(torch.cat([real, fake.detach()])).float().chunk(2)
        return {
            "pixels": _pixel_loss(painted - pixels, _importance(batch.masks[:, None].float())),
            "adversarial": ADVERSARIAL_WEIGHT * (convincing - 1).square().mean(),
            "critic": 0.1 * ((on_real - 1).square().mean() + on_fake.square().mean()),
        }


def _noisy(latents: Tensor, keys: Tensor) -> Tensor:
    level = LATENT_NOISE * randomness.uniform(randomness.derive(keys, 1), 1, 1, 1).sqrt()
    return latents + level * randomness.normal(keys, *latents.shape[1:])


def _pixel_loss(error: Tensor, weight: Tensor) -> Tensor:
    return (weight * (error.abs() + 2 * error.square())).mean()


def _importance(masks: Tensor) -> Tensor:
    """A distant enemy is a dozen pixels, and matters more than a wall. So it and its surroundings weigh more."""
    crowding = F.avg_pool2d(F.avg_pool2d(masks, 5, 1, 2), 5, 1, 2)
    return 1 + 8 * F.max_pool2d(masks, 3, 1, 1) * (1.15 - crowding)


def _object_map(masks: Tensor) -> Tensor:
    """What the object channels should hold: (n, 1, H, W) -> (n, 4, H / 8, W / 8), with zero mean and unit variance."""
    # Blurred first, so that a move of one pixel shows. Saturated, so that a far enemy is almost as bright as any.
    cover = F.pixel_unshuffle((2 * F.avg_pool2d(F.avg_pool2d(masks, 5, 1, 2), 4)).tanh(), 2)
    variance, mean = torch.var_mean(cover, (0, 2, 3), keepdim=True)
    return (cover - mean) / (variance + 1e-4).sqrt()
