from dataclasses import replace

import numpy as np
import pytest
import torch

from world_model import load_world
from world_model.config import WorldConfig
from world_model.data import Clip, StoreWriter
from world_model.model.codec import FrameCodec
from world_model.pad import AIM, BUTTONS
from world_model.release.random import random_transformer
from world_model.runtime.optimizers import MuonAdam
from world_model.stepping.causal import CausalStepper
from world_model.stepping.interface import Start
from world_model.training.batches.clips import ClipBatch
from world_model.training.loop import OPTIMIZER
from world_model.training.presets import PRESETS
from world_model.training.settings import WorldSettings
from world_model.training.stages import objective
from world_model.training.stages.objective import Inputs, ObjectiveSettings, WorldObjective
from world_model.training.train import train

CLIPS, LENGTH, CHANNELS = 3, 10, 4  # longer than the window, so that the ring wraps


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(objective, "compute_dtype", lambda device: torch.float32)
    torch.manual_seed(0)
    shape = {"latent_channels": CHANNELS, "frames_per_latent": 1, "grid": (2, 2), "text_dim": None}
    shape |= {"outcomes": True, "null_action": True, "scenes": ("a", "b"), "keeps_past": True}
    return random_transformer(torch.device("cpu"), torch.float32, **PRESETS["tiny"].transformer, **shape)


def clips(blind):
    actions = 2 * torch.rand(CLIPS, LENGTH + 3, 10) - 1
    actions[..., BUTTONS] = (actions[..., BUTTONS] > 0).float()
    always = torch.ones(CLIPS, LENGTH, dtype=torch.bool)
    outcomes = torch.rand(CLIPS, LENGTH, 2).round()
    labels = (
        always,
        always & blind,
        outcomes,
        outcomes >= 0,
        torch.arange(CLIPS),
        torch.empty(CLIPS, 0, 0),
        torch.arange(CLIPS),
    )
    return ClipBatch(torch.randn(CLIPS, LENGTH + 2, CHANNELS, 4, 4), actions, actions > -2, *labels)


@pytest.mark.parametrize("blind", [False, True])
def test_rollouts_change_the_loss_only_where_the_player_was_blind(model, blind):
    batch = clips(blind)
    rolled, plain = (WorldObjective(model, ObjectiveSettings(0, share, 0, ((0, 1),)))(batch, 0) for share in (1, 0))
    assert [bool(torch.allclose(rolled[name], plain[name])) for name in plain] == [not blind] * 3


def test_frames_rolled_out_in_training_are_the_steppers(model, monkeypatch):
    batch, noise = clips(True), torch.randn(CLIPS, CHANNELS, LENGTH, 4, 4)
    latents = batch.latents.transpose(1, 2)
    real_past = latents[:, :, :-1].unfold(2, 2, 1).movedim(-1, 1).flatten(1, 2)
    inputs, scorer = (
        Inputs(batch, latents, batch.known, None, batch.keys),
        WorldObjective(model, ObjectiveSettings(0, 1, 0, ())),
    )
    pasts = scorer._roll_out(inputs, noise, real_past, batch.blind)

    stepper = CausalStepper(model, FrameCodec(CHANNELS), WorldConfig(10, (32, 32), (1.0,)), CLIPS, 1, None, False)
    stepper.reset(batch.keys >= 0, Start(None, latents[:, :, :2], batch.actions[:, :3], batch.scene), batch.keys)
    monkeypatch.setattr(stepper, "_draw_noise", iter(noise.split(1, 2)).__next__)
    stepped = torch.cat([stepper.step(batch.actions[:, 3 + t, None]).latents for t in range(LENGTH - 1)], 2)
    torch.testing.assert_close(pasts[:, CHANNELS:, 1:], stepped, atol=1e-3, rtol=1e-3)


def test_a_world_learns_death_from_the_picture_and_the_input_together(tmp_path):
    """Aiming kills the player, but only in the light."""
    rng = np.random.default_rng(0)
    with StoreWriter(tmp_path / "store") as writer:
        for index in range(40):
            lit, aims = rng.random((2, 12)) < 0.6
            length = 1 + int(np.argmax([*(lit & aims)[:-1], True]))
            frames, actions = np.zeros((12, 16, 16, 3), np.uint8), np.zeros((12, 10), np.float32)
            frames[lit], actions[aims, AIM] = 200, 1
            died = bool((lit & aims)[length - 1])
            writer.add(Clip(frames[:length], actions[:length], 10, str(index), split="train", terminated=died))
    settings = WorldSettings((tmp_path / "store",), tmp_path / "run", preset="moving", previews=0, device="cpu")
    world = load_world(train(replace(settings, steps=150, batch_size=8, learning_rate=0.015, action_dropout=0)))
    pictures = torch.tensor([0, 0, 200, 200], dtype=torch.uint8).view(4, 1, 1, 1, 1).expand(-1, -1, 16, 16, 3)
    actions, keys, stepper = torch.zeros(4, 1, 10), torch.arange(4), world.stepper(4)
    actions[1::2, :, AIM] = 1
    stepper.reset(keys >= 0, world.start_from(pictures), keys)
    torch.testing.assert_close(stepper.step(actions).death, torch.tensor([0.0, 0, 0, 1]), atol=0.2, rtol=0)


@pytest.mark.parametrize("shape", [(32, 48), (64, 32)])
def test_muon_agrees_with_pytorchs(shape):
    torch.manual_seed(0)
    first = torch.randn(shape)
    ours, theirs = (first.clone().requires_grad_() for _ in range(2))
    optimizers = (
        MuonAdam([ours], torch.tensor(0.02), OPTIMIZER),
        torch.optim.Muon([theirs], 0.02, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in torch.randn(4, *shape):
        for weight, optimizer in zip((ours, theirs), optimizers, strict=True):
            weight.grad = gradient.clone()
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - first).norm()  # PyTorch's iterates in bfloat16
