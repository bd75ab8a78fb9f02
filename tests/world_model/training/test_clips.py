from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from world_model.data import Clip, Store, StoreWriter
from world_model.training.batches.clips import ClipSampler
from world_model.training.batches.latent_cache import LatentCache
from world_model.training.parallel import Ranks
from world_model.training.stages.energy import energy_losses

MODEL = SimpleNamespace(causal_window=8, past_latents=2, action_window=4, scenes=())
LENGTHS = (1, 3, 9, 30)


class Brightness(nn.Module):
    cell, frames_per_latent = 8, 1

    def encode(self, frames):
        return frames[:, None, :, :1, :1, 0].float()


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """Frame t has brightness t, and the action taken on it has LX = (t + 1) / 64 and earns t. LY tells the clip."""
    folder = tmp_path_factory.mktemp("clips")
    with StoreWriter(folder / "store") as writer:
        for index, length in enumerate(LENGTHS):
            t = np.arange(length)
            frames = np.broadcast_to(t[:, None, None, None], (length, 8, 8, 3)).astype(np.uint8)
            actions = np.eye(10)[0] * (t[:, None] + 1) / 64 + np.eye(10)[1] * index / 8
            writer.add(Clip(frames, actions, 10, str(index), split="train", rewards=t, terminated=length != 9))
    cache = LatentCache(Store(folder / "store"), Brightness(), 1, 5, folder)
    cache.encode(Ranks(), lambda done: None)
    cache.open()
    return ClipSampler([cache], [1.0], MODEL, 5).batch(0, 0, 400)


def test_frames_actions_and_rewards_line_up(batch):
    frames = batch.latents.flatten(1).float()
    seen, following, acted = frames[:, 1:-1], frames[:, 2:], batch.has_outcome[..., 0]
    assert torch.equal(following[batch.has_target], seen[batch.has_target] + 1)
    assert torch.equal(batch.actions[:, 3:, 0].float()[acted] * 64, seen[acted] + 1)
    assert torch.equal(batch.outcomes[..., 0][acted], seen[acted])
    standing = frames[:, 0] == frames[:, 1]
    assert not batch.actions[standing, :3].any()
    assert torch.equal(batch.actions[~standing, 2, 0].float() * 64, seen[~standing, 0])


def test_a_death_is_labelled_once_and_has_no_frame_after_it(batch):
    length = torch.tensor(LENGTHS)[batch.actions[:, 3:4, 1].mul(8).long()]
    on_last_frame = batch.has_outcome[..., 1] & (batch.latents.flatten(1)[:, 1:-1] == length - 1)
    deaths = batch.outcomes[..., 1].bool()
    assert torch.equal(deaths, on_last_frame & (length != 9)) and deaths.sum(1).max() == 1
    assert not (on_last_frame & batch.has_target).any()


def test_the_energy_score_prefers_true_samples_to_their_mean_and_to_one_mode():
    draws = torch.randint(2, (3, 4000, 1, 1, 1, 1), generator=torch.Generator().manual_seed(0))
    truth, first, second = draws.float().expand(-1, -1, 6, 1, 4, 6)

    def scores(first, second):
        return energy_losses(torch.stack([first, second], 1), truth, torch.ones(4000, 1), object_channels=4)

    fog, mode = torch.full_like(truth, 0.5), torch.zeros_like(truth)
    for name, score in scores(first, second).items():
        assert score < 0.7 * min(scores(fog, fog)[name], scores(mode, mode)[name])
