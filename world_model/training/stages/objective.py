"""What the transformer learns from a batch of clips: flow matching, the one-pass energy score, reward and death."""

import copy
from dataclasses import dataclass
from enum import IntEnum, auto

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from world_model.model.block import split_outcomes
from world_model.model.transformer import PATCH, Prediction, ScopeTransformer
from world_model.pad import BUTTONS, STICKS
from world_model.rewards import Band, band_shares
from world_model.runtime import randomness
from world_model.runtime.devices import compute_dtype
from world_model.runtime.graphs import fused
from world_model.training.batches.clips import ClipBatch
from world_model.training.stages.energy import energy_losses
from world_model.training.stages.moving import moving_losses

PURE_NOISE_SHARE = 0.5  # Rare events are decided near pure noise, and only there are outcomes learned.
PAST_NOISE = 0.2  # The most that is added to preceding latents, so that the model mends errors and does not copy them.
CLIP_NOISE_SHIFT = 5.0  # The release's, for bidirectional models.
OBJECT_WEIGHT = 2.0  # Of the latent's object channels against the others, in flow matching.


class Stream(IntEnum):
    """The labels of a clip's random streams."""

    DROPOUT = auto()
    ROLLOUT = auto()
    PAST_LEVEL = auto()
    PAST_NOISE = auto()
    SIGMA = auto()
    NOISE = auto()


@dataclass(frozen=True)
class ObjectiveSettings:
    one_pass_from: float  # the share of the run after which the energy score takes over; 1 for never
    rollout_share: float
    action_dropout: float
    reward_bands: tuple[Band, ...]
    object_channels: int = 0  # how many of the latent's first channels map the objects


@dataclass
class Inputs:
    """A batch as the model takes it. With two draws, rows 2i and 2i + 1 are the same clip under different noise."""

    clips: ClipBatch
    latents: Tensor  # (batch, channels, context + length, h, w)
    known: Tensor | None
    text: Tensor | None
    keys: Tensor  # differ between the draws of a clip, where `clips.keys` do not


