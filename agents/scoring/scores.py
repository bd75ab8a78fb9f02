"""Scoring a player in the dream and in a game, beside its clone and play that needs no training."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from agents.games import Game
from agents.players import Player, RandomPlayer
from agents.policy import PadPolicy, PolicyPlayer
from agents.scoring.dream import Dreams
from agents.scoring.game import Played, best_blind_play, episode_seeds, play_in_game

FORMAT_VERSION = 1
# The agent in the dream and in the game; its clone, random play and blind play in the game; two of those in the dream.
PLAYERS = ("dream", "real", "clone", "random", "blind", "dream_clone", "dream_random")


@dataclass
class Scores:
    played: dict[str, dict[str, Played]] = field(default_factory=lambda: defaultdict(dict))  # by task, then player
    blind_patterns: dict[str, str] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        """Means over the tasks, None where a player did not play; then each task's own figures."""
        tasks: dict[str, dict[str, Any]] = {task: {} for task in self.played}
        for task, players in self.played.items():
            for name, episodes in players.items():
                tasks[task] |= {
                    f"{name}_return": episodes.mean,
                    f"{name}_standard_error": episodes.standard_error,
                    f"{name}_reward_per_step": episodes.reward_per_step,
                    f"{name}_episodes": len(episodes.returns),
                }
            if task in self.blind_patterns:
                tasks[task]["blind_pattern"] = self.blind_patterns[task]
        means = {}
        for key in (*(f"{name}_return" for name in PLAYERS), "dream_reward_per_step", "real_reward_per_step"):
            values = [figures[key] for figures in tasks.values() if key in figures]
            means[key] = float(np.mean(values)) if values else None
        return {"format_version": FORMAT_VERSION, **means, "tasks": tasks}


@dataclass(frozen=True)
class Arena:
    """Where a player is scored. Scoring changes neither the player nor any global random stream."""

    dreams: Dreams | None
    game: Game | None
    tasks: tuple[str, ...]
    seed: int
    dream_share: float = 1.0  # of the episodes

    @property
    def real_tasks(self) -> tuple[str, ...]:
        return () if self.game is None else self.game.scored(self.tasks)

    def score(self, agent: PadPolicy | Player, episodes: int, seconds: float = math.inf) -> Scores:
        scores = Scores()
        self._add(scores, episodes, {"dream": agent}, {"real": agent}, seconds)
        return scores

    def compare(
        self, agent: PadPolicy | Player, clone: PadPolicy | None, episodes: int, seconds: float = math.inf
    ) -> Scores:
        """Beside the baselines. Within a time limit, the many blind patterns do not play."""
        scores, cloned = Scores(), {} if clone is None else {"clone": clone}
        dreamers: dict[str, PadPolicy | Player | None] = {"dream": agent}
        if self.dreams and (
            self.dreams.has_own_reward or not self.real_tasks
        ):  # the game offers nothing to compare with
            dreamers |= {f"dream_{name}": player for name, player in (cloned | {"random": None}).items()}
        self._add(scores, episodes, dreamers, {"real": agent, **cloned, "random": RandomPlayer()}, seconds)
        for task in self.real_tasks if self.game and seconds == math.inf else ():
            assert self.game is not None
            best = best_blind_play(self.game, task, episode_seeds(self.seed, episodes))
            scores.blind_patterns[task], scores.played[task]["blind"] = best
        return scores

    def _add(
        self, scores: Scores, episodes: int, dreamers: dict[str, Any], players: dict[str, Any], seconds: float
    ) -> None:
        seeds, deadline = episode_seeds(self.seed, episodes), time.monotonic() + seconds
        for name, dreamer in dreamers.items() if self.dreams else ():
            assert self.dreams is not None
            for task, played in self.dreams.play(dreamer, math.ceil(self.dream_share * episodes), seeds[0]).items():
                scores.played[task][name] = played
        turns = [(task, name) for task in self.real_tasks for name in players]
        for done, (task, name) in enumerate(turns):
            assert self.game is not None
            player, game = players[name], self.game
            if isinstance(player, PadPolicy):
                player = PolicyPlayer(player.on_cpu())
            elif not isinstance(player, PolicyPlayer | RandomPlayer):  # a user's player may not survive being copied
                game = replace(game, engines=1)
            share = (deadline - time.monotonic()) / (len(turns) - done)
            scores.played[task][name] = play_in_game(player, game, task, seeds, seconds=share)
