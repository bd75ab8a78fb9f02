"""Fine-tuning keeps what a world means, and no option or cache is ignored."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from filelock import FileLock

from scope_env import TASKS
from tests.conftest import toy_episode
from world_model import load_world
from world_model.data import Store, StoreWriter
from world_model.data.store import retire
from world_model.training.parallel import Ranks
from world_model.training.presets import PRESETS
from world_model.training.settings import WorldSettings
from world_model.training.train import _with_batch_size, train


def tune(world, out, **changes):
    StoreWriter(out / "store").add(replace(toy_episode(3), **changes))
    brief = {"steps": 1, "batch_size": 1, "learning_rate": 1e-9, "previews": 0, "device": "cpu"}
    return WorldSettings((out / "store",), out / "run", init=str(world), **brief)


def pay(world):
    envs = gymnasium.make_vec("ScopeFPS-v0", 4, world=world, task=TASKS[1], expected_reward=True)
    envs.reset(seed=0)
    _, rewards, *_, info = envs.step(np.ones((4, 10)))
    return np.array([rewards, info["death_chance"]])


def test_larger_rewards_widen_the_range_and_change_no_other_payment(tiny_world, tmp_path):
    first = train(tune(tiny_world, tmp_path / "a", rewards=np.r_[10, np.zeros(23)]))
    second = train(tune(first, tmp_path / "b", rewards=np.r_[-3, 20, np.zeros(22)]))
    config = load_world(second).config
    assert config.reward_range == (-3, 20) and [amount for amount, _ in config.payments] == [-3, 1, 10, 20]
    np.testing.assert_allclose(pay(second), pay(tiny_world), atol=0.01)


def test_a_new_band_learns_the_new_payment(tiny_world, tmp_path):
    settings = tune(tiny_world, tmp_path, rewards=np.full(24, 5.0), scene=TASKS[1])
    assert pay(train(replace(settings, steps=60, learning_rate=3e-2, one_pass_share=0, clip_length=2)))[0].mean() > 3


def test_unlabelled_footage_takes_nothing_away(tiny_world, tmp_path):
    known = np.tile(np.arange(10) < 4, (24, 1))
    tuned = train(tune(tiny_world, tmp_path, rewards=None, terminated=None, known=known, actions=np.zeros((24, 10))))
    assert replace(load_world(tuned).config, reading=None) == replace(load_world(tiny_world).config, reading=None)
    assert not load_world(tuned).config.is_of_bundled_game, "a scene's name does not make footage the game's"


def test_another_rate_is_refused(tiny_world, tmp_path):
    with pytest.raises(ValueError, match="prepare it with --fps 10"):
        train(tune(tiny_world, tmp_path, fps=30))


def test_codec_steps_adapt_the_codec_and_the_card_says_what_was_used(tiny_world, tmp_path):
    for steps in (None, 2):
        tuned = load_world(train(replace(tune(tiny_world, tmp_path / str(steps)), codec_steps=steps)))
        assert torch.equal(tuned.codec.decoder[0].weight, load_world(tiny_world).codec.decoder[0].weight) == (not steps)
        used = tuned.card["training"][-1]["settings"]
        assert (used["codec_steps"], used["one_pass_share"], used["lora_rank"]) == (steps, 1, None)


def test_a_cache_does_not_outlive_a_mended_clip(tiny_world, tmp_path):
    settings = replace(tune(tiny_world, tmp_path, actions=np.zeros((24, 10))), cache=tmp_path / "cache")
    train(settings)
    retire(tmp_path / "store", [Store(tmp_path / "store").file(0)])
    tune(tiny_world, tmp_path, actions=np.ones((24, 10)))
    world = load_world(train(replace(settings, out=tmp_path / "again")))
    assert world.starts.actions[world.starts.task == 0].mean() > 0.5


def test_the_batch_fits_the_gpu_and_stays_on_another_device(tmp_path, monkeypatch):
    def batch_size(device, free=80e9):
        monkeypatch.setattr("world_model.training.train.free_bytes", lambda device: free)
        return _with_batch_size(
            WorldSettings((tmp_path,), tmp_path), (64, 64), Ranks(device=torch.device(device))
        ).batch_size

    assert [batch_size("cpu"), batch_size("cuda"), batch_size("cuda", free=7.5e9)] == [8, 128, 64]
    (tmp_path / "settings.json").write_text(json.dumps({"format_version": 2, "batch_size": 128}))
    assert batch_size("cpu") == 128


def test_the_estimate_of_a_clips_memory_holds():
    model, preset = load_world(dtype=torch.float32).transformer.requires_grad_(True), PRESETS["bundled"]

    def kept(draws):
        saved, latents = {}, torch.zeros(draws, 12, preset.clip_length, 8, 8)
        pad = torch.zeros(draws, preset.clip_length + 3, 10)
        note = lambda tensor: saved.setdefault(tensor.untyped_storage().data_ptr(), tensor)  # noqa: E731
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), torch.autocast("cpu"):
            model(
                latents,
                torch.zeros(draws, preset.clip_length),
                None,
                pad[..., :4],
                pad[..., 4:],
                None,
                latents.repeat(1, 2, 1, 1, 1),
            )
        return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())

    assert 0.6 < (kept(4) - kept(2)) / preset.bytes_per_clip((64, 64)) <= 1


def test_two_processes_cannot_train_in_one_folder(tiny_world, tmp_path):
    settings = tune(tiny_world, tmp_path)
    with FileLock(settings.out / ".lock"), pytest.raises(FileExistsError, match="Another process"):
        train(settings)


@pytest.mark.parametrize(
    "options",
    [{"lora_rank": 4}, {"codec": "bundled", "codec_steps": 5}, {"init": "bundled", "action_injection": "both"}],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, options):
    with pytest.raises(ValueError, match=list(options)[-1].replace("_", "-")):
        WorldSettings((tmp_path,), tmp_path, **options)
