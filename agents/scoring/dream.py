"""The dream that a run's settings name: its envs, and whole episodes played in them."""

import math
from pathlib import Path
from typing import Any

import gymnasium
import torch
from gymnasium.vector import VectorEnv

from agents.games import Game
from agents.players import Player
from agents.policy.network import PadPolicy
from agents.scoring.game import Played, episode_seeds, play_in_game
from agents.settings import DreamSettings
from agents.view import AgentView
from scope_env import EPISODE_STEPS, TASKS
from scope_env.rewards import CHOICES
from world_model import load_world
from world_model.data.reading import Habitat, Reading
from world_model.pad import CONTROLS
from world_model.rewards import usual_payment
from world_model.runtime.errors import InputError
from world_model.runtime.hub import CLONE_FILE

PICTURE = "picture"  # the task's name when dreams begin from the user's image


def choose_tasks(task: str | None, available: tuple[str, ...], scored: tuple[str, ...]) -> tuple[str, ...]:
    if task is None:
        return available[:1]
    if task == "all":  # a world may also hold scenery in which nothing is scored
        return tuple(name for name in available if name in scored) or available
    if task not in available:
        raise InputError(f"Unknown task {task!r}: expected 'all' or one of {', '.join(available)}")
    return (task,)


class Dreams:
    def __init__(self, settings: DreamSettings, device: torch.device, max_rows: int, needs_reward: bool = True) -> None:
        """`max_rows` is the largest batch that the device is known to hold."""
        self.settings, self.max_rows = settings, max_rows
        self.world = load_world(settings.world, device)
        self.has_own_reward = settings.reward is not None or settings.goal is not None
        if (
            self.world.config.reward_range is None
            and not self.world.config.has_endings
            and not self.has_own_reward
            and needs_reward
        ):
            choices = "; ".join(f"--reward {name} ({meaning})" for name, meaning in CHOICES.items())
            raise InputError(f"This world's footage had no rewards, so choose one: {choices}")
        if settings.image is None and not self.world.tasks:
            raise InputError("This world has no starts of its own: pass --image with a picture to begin from")
        if settings.image is not None and settings.task is not None:
            raise InputError("--image and --task both say where dreams begin: pass one of them")
        clone = self.world.folder and self.world.folder / CLONE_FILE
        self.clone_file = clone if clone and clone.exists() else None
        scored = TASKS if self.world.config.is_of_bundled_game else ()
        self.tasks = (PICTURE,) if settings.image else choose_tasks(settings.task, self.world.tasks, scored)
        self.episode_steps = EPISODE_STEPS
        self._exams: dict[int, AgentView] = {}

    @property
    def habitat(self) -> Habitat:
        config = self.world.config
        return Habitat(config.reading or Reading(), config.frame_size, config.fps / self.world.frames_per_step)

    @property
    def reward_unit(self) -> float:
        return 1.0 if self.has_own_reward else usual_payment(self.world.config.payments)

    def make(self, rows: int, length: int = 0, store: Path | None = None) -> VectorEnv:
        """Dreams of `length` steps from anywhere in an episode or in `store`, or whole episodes if it is 0."""
        where: dict[str, Any] = {"task": self.tasks, "starts": "anywhere" if length else "episode"}
        if store or self.settings.image:
            where = {"starts": store or "episode"}
        batched: dict[str, Any] = {
            "tensors": True,
            "autoreset_mode": "SameStep",
            "max_episode_steps": length or self.episode_steps,
        }
        return gymnasium.make_vec("ScopeFPS-v0", rows, **self._options(), **where, **batched)

    def _options(self) -> dict[str, Any]:
        given = {name: getattr(self.settings, name) for name in ("reward", "goal", "image", "guidance", "prompt")}
        return given | {"world": self.world, "expected_reward": True}

    def _make_single(self, task: str, labels: bool) -> gymnasium.Env:
        return gymnasium.make(
            "ScopeFPS-v0", self.episode_steps, task=None if task == PICTURE else task, **self._options()
        )

    def play(self, policy: PadPolicy | Player | None, episodes: int, seed: int) -> dict[str, Played]:
        """Whole episodes of each task, by `policy` or, if there is none, by uniform random input."""
        if not isinstance(policy, PadPolicy | None):  # It takes one frame at a time.
            seeds, game = episode_seeds(seed, episodes), Game(self._make_single)
            return {task: play_in_game(policy, game, task, seeds) for task in self.tasks}
        count = len(self.tasks)
        rounds = math.ceil(episodes / max(1, self.max_rows // count))
        used = math.ceil(episodes / rounds) * count
        # On a GPU spare rows cost less than compiling the world for another batch size.
        rows = used if self.world.device.type == "cpu" else max(used, self.max_rows)
        if rows not in self._exams:  # kept, because a new env on a GPU captures a new graph
            self._exams[rows] = AgentView(self.make(rows), self.world.device)
        generator = torch.Generator(self.world.device).manual_seed(seed)
        played = [self._play_round(self._exams[rows], policy, seed + i * rows, generator) for i in range(rounds)]
        returns, lengths = (torch.cat([one[column][:used] for one in played]).view(-1, count) for column in (0, 1))
        return {
            task: Played(
                returns[:episodes, row].tolist(),
                lengths[:episodes, row].tolist(),
                list(played[0][2][row, : int(lengths[0, row])].numpy()),
            )
            for row, task in enumerate(self.tasks)
        }

    def _play_round(
        self, envs: AgentView, policy: PadPolicy | None, seed: int, generator: torch.Generator
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each row's first episode: returns (rows,), lengths (rows,), and frames (tasks, T, H, W, 3)."""
        views, _ = envs.reset(seed=seed)
        returns = torch.zeros(envs.num_envs, device=envs.device)
        lengths, playing = torch.zeros_like(returns, dtype=torch.long), torch.ones_like(returns, dtype=torch.bool)
        frames = []
        while playing.any():
            frames.append(envs.frames[: len(self.tasks)].to("cpu", copy=True))
            if policy is None:
                actions = 2 * torch.rand(envs.num_envs, len(CONTROLS), generator=generator, device=envs.device) - 1
            else:
                actions = policy.act(views, generator)
            views, rewards, terminated, truncated, _ = envs.step(actions)
            returns += rewards * playing
            lengths += playing
            playing &= ~(terminated | truncated)
        return returns.cpu(), lengths.cpu(), torch.stack(frames, 1)
