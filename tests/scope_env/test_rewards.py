import pytest
import torch
from torch.nn import functional

from scope_env.rewards import make_reward

NOISE = torch.rand(1, 3, 4, 16, generator=torch.Generator().manual_seed(0))
PANORAMA = (functional.interpolate(NOISE, (32, 256), mode="bilinear")[0].permute(1, 2, 0) * 255).byte()


def views(*headings):
    return torch.stack([PANORAMA.roll(-heading, 1)[:, :48] for heading in headings])


def make(reward, batch_size=2, device="cpu", **options):
    return make_reward(reward, frame_size=(32, 48), batch_size=batch_size, device=device, **options)


def pay(reward, frames):
    return reward(frames, torch.zeros(len(frames), 10, device=frames.device), frames)


def test_the_goal_pays_more_the_nearer_the_view():
    rewards = pay(make("goal", 5, goal=views(0)[0].numpy()), views(0, 2, 5, 10, 128))
    assert rewards.dtype == torch.float32
    assert rewards[0] == 1
    assert (rewards.diff() < 0).all()
    assert 0 < rewards[-1] < 0.2


def test_exploring_pays_for_one_turn_and_not_for_standing():
    reward = make("explore")
    reward.reset(torch.tensor([True, True]), views(0, 0))
    laps = [sum(pay(reward, views(heading, 0)) for heading in range(0, 256, 8)) for _ in range(2)]
    assert laps[0][0] >= 15
    assert (laps[0][1], *laps[1]) == (0, 0, 0)


def test_resetting_a_row_clears_its_memory_alone():
    reward = make("explore")
    reward.reset(torch.tensor([True, True]), views(0, 0))
    assert pay(reward, views(64, 64)).tolist() == [1, 1]
    reward.reset(torch.tensor([True, False]), views(0, 0))
    assert pay(reward, views(64, 64)).tolist() == [1, 0]


def test_a_function_is_given_directly_or_by_name(tmp_path, monkeypatch):
    (tmp_path / "my_rewards.py").write_text(
        "import torch\ndef turn(before, actions, after): return torch.sign(actions[:, 2])"
    )
    monkeypatch.syspath_prepend(tmp_path)
    actions = torch.zeros(2, 10)
    actions[1, 2] = 0.5
    for function in (lambda before, pad, after: pad[:, 2] > 0, f"{tmp_path}/my_rewards.py:turn", "my_rewards:turn"):
        rewards = make(function)(views(0, 0), actions, views(1, 1))
        assert (rewards.tolist(), rewards.dtype) == ([0, 1], torch.float32)
    with pytest.raises(ValueError, match="Cannot load 'spin'"):
        make(f"{tmp_path}/my_rewards.py:spin")


@pytest.mark.parametrize(
    ("reward", "options", "cause"),
    [
        ("score!", {}, "choices are: goal .* explore"),
        ("goal", {}, "needs a goal"),
        ("explore", {"goal": "goal.png"}, "goes with the reward 'goal'"),
        (lambda *_: torch.zeros(2, 1), {}, r"shape \(2,\), got \(2, 1\)"),
        (lambda *_: torch.tensor([0, torch.nan]), {}, "NaN"),
        (lambda *_: None, {}, "returned nothing"),
    ],
)
def test_mistakes_are_named(reward, options, cause):
    with pytest.raises(ValueError, match=cause):
        pay(make(reward, **options), views(0, 0))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["goal", "explore", lambda before, actions, after: after.float().mean((1, 2, 3))])
def test_a_gpu_pays_the_same_without_waiting(name):
    options = {"goal": views(3)[0].numpy()} if name == "goal" else {}
    on_cpu, on_gpu = make(name, **options), make(name, device="cuda", **options)
    rows, first, second = torch.tensor([True, True]), views(0, 0), views(0, 64)
    on_cpu.reset(rows, first)
    expected = pay(on_cpu, second)
    rows, first, second = rows.cuda(), first.cuda(), second.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        on_gpu.reset(rows, first)
        rewards = pay(on_gpu, second)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(rewards.cpu(), expected, atol=1e-3, rtol=1e-4)
