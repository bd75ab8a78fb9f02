"""Cloning and studying, on footage whose best play is known."""

import numpy as np
import pytest
import torch

from agents.training import cloning, lesson, study
from agents.training.demonstrations import Demonstrations
from agents.view import no_actions, stack
from world_model.data import Clip, StoreWriter
from world_model.pad import FIRE, LX
from world_model.training.batches.corpus import Corpus

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(lesson, "MOST_STEPS", 100)
    for module in (cloning, study):
        monkeypatch.setattr(module, "BATCH", 48)


def write_aimless(path, pay):
    """The player fires at random. That is paid in the light, and costs as much in the dark."""
    lit, fires = np.random.default_rng(0).random((2, 600)) < 0.5
    frames, actions = np.zeros((600, 8, 8, 3), np.uint8), np.zeros((600, 10), np.float32)
    frames[lit], actions[:, FIRE] = 200, fires
    StoreWriter(path).add(Clip(frames, actions, 10, split="train", rewards=pay * fires * (2.0 * lit - 1)))


def firing(policy):
    """How often it fires in the dark, and in the light."""
    frames = torch.tensor([0, 200]).byte().repeat_interleave(300).view(-1, 1, 1, 1).expand(-1, 64, 64, 3)
    played = policy.act(stack(frames, frames, no_actions(600, CPU)), torch.Generator())
    assert not played[:, torch.arange(10) != FIRE].any(), "the footage used nothing else"
    return played[:, FIRE].view(2, -1).mean(1).tolist()


def test_a_plain_clone_plays_as_the_footage_and_a_weighted_one_favours_what_paid(tmp_path):
    write_aimless(tmp_path, 100)
    plain, weighted = (
        firing(cloning.clone_footage([tmp_path], CPU, recipe=cloning.CloneRecipe(favour, gamma=0.1)))
        for favour in (0, 1)
    )
    assert plain == pytest.approx([0.5, 0.5], abs=0.15) and weighted[0] < 0.3 < 0.7 < weighted[1]


@pytest.mark.parametrize(("pay", "opinions"), [(1, 2), (0.001, 1)])
def test_studying_finds_play_that_the_footage_never_showed_at_any_scale(tmp_path, monkeypatch, pay, opinions):
    monkeypatch.setattr(study, "OPINIONS", opinions)
    write_aimless(tmp_path, pay * np.linspace(1, 1.1, 600))
    dark, light = firing(study.study_footage([tmp_path], CPU))
    assert dark < 0.15 and light > 0.85


@pytest.mark.parametrize(("dies", "last"), [(False, 1 + 0.5 * 3), (True, 1 - 4)])
def test_a_clips_last_step_is_paid_once(tmp_path, dies, last):
    frames, actions, rewards = np.zeros((3, 8, 8, 3), np.uint8), np.zeros((3, 10)), np.array([0, 0, 1])
    StoreWriter(tmp_path).add(Clip(frames, actions, 10, split="train", rewards=rewards, terminated=dies))
    shown = Demonstrations(Corpus([tmp_path], ()), CPU, 0, 4)
    assert shown.returns(torch.arange(3), torch.tensor([0.0, 0, 9]), 2, 0.5).tolist() == [9 / 4, last / 2, last]


@pytest.mark.parametrize(("sides", "seen"), [((0, 1), {0, 1}), ((-1, 1, 1, 1), {-1, 1})])
def test_only_footage_that_goes_both_ways_is_mirrored(tmp_path, sides, seen):
    actions = np.zeros((40, 10))
    actions[:, LX] = np.resize(sides, 40)
    StoreWriter(tmp_path).add(Clip(np.zeros((40, 8, 8, 3), np.uint8), actions, 10, split="train"))
    drawn = Demonstrations(Corpus([tmp_path], ()), CPU, 0, 4).draw(400).actions[:, 0, LX]
    assert set(drawn.tolist()) == seen and drawn.mean() == pytest.approx(np.mean(list(seen)), abs=0.15)
