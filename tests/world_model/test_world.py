import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import scope_env  # noqa: F401
from world_model import load_world

SAMPLE = Path(__file__).parent / "world-v1"


def test_a_world_of_format_1_plays_as_it_did_when_it_was_stored():
    world = load_world(SAMPLE, dtype=torch.float32)
    env = gymnasium.make("ScopeFPS-v0", world=world, task="yard", prompt="a yard").unwrapped
    env.reset(seed=0)
    frames, rewards, *_ = zip(*(env.step(np.linspace(-1, 1, 10)) for _ in range(3)), strict=True)
    np.testing.assert_allclose(rewards, [0.0681, 0.5118, 1.001], atol=1e-3)
    np.testing.assert_allclose(frames[-1].mean((0, 1)), [126.58, 123.72, 126.93], atol=0.05)
    assert world.card == {"note": "random weights"}


def test_saving_never_overwrites_and_leaves_the_weights_as_readable_as_the_rest(tmp_path):
    world = load_world(SAMPLE)
    world.save(tmp_path / "copy")
    assert len({file.stat().st_mode for file in (tmp_path / "copy").rglob("*.*")}) == 1
    with pytest.raises(FileExistsError):
        world.save(tmp_path / "copy")


def test_a_mistyped_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("worlds").mkdir()
    with pytest.raises(FileNotFoundError, match="no world folder at worlds/mien"):
        load_world("worlds/mien")


@pytest.mark.parametrize(
    "file, damage, message",
    [
        ("world.json", lambda data: data.replace(b'"format_version": 2', b'"format_version": 3'), "upgrade"),
        ("world.json", lambda data: data.replace(b'"fps"', b'"fpz"'), "the key 'fpz'"),
        ("world.json", lambda data: b'{"format_version": 1}', "lacks the key 'fps'"),
        ("starts.npz", lambda data: data[:70] + bytes(40) + data[110:], "starts.npz is damaged"),
        ("world.json", lambda data: b"[]", "no format version"),
        ("world.json", lambda data: data[:40], "not valid JSON"),
        ("starts.npz", lambda data: data[:999], "damaged"),
        ("transformer/diffusion_pytorch_model.safetensors", lambda data: data[:-99], "Cannot load"),
        ("transformer/config.json", lambda data: data.replace(b'"num_layers": 2', b'"num_layers": 3'), "do not fit"),
        ("transformer/config.json", lambda data: data.replace(b'"dim": 64', b'"dim": 32'), "Cannot load"),
    ],
)
def test_a_damaged_world_is_refused_with_the_cause(tiny_world, tmp_path, file, damage, message):
    copy = shutil.copytree(tiny_world, tmp_path / "world")
    (copy / file).write_bytes(damage((copy / file).read_bytes()))
    with pytest.raises(ValueError, match=message):
        load_world(copy)
