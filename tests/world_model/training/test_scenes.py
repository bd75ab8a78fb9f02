from dataclasses import replace

import gymnasium
import numpy as np
import torch

import scope_env  # noqa: F401
from world_model import load_world
from world_model.data import Clip, StoreWriter
from world_model.model.transformer import scene_numbers
from world_model.release.random import random_transformer
from world_model.training.presets import PRESETS
from world_model.training.settings import WorldSettings
from world_model.training.stages.adapt import extended
from world_model.training.train import train


def test_what_a_world_gains_changes_nothing_until_it_is_trained():
    shape = {"latent_channels": 4, "frames_per_latent": 1, "grid": (2, 2), "text_dim": None, "scenes": ("a", "b")}
    shape["null_action"] = True
    base = random_transformer(torch.device("cpu"), torch.float32, **PRESETS["tiny"].transformer, **shape)
    grown = extended(base, scenes=("a", "b", "c"), keeps_past=True)
    inputs = torch.randn(3, 4, 1, 4, 4), torch.ones(3, 1), None, torch.rand(3, 4, 4), torch.ones(3, 4, 6), None
    past = torch.randn(3, 8, 1, 4, 4)
    before, after = (
        model.predict(*inputs, past, None, scene_numbers(model.config, ["a", "b", "c"])).latents
        for model in (base, grown)
    )
    torch.testing.assert_close(after, before)
    assert not torch.allclose(before, base.predict(*inputs, past).latents)


def test_a_world_tells_apart_scenes_that_look_alike(tmp_path):
    clip = Clip(np.zeros((9, 16, 16, 3), np.uint8), np.zeros((9, 10), np.float32), 10, split="train")
    with StoreWriter(tmp_path / "store") as writer:
        for scene, pay in (("rich", 1), ("poor", 0)):
            writer.add(replace(clip, name=scene, scene=scene, rewards=np.full(9, pay, np.float32)))
    options = {"preset": "moving", "previews": 0, "device": "cpu", "steps": 50, "batch_size": 8, "learning_rate": 0.02}
    world = load_world(train(WorldSettings((tmp_path / "store",), tmp_path / "run", **options)))
    envs = gymnasium.make_vec("ScopeFPS-v0", 2, world=world, task=["rich", "poor"], expected_reward=True)
    envs.reset(seed=0)
    np.testing.assert_allclose(envs.step(np.zeros((2, 10), np.float32))[1], [1, 0], atol=0.25)
