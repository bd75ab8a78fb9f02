import json

import pytest
import torch
from torch import nn

from world_model.runtime.optimizers import MuonAdam
from world_model.training import checkpoints
from world_model.training.checkpoints import load_checkpoint, save_checkpoint
from world_model.training.loop import OPTIMIZER
from world_model.training.parallel import Ranks


class Run:
    """A model with a frozen layer, weights for both Muon and Adam, and a moving average."""

    def __init__(self, seed, width=32):
        torch.manual_seed(0)
        frozen = nn.Linear(4, 4).requires_grad_(False)
        torch.manual_seed(seed)
        self.model = nn.Sequential(frozen, nn.Linear(4, width), nn.Linear(width, 32), nn.Linear(32, 1))
        self.optimizer = MuonAdam(self.model.parameters(), 0.1, OPTIMIZER)
        self.ema = {name: value.detach().clone() for name, value in self.model.named_parameters()}

    def train(self, steps):
        for _ in range(steps):
            self.model.zero_grad()
            self.model(torch.eye(4)).square().mean().backward()
            self.optimizer.step()
            for name, value in self.model.named_parameters():
                self.ema[name].lerp_(value.detach(), 0.5)
        return self

    def save(self, folder, step):
        save_checkpoint(folder, self.model, self.optimizer, self.ema, {"step": step}, Ranks())

    def load(self, folder):
        return load_checkpoint(folder, self.model, self.optimizer, self.ema, Ranks())


@pytest.mark.parametrize("warm_up_steps", [0, 1])
@pytest.mark.parametrize("shard_bytes", [64, 2**31])
def test_resuming_equals_an_uninterrupted_run(tmp_path, monkeypatch, warm_up_steps, shard_bytes):
    monkeypatch.setattr(checkpoints, "SHARD_BYTES", shard_bytes)
    Run(seed=1).train(2).save(tmp_path, 2)
    resumed = Run(seed=2).train(warm_up_steps)
    assert resumed.load(tmp_path) == {"step": 2}
    torch.testing.assert_close(resumed.train(2).ema, Run(seed=1).train(4).ema, rtol=0, atol=0)


def test_loading_keeps_every_tensor_where_it_is(tmp_path):
    run = Run(seed=1).train(1)

    def addresses():
        states = [value for state in run.optimizer.state.values() for value in state.values()]
        return [tensor.data_ptr() for tensor in (*run.model.parameters(), *run.ema.values(), *states)]

    before = addresses()
    run.save(tmp_path, 1)
    run.load(tmp_path)
    assert addresses() == before


def test_an_empty_folder_holds_no_checkpoint(tmp_path):
    assert Run(seed=1).load(tmp_path / "new") is None


def test_a_failed_save_keeps_the_previous_checkpoint_and_the_next_one_tidies_up(tmp_path, monkeypatch):
    run = Run(seed=1).train(1)
    run.save(tmp_path, 1)

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(checkpoints, "write_json", full_disk)
        run.train(1).save(tmp_path, 2)
    restored = Run(seed=2)
    assert restored.load(tmp_path) == {"step": 1}
    torch.testing.assert_close(restored.ema, Run(seed=1).train(1).ema)
    run.save(tmp_path, 2)
    assert len(list(tmp_path.glob("tensors-*"))) == 1


def test_bad_checkpoints_are_named(tmp_path):
    Run(seed=1).train(1).save(tmp_path, 1)
    with pytest.raises(ValueError, match=r"model/1.weight has shape \(32, 4\), expected \(6, 4\)"):
        Run(seed=1, width=6).load(tmp_path)

    (shard,) = tmp_path.glob("tensors-*/*")
    shard.write_bytes(shard.read_bytes()[:-8])
    with pytest.raises(ValueError, match=r"00000\.safetensors is damaged"):
        Run(seed=1).load(tmp_path)

    (tmp_path / "checkpoint.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        Run(seed=1).load(tmp_path)
