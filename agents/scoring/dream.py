"""The dream that a run's settings name: its envs, and whole episodes played in them."""

import math
from typing import Any

import gymnasium
import torch
from gymnasium.vector import VectorEnv

from agents.policy.network import PadPolicy
from agents.scoring.game import Episodes
from agents.settings import DreamSettings
from agents.view import AgentView
from scope_env import EPISODE_STEPS, TASKS
from scope_env.rewards import CHOICES
from world_model import load_world
from world_model.pad import CONTROLS

PICTURE = "picture"  # the task's name when dreams begin from the user's image


def choose_tasks(task: str | None, available: tuple[str, ...]) -> tuple[str, ...]:
    if task is None:
        return available[:1]
    if task == "all":  # a world may also hold scenery in which nothing is scored
        return tuple(name for name in available if name in TASKS) or available
    if task not in available:
        raise ValueError(f"Unknown task {task!r}: expected 'all' or one of {', '.join(available)}")
    return (task,)


class Dreams:
    def __init__(self, settings: DreamSettings, device: torch.device, max_rows: int) -> None:
        """`max_rows` is the largest batch that the device is known to hold."""
        self.settings, self.max_rows = settings, max_rows
        self.world = load_world(settings.world, device)
        self.has_own_reward = settings.reward is not None or settings.goal is not None
        if self.world.config.reward_range is None and not self.has_own_reward:
            choices = "; ".join(f"--reward {name} ({meaning})" for name, meaning in CHOICES.items())
            raise ValueError(f"This world's footage had no rewards, so choose one: {choices}")
        if settings.image is None and not self.world.tasks:
            raise ValueError("This world has no starts of its own: pass --image with a picture to begin from")
        if settings.image is not None and settings.task is not None:
            raise ValueError("--image and --task both say where dreams begin: pass one of them")
        self.tasks = (PICTURE,) if settings.image else choose_tasks(settings.task, self.world.tasks)
        self._exams: dict[int, AgentView] = {}

    @property
    def fps(self) -> float:
        """Steps a second, once episodes have been played."""
        return next(iter(self._exams.values())).metadata["render_fps"]

    def make(self, rows: int, length: int = 0) -> VectorEnv:
        """Dreams of `length` steps from anywhere in an episode, or whole episodes if it is 0."""
        settings = self.settings
        options: dict[str, Any] = {name: getattr(settings, name) for name in ("reward", "goal", "guidance", "prompt")}
        options |= {"image": settings.image} if settings.image else {"task": self.tasks}
        return gymnasium.make_vec(
            "ScopeFPS-v0",
            rows,
            world=self.world,
            tensors=True,
            autoreset_mode="SameStep",
            starts="anywhere" if length else "episode",
            max_episode_steps=length or EPISODE_STEPS,
            **options,
        )

    def play(self, policy: PadPolicy | None, episodes: int, seed: int) -> dict[str, Episodes]:
        """Whole episodes of each task, by `policy` or, if there is none, by uniform random input."""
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
            task: Episodes(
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
