import re
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

import scope_env  # noqa: F401
from tests.tiny_release import write_picture, write_release
from world_model import load_world
from world_model.rollout import reconfigured
from world_model.runtime import memory
from world_model.stepping.sampling import NEGATIVE_PROMPT

PICTURES = torch.randint(256, (2, 1, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
ACTIONS = torch.eye(10)[:2, None].expand(2, 16, 10)
BOTH = torch.tensor([True, True])


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return write_release(tmp_path_factory.mktemp("stepper") / "release")


@pytest.fixture
def world(release):
    world = reconfigured(load_world(release, dtype=torch.float32), (32, 32), steps=2)
    return replace(world, prompts={text: torch.randn(512, 16) for text in ("", NEGATIVE_PROMPT)})


def started(world, rows):
    stepper = world.stepper(len(rows))
    stepper.reset(BOTH[rows], world.start_from(PICTURES[rows]), torch.tensor(rows))
    return stepper


def test_a_row_does_not_depend_on_its_batch_or_on_a_neighbours_reset(world):
    pair, alone = started(world, [0, 1]), started(world, [1])
    opening = pair.step(ACTIONS)
    alone.step(ACTIONS[1:])
    pair.reset(torch.tensor([True, False]), world.start_from(PICTURES), torch.tensor([0, 1]))
    later = pair.step(ACTIONS)
    assert later.frames.shape == (2, 16, 32, 32, 3)
    torch.testing.assert_close(later.latents[0], opening.latents[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(later.latents[1], alone.step(ACTIONS[1:]).latents[0], atol=0.05, rtol=0)
    assert (later.latents[1] - opening.latents[1]).abs().max() > 1


def test_a_step_goes_on_from_the_last_frame(world):
    stepper = started(world, [0])
    frames = stepper.step(ACTIONS[:1]).frames
    torch.testing.assert_close(stepper.first_latent, world.start_from(frames).latents)


def test_the_blocks_wait_in_host_memory_while_a_decoder_without_room_runs(world, monkeypatch):
    actions, decode, events = ACTIONS[:1], world.codec.decode, []
    expected, stepper = started(world, [0]).step(actions).frames, started(world, [0])
    assert not stepper.makes_room
    stepper.makes_room, blocks = True, world.transformer.blocks
    monkeypatch.setattr(blocks, "to", lambda device: events.append(device) or blocks)
    monkeypatch.setattr(world.codec, "decode", lambda latents: events.append("decode") or decode(latents))
    assert torch.equal(stepper.step(actions).frames, expected)
    assert events == ["cpu", "decode", world.device]


def test_a_batch_that_cannot_fit_is_refused_with_one_that_can(world, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 10**7)
    with pytest.raises(ValueError, match="A batch of 1000000 at 32x32") as refusal:
        world.stepper(10**6)
    fitting = int(re.search(r"a batch of (\d+) would fit", str(refusal.value))[1])
    assert len(world.stepper(fitting).keys) == fitting
    with pytest.raises(ValueError, match="would fit"):
        world.stepper(fitting + 1)


def test_the_release_steps_as_a_batched_env(world, tmp_path):
    envs = gymnasium.make_vec("ScopeFPS-v0", 2, world=world, image=write_picture(tmp_path / "a.png"), reward="explore")
    envs.reset(seed=0)
    frames, reward, terminated, _, _ = envs.step(np.eye(10, dtype=np.float32)[:2])
    assert frames.shape == (2, 32, 32, 3)
    assert np.isfinite(reward).all() and not terminated.any()
    assert envs.metadata["render_fps"] == 20 / 16


def test_a_release_folder_is_an_env_with_a_picture_and_a_prompt(release, tmp_path, monkeypatch):
    pytest.importorskip("ftfy")
    from world_model.release import folder

    official = folder.official_config
    small = {"frame_size": (32, 64), "sigmas": (1.0, 0.8)}
    monkeypatch.setattr(folder, "official_config", lambda encoder: replace(official(encoder), **small))

    def second_frame(prompt, action):
        env = gymnasium.make("ScopeFPS-v0", world=release, image=write_picture(tmp_path / "a.png"), prompt=prompt)
        env.reset(seed=0)
        frame = env.step(np.eye(10, dtype=np.float32)[action])[0]
        assert frame in env.observation_space
        assert list(env.unwrapped.world.prompts) == ["", prompt, NEGATIVE_PROMPT]
        return frame

    frame = second_frame("a town", 0)
    assert np.array_equal(frame, second_frame("a town", 0))
    assert not np.array_equal(frame, second_frame("a town", 2))
    assert not np.array_equal(frame, second_frame("snowy hills", 0))