class WorldObjective(nn.Module):
    def __init__(self, model: ScopeTransformer, settings: ObjectiveSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self._dreamers: list[ScopeTransformer] = []  # In a list, so that it stays out of the parameters.
        self._energy_losses, self._draw_normal = energy_losses, randomness.normal

    def compile_parts(self) -> None:
        """Call this once the model is on its device."""
        self.model.compile_blocks()
        self._energy_losses = fused(energy_losses, self.model.device)
        self._draw_normal = fused(randomness.normal, self.model.device)

    def forward(self, batch: ClipBatch, phase: float) -> dict[str, Tensor]:
        one_pass = phase >= self.settings.one_pass_from
        draws = 2 if one_pass and self.model.mover is None else 1
        clips = ClipBatch(*(part[:, None].expand(-1, draws, *part.shape[1:]).flatten(0, 1) for part in batch))
        keys = randomness.derive(clips.keys, -2 - torch.arange(len(clips.keys), device=clips.keys.device) % draws)
        kept = _uniform(clips.keys, Stream.DROPOUT, 1, 1) >= self.settings.action_dropout
        known = clips.known & kept if self.model.config.null_action else None
        text = None if self.model.config.text_dim is None else clips.text
        inputs = Inputs(clips, clips.latents.transpose(1, 2).float(), known, text, keys)
        if self.model.config.causal_window is None:
            return self._clip_flow(inputs)
        if self.model.mover is not None:
            return self._moving(inputs)
        return self._energy(inputs) if one_pass else self._frame_flow(inputs)

    def _moving(self, inputs: Inputs) -> dict[str, Tensor]:
        latents, has_target = inputs.clips.latents.float(), inputs.clips.has_target
        past, truth = torch.cat([latents[:, :-2], latents[:, 1:-1]], 2).transpose(1, 2), latents[:, 2:]
        _, logits, drawing = self._predict(inputs, truth.transpose(1, 2), torch.ones_like(has_target).float(), past)
        assert drawing is not None and self.model.mover is not None
        losses = moving_losses(self.model.mover, drawing, latents[:, 1:], has_target)
        return losses | self._outcomes(inputs, logits, torch.ones_like(has_target))

    def _clip_flow(self, inputs: Inputs) -> dict[str, Tensor]:
        """The release's recipe: one noise level for the clip, whose first frame stays clean."""
        share = _uniform(inputs.keys, Stream.SIGMA, 1)
        sigma = CLIP_NOISE_SHIFT * share / (1 + (CLIP_NOISE_SHIFT - 1) * share)
        has_target = F.pad(inputs.clips.has_target, (1, 0))
        sigmas = F.pad(sigma.expand_as(inputs.clips.has_target), (1, 0))
        error, _ = self._flow_error(inputs, inputs.latents, sigmas, None)
        return {"flow": (error.mean((1, 3, 4)) * has_target)[:, 1:].mean()}

    def _frame_flow(self, inputs: Inputs) -> dict[str, Tensor]:
        """Each frame has its own noise level, and sees the clean ones before it."""
        context, has_target = self.model.config.past_latents, inputs.clips.has_target
        share = _uniform(inputs.keys, Stream.SIGMA, has_target.shape[1])
        sigmas = (0.1 + 0.9 * share / (1 - PURE_NOISE_SHARE)).clamp(max=1)
        error, logits = self._flow_error(inputs, inputs.latents[:, :, context:], sigmas, self._real_past(inputs))
        by_channel, split = (error.mean((3, 4)) * has_target[:, None]).mean((0, 2)), self.settings.object_channels
        losses = {"flow": by_channel[split:].sum() / len(by_channel)}
        if split:
            losses["flow_objects"] = OBJECT_WEIGHT * by_channel[:split].sum() / len(by_channel)
        return losses | self._outcomes(inputs, logits, sigmas == 1)

    def _flow_error(
        self, inputs: Inputs, clean: Tensor, sigmas: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The squared error of each latent value, and the outcome logits."""
        noise, sigma = self._normal(inputs.keys, Stream.NOISE, clean), sigmas[:, None, :, None, None]
        output, logits, _ = self._predict(inputs, clean.lerp(noise, sigma), sigmas, past)
        if self.model.config.prediction == "clean":
            error = (output.float() - clean) / sigma.clamp(min=0.4)
        else:
            error = output.float() - (noise - clean)
        return error.square(), logits

    def _energy(self, inputs: Inputs) -> dict[str, Tensor]:
        clips, truth = inputs.clips, inputs.latents[:, :, self.model.config.past_latents :]
        noise = self._normal(inputs.keys, Stream.NOISE, truth)
        # A sighted player's input betrays the real frame. A dream scored under it would learn that firing makes an
        # enemy appear, so dreams continue from their own frames only while the player is blind.
        dreamed = clips.blind & (_uniform(clips.keys, Stream.ROLLOUT, 1) < self.settings.rollout_share)
        dreamed[:, 0].fill_(False)
        past = self._real_past(inputs)
        if self.settings.rollout_share:
            past = self._roll_out(inputs, noise, past, dreamed)
        output, logits, _ = self._predict(inputs, noise, torch.ones_like(dreamed, dtype=torch.float32), past)
        samples = self._sample(output, noise).unflatten(0, (-1, 2))
        losses = self._energy_losses(samples, truth[::2], clips.has_target[::2], self.settings.object_channels)
        # The real outcome says nothing of a frame that the model made up.
        return losses | self._outcomes(inputs, logits, ~dreamed)

    @torch.no_grad()
    def _roll_out(self, inputs: Inputs, noise: Tensor, real_past: Tensor, dreamed: Tensor) -> Tensor:
        """The past of each frame when the `dreamed` ones follow from the model's own samples."""
        dreamer, config = self._dreamer(), self.model.config
        batch, channels, length, height, width = noise.shape
        cache = dreamer.new_cache(batch, height * width // PATCH**2, dreamer.dtype)
        timesteps = torch.full((batch, 1), 1000.0, device=noise.device)
        pasts = [real_past[:, :, 0].contiguous()]
        with torch.autocast(noise.device.type, enabled=False):
            for t in range(length - 1):
                rows = slice(t * config.frames_per_latent, t * config.frames_per_latent + dreamer.action_rows)
                actions, frame = inputs.clips.actions[:, rows].float(), noise[:, :, t : t + 1]
                known = None if inputs.known is None else inputs.known[:, rows]
                pad = actions[..., STICKS], actions[..., BUTTONS], known
                context = pasts[-1][:, :, None], cache, inputs.clips.scene
                output = dreamer.predict(frame, timesteps, inputs.text, *pad, *context).latents
                cache.age.add_(1)
                own = torch.cat([pasts[-1][:, channels:], self._sample(output, frame)[:, :, 0]], 1)
                pasts.append(own.where(dreamed[:, t + 1].view(-1, 1, 1, 1), real_past[:, :, t + 1]).contiguous())
        return torch.stack(pasts, 2)

    def _dreamer(self) -> ScopeTransformer:
        """The model's present weights in the precision that it will be played in, cast once and not at every frame."""
        if not self._dreamers:
            dreamer = copy.deepcopy(self.model).requires_grad_(False).type(compute_dtype(self.model.device))
            dreamer.compile_blocks()
            self._dreamers.append(dreamer)
        torch._foreach_copy_(list(self._dreamers[0].parameters()), list(self.model.parameters()))
        return self._dreamers[0]

    def _normal(self, keys: Tensor, stream: Stream, like: Tensor) -> Tensor:
        return self._draw_normal(randomness.derive(keys, int(stream)), *like.shape[1:])

    def _sample(self, output: Tensor, noise: Tensor) -> Tensor:
        return output.float() if self.model.config.prediction == "clean" else noise - output

    def _real_past(self, inputs: Inputs) -> Tensor:
        """(batch, context * channels, length, h, w). Both draws of a clip see the same noise in it."""
        earlier, keys = inputs.latents[:, :, :-1], inputs.clips.keys
        level = PAST_NOISE * (2 * _uniform(keys, Stream.PAST_LEVEL, 1, 1, 1, 1) - 1).clamp(min=0)
        earlier = earlier + level * self._normal(keys, Stream.PAST_NOISE, earlier)
        return earlier.unfold(2, self.model.config.past_latents, 1).movedim(-1, 1).flatten(1, 2)

    def _predict(self, inputs: Inputs, noisy: Tensor, sigmas: Tensor, past: Tensor | None) -> Prediction:
        actions = inputs.clips.actions.float()  # Cached as float16, which autocast to bfloat16 does not take.
        sticks, buttons = actions[..., STICKS], actions[..., BUTTONS]
        return self.model.predict(
            noisy, 1000 * sigmas, inputs.text, sticks, buttons, inputs.known, past, None, inputs.clips.scene
        )

    def _outcomes(self, inputs: Inputs, logits: Tensor | None, eligible: Tensor) -> dict[str, Tensor]:
        if logits is None:
            return {}
        reward, death = inputs.clips.outcomes.unbind(-1)
        paid, dies = (inputs.clips.has_outcome & eligible[..., None]).float().unbind(-1)
        reward_logits, death_logits = split_outcomes(logits.float())
        bands = self.settings.reward_bands or ((0, 1),)
        shares = band_shares(reward, bands)
        return {
            "reward": F.binary_cross_entropy_with_logits(reward_logits[..., : len(bands)], shares, paid[..., None])
            * len(bands),
            "death": F.binary_cross_entropy_with_logits(death_logits, death, dies),
        }


def _uniform(keys: Tensor, stream: Stream, *shape: int) -> Tensor:
    return randomness.uniform(randomness.derive(keys, int(stream)), *shape)
