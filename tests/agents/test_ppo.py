"""DevicePPO against stock SB3, and the distribution against torch's."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from agents.policy.distribution import LEVELS, PadDistribution, allowed_levels, level_shares
from agents.policy.gaussian import GaussianPad
from agents.policy.network import PadPolicy, blank_policy
from agents.ppo.algorithm import DevicePPO
from agents.settings import TrainSettings
from agents.vec_env import SB3VecEnv
from agents.view import AgentView, no_actions, stack, unstack
from scope_env import spaces
from world_model.pad import FIRE, LX, RX

ROWS, STEPS = 4, 8


class Target(gymnasium.Env):
    """A bright half of the screen says which way to turn; firing pays too. Episodes end in both ways."""

    observation_space, action_space = spaces.observation_space((64, 64)), spaces.action_space("flat")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def show(self):
        self.side = self.np_random.choice((-1, 1))
        frame = self.np_random.integers(60, size=(64, 64, 3), dtype=np.uint8)
        frame[:, :: self.side][:, 32:] += 150
        return frame

    def step(self, action):
        reward, self.age = float(action[RX] * self.side > 0) + 0.5 * float(action[FIRE] > 0), self.age + 1
        return self.show(), reward, bool(self.np_random.random() < 0.15), self.age == 3, {}


def make_env(device="cpu"):
    envs = gymnasium.vector.SyncVectorEnv([Target] * ROWS, autoreset_mode="SameStep")
    return SB3VecEnv(AgentView(envs, device, death_cost=1.0))


def make_model(algorithm, device="cpu", **options):
    options = {"n_steps": STEPS, "batch_size": 16, "n_epochs": 2, "ent_coef": 0.01, "seed": 3} | options
    model = algorithm(PadPolicy, make_env(device), device=device, **options)
    model.set_logger(Logger(None, []))
    return model


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_rollouts_and_updates_equal_stock_sb3(device, monkeypatch):
    for module in ("agents.policy.network", "world_model.runtime.devices", "world_model.runtime.optimizers"):
        monkeypatch.setattr(f"{module}.compute_dtype", lambda device: torch.float32)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    # Both get the same minibatches. SB3 counts a rollout env by env, and DevicePPO step by step.
    order = np.random.default_rng(0).permutation(ROWS * STEPS)
    monkeypatch.setattr(np.random, "permutation", lambda size: order % ROWS * STEPS + order // ROWS)
    monkeypatch.setattr(torch, "randperm", lambda size, device: torch.as_tensor(order, device=device))
    # Schedules that move, and a range so narrow that it clips, show that neither is frozen into a graph.
    options = {"learning_rate": lambda left: 1e-4 * (0.5 + left), "clip_range": lambda left: 0.005 + 0.01 * left}
    stock = make_model(PPO, device, **options).learn(2 * ROWS * STEPS, log_interval=None)
    ours = make_model(DevicePPO, device, **options)
    initial = ours.policy.parameters_to_vector()
    ours.learn(2 * ROWS * STEPS, log_interval=None)

    buffer = ours.rollout_buffer
    cut = buffer.dones & (buffer.survival == 1)
    assert cut.any() and (buffer.dones & ~cut).any(), "the rollout must hold truncations and deaths"
    for name in ("actions", "log_probs", "advantages", "returns"):
        found = getattr(buffer, name).transpose(0, 1).flatten().cpu()
        np.testing.assert_allclose(found, getattr(stock.rollout_buffer, name).ravel(), atol=2e-3, err_msg=name)
    expected, found = stock.policy.parameters_to_vector() - initial, ours.policy.parameters_to_vector() - initial
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
    assert ours.logger.name_to_value["train/clip_fraction"] > 0
    for name in ("policy_gradient_loss", "value_loss", "entropy_loss", "approx_kl", "explained_variance"):
        key = f"train/{name}"
        assert ours.logger.name_to_value[key] == pytest.approx(stock.logger.name_to_value[key], rel=0.01, abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_learns_a_stick_from_the_picture_and_a_button(device):
    model = make_model(DevicePPO, device, learning_rate=1e-3, gamma=0.1, n_steps=16, batch_size=32).learn(1024)
    frames = torch.zeros(2, 64, 64, 3, dtype=torch.uint8, device=device) + 30
    earlier, frames[0, :, :32], frames[1, :, 32:] = frames.clone(), 180, 180
    views = stack(earlier, frames, no_actions(2, device))
    actions = model.policy.act(views, torch.Generator(device), deterministic=True)
    assert actions[0, RX] <= 0 < actions[1, RX]
    assert actions[:, FIRE].all()


def test_sb3_can_save_and_load_it(tmp_path):
    model = make_model(DevicePPO).learn(ROWS * STEPS)
    model.save(tmp_path / "model")
    loaded = DevicePPO.load(tmp_path / "model", make_env(), device="cpu", learning_rate=0.5e-3)
    before = loaded.policy.parameters_to_vector()
    np.testing.assert_array_equal(before, model.policy.parameters_to_vector())
    loaded.learn(ROWS * STEPS)
    assert loaded.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.5e-3)
    assert not np.array_equal(loaded.policy.parameters_to_vector(), before)


@pytest.mark.parametrize(("options", "cause"), [({"target_kl": 0.1}, "target_kl"), ({"batch_size": 5}, "divide")])
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
def test_unsupported_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        make_model(DevicePPO, **options)


def test_the_distribution_of_older_policies_is_exact():
    generator = torch.Generator().manual_seed(0)
    outputs, log_std = 2 * torch.randn(1, 10, generator=generator).expand(20_000, 10), torch.tensor([-1, -0.5, 0, 0.5])
    ours = GaussianPad(10).proba_distribution(outputs, log_std)
    sticks = torch.distributions.Normal(outputs[:, :4], log_std.exp())
    buttons = torch.distributions.Bernoulli(logits=outputs[:, 4:])
    actions = ours.sample(generator)
    expected = sticks.log_prob(actions[:, :4]).sum(1) + buttons.log_prob(actions[:, 4:]).sum(1)
    torch.testing.assert_close(ours.log_prob(actions), expected)
    torch.testing.assert_close(ours.entropy(), sticks.entropy().sum(1) + buttons.entropy().sum(1))
    torch.testing.assert_close(actions.mean(0), torch.cat([sticks.mean[0], buttons.probs[0]]), atol=0.04, rtol=0)
    torch.testing.assert_close(actions[:, :4].std(0), log_std.exp(), atol=0, rtol=0.03)
    torch.testing.assert_close(ours.mode(), torch.cat([sticks.mode, buttons.mode], 1))


def test_the_distribution_is_exact():
    generator, levels = torch.Generator().manual_seed(0), torch.tensor(LEVELS)
    logits = torch.randn(2, 10, len(LEVELS), generator=generator).masked_fill(~allowed_levels({}), -1e4)
    ours, other = (PadDistribution(levels).proba_distribution(one.expand(20_000, -1, -1)) for one in logits)
    theirs, their_other = (torch.distributions.Categorical(logits=one) for one in logits)
    actions = ours.sample(generator)
    assert set(actions[:, 4:].unique().tolist()) == {0, 1}
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(torch.bucketize(actions, levels)).sum(1))
    torch.testing.assert_close(ours.entropy()[0], theirs.entropy().sum())
    torch.testing.assert_close(
        ours.divergence_from(other)[0].sum(), (theirs.probs * (theirs.logits - their_other.logits)).sum()
    )
    torch.testing.assert_close(actions.mean(0), theirs.probs @ levels, atol=0.02, rtol=0)


def test_an_action_is_shared_between_allowed_levels_and_keeps_its_mean():
    actions = torch.rand(200, 10, generator=torch.Generator().manual_seed(0)) * 2 - 1
    actions[:, 4:], actions[0], actions[1] = actions[:, 4:] > 0, 0, 1
    shares = level_shares(actions, allowed_levels({LX: {-1, 1}}))
    torch.testing.assert_close(shares.sum(-1), torch.ones(200, 10))
    torch.testing.assert_close(shares @ torch.tensor(LEVELS), actions)
    assert {LEVELS[level] for level in shares[:, LX].nonzero()[:, 1]} == {-1, 0, 1}


def test_each_pull_holds_its_own_controls_near_the_clone():
    def strayed(pull, walking_pull):
        model, clone = make_model(DevicePPO, learning_rate=1e-3, gamma=0.1, ent_coef=0), blank_policy(seed=0)
        model.policy.take_from(clone)
        model.hold_near(clone, pull, walking_pull)
        views = torch.as_tensor(model.learn(10 * ROWS * STEPS, log_interval=None)._last_obs)
        by_control = model.policy.get_distribution(views).divergence_from(clone.get_distribution(views)).mean(0)
        return by_control[:RX].sum(), by_control[RX:].sum()

    (free_walk, held_rest), (held_walk, free_rest) = strayed(10, 0), strayed(0, 10)
    assert held_walk < free_walk / 3 and held_rest < free_rest / 3


def test_a_chance_of_dying_is_charged_and_discounts_the_future():
    class Risky(gymnasium.Wrapper):
        def step(self, action):
            return self.env.step(action)[0], 2.0, False, False, {"death_chance": 0.25}

    envs = gymnasium.vector.SyncVectorEnv([lambda: Risky(Target())] * ROWS, autoreset_mode="SameStep")
    options = {"n_steps": STEPS, "batch_size": 16, "gamma": 0.5, "gae_lambda": 0, "device": "cpu"}
    buffer = (
        DevicePPO(PadPolicy, SB3VecEnv(AgentView(envs, death_cost=4)), **options).learn(ROWS * STEPS).rollout_buffer
    )
    torch.testing.assert_close(buffer.returns[:-1], 2 - 4 * 0.25 + 0.5 * 0.75 * buffer.values[1:])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_mirrored_rollout_swaps_left_and_right_and_keeps_the_outcomes(device):
    model = make_model(DevicePPO, device, learning_rate=0.0, rollout_buffer_kwargs={"mirrors": True})
    model.policy.allowed[LX] = model.policy.levels <= 0
    buffer = model.learn(ROWS * STEPS, log_interval=None).rollout_buffer
    own, image = (buffer.samples(half) for half in torch.arange(2 * ROWS * STEPS, device=device).chunk(2))
    signs = torch.tensor([-1.0, 1, -1, *[1] * 7], device=device)
    (frames, recent), (flipped, turned) = unstack(own.observations), unstack(image.observations)
    assert torch.equal(flipped, frames.flip(2)) and recent.any()
    torch.testing.assert_close(turned, recent * signs.repeat(3))
    assert torch.equal(image.actions, own.actions * signs) and torch.equal(image.returns, own.returns)
    chances = model.policy.get_distribution(image.observations).log_prob(image.actions)
    torch.testing.assert_close(image.old_log_prob, chances, atol=0.02, rtol=0)
    ruled_out = image.actions[:, LX] > 0
    assert ruled_out.any() and torch.equal(image.advantages, own.advantages * ~ruled_out)


def test_only_the_bundled_game_with_its_own_reward_is_mirrored_unasked():
    def mirrors(gpu=False, is_bundled_game=True, **options):
        return TrainSettings(**options).with_defaults(gpu, True, is_bundled_game).mirror

    assert mirrors() and mirrors(is_bundled_game=False, mirror=True)
    assert not any((mirrors(reward="explore"), mirrors(goal="door.png"), mirrors(is_bundled_game=False)))
    assert not any((mirrors(mirror=False), mirrors(real=True), mirrors(gpu=True), mirrors(plain=True)))
