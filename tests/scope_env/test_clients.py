"""The contracts that TorchRL, skrl, Tianshou, Minari, Gymnasium's own tools and SB3 rely on, in both envs."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from agents.vec_env import SB3VecEnv
from scope_env import TASKS
from scope_env.spaces import DISCRETE_PADS, as_pad
from world_model.pad import FIRE, RX


@pytest.fixture(params=["ScopeFPS-v0", "ScopeFPSReal-v0"])
def name(request):
    return request.param


def test_a_batch_answers_as_gymnasiums_own_do(name):
    with closing(gymnasium.make_vec(name, 2, autoreset_mode="SameStep", render_mode="rgb_array")) as envs:
        assert envs.autoreset_mode is AutoresetMode.SAME_STEP and gymnasium.vector.VectorEnv in type(envs).__bases__
        frames, _ = envs.reset(seed=[1, None], options={"minari_autoseed": False})
        np.testing.assert_array_equal(envs.call("render"), frames)
        np.testing.assert_array_equal(envs.reset(seed=[1, None])[0][0], frames[0])
        assert envs.get_attr("render_mode") == ("rgb_array",) * 2
        with pytest.raises(ValueError, match="Unknown reset option 'reset_masks'"):
            envs.reset(options={"reset_masks": np.ones(2, bool)})


def test_a_single_env_has_a_whole_rate_and_an_info_of_one_shape(name):
    with gymnasium.make(name) as env:
        assert env.metadata["render_fps"] == 9 and env.unwrapped.fps == 8.75
        infos = [env.reset(seed=0, options={"minari_autoseed": False})[1]] + [
            env.step(np.eye(10)[RX])[4] for _ in range(20)
        ]
    assert len({tuple((key, np.shape(value)) for key, value in info.items()) for info in infos}) == 1


def test_discrete_actions_play_their_pads(name):
    def play(mode, actions, **options):
        with closing(gymnasium.make_vec(name, 2, action_mode=mode, **options)) as envs:
            envs.reset(seed=0)
            return np.array([envs.step(action)[0] for action in actions])

    numbers = np.array([[0, 29], [56, 7], [3, 50]])
    np.testing.assert_array_equal(play("discrete", numbers), play("flat", DISCRETE_PADS[numbers]))
    assert len(np.unique(DISCRETE_PADS, axis=0)) == 57 and not DISCRETE_PADS[0].any() and DISCRETE_PADS.any(0).all()
    with gymnasium.make(name, action_mode="discrete") as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
        for wrong in (57, -1, 0.5):
            with pytest.raises(ValueError, match="whole number from 0 to 56"):
                env.step(wrong)


def test_what_rounding_makes_of_zero_presses_nothing():
    assert as_pad(np.full(10, 3e-8), "flat")[FIRE] == 0 and as_pad(np.full(10, 1e-3), "flat")[FIRE] == 1


def test_the_sb3_adapter_passes_on_infos_and_the_rate():
    with closing(gymnasium.make_vec("ScopeFPSReal-v0", 2, autoreset_mode="SameStep", max_episode_steps=6)) as envs:
        adapter = SB3VecEnv(envs)
        adapter.reset()
        *_, (*_, dones, infos) = (adapter.step(np.eye(10)[[FIRE, RX]]) for _ in range(6))
        assert dones.all() and adapter.metadata["render_fps"] == 8.75
        assert infos[0]["magazine"] < 8 == infos[1]["magazine"] == adapter.reset_infos[0]["magazine"]


def test_single_envs_share_out_a_list_of_tasks(tiny_world):
    native, synced = (
        gymnasium.make_vec("ScopeFPS-v0", 3, world=tiny_world, task=TASKS, vectorization_mode=mode).reset(seed=0)[0]
        for mode in (None, "sync")
    )
    np.testing.assert_array_equal(native, synced)
