from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import scope_env  # noqa: F401

TASKS = ["defend_the_center", "health_gathering"]


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_equals_gymnasiums_own_vector_of_single_envs(mode):
    makers = [lambda task=task: gymnasium.make("ScopeFPSReal-v0", 70, task=task) for task in (*TASKS, TASKS[0])]
    options = {"task": TASKS, "autoreset_mode": mode, "max_episode_steps": 70, "labels": True, "workers": 2}
    with (
        closing(SyncVectorEnv(makers, autoreset_mode=mode)) as reference,
        closing(gymnasium.make_vec("ScopeFPSReal-v0", 3, **options)) as envs,
    ):
        assert np.array_equal(envs.reset(seed=5)[0], reference.reset(seed=5)[0])
        deaths = time_limits = 0
        for actions in np.random.default_rng(0).uniform(-1, 0.1, (100, 3, 10)) * ([0, 0, 1, 0] + [1] * 6):
            (*results, info), (*expected, expected_info) = envs.step(actions), reference.step(actions)
            for found, wanted in zip(results, expected, strict=True):
                assert np.array_equal(found, wanted)
            for key in ("health", "mask", "enemies"):
                assert np.array_equal(info[key], expected_info[key])
            deaths, time_limits, ended = (
                deaths + results[2].sum(),
                time_limits + results[3].sum(),
                np.any(results[2:], 0),
            )
            if ended.any() and mode is AutoresetMode.SAME_STEP:
                assert np.array_equal(info["_final_obs"], ended)
                assert np.array_equal(info["final_obs"][ended], np.stack(expected_info["final_obs"][ended]))
                assert np.array_equal(info["final_info"]["health"][ended], expected_info["final_info"]["health"][ended])
            if ended.any() and mode is AutoresetMode.DISABLED:
                with pytest.raises(ResetNeeded):
                    envs.step(actions)
                frames = [each.reset(options={"reset_mask": ended})[0] for each in (envs, reference)]
                assert np.array_equal(*frames)
        assert deaths and time_limits


def test_hybrid_actions_and_rendering():
    with closing(gymnasium.make_vec("ScopeFPSReal-v0", 2, action_mode="hybrid", render_mode="rgb_array")) as envs:
        envs.reset(seed=np.int64(0))
        frames, *_, info = envs.step({"sticks": np.zeros((2, 4)), "buttons": np.eye(2, 6)})
        assert info["magazine"].tolist() == [7, 8]
        assert np.array_equal(envs.render(), frames)


@pytest.mark.parametrize(
    "options",
    [{"num_envs": 10**6}, {"task": ["map01", "e1m1"]}, {"task": []}, {"workers": 0}, {"frame_size": (9999, 9)}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=r"Expected|Unknown|frame_size"):
        gymnasium.make_vec("ScopeFPSReal-v0", **options)
