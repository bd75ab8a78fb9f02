"""The policy's file, its view of the frames, and playing whole episodes with it."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from agents.games import bundled_game
from agents.players import Pattern
from agents.policy import PadPolicy, PolicyPlayer
from agents.policy.files import load_policy, save_policy
from agents.scoring.dream import Dreams
from agents.scoring.game import Played, best_blind_play, play_in_game
from agents.settings import DreamSettings
from agents.view import VIEW_SPACE, AgentView, unstack
from scope_env import TASKS, spaces


@pytest.fixture(scope="module")
def policy():
    return PadPolicy(VIEW_SPACE, spaces.action_space("flat"), lambda _: 0.0)


class Counter(gymnasium.Env):
    """Shows its age, pays 1 a step, and dies at `life`."""

    observation_space, action_space = spaces.observation_space((48, 80)), spaces.action_space("flat")

    def __init__(self, life):
        self.life = life

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros((48, 80, 3), np.uint8), {}

    def step(self, action):
        self.age += 1
        return np.full((48, 80, 3), self.age, np.uint8), 1.0, self.age == self.life, self.age == 3, {}


def test_a_view_never_mixes_episodes_and_only_death_costs():
    envs = gymnasium.vector.SyncVectorEnv([lambda: Counter(2), lambda: Counter(9)], autoreset_mode="SameStep")
    view = AgentView(envs, death_cost=4)
    assert view.reset()[0].numpy() in view.observation_space
    steps = [view.step(torch.zeros(2, 10)) for _ in range(3)]
    ages = [views[:, ::3, 0, 0].tolist() for views, *_ in steps]
    assert ages == [[[0, 1], [0, 1]], [[0, 0], [1, 2]], [[0, 1], [0, 0]]]
    assert [rewards.tolist() for _, rewards, *_ in steps] == [[1, 1], [-3, 1], [1, 1]]
    assert steps[2][-1]["final_obs"][1, ::3, 0, 0].tolist() == [2, 3]


def test_the_player_sees_what_training_sees(policy, monkeypatch):
    seen, act = [], policy.act
    monkeypatch.setattr(policy, "act", lambda views, *args: seen.append(views) or act(views, *args))
    player = PolicyPlayer(policy)
    for _ in range(2):
        view = AgentView(gymnasium.vector.SyncVectorEnv([lambda: Counter(9)], autoreset_mode="SameStep"))
        views, _ = view.reset()
        player.reset(np.random.default_rng(0))
        for age in range(3):
            action = player(np.full((48, 80, 3), age, np.uint8), {})
            assert torch.equal(seen[-1], views)
            views, *_, info = view.step(torch.from_numpy(action)[None])
            torch.testing.assert_close(
                unstack(info["final_obs"])[1][0, -10:], torch.from_numpy(action), atol=0.005, rtol=0
            )
        assert not unstack(views)[1].any(), "a new episode remembers no action"


def test_a_policy_file_round_trips_and_bad_ones_are_named(policy, tmp_path):
    save_policy(policy, path := tmp_path / "policy.safetensors", {"steps": 7})
    loaded, notes = load_policy(tmp_path)
    assert notes == {"steps": 7} and np.array_equal(loaded.parameters_to_vector(), policy.parameters_to_vector())

    tensors, bad = load_file(path), tmp_path / "bad.safetensors"
    header = {version: {"policy": json.dumps({"format_version": version})} for version in (1, 3)}
    faults = {
        "damaged": lambda: bad.write_bytes(path.read_bytes()[:-100]),
        "damaged or": lambda: torch.save(tensors, bad),
        "not a ScopeFPS policy": lambda: save_file(tensors, bad),
        "format version 3": lambda: save_file(tensors, bad, header[3]),
        "allowed has shape": lambda: save_file(tensors | {"allowed": torch.zeros(1)}, bad, header[1]),
    }
    for cause, write in faults.items():
        write()
        with pytest.raises(ValueError, match=cause):
            load_policy(bad)


def test_real_scores_do_not_depend_on_the_cores(policy, monkeypatch):
    monkeypatch.setattr("agents.games.EPISODE_STEPS", 60)
    monkeypatch.setattr("agents.scoring.game.usable_cores", lambda: 2)
    together = play_in_game(PolicyPlayer(policy), bundled_game(), TASKS[0], [1, 2, 3])
    monkeypatch.setattr("agents.scoring.game.usable_cores", lambda: 1)
    alone = play_in_game(PolicyPlayer(policy), bundled_game(), TASKS[0], [1, 2, 3])
    assert together.returns == alone.returns and sum(alone.returns) > 0
    np.testing.assert_array_equal(together.frames, alone.frames)


def test_the_best_blind_pattern_plays_every_episode(monkeypatch):
    monkeypatch.setattr("agents.games.EPISODE_STEPS", 40)
    patterns = {"punch the air": Pattern(weapon="fist"), "sweep": Pattern(turn=0.4, turn_period=24)}
    game = replace(bundled_game(), blind_patterns=patterns)
    name, played = best_blind_play(game, TASKS[0], [1, 2, 3])
    assert name == "sweep" and played.returns == play_in_game(patterns[name], game, TASKS[0], [1, 2, 3]).returns


def test_only_hopeless_blind_patterns_stop_after_the_trial(monkeypatch):
    trials = {"leader": [9, 11] * 4, "close": [8, 10] * 4, "hopeless": [0, 2] * 4}
    later = {"leader": [5] * 4, "close": [20] * 4}

    def scripted(name, game, task, seeds):
        return Played((later if seeds[0] else trials)[name], [1] * len(seeds))

    monkeypatch.setattr("agents.scoring.game.play_in_game", scripted)
    game = replace(bundled_game(), blind_patterns={name: name for name in trials})
    name, played = best_blind_play(game, TASKS[0], range(12))
    assert name == "close" and played.returns == trials[name] + later[name]


def test_dream_episodes_are_counted_once_however_small_the_batch(tiny_world, tmp_path, monkeypatch):
    monkeypatch.setattr("agents.scoring.dream.EPISODE_STEPS", 6)
    (tmp_path / "pay.py").write_text("def one(before, actions, after):\n    return 1 + 0 * actions[:, 0]\n")
    settings = DreamSettings("all", str(tiny_world), reward=f"{tmp_path / 'pay.py'}:one")
    played = Dreams(settings, torch.device("cpu"), max_rows=7).play(None, episodes=5, seed=0)
    assert set(played) == set(TASKS)
    for episodes in played.values():
        assert episodes.returns == episodes.lengths and len(episodes.lengths) == 5 and max(episodes.lengths) <= 6
        assert len(episodes.frames) == episodes.lengths[0]
