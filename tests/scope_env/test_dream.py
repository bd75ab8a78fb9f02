import random
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as check_sb3_env

from scope_env import TASKS
from world_model import load_world
from world_model.pad import FIRE, RX

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (12, 3, 10)).astype(np.float32)


@pytest.fixture(scope="module")
def mortal(tiny_world):
    world = load_world(tiny_world, dtype=torch.float32)
    world.transformer.outcome_head.logits.bias[1] += 50
    return world


@pytest.fixture(scope="module")
def world(tiny_world):
    world = load_world(tiny_world, dtype=torch.float32)
    return replace(world, config=replace(world.config, has_endings=False))


def make(world, **options):
    return gymnasium.make("ScopeFPS-v0", world=world, **options)


def make_vec(world, **options):
    return gymnasium.make_vec("ScopeFPS-v0", 3, world=world, **options)


def play(env, seed, actions=ACTIONS):
    return np.stack([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


@pytest.mark.parametrize("action_mode", ["flat", "hybrid"])
def test_gymnasium_accepts_the_env(tiny_world, action_mode, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = make(str(tiny_world), action_mode=action_mode, render_mode="rgb_array").unwrapped
    check_env(env)
    assert np.array_equal(env.reset(seed=0)[0], env.render())


def test_stock_ppo_takes_the_bundled_env_unchanged():
    env = gymnasium.make("ScopeFPS-v0")
    check_sb3_env(env)
    model = PPO("CnnPolicy", env, n_steps=16, batch_size=16, n_epochs=1, device="cpu")
    before = model.policy.action_net.weight.clone()
    assert not torch.equal(model.learn(16).policy.action_net.weight, before)


@pytest.mark.parametrize("options", [{}, {"guidance": 2.0}, {"reward": "explore"}])
def test_a_used_env_equals_a_fresh_one_after_a_seeded_reset(world, options):
    used = make_vec(world, max_episode_steps=5, **options)
    other = play(used, 1)
    assert np.array_equal(play(used, 7), fresh := play(make_vec(world, max_episode_steps=5, **options), 7))
    assert not np.array_equal(other, fresh)


def test_a_row_plays_as_a_single_env_with_its_seed(world):
    batch = play(make_vec(world, task=list(TASKS)), 10).astype(int)
    for row, task in enumerate(TASKS):
        assert np.abs(batch[:, row] - play(make(world, task=task), 10 + row, ACTIONS[:, row])).max() <= 1


def test_resetting_a_row_leaves_the_others_alone(world):
    expected, envs = play(make_vec(world), 0), make_vec(world, autoreset_mode=AutoresetMode.DISABLED)
    play(envs, 0, ACTIONS[:5])
    options = {"reset_mask": np.array([False, True, False])}
    frames, _ = envs.reset(seed=0, options=options)
    assert "reset_mask" in options
    assert np.array_equal(frames[::2], expected[5, ::2]) and np.array_equal(frames[1], expected[0, 1])
    for step in range(5):
        frames = envs.step(np.stack([ACTIONS[5 + step, 0], ACTIONS[step, 1], ACTIONS[5 + step, 2]]))[0]
        assert np.array_equal(frames[::2], expected[6 + step, ::2]) and np.array_equal(frames[1], expected[1 + step, 1])


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_autoreset_matches_gymnasiums_own(world, mortal, mode, ending):
    options = {"world": world if ending == "truncated" else mortal, "max_episode_steps": 4}
    ours = make_vec(autoreset_mode=mode, **options)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: make(**options)] * 3, autoreset_mode=mode)
    ours.reset(seed=3), theirs.reset(seed=3)
    endings = 0
    for action in ACTIONS:
        (frames, reward, *flags, info), (wanted, wanted_reward, *wanted_flags, wanted_info) = (
            envs.step(action) for envs in (ours, theirs)
        )
        np.testing.assert_allclose(frames, wanted.astype(int), atol=1)
        np.testing.assert_allclose(reward, wanted_reward, atol=1e-5)
        assert np.array_equal(flags, wanted_flags) and info.keys() == wanted_info.keys()
        if info:
            np.testing.assert_allclose(info["final_obs"], np.stack(wanted_info["final_obs"]).astype(int), atol=1)
        endings += flags[ending == "truncated"].sum()
    assert endings >= 6


def test_tensors_and_hybrid_actions_give_the_same_game(world):
    expected = play(make_vec(world), 0)
    hybrid = [{"buttons": (action[:, 4:] > 0).astype(np.int8), "sticks": action[:, :4]} for action in ACTIONS]
    assert np.array_equal(play(make_vec(world, action_mode="hybrid"), 0, hybrid), expected)
    envs = make_vec(world, tensors=True)
    frames = [envs.reset(seed=0)[0], *(envs.step(action)[0] for action in torch.from_numpy(ACTIONS))]
    assert np.array_equal(torch.stack(frames), expected)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_sticks_are_clipped_and_bad_actions_named(world, convert):
    envs = make_vec(world)
    assert np.array_equal(play(envs, 0, convert(9 * ACTIONS)), play(envs, 0, (9 * ACTIONS).clip(-1, 1)))
    with pytest.raises(ValueError, match=r"shape \(3, 10\), got \(3, 9\)"):
        envs.step(convert(ACTIONS[0, :, :9]))
    with pytest.raises(ValueError, match="NaN"):
        envs.step(convert(ACTIONS[0] * np.nan))
    assert np.isfinite(envs.step(convert(ACTIONS[0]))[1]).all()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"task": "deathmatch"}, "Unknown task 'deathmatch'.*defend_the_line"),
        ({"device": "cuda:99"}, "not available"),
        ({"device": "gpu"}, "Unknown device"),
        ({"action_mode": "morse"}, "Unknown action_mode"),
        ({"starts": "middle"}, "Unknown starts"),
        ({"prompt": "a desert"}, "without captions"),
        ({"num_envs": 10**9}, "would fit"),
    ],
)
def test_bad_options_are_named(tiny_world, options, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        gymnasium.make_vec("ScopeFPS-v0", world=tiny_world, **options)


def test_stepping_before_a_reset_is_refused(world):
    with pytest.raises(ResetNeeded):
        make_vec(world).step(ACTIONS[0])


def test_a_users_picture_starts_the_dream(world, tmp_path):
    Image.new("RGB", (90, 50), (9, 200, 30)).save(tmp_path / "my shot é.png")
    env = make(world)
    frame, _ = env.reset(seed=0, options={"image": str(tmp_path / "my shot é.png")})
    assert (frame == (9, 200, 30)).all()
    assert not np.array_equal(env.step(ACTIONS[0, 0])[0], play(env, 0, ACTIONS[:1, 0])[1])


def test_a_users_reward_sees_the_step_and_not_the_restart(world):
    def brightening(before, actions, after):
        return after.float().mean((1, 2, 3)) - before.float().mean((1, 2, 3)) + actions[:, FIRE]

    envs = make_vec(world, reward=brightening, autoreset_mode="SameStep", max_episode_steps=1)
    before, _ = envs.reset(seed=0)
    _, reward, _, _, info = envs.step(ACTIONS[0])
    wanted = info["final_obs"].mean((1, 2, 3)) - before.mean((1, 2, 3)) + (ACTIONS[0, :, FIRE] > 0)
    np.testing.assert_allclose(reward, wanted, atol=1e-3)


def test_guidance_scales_the_effect_of_the_action(world):
    def next_latent(guidance, turn):
        stepper, keys = world.stepper(1, guidance), torch.zeros(1, dtype=torch.int64)
        stepper.reset(keys == 0, world.start_from(torch.zeros(1, 1, 32, 32, 3, dtype=torch.uint8)), keys)
        return stepper.step(turn * torch.eye(10)[RX].view(1, 1, 10)).latents

    effects = [next_latent(guidance, 1) - next_latent(guidance, -1) for guidance in (0, 1, 3)]
    assert not effects[0].any() and effects[1].abs().max() > 1e-3
    torch.testing.assert_close(effects[2], 3 * effects[1], atol=1e-4, rtol=0)


def test_global_random_state_is_untouched(tiny_world):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = state()
    play(make_vec(tiny_world, max_episode_steps=3), None)
    assert state() == before


def test_the_batched_space_is_gymnasiums_own(world):
    envs = make_vec(world)
    assert envs.observation_space == batch_space(envs.single_observation_space, 3)
    assert envs.reset(seed=0)[0] in envs.observation_space and envs.observation_space.sample().shape == (3, 32, 32, 3)


def test_vector_wrappers_work(world):
    wrappers = gymnasium.wrappers.vector
    envs = wrappers.RecordEpisodeStatistics(make_vec(world, max_episode_steps=3))
    envs = wrappers.NormalizeReward(wrappers.NormalizeObservation(wrappers.GrayscaleObservation(envs)))
    envs.reset(seed=0)
    *_, (frames, _, _, truncated, info) = (envs.step(action) for action in ACTIONS[:3])
    assert frames.shape == (3, 32, 32) and truncated.all() and (info["episode"]["l"] == 3).all()


def test_async_workers_survive_a_fork_after_threaded_work(tiny_world):
    script = f"""
import sys, gymnasium, scope_env
assert "torch" not in sys.modules
import torch
torch.set_num_threads(2)
envs = gymnasium.make_vec("ScopeFPS-v0", 2, vectorization_mode="async", world={str(tiny_world)!r}, starts="anywhere")
envs.reset(seed=0)
print(envs.step(envs.action_space.sample())[0].shape)
envs.close()
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=180, check=True)
    assert "(2, 32, 32, 3)" in output.stdout


@pytest.mark.gpu
def test_the_captured_step_repeats_itself_and_never_waits():
    options = {"device": "cuda", "tensors": True, "autoreset_mode": "SameStep", "max_episode_steps": 5}
    envs, actions = gymnasium.make_vec("ScopeFPS-v0", 64, **options), torch.rand(12, 64, 10, device="cuda") * 2 - 1
    runs = []
    for debug_mode in ("default", "error"):
        envs.reset(seed=0)
        torch.cuda.set_sync_debug_mode(debug_mode)
        try:
            runs.append(torch.stack([envs.step(action)[0] for action in actions]))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(*runs)
    on_cpu = gymnasium.make_vec("ScopeFPS-v0", 64, **options | {"device": "cpu"})
    on_cpu.reset(seed=0)
    assert (on_cpu.step(actions[0].cpu())[0].float() - runs[0][0].cpu()).abs().median() <= 2
