"""Steps a causal world: one latent frame a step, on a ring cache."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from world_model.config import WorldConfig
from world_model.model.block import split_outcomes
from world_model.model.codec import Codec, decode_last, latent_shape
from world_model.model.transformer import Prediction, ScopeTransformer
from world_model.pad import BUTTONS, CONTROLS, STICKS
from world_model.rewards import expected_reward
from world_model.runtime import randomness
from world_model.runtime.errors import InputError
from world_model.runtime.graphs import fused
from world_model.runtime.memory import require_room
from world_model.stepping.interface import Start, Transition, where_rows


def by_channel(latents: Tensor) -> Tensor:
    """The `past` of one frame: (batch, channels, context, h, w) -> (batch, context * channels, 1, h, w)."""
    return latents.transpose(1, 2).flatten(1, 2)[:, :, None]


class CausalStepper:
    """A `Stepper`. With `guidance` other than 1, each row has a shadow that sees only the null action."""

    capturable = True

    def __init__(
        self,
        model: ScopeTransformer,
        codec: Codec,
        meaning: WorldConfig,
        batch_size: int,
        guidance: float,
        text: Tensor | None,
        decodes: bool = True,
        steadier: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        self.model, self.meaning, self.guidance = model, meaning, guidance
        config, device, dtype = model.config, model.device, model.dtype
        if guidance != 1 and not config.null_action:
            raise InputError("Action guidance needs a world that was trained with action dropout")
        self.frames_per_step = config.frames_per_latent
        self.copies = 1 if guidance == 1 else 2
        self.latent_shape = channels, height, width = latent_shape(codec, meaning.frame_size)
        model_rows = self.copies * batch_size
        pixels = math.prod(meaning.frame_size)
        places = pixels // codec.token**2
        # The ring, and roughly what a pass and the decoder hold at their peaks.
        token_values = 2 * config.num_layers * config.causal_window + 24
        bytes_per_row = dtype.itemsize * (self.copies * places * config.dim * token_values + 32 * pixels)
        require_room(batch_size, bytes_per_row, meaning.frame_size, device)

        self.latents = torch.zeros(batch_size, channels, config.past_latents, height, width, dtype=dtype, device=device)
        self.actions = torch.zeros(batch_size, self.model.action_rows, len(CONTROLS), device=device)
        self.keys = torch.zeros(batch_size, dtype=torch.int64, device=device)
        self.scene = torch.zeros_like(self.keys)
        self.cache = self.model.new_cache(model_rows, places, dtype)
        self.text = None if text is None else text.expand(model_rows, -1, -1)
        self.known = None
        if config.null_action:
            # A control that the footage never labelled was only ever seen as the null action.
            labelled = torch.tensor([name in meaning.controls for name in CONTROLS], device=device)
            self.known = labelled.repeat(model_rows, self.model.action_rows, 1)
            self.known[batch_size:] = False

        self.model.compile_blocks()
        self._draw_noise = fused(self._draw_noise, device)  # type: ignore[method-assign]
        self._nudge = steadier and fused(steadier, device)
        self._decode = fused(partial(decode_last, codec), device) if decodes else _no_frames

    def reset(self, rows: Tensor, start: Start, keys: Tensor) -> None:
        self.latents.copy_(where_rows(rows, start.latents, self.latents))
        recent = self.actions[:, self.frames_per_step :]
        recent.copy_(where_rows(rows, start.actions, recent))
        self.scene.copy_(where_rows(rows, start.scene, self.scene))
        self.keys.copy_(where_rows(rows, keys, self.keys))
        self.cache.age.masked_fill_(rows.repeat(self.copies), 0)

    def state(self) -> dict[str, Tensor]:
        rings = [ring.movedim(1, 0) for block in self.cache.blocks if block is not None for ring in block]
        cached = (tensor.unflatten(0, (self.copies, -1)).transpose(0, 1) for tensor in (self.cache.age, *rings))
        own = {"latents": self.latents, "actions": self.actions, "scene": self.scene, "keys": self.keys}
        return own | {f"cache {index}": tensor for index, tensor in enumerate(cached)}

    @torch.no_grad()
    def step(self, actions: Tensor) -> Transition:
        self.actions.copy_(self._recent(actions))
        latent, outcomes, _ = self._denoise(self._draw_noise(), self.actions)
        self.cache.age.add_(1)
        history = torch.cat([self.latents, latent.to(self.latents.dtype)], 2)
        self.latents.copy_(history[:, :, 1:])
        return Transition(self._decode(history), latent, *self._read(outcomes))

    @torch.no_grad()
    def other_draw(self, actions: Tensor) -> Tensor:
        """The latents of the next step under other noise. That step then overwrites what this leaves in the cache."""
        noise = randomness.normal(randomness.derive(self.keys, 1), *self.latent_shape)[:, :, None]
        return self._denoise(noise, self._recent(actions)).latents

    def _recent(self, actions: Tensor) -> Tensor:
        return torch.cat([self.actions[:, self.frames_per_step :], actions], 1)

    def _draw_noise(self) -> Tensor:
        self.keys.copy_(randomness.derive(self.keys, 0))
        if self.model.mover is not None:  # It reads no noise, which would be a tenth of its step.
            return self.latents[:, :, -1:].float()
        return randomness.normal(self.keys, *self.latent_shape)[:, :, None]

    def _denoise(self, latent: Tensor, recent: Tensor) -> Prediction:
        """Euler steps from pure noise. Every pass writes the same cache slot, so the last one is remembered."""
        outcomes = None
        for sigma, next_sigma in pairwise((*self.meaning.sigmas, 0.0)):
            output, logits, _ = self._predict(latent, recent, sigma)
            # Only the pass at pure noise has seen nothing but the past and the action, as the head did in training.
            outcomes = logits if outcomes is None else outcomes
            if self.model.config.prediction == "clean":
                latent = output.lerp(latent, next_sigma / sigma)
            else:
                latent = latent + (next_sigma - sigma) * output
        if self._nudge is not None:
            latent = latent + self._nudge(latent[:, :, 0], self.latents[:, :, -1], self.scene)[:, :, None]
        return Prediction(latent, outcomes)

    def _predict(self, latent: Tensor, recent: Tensor, sigma: float) -> Prediction:
        inputs = latent, recent, by_channel(self.latents), self.scene
        noisy, actions, past, scene = inputs if self.copies == 1 else (torch.cat([x, x]) for x in inputs)
        timesteps = torch.full((len(noisy), 1), 1000 * sigma, device=noisy.device)
        sticks, buttons = actions[..., STICKS], actions[..., BUTTONS]
        # On a CPU, a small batch spends half its time dispatching, which inference mode trims.
        with torch.inference_mode() if noisy.device.type == "cpu" else nullcontext():
            prediction = self.model.predict(
                noisy, timesteps, self.text, sticks, buttons, self.known, past, self.cache, scene
            )
        output, logits = prediction.latents.to(torch.float32, copy=True), prediction.outcomes
        if self.copies == 2:
            acted, null = output.chunk(2)
            output = null.lerp(acted, self.guidance)
        return Prediction(output, None if logits is None else logits[: len(latent), 0])

    def _read(self, logits: Tensor | None) -> tuple[Tensor, Tensor]:
        config = self.meaning
        reward, death = torch.zeros(2, len(self.keys), device=self.keys.device)
        if logits is not None:
            shares, chance = split_outcomes(logits.float().sigmoid())
            reward = expected_reward(shares, config.bands) if config.bands else reward
            death = chance if config.has_endings else death
        return reward, death


def _no_frames(latents: Tensor) -> Tensor:
    return latents.new_empty(len(latents), 0, 0, 0, 3, dtype=torch.uint8)
