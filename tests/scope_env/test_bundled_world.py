"""The world that ships, held against the game that it learned from."""

import gymnasium
import numpy as np
import pytest

from scope_env import TASKS
from world_model import load_world
from world_model.pad import BUTTONS, FIRE, LY, RX, STICKS

HOLD, DREAMS = 4, 6
# Idling, each control, and each stick the other way.
PADS = np.concatenate([np.zeros((1, 10)), np.eye(10), -np.eye(10)[:4]]).astype(np.float32)


@pytest.fixture(scope="module")
def world():
    return load_world()


def effects(frames):
    """(pads, time, H, W, 3) -> how each pad's frames differ from idling, as unit vectors."""
    coarse = frames.reshape(len(PADS), HOLD, 32, 2, 32, 2, 3).mean((3, 5))
    changes = (coarse[1:] - coarse[0]).reshape(len(PADS) - 1, -1)
    return changes / np.linalg.norm(changes, axis=1, keepdims=True)


def test_each_control_changes_the_dream_as_it_changes_the_game(world):
    with gymnasium.make("ScopeFPSReal-v0") as game:
        real = []
        for pad in PADS:
            game.reset(seed=0)
            # Away from the wall that an episode begins at, and then to a stop.
            *_, (first, *_) = (game.step(-PADS[1 + LY] * (step < 2)) for step in range(10))
            real.append([game.step(pad)[0] for _ in range(HOLD)])
    envs, dreams = gymnasium.make_vec("ScopeFPS-v0", len(PADS), world=world, image=first), []
    for seed in range(DREAMS):
        envs.reset(seed=[seed] * len(PADS))
        dreams.append(np.stack([envs.step(PADS)[0] for _ in range(HOLD)], 1))
    dream_effects, real_effects = effects(np.mean(dreams, 0)), effects(np.array(real))
    likeness = dream_effects @ real_effects.T
    assert likeness[BUTTONS, BUTTONS].argmax(1).tolist() == list(range(6))
    # A stick's direction is what sets pushing it one way apart from pushing it the other.
    dream_way, real_way = (effect[STICKS] - effect[10:] for effect in (dream_effects, real_effects))
    assert ((dream_way * real_way).sum(1) > 0.1).all()


def test_enemies_stay_in_the_dream_and_only_shooting_them_pays(world):
    envs = gymnasium.make_vec("ScopeFPS-v0", 16, world=world, task=TASKS[1], starts="anywhere")
    envs.reset(seed=0)
    actions = np.zeros((16, 10), np.float32)
    actions[:, RX], actions[:8, FIRE] = 0.5, 1
    frames, rewards, *_ = zip(*(envs.step(actions) for _ in range(32)), strict=True)
    late = np.array(frames[16:], int)[:, 8:, :44]
    shows_a_demon = (late[..., 0] - late[..., 1] > 60).sum((2, 3)) >= 4
    assert shows_a_demon.mean() > 0.25
    assert np.sum(rewards, 0)[:8].mean() > 5 * np.sum(rewards[4:], 0)[8:].mean()
