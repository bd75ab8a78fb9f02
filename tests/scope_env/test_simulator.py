"""What a learned simulator can do and an engine cannot, and how it pays."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch

from scope_env.dream import starts
from scope_env.latents import LatentObservation, VectorLatentObservation
from world_model import load_world
from world_model.data import Store
from world_model.rewards import RewardDraw

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (14, 10)).astype(np.float32)


@pytest.fixture(scope="module")
def world(tiny_world):
    world = load_world(tiny_world, dtype=torch.float32)
    with torch.no_grad():  # so that the cache, which training has hardly reached, matters
        for block in world.transformer.blocks:
            block.action_attn.mouse_attn.o.weight.normal_(0, 0.2, generator=torch.Generator().manual_seed(0))
    return world


@pytest.mark.parametrize("options", [{}, {"guidance": 2}, {"reward": "explore"}, {"observation": "latents"}])
def test_a_restored_env_replays_exactly_and_one_state_fills_a_batch(world, options):
    env = gymnasium.make("ScopeFPS-v0", world=world, **options).unwrapped
    env.reset(seed=0)
    *_, (seen, *_) = (env.step(action) for action in ACTIONS[:10])
    state = env.clone_state()

    def go_on():
        return [*(env.step(action) for action in ACTIONS[10:]), env.reset(), env.np_random.random()]

    first = go_on()
    np.testing.assert_array_equal(env.restore_state(state), seen)
    np.testing.assert_equal(go_on(), first)

    envs = gymnasium.make_vec("ScopeFPS-v0", 3, world=world, autoreset_mode="Disabled", **options)
    envs.restore_state(state)
    observations, rewards, *_ = envs.step(np.stack([ACTIONS[10], ACTIONS[10], -ACTIONS[10]]))
    np.testing.assert_allclose(observations[:2], [first[0][0]] * 2, atol=1 if observations.dtype == np.uint8 else 1e-4)
    assert rewards[0] == first[0][1] and not np.array_equal(observations[2], observations[0])
    np.testing.assert_array_equal(env.restore_state(envs.clone_state()[2]), observations[2])


def test_a_state_of_another_kind_is_refused(world):
    envs, others = (gymnasium.make_vec("ScopeFPS-v0", rows, world=world) for rows in (2, 3))
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="1 or 3 rows, got 2"):
        others.restore_state(envs.clone_state())
    with pytest.raises(ValueError, match="another world, guidance"):
        gymnasium.make_vec("ScopeFPS-v0", 2, world=world, guidance=2).restore_state(envs.clone_state())


def test_a_dream_starts_from_footage_with_its_history(world, footage):
    env, clip = gymnasium.make("ScopeFPS-v0", world=world, observation="latents"), Store(footage).read(0).cut(0, 9)
    env.reset(seed=0, options={"footage": clip})
    state = env.unwrapped.clone_state().tensors
    torch.testing.assert_close(state["world latents"], world.codec.encode(torch.from_numpy(clip.frames[None, -2:])))
    np.testing.assert_array_equal(state["world actions"][0, 1:], clip.actions[5:8])
    clip.fps = 30
    with pytest.raises(ValueError, match="30 frames a second and the world 10"):
        env.reset(options={"footage": clip})


def test_latents_are_the_frames_undecoded_and_the_game_gives_the_same(world):
    frames, latents = (
        gymnasium.make("ScopeFPS-v0", world=world, observation=kind, render_mode="rgb_array")
        for kind in ("frames", "latents")
    )
    frames.reset(seed=0), latents.reset(seed=0)
    (frame, *outcome), (latent, *same) = frames.step(ACTIONS[0]), latents.step(ACTIONS[0])
    assert latent in latents.observation_space and outcome == same
    np.testing.assert_array_equal(latents.render(), frame)
    with LatentObservation(gymnasium.make("ScopeFPSReal-v0", render_mode="rgb_array"), world) as game:
        seen, _ = game.reset(seed=0)
        assert game.observation_space == latents.observation_space
        from_picture = latents.reset(options={"image": game.render().reshape(32, 2, 32, 2, 3).mean((1, 3)) / 255})[0]
    np.testing.assert_allclose(seen, from_picture, atol=0.05)
    batch = gymnasium.make_vec("ScopeFPSReal-v0", 1, autoreset_mode="SameStep", max_episode_steps=1)
    with closing(VectorLatentObservation(batch, world)) as games:
        np.testing.assert_array_equal(games.reset(seed=0)[0][0], seen)
        assert games.step(ACTIONS[:1])[4]["final_obs"] in games.observation_space


def test_the_reward_is_drawn_and_its_mean_is_the_expectation():
    def pay(**options):
        envs = gymnasium.make_vec(
            "ScopeFPS-v0", 48, task="health_gathering", starts="anywhere", observation="latents", **options
        )
        envs.reset(seed=0)
        return np.array([envs.step(-np.eye(10)[[1] * 48])[1] for _ in range(10)])

    drawn, expected = pay(), pay(expected_reward=True)
    assert set(drawn.flat) == {0, 1} and (expected > 0).mean() > 0.9
    assert abs(drawn.sum() - expected.sum()) < 3 * np.sqrt((expected * (1 - expected)).sum())


@pytest.mark.parametrize("expected", [-2, -0.3, 0, 0.4, 1.9, 7, 10])
def test_any_amounts_are_drawn_with_the_right_mean(expected):
    chances = torch.rand(200_000, 2, generator=torch.Generator().manual_seed(0))
    drawn = RewardDraw(((-2.0, 5), (1.0, 90), (10.0, 10)), torch.device("cpu"))(
        torch.full((200_000,), float(expected)), chances
    )
    assert set(drawn.tolist()) <= {-2, 0, 1, 10} and drawn.mean() == pytest.approx(expected, abs=0.03)


def test_a_reward_function_can_harm_neither_the_frames_nor_later_steps(world):
    answers = iter([1.0, np.nan, 2.0])

    def careless(before, actions, after):
        after.zero_()
        return [next(answers)]

    env = gymnasium.make("ScopeFPS-v0", world=world, reward=careless)
    env.reset(seed=0)
    assert env.step(ACTIONS[0])[0].any()
    with pytest.raises(ValueError, match="NaN"):
        env.step(ACTIONS[1])
    assert env.step(ACTIONS[2])[1] == 2


def test_uncertainty_is_the_spread_of_a_step_and_changes_no_dream():
    plain, doubting = (
        gymnasium.make_vec("ScopeFPS-v0", 24, observation="latents", autoreset_mode="Disabled", uncertainty=asked)
        for asked in (False, True)
    )
    plain.reset(seed=0), doubting.reset(seed=0)
    actions = np.zeros((24, 10), np.float32)
    actions[12:, :3] = 1
    for _ in range(3):
        latents, *_, info = doubting.step(actions)
        np.testing.assert_array_equal(latents, plain.step(actions)[0])
    assert 0 < info["uncertainty"][:12].mean() < 0.9 * info["uncertainty"][12:].mean(), "standing still is surer"


def test_a_store_too_large_to_hold_gives_the_starts_of_some_clips(world, footage, monkeypatch):
    clips = [Store(footage).read(index).frames for index in range(30)]
    monkeypatch.setattr(starts, "STORE_BYTES", clips[0].nbytes)
    frames, _ = gymnasium.make_vec("ScopeFPS-v0", 32, world=world, starts=footage).reset(seed=0)
    assert any({frame.tobytes() for frame in frames} <= {frame.tobytes() for frame in clip} for clip in clips)
