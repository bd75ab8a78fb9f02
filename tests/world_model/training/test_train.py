import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from scope_env import TASKS
from world_model import load_world
from world_model.__main__ import main
from world_model.data import Store, StoreWriter
from world_model.pad import FIRE, RX
from world_model.training.loop import Updater
from world_model.training.settings import WorldSettings
from world_model.training.train import train


@pytest.fixture
def brief(footage, tmp_path):
    sizes = {"steps": 6, "codec_steps": 4, "batch_size": 2, "previews": 0}
    return WorldSettings((footage,), tmp_path / "my run é", preset="tiny", one_pass_share=0.5, device="cpu", **sizes)


def weights(folder):
    return [file.read_bytes() for file in sorted(folder.glob("*/*.safetensors"))]


def test_the_world_learns_the_stick_and_the_reward(brief, footage):
    world = load_world(train(replace(brief, steps=300, codec_steps=260, batch_size=4, clip_length=4, previews=1)))
    frames = torch.from_numpy(Store(footage).read(0).frames[:1]).expand(3, 1, -1, -1, -1)
    actions = torch.zeros(3, 1, 10)
    actions[:, 0, RX], actions[:, 0, FIRE] = torch.tensor([-1, 0, 1]), torch.tensor([0, 1, 0])
    stepper, keys = world.stepper(3), torch.arange(3)
    stepper.reset(keys >= 0, world.start_from(frames), keys)
    step = stepper.step(actions)

    def bar(frames):
        return frames.float().view(3, 32, 4, -1).mean((1, 3)).argmax(1)

    assert torch.equal(bar(step.frames), (bar(frames) - torch.tensor([-1, 0, 1])) % 4)
    torch.testing.assert_close(step.reward, actions[:, 0, FIRE], atol=0.2, rtol=0)
    tags = EventAccumulator(str(brief.out / "tensorboard")).Reload().Tags()
    assert {"codec/pixels", "transformer/flow", "transformer/energy", "held out/energy"} <= set(tags["scalars"])
    assert tags["images"]


@pytest.mark.parametrize(
    "stage, step, crash",
    [("codec", 1, False), ("texture", 0, False), ("transformer", 1, False), ("transformer", 4, True)],
)
def test_a_resumed_run_equals_an_uninterrupted_one(brief, tmp_path, monkeypatch, stage, step, crash):
    expected, update = weights(train(replace(brief, out=tmp_path / "whole"))), Updater.__call__

    def interrupted(self, now, *args):
        if (self.stage.name, now) == (stage, step):
            if crash:
                raise KeyboardInterrupt
            signal.raise_signal(signal.SIGINT)
        return update(self, now, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Updater, "__call__", interrupted)
        train(replace(brief, checkpoint_seconds=0 if crash else 100))
    with pytest.raises(FileExistsError, match="seed 0, not 1"):
        train(replace(brief, seed=1))
    for cache in brief.out.glob("work/*.latents"):  # as a kill during encoding leaves it
        cache.write_bytes(cache.read_bytes()[:1000])
    assert weights(train(brief)) == expected
    with pytest.raises(FileExistsError, match="finished world"):
        train(brief)


def test_a_time_budget_ends_with_a_whole_world(brief, monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    world = load_world(train(replace(brief, steps=10**6, codec_steps=10**6, minutes=0.2)))
    assert 1 < world.card["training"][-1]["steps"] <= 11 and world.config.sigmas == (1.0,)


def test_held_out_clips_do_not_reach_the_weights(brief, footage, tmp_path):
    store = Store(footage)
    with StoreWriter(tmp_path / "changed") as writer:
        for clip in map(store.read, range(len(store))):
            writer.add(replace(clip, frames=255 - clip.frames) if clip.split == "val" else clip)
    assert weights(train(brief)) == weights(train(replace(brief, data=(tmp_path / "changed",), out=tmp_path / "other")))


def test_fine_tuning_on_one_task_keeps_the_others(brief, footage, tiny_world, tmp_path):
    store = Store(footage)
    with StoreWriter(tmp_path / "one") as writer:
        writer.add(store.read(4))
    world = load_world(train(replace(brief, data=(tmp_path / "one",), init=str(tiny_world))))
    assert world.tasks == load_world(tiny_world).tasks and set(world.starts.task.tolist()) == {0, 1, 2}
    assert len(world.card["training"]) == 2
    assert not any(tmp_path.parent.name in file.read_text() for file in brief.out.glob("world/**/*.json"))


def test_unlabelled_footage_gives_a_world_without_outcomes(brief, footage, tmp_path):
    clip = Store(footage).read(5)
    known = np.broadcast_to(np.arange(10) < 4, clip.actions.shape)
    with StoreWriter(tmp_path / "bare") as writer:
        writer.add(replace(clip, rewards=None, terminated=None, masks=None, scene="", known=known))
    world = load_world(train(replace(brief, data=(tmp_path / "bare",), one_pass_share=0.0)))
    assert world.config.reward_range is None and world.config.controls == ("LX", "LY", "RX", "RY")
    assert world.tasks == ("default",) and len(world.config.sigmas) > 1


@pytest.mark.parametrize(
    "options, message",
    [
        (["--weights", "1", "2"], "--weights needs a positive number"),
        (["--steps", "0"], "--steps must be positive"),
        (["--default-task", "nowhere"], "not a scene"),
        (["--init", "/no/such/world"], "/no/such/world"),
    ],
)
def test_mistakes_end_with_their_cause_and_leave_nothing(footage, tmp_path, capsys, options, message):
    with pytest.raises(SystemExit) as ending:
        main(["train", "--data", str(footage), "--out", str(tmp_path / "run"), *options])
    assert message in f"{ending.value} {capsys.readouterr().err}"
    assert not (tmp_path / "run").exists()


def test_the_first_task_is_the_one_asked_for(tiny_world):
    assert load_world(tiny_world).tasks[0] == TASKS[0]


def test_a_checkpoint_of_format_version_1_resumes(tmp_path, monkeypatch):
    """It stopped after two of four steps. All but 16 values of each matrix are zeroed, so that it packs small."""
    shutil.unpack_archive(Path(__file__).parent / "checkpoint-v1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    taken, update = [], Updater.__call__
    monkeypatch.setattr(Updater, "__call__", lambda self, step, *args: taken.append(step) or update(self, step, *args))
    sizes = {"steps": 4, "codec_steps": 2, "batch_size": 2, "previews": 0, "device": "cpu"}
    world = load_world(train(WorldSettings((Path("store"),), Path("run"), preset="tiny", **sizes)))
    assert taken == [2, 3] and world.card["training"][-1]["steps"] == 4
    assert world.transformer.position_embedding.flatten()[16:].abs().max() < 0.1, "these are the sample's weights"
