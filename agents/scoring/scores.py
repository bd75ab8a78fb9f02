"""Scoring a policy in the dream and in the real game, beside play that needs no training."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents.players import RandomPlayer
from agents.policy.network import PadPolicy, PolicyPlayer
from agents.scoring.dream import Dreams
from agents.scoring.game import Episodes, best_blind_play, episode_seeds, game_is_installed, play_in_game
from scope_env import TASKS

# The agent in the dream and in the game; random and blind play in the game; random play in the dream.
PLAYERS = ("dream", "real", "random", "blind", "dream_random")


@dataclass
class Scores:
    played: dict[str, dict[str, Episodes]] = field(default_factory=lambda: defaultdict(dict))  # by task, then player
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
        return {**means, "tasks": tasks}


def examine(
    policy: PadPolicy, dreams: Dreams | None, tasks: tuple[str, ...], episodes: int, seed: int, baselines: bool
) -> Scores:
    """Plays `episodes` whole episodes of each task. It changes neither the policy nor any global random stream."""
    scores, seeds = Scores(), episode_seeds(seed, episodes)
    real_tasks = [task for task in tasks if task in TASKS and game_is_installed()]
    if dreams is not None:
        dreamers: dict[str, PadPolicy | None] = {"dream": policy}
        if baselines and (dreams.has_own_reward or not real_tasks):  # the game offers nothing to compare with
            dreamers["dream_random"] = None
        for name, dreamer in dreamers.items():
            for task, played in dreams.play(dreamer, episodes, seeds[0]).items():
                scores.played[task][name] = played
    for task in real_tasks:
        scores.played[task]["real"] = play_in_game(PolicyPlayer(policy.on_cpu()), task, seeds)
        if baselines:
            scores.played[task]["random"] = play_in_game(RandomPlayer(), task, seeds)
            scores.blind_patterns[task], scores.played[task]["blind"] = best_blind_play(task, seeds)
    return scores
