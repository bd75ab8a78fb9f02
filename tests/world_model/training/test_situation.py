from dataclasses import replace

import gymnasium
import numpy as np
import torch

import scope_env  # noqa: F401
from world_model import load_world
from world_model.data import Clip, StoreWriter
from world_model.model.situation import RECAP, recapped, recaps_of, situations
from world_model.release.random import random_transformer
from world_model.training.batches import corpus
from world_model.training.batches.rare_colours import rare_colours
from world_model.training.presets import PRESETS
from world_model.training.settings import WorldSettings
from world_model.training.stages.adapt import extended
from world_model.training.stages.objective import _on_average
from world_model.training.train import train

BANDS = ((0.0, 2.0),)


def test_the_recaps_of_footage_are_those_that_a_dream_keeps_step_by_step():
    rng, lengths = np.random.default_rng(0), (1, 70, 2, 300)
    ages = np.concatenate([*map(np.arange, lengths)])
    actions, rewards = rng.uniform(-1, 1, (len(ages), 10)).astype("f4"), rng.integers(3, size=len(ages)).astype("f4")
    stepped, recap = [], torch.zeros(1, RECAP)
    for age, action, reward in zip(ages, torch.tensor(actions), torch.tensor(rewards), strict=True):
        stepped.append(recap := recap * bool(age))
        recap = recapped(recap, action[None], reward[None], BANDS)
    torch.testing.assert_close(recaps_of(actions, rewards, ages, BANDS), torch.cat(stepped))


def test_what_a_world_gains_changes_nothing_until_it_is_trained():
    shape = {"latent_channels": 4, "frames_per_latent": 1, "grid": (2, 2), "text_dim": None, "scenes": ("a", "b")}
    shape["null_action"] = True
    base = random_transformer(torch.device("cpu"), torch.float32, **PRESETS["tiny"].transformer, **shape)
    grown = extended(base, scenes=("c", "b", "a"), recaps=True, keeps_past=True)
    inputs = torch.randn(3, 4, 1, 4, 4), torch.ones(3, 1), None, torch.rand(3, 4, 4), torch.ones(3, 4, 6), None
    past, recaps = torch.randn(3, 8, 1, 4, 4), torch.rand(3, RECAP)
    before, after = (
        model.predict(*inputs, past, None, situations(model.config, recaps, ["a", "b", "c"])).latents
        for model in (base, grown)
    )
    torch.testing.assert_close(after, before)
    assert not torch.allclose(before, base.predict(*inputs, past).latents)


def test_a_world_tells_alike_scenes_apart_and_remembers_beyond_its_window(tmp_path, monkeypatch):
    """The picture never changes. One scene pays from its 20th step on, and the other never."""
    monkeypatch.setattr(corpus, "PLENTY_OF_FRAMES", 0)
    clip = Clip(np.zeros((40, 16, 16, 3), np.uint8), np.zeros((40, 10), np.float32), 10, split="train")
    with StoreWriter(tmp_path / "store") as writer:
        for scene, pay in (("rich", 1), ("poor", 0)):
            writer.add(replace(clip, name=scene, scene=scene, rewards=np.float32(pay) * (np.arange(40) >= 20)))
    options = {"preset": "moving", "previews": 0, "device": "cpu", "steps": 120, "batch_size": 8, "learning_rate": 0.02}
    world = load_world(train(WorldSettings((tmp_path / "store",), tmp_path / "run", **options)))
    envs = gymnasium.make_vec("ScopeFPS-v0", 2, world=world, task=["rich", "poor"], expected_reward=True)
    envs.reset(seed=0)
    rich, poor = np.stack([envs.step(np.zeros((2, 10), np.float32))[1] for _ in range(36)], 1)
    assert max(poor.max(), rich[:10].max()) < 0.3 and rich[30:].min() > 0.7


def test_dreamed_steps_teach_the_right_mean_and_leave_the_head_free_to_look():
    """Half of all dreams show a sure hit, and the game pays half of the time."""
    seen, real = torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 3).split([2, 1], 1)
    real, dreamed = real.expand(-1, 2).reshape(-1, 1, 1), torch.ones(16, 1, 1, dtype=torch.bool)
    for sureness, pushed in ((1.0, 0.0), (0.5, -0.25)):
        chances = sureness * seen.reshape(-1, 1, 1)
        gradients = chances - _on_average(chances, real, dreamed)[0]
        assert [float(gradients[seen.flatten() == shown].mean()) for shown in (0, 1)] == [pushed] * 2


def test_rare_colours_find_an_object_and_not_a_hud_or_a_flash():
    rng = np.random.default_rng(0)
    frames, objects = rng.integers(90, 102, (200, 64, 64, 3), np.uint8), np.zeros((200, 64, 64), bool)
    frames[:, 60:, :4] = (0, 200, 0)
    for index, (row, column) in enumerate(rng.integers(50, size=(200, 2))):
        objects[index, row : row + 3, column : column + 3] = index > 0
    frames[objects], frames[0, :60] = (250, 200, 40), (200, 40, 40)
    assert (rare_colours(torch.from_numpy(frames)).numpy() == objects).all()
