from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import scope_env  # noqa: F401
from world_model.data import Clip, Store, StoreWriter
from world_model.pad import RX
from world_model.training.settings import WorldSettings
from world_model.training.train import train


def panning(seed, split):
    """Scenery that no other clip has, which the stick slides by 2 pixels a step."""
    rng = np.random.default_rng(seed)
    scenery = np.kron(rng.integers(0, 256, (4, 16, 3)), np.ones((8, 8, 1))).astype(np.uint8)
    actions = np.zeros((12, 10), np.float32)
    actions[:, RX] = rng.integers(-1, 2, 12)
    lefts = 48 + 2 * np.cumsum([0, *actions[:-1, RX]]).astype(int)
    return Clip(np.stack([scenery[:, left : left + 32] for left in lefts]), actions, 10, str(seed), split=split)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moving")
    with StoreWriter(folder / "store") as writer:
        for seed in range(20):
            writer.add(panning(seed, "train" if seed else "val"))
    brief = {"steps": 80, "batch_size": 4, "previews": 0, "action_dropout": 0, "device": "cpu"}
    settings = WorldSettings((folder / "store",), folder / "run", preset="moving", **brief)
    train(settings)
    return settings


def test_it_turns_scenery_that_it_never_saw(trained):
    clip, env = panning(99, "val"), gymnasium.make("ScopeFPS-v0", world=trained.out)
    errors = []
    for step in np.flatnonzero(clip.actions[:-1, RX]):
        env.reset(options={"footage": clip.cut(0, step + 1)})
        guesses = env.step(clip.actions[step])[0], clip.frames[step]
        errors.append([np.abs(guess - clip.frames[step + 1].astype(int)).mean() for guess in guesses])
    dream, copy = np.mean(errors, 0)
    assert dream < 0.6 * copy


def test_dreams_begin_at_any_training_moment_of_a_store(trained):
    store = Store(trained.data[0])
    frames = {
        frame.tobytes(): info.split for index, info in enumerate(store.clips) for frame in store.read(index).frames
    }
    starts, _ = gymnasium.make_vec("ScopeFPS-v0", 100, world=trained.out, starts=store.path).reset(seed=0)
    assert {frames[frame.tobytes()] for frame in starts} == {"train"} and len(np.unique(starts, axis=0)) > 30


@pytest.mark.parametrize("change", [{"codec": "bundled"}, {"one_pass_share": 0.5}, {"rollout_share": 0.1}])
def test_options_that_it_would_ignore_are_refused(trained, tmp_path, change):
    with pytest.raises(ValueError, match="does not apply"):
        train(replace(trained, out=tmp_path / "run", **change))


def test_it_has_no_uncertainty(trained):
    with pytest.raises(ValueError, match="no uncertainty"):
        gymnasium.make("ScopeFPS-v0", world=trained.out, uncertainty=True)
