"""Sampling a whole clip from a bidirectional world, as the SCOPE release does it, with Action-CFG added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from world_model.model.transformer import ScopeTransformer
from world_model.pad import BUTTONS, CONTROLS, STICKS

SHIFT = 5.0

# Wan's list of faults to steer away from: overexposure, stillness, subtitles, deformed limbs and so on.
NEGATIVE_PROMPT = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，"  # noqa: RUF001
    "最差质量，低质量，JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，"  # noqa: RUF001
    "画得不好的脸部，畸形的，毁容的，形态畸形的肢体，手指融合，"  # noqa: RUF001
    "静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"  # noqa: RUF001
)


def shifted_sigmas(steps: int) -> tuple[float, ...]:
    """The release's noise levels: evenly spaced from 1, then bent towards the noisy end."""
    even = 1 - torch.arange(steps) / steps
    return tuple((SHIFT * even / (1 + (SHIFT - 1) * even)).tolist())


@dataclass(frozen=True)
class ClipDenoiser:
    """Euler steps from noise to a clip whose first latent frame is given.

    Attributes:
        text, negative_text: embedded prompts, (1, words, text_dim).
        text_guidance, action_guidance: a scale of 1 turns that guidance off, and saves a model call a step.
        controls: those that the model learned. The null action stands in for the rest.
    """

    model: ScopeTransformer
    sigmas: Sequence[float]
    text: Tensor | None = None
    negative_text: Tensor | None = None
    text_guidance: float = 1.0
    action_guidance: float = 1.0
    controls: Sequence[str] = CONTROLS

    @torch.no_grad()
    def sample(
        self, noise: Tensor, first_latent: Tensor, actions: Tensor, on_step: Callable[[Tensor], object] | None = None
    ) -> Tensor:
        """The clean float32 latents of a clip, in the shape of `noise`.

        Args:
            noise: (batch, channels, frames, h, w).
            first_latent: (batch, channels, 1, h, w).
            actions: (batch, rows, 10), a row for each video frame. The last frame needs none.
            on_step: is given the latents after each step.
        """
        latents = torch.cat([first_latent.float(), noise[:, :, 1:].float()], 2)
        known = None
        if self.model.config.null_action:
            known = torch.tensor([name in self.controls for name in CONTROLS], device=noise.device).expand_as(actions)
        for sigma, next_sigma in pairwise((*self.sigmas, 0.0)):
            velocity = self._guided_output(latents, sigma, actions, known)
            if self.model.config.prediction == "clean":
                velocity = (latents - velocity) / sigma
            velocity[:, :, 0] = 0
            latents = latents + (next_sigma - sigma) * velocity
            if on_step is not None:
                on_step(latents)
        return latents

    def _guided_output(self, latents: Tensor, sigma: float, actions: Tensor, known: Tensor | None) -> Tensor:
        """The passes run one after another: a clip fills a GPU, so batching them would only take more memory."""
        # In bfloat16 this rounds the timestep, as the release does.
        timesteps = latents.new_full((len(latents), latents.shape[2]), 1000 * sigma, dtype=self.model.dtype)
        timesteps[:, 0] = 0
        pad = {"sticks": actions[..., STICKS], "buttons": actions[..., BUTTONS], "known": known}

        def output(text: Tensor | None, **pad: Tensor | None) -> Tensor:
            text = None if text is None else text.expand(len(latents), -1, -1)
            return self.model(latents, timesteps, text, **pad).float()

        guided = conditioned = output(self.text, **pad)
        if self.text_guidance != 1:
            guided = guided + (self.text_guidance - 1) * (conditioned - output(self.negative_text, **pad))
        if self.action_guidance != 1:
            # The release has no learned null action. Its nearest thing is to skip the action modules.
            null = {} if known is None else pad | {"known": torch.zeros_like(known)}
            guided = guided + (self.action_guidance - 1) * (conditioned - output(self.text, **null))
        return guided
