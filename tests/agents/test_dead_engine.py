import itertools

import pytest

from agents.games import bundled_game
from agents.players import RandomPlayer
from agents.scoring.game import play_in_game
from scope_env.real.env import RealEnv


def test_an_engine_that_dies_changes_no_score_unless_they_all_do(monkeypatch):
    def play():
        return play_in_game(RandomPlayer(), bundled_game(), "defend_the_center", [1, 2, 3])

    expected, step, calls, fatal = play(), RealEnv.step, itertools.count(), range(30, 31)

    def dying(self, action):
        if next(calls) in fatal:
            raise ChildProcessError("The game's engine stopped")
        return step(self, action)

    monkeypatch.setattr(RealEnv, "step", dying)
    again = play()
    assert (again.returns, again.lengths, len(again.frames)) == (expected.returns, expected.lengths, again.lengths[0])
    fatal = range(10**6)
    with pytest.raises(ChildProcessError):
        play()
