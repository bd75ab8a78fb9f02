import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from agents.vec_env import SB3VecEnv


@pytest.mark.parametrize("tensors", [False, True])
def test_the_adapter_behaves_as_sb3s_own_vec_env(tiny_world, tensors):
    options = {"world": tiny_world, "max_episode_steps": 3}
    ours = SB3VecEnv(gymnasium.make_vec("ScopeFPS-v0", 2, autoreset_mode="SameStep", tensors=tensors, **options))
    theirs = DummyVecEnv([lambda: gymnasium.make("ScopeFPS-v0", **options)] * 2)
    ours.seed(4), theirs.seed(4)
    # A batch and a single row may round differently, so pictures are compared on average.
    assert np.abs(ours.reset().astype(int) - theirs.reset()).mean() < 1
    cuts = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (7, 2, 10)).astype(np.float32):
        (frames, rewards, dones, infos), expected = ours.step(actions), theirs.step(actions)
        assert np.abs(frames.astype(int) - expected[0]).mean() < 1
        np.testing.assert_allclose(rewards, expected[1], atol=0.02)
        np.testing.assert_array_equal(dones, expected[2])
        for info, their_info, done in zip(infos, expected[3], dones, strict=True):
            assert info["TimeLimit.truncated"] == their_info["TimeLimit.truncated"]
            assert ("terminal_observation" in info) == done
            if done:
                assert np.abs(info["terminal_observation"].astype(int) - their_info["terminal_observation"]).mean() < 1
            cuts += info["TimeLimit.truncated"]
    assert cuts
    assert ours.get_attr("has_reward") == [True, True]
    with pytest.raises(ValueError, match="together"):
        ours.set_attr("has_reward", False, indices=0)


def test_another_autoreset_mode_is_refused(tiny_world):
    with pytest.raises(ValueError, match="SameStep"):
        SB3VecEnv(gymnasium.make_vec("ScopeFPS-v0", 2, world=tiny_world))
