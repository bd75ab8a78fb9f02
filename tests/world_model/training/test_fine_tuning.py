import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import scope_env  # noqa: F401
from tests.tiny_release import write_captioned_store, write_release, write_wan
from world_model import load_world
from world_model.model import prompts as text
from world_model.rollout import reconfigured
from world_model.training.batches import captions
from world_model.training.parallel import Ranks
from world_model.training.presets import preset_of_width
from world_model.training.settings import WorldSettings
from world_model.training.stages.adapt import load_base
from world_model.training.stages.origin import open_base
from world_model.training.train import train

pytest.importorskip("ftfy")
pytest.importorskip("peft")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine_tuning")
    write_release(folder / "release")
    write_wan(folder / "wan")
    write_captioned_store(folder / "store")
    return folder


@pytest.fixture
def settings(shared, tmp_path):
    short = {"steps": 3, "batch_size": 2, "clip_length": 2, "previews": 0, "learning_rate": 0.03}
    return WorldSettings((shared / "store",), tmp_path / "run", cache=shared / "cache", device="cpu", **short)


def trained_and_played(settings):
    """The trained world, after an env of it has taken a step."""
    world = load_world(train(settings), dtype=torch.float32)
    env = gymnasium.make("ScopeFPS-v0", world=reconfigured(world, (32, 32), steps=2))
    before, _ = env.reset(seed=0)
    after, *_ = env.step(np.eye(10, dtype=np.float32)[2])
    assert after in env.observation_space and not np.array_equal(before, after)
    return world


def changed(world, base):
    """The names of the base's weights that training moved by more than rounding to bfloat16 does."""
    now = world.transformer.state_dict()
    before = load_base(base, torch.float32).transformer.state_dict()
    return {name for name, was in before.items() if not torch.allclose(now[name], was, rtol=2**-7, atol=1e-6)}


def test_the_release_in_full(shared, settings):
    world = trained_and_played(replace(settings, init=str(shared / "release"), checkpoint_activations=True))
    assert {"patch_embedding.weight", "text_embedding.0.weight"} <= changed(world, shared / "release")
    config = world.config
    assert (config.clip_frames, config.text_guidance, len(config.sigmas), config.reward_range) == (9, 5, 30, None)
    assert next(iter(world.prompts)) == "a town"
    assert world.text("an unseen prompt").shape == (1, 512, 16)


def test_the_release_with_lora(shared, settings):
    world = trained_and_played(replace(settings, init=str(shared / "release"), tune="lora", clip_length=20))
    moved = changed(world, shared / "release")
    assert len(moved) == 2 * 14 and all(name.endswith(".weight") for name in moved)
    assert world.config.clip_frames == 13  # All that the clips of 14 frames hold.


def test_the_release_made_causal_streams_and_learns_rewards(shared, settings):
    world = trained_and_played(replace(settings, init=str(shared / "release"), causal=True, tune="lora", previews=1))
    assert world.stepper(1).frames_per_step == 4
    assert world.config.reward_range is not None
    assert world.transformer.past_embedding.weight.any()


def test_a_frozen_wan_backbone_with_new_action_modules(shared, settings):
    world = trained_and_played(replace(settings, init=str(shared / "wan"), tune="actions"))
    assert all(".action_attn." in name for name in changed(world, shared / "wan"))
    assert all(block.action_attn.mouse_attn.o.weight.any() for block in world.transformer.blocks)


def test_a_new_world_with_a_borrowed_vae_runs_without_its_text_encoder(shared, settings, tmp_path):
    wan = str(shutil.copytree(shared / "wan", tmp_path / "wan"))
    folder = train(replace(settings, preset="tiny", codec=wan, text_encoder=wan))
    shutil.rmtree(wan)
    envs = gymnasium.make_vec("ScopeFPS-v0", 2, world=folder)
    envs.reset(seed=0)
    assert envs.step(np.zeros((2, 10), np.float32))[0].shape == (2, 32, 32, 3)
    assert envs.unwrapped.world.transformer.config.text_dim == 16


def test_each_caption_is_embedded_once(shared, tmp_path, monkeypatch):
    asked = []

    def embed_each(source, prompts, device):
        asked.extend(prompts)
        return text.embed_each(source, prompts, device)

    monkeypatch.setattr(captions, "embed_each", embed_each)
    cache = captions.CaptionCache(tmp_path, str(shared / "release"))
    for wanted in (["a town", "hills", "a town"], ["hills", "sea"], ["sea"]):
        cache.fill(wanted, Ranks(), lambda done: None)
    assert sorted(asked) == ["a town", "hills", "sea"]
    expected = text.embed_prompts(cache.encoder, ["hills"], torch.device("cpu"))[0]
    torch.testing.assert_close(cache["hills"].float(), expected.float(), atol=0.05, rtol=0)


def test_fine_tuning_takes_the_recipe_of_its_models_size(shared, settings):
    assert open_base(replace(settings, init=str(shared / "release")), torch.device("cpu"))[1].preset == "tiny"
    assert [preset_of_width(dim) for dim in (1536, 3072, 5120)] == ["release"] * 3
    release = replace(settings, init="release", preset="release", learning_rate=None)
    assert release.recipe(on_cpu=False).learning_rate == pytest.approx(1e-5)
    assert replace(release, tune="lora").recipe(on_cpu=False).learning_rate == pytest.approx(1e-4)


def test_lora_needs_something_to_adapt(settings):
    with pytest.raises(ValueError, match="--tune lora needs a model"):
        replace(settings, tune="lora")
