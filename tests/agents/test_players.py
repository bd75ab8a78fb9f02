import itertools

import gymnasium
import numpy as np
import pytest

import scope_env  # noqa: F401
from agents.players import BLIND_PATTERNS, Pattern, RandomPlayer, ScriptedPlayer
from agents.recording.exploring import BLIND_SHARE, BlinkingPlayer, NoisyPlayer, StickyPlayer
from world_model.pad import BUTTONS, FIRE, RELOAD, RX, STICKS


def actions_of(player, steps, seed=0):
    """With neither frame nor info, so a player that looked at either would fail."""
    player.reset(np.random.default_rng(seed))
    return np.array([player(None, None) for _ in range(steps)])


def run_lengths(flags):
    return [len(list(run)) for flag, run in itertools.groupby(flags) if flag]


@pytest.mark.parametrize(
    "player", [RandomPlayer(), StickyPlayer(0.02), BlinkingPlayer(NoisyPlayer(Pattern(), 1)), *BLIND_PATTERNS.values()]
)
def test_blind_players_stay_in_range_and_repeat_with_their_seed(player):
    actions = actions_of(player, 100)
    assert actions.dtype == np.float32 and actions.shape == (100, 10) and np.abs(actions).max() <= 1
    assert np.array_equal(actions, actions_of(player, 100))


@pytest.mark.parametrize("weapon", ["sidearm", "scatter"])
def test_patterns_empty_the_magazine_and_reload_in_time(weapon):
    with gymnasium.make("ScopeFPSReal-v0", task="health_gathering") as env:
        env.reset(seed=0)
        magazines = [env.step(action)[4]["magazine"] for action in actions_of(Pattern(weapon=weapon), 60)]
    assert [rounds for rounds, _ in itertools.groupby(magazines) if rounds < 8][:9] == [7, 6, 5, 4, 3, 2, 1, 0, 7]
    assert max(run_lengths(np.equal(magazines, 0))) <= 9


def test_sticky_input_covers_the_pad():
    actions = np.concatenate([actions_of(StickyPlayer(0.01), 500, seed) for seed in range(16)])
    assert (actions[:, BUTTONS].mean(0) > 0.005).all()
    for stick in actions[:, STICKS].T:
        assert {-1, 0, 1} <= set(stick) and ((stick != 0) & (np.abs(stick) < 0.2)).mean() > 0.03
    assert max(run_lengths(~actions.any(1))) > 50
    assert max(run_lengths(np.abs(actions[:, RX]) == 1)) > 50


class Echo:
    """Puts what it sees on a stick."""

    def reset(self, rng):
        pass

    def __call__(self, observation, info):
        return np.eye(10, dtype=np.float32)[RX] * observation


def test_blind_steps_are_flagged_and_do_not_depend_on_the_screen():
    flags = []
    for seed in (1, 2):
        player, screens = BlinkingPlayer(Echo()), np.random.default_rng(seed).random(10_000, np.float32)
        player.reset(np.random.default_rng(0))
        turns, blind = zip(*((player(screen, {})[RX], player.blind) for screen in screens), strict=True)
        assert np.array_equal(turns != screens, blind)
        flags.append(blind)
    assert flags[0] == flags[1]
    assert np.mean(flags[0]) == pytest.approx(BLIND_SHARE, abs=0.04)
    assert min(run_lengths(flags[0])[:-1]) == 4


def test_the_script_turns_to_enemies_fires_when_lined_up_and_reloads():
    player, info = (
        ScriptedPlayer(),
        {"kits": np.zeros((1, 2)), "kit_count": 0, "enemy_count": 1, "health": 100, "magazine": 8},
    )
    player.reset(np.random.default_rng(0))
    assert player(None, info | {"enemies": np.array([[-30, 400], [0, 0]])})[[RX, FIRE]].tolist() == [-1, 0]
    assert player(None, info | {"enemies": np.array([[1, 400]])})[FIRE]
    assert player(None, info | {"enemies": np.array([[1, 400]]), "magazine": 0})[[FIRE, RELOAD]].tolist() == [0, 1]
    with pytest.raises(ValueError, match="labels"):
        player(None, {})
