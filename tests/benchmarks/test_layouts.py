import gymnasium
import numpy as np
import pytest

from benchmarks.layouts import LayoutSettings, run_layout
from world_model import load_world
from world_model.data import read_clips
from world_model.pad import CONTROLS

pytest.importorskip("vizdoom")


@pytest.mark.parametrize(("layout", "fps", "length"), [("crossfps", 20, 100), ("pwm-bench", 16, 80), ("own", 30, 150)])
def test_real_footage_becomes_a_world_that_ppo_trains_in(tmp_path, layout, fps, length):
    steps = {"codec_steps": 2, "world_steps": 2, "agent_steps": 1024}
    result = run_layout(layout, LayoutSettings(out=tmp_path, clips=1, starts=2, episodes=0, device="cpu", **steps))
    (clip,) = read_clips(tmp_path / layout / "footage", "train")
    assert (clip.frames.shape, clip.fps) == ((length, 480, 832, 3), fps)
    assert (result["frames"], result["agent_steps"]) == (44, 1024)

    world = load_world(tmp_path / layout / "world")
    assert world.config.controls == (CONTROLS[:4] if layout == "pwm-bench" else CONTROLS)
    with gymnasium.make("scope_env:ScopeFPS-v0", world=world, goal=tmp_path / layout / "goal.png") as env:
        env.reset(seed=0)
        frame, reward, terminated, *_ = env.step(np.zeros(10, np.float32))
    assert (frame.shape, terminated) == ((64, 64, 3), False)
    assert 0 < reward < 1
