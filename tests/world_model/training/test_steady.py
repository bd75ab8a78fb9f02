from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

from scope_env import TASKS
from tests.conftest import toy_episode
from world_model import load_world
from world_model.data import Store, StoreWriter
from world_model.model.steadier import Steadier
from world_model.runtime.errors import InputError
from world_model.training.batches.latent_cache import LatentCache
from world_model.training.batches.twins import Twins
from world_model.training.parallel import Ranks
from world_model.training.settings import SteadySettings
from world_model.training.steady import steady

BLIND = np.arange(24) >= 4


def store_of(path, **changes):
    with StoreWriter(path) as writer:
        for index in range(9):
            writer.add(replace(toy_episode(index), **{"blind": BLIND} | changes))
    return path


def dream(world, **options):
    envs = gymnasium.make_vec("ScopeFPS-v0", 30, world=world, observation="latents", **options)
    envs.reset(seed=0)
    return envs.step(np.zeros((30, 10), np.float32))[0]


def test_steadying_brings_dreams_nearer_to_their_scenes_and_changes_nothing_else(tiny_world, tmp_path, monkeypatch):
    monkeypatch.setattr("world_model.training.steady.LEARNING_RATE", 0.01)
    settings = SteadySettings((store_of(tmp_path / "store"),), tmp_path / "run", str(tiny_world), 50, device="cpu")
    before, after = load_world(tiny_world), load_world(steady(settings))
    frames = torch.from_numpy(np.stack([toy_episode(index).frames for index in range(3)]))
    real = before.codec.encode(frames).float().mean((2, 4)).numpy()
    plain, nudged = (dream(world, task=TASKS).reshape(10, *real.shape, -1).mean((0, 4)) for world in (before, after))
    assert np.corrcoef((nudged - plain).ravel(), (real - plain).ravel())[0, 1] > 0.3
    assert np.abs(real - nudged).mean() < np.abs(real - plain).mean()
    picture = frames[0, 0].numpy()
    np.testing.assert_array_equal(dream(after, image=picture), dream(before, image=picture))
    with pytest.raises(FileExistsError, match="finished world"):
        steady(settings)


def test_twins_replay_only_blind_steps_of_training_clips_beside_the_frames_that_followed(tiny_world, tmp_path):
    world = load_world(tiny_world)
    cache = LatentCache(Store(store_of(tmp_path / "store")), world.codec, world.latent_shape[0], 1, tmp_path)
    cache.encode(Ranks(), lambda done: None)
    cache.open()
    twins = Twins(world, Steadier(world.latent_shape, world.transformer.config.scenes), [cache], 0)
    assert [(stretch.start, stretch.stop) for stretch in twins.stretches] == [(4, 23)] * 6
    for step in range(30):
        rows = twins.rows
        twins.batch(step)
        assert all(4 <= row.start < 23 for row in rows)
        np.testing.assert_array_equal(twins.kept[-1].truth, [row.records["latent"][row.start + 1] for row in rows])
    real_last = torch.tensor(rows[0].records["latent"][rows[0].start]).to(world.transformer.dtype)
    assert torch.equal(twins.kept[-1].last[0, 0], real_last.float())


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"blind": None}, "played blind"), ({"scene": "moon"}, "'moon', which is not a task"), ({"fps": 20}, "at 20")],
)
def test_data_that_cannot_steady_the_world_is_refused(tiny_world, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        steady(SteadySettings((store_of(tmp_path / "store", **changes),), tmp_path / "run", str(tiny_world)))
    assert not (tmp_path / "run").exists()


def test_a_task_that_the_data_lacks_is_left_alone(tiny_world, tmp_path):
    store = store_of(tmp_path / "store", scene=TASKS[0])
    steadied = steady(SteadySettings((store,), tmp_path / "run", str(tiny_world), 5, device="cpu"))
    for task in TASKS[:2]:
        assert np.array_equal(dream(steadied, task=task), dream(tiny_world, task=task)) == (task != TASKS[0])
