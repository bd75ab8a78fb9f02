"""What the dream adds to `learn.py`'s studied policy: PPO in its world, and there with the picture held still."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor

from agents.learning.stages import STUDIED_FILE, dream_training
from agents.policy import PolicyPlayer
from agents.training import train
from agents.training.folder import RESULT_FILE
from world_model.model.transformer import Prediction
from world_model.stepping.causal import CausalStepper

TRUST = 0.9  # that of a good world, whatever the verdict was


def trained_controls(learned: Path, steps: int) -> Iterator[tuple[str, PolicyPlayer]]:
    denoise = CausalStepper._denoise

    def held_still(stepper: CausalStepper, noise: Tensor, recent: Tensor) -> Prediction:
        return denoise(stepper, noise, recent)._replace(latents=stepper.latents[:, :, -1:].float())

    yield "studied", PolicyPlayer(learned / STUDIED_FILE)
    for name, dreaming in (("dreamed", denoise), ("still", held_still)):
        if not ((out := learned / f"control-{name}") / RESULT_FILE).exists():
            settings = dream_training(learned, out, TRUST, steps)
            with patch.object(CausalStepper, "_denoise", dreaming), torch.compiler.set_stance("force_eager"):
                train(replace(settings, resume=out.exists()))
        yield name, PolicyPlayer(out)
