"""Two processes on loopback train the same world as one. Run as a script, this file is one of the two."""

import itertools
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from tests.tiny_release import write_captioned_store, write_release
from world_model.training import loop
from world_model.training.settings import WorldSettings
from world_model.training.train import train

CASES = {
    "ddp": {"preset": "tiny", "codec_steps": 1, "one_pass_share": 0.5},
    "fsdp": {"parallel": "fsdp", "init": "release", "checkpoint_activations": True, "previews": 1},
    "fsdp-lora": {"parallel": "fsdp", "init": "release", "tune": "lora"},
}


class Killed(Exception):
    pass


def run(folder, case, name, until=None, accumulate=1):
    """Trains in float32, where the order of a sum hardly matters, and dies after the checkpoint of step `until`."""
    short = {"steps": 4, "batch_size": 4, "clip_length": 2, "previews": 0, "learning_rate": 0.1, "device": "cpu"}
    settings = WorldSettings((folder / "store",), folder / case / name, checkpoint_seconds=0, **short | CASES[case])
    settings = replace(settings, init=settings.init and str(folder / settings.init), accumulate=accumulate)
    save = loop.save_checkpoint

    def save_or_die(*arguments):
        save(*arguments)
        if arguments[4]["steps"] == until and arguments[0].name == "checkpoint":
            raise Killed

    with (
        patch("torch.cpu._is_avx512_bf16_supported", lambda: False),
        patch("world_model.training.stages.transformer.real_beside_dream", lambda *_: None),
        patch.object(loop, "save_checkpoint", save_or_die),
        suppress(Killed),
    ):
        train(settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """For each case, a run on two ranks, and a relay: one step on one rank, then two steps on two."""
    pytest.importorskip("ftfy")
    pytest.importorskip("peft")
    folder = tmp_path_factory.mktemp("ranks")
    write_release(folder / "release")
    write_captioned_store(folder / "store")
    for case in CASES:
        run(folder, case, "relay", until=1)
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | loopback | {"PYTHONPATH": str(Path(__file__).parents[3]), "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, __file__, str(rank), folder], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_match_one_and_resume_each_others_checkpoints(folder, case):
    def weights(name):
        tensors = load_file(folder / case / name / "world/transformer/diffusion_pytorch_model.safetensors")
        return torch.cat([tensor.float().flatten() for tensor in tensors.values()])

    run(folder, case, "alone")
    run(folder, case, "relay")
    with patch.dict(CASES[case], batch_size=2):
        run(folder, case, "half")
    alone = weights("alone")
    # What a rank would learn from half the batch sets the scale of a real fault.
    tolerance = 0.01 * (weights("half") - alone).norm()
    assert (weights("pair") - alone).norm() < tolerance
    assert (weights("relay") - alone).norm() < tolerance


if __name__ == "__main__":
    rank, shared = int(sys.argv[1]), Path(sys.argv[2])
    os.environ["WORLD_SIZE"] = "2"
    # In place of torchrun's rendezvous, which listens on every network interface.
    meetings = (f"{shared.as_uri()}/rendezvous-{index}" for index in itertools.count())
    join = dist.init_process_group
    dist.init_process_group = lambda *given, **named: join(*given, next(meetings), world_size=2, rank=rank, **named)
    for case in CASES:
        run(shared, case, "pair", accumulate=2)
        run(shared, case, "relay", until=3)
