import os
import signal

# Test workers share the cores, and tiny tensors gain nothing from more threads. Subprocesses inherit this.
os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import pytest
import torch

from scope_env import TASKS
from world_model.data import Clip, StoreWriter
from world_model.data.reading import Reading
from world_model.pad import FIRE, RX
from world_model.training.settings import WorldSettings
from world_model.training.train import train


def pytest_configure():
    # A shell's background jobs ignore Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def toy_episode(index, length=24):
    """A bright bar that the right stick slides over a backdrop, whose colour tells the task. Firing pays 1."""
    rng = np.random.default_rng(index)
    actions = np.concatenate([rng.integers(-1, 2, (length, 4)), rng.integers(2, size=(length, 6))], 1)
    left = (rng.integers(4) - np.cumsum([0, *actions[:-1, RX]])) % 4 * 8
    columns = np.arange(32) - left[:, None]
    masks = np.broadcast_to(((columns >= 0) & (columns < 8))[:, None], (length, 32, 32))
    frames = np.where(masks[..., None], 255, 100 * np.eye(3)[index % 3]).astype(np.uint8)
    labels = {"rewards": actions[:, FIRE], "terminated": index % 2 == 0, "masks": masks}
    return Clip(frames, actions, 10, f"{index:03}", TASKS[index % 3], "val" if index < 3 else "train", **labels)


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """A store of 32x32 toy episodes of the three tasks, with every kind of label. It passes for the game's."""
    path = tmp_path_factory.mktemp("footage")
    with StoreWriter(path, reading=Reading(bundled_game=True)) as writer:
        for index in range(30):
            writer.add(toy_episode(index))
    return path


@pytest.fixture(scope="session")
def tiny_world(footage, tmp_path_factory):
    """The folder of a world that has barely begun to learn `footage`."""
    brief = {"steps": 8, "codec_steps": 8, "batch_size": 2, "previews": 0, "default_task": TASKS[0], "device": "cpu"}
    return train(WorldSettings((footage,), tmp_path_factory.mktemp("tiny"), preset="tiny", **brief))
