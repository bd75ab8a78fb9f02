"""What `train_ppo.py` and `evaluate.py` can be told. Free of torch, so that `--help` is quick."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import tyro


@dataclass(frozen=True)
class DreamSettings:
    """Which dream to play in. A policy file remembers these."""

    task: str | None = None
    """A task or scene of the world, or "all" for one policy that plays them all. Default: the world's first."""
    world: str | None = None
    """A world folder or Hub id. Default: the bundled world."""
    reward: str | None = None
    """Replaces the world's own reward: "goal", "explore", or your function as module:function or file.py:function."""
    goal: Path | None = None
    """A picture that the agent is paid to reach. Implies --reward goal."""
    image: Path | None = None
    """A picture that every dream starts from."""
    prompt: str | None = None
    """The scene's description, for worlds that take text."""
    guidance: float = 1.0
    """Action-CFG scale; 1 is off."""

    def __post_init__(self) -> None:
        for field in fields(self):  # settings read back from JSON hold their paths as text
            if field.type == Path | None and getattr(self, field.name) is not None:
                object.__setattr__(self, field.name, Path(getattr(self, field.name)))

    def dream_notes(self) -> dict[str, Any]:
        """These fields alone, with paths that hold from any working directory."""
        notes = {field.name: getattr(self, field.name) for field in fields(DreamSettings)}
        paths = [name for name in ("world", "goal", "image") if notes[name] and Path(notes[name]).exists()]
        return notes | {name: str(Path(notes[name]).resolve()) for name in paths}


@dataclass(frozen=True)
class TrainSettings(DreamSettings):
    """Trains PPO inside a world model, then scores the agent in the dream and in the real game."""

    steps: int | None = None
    """Env steps to train for. Default: 10,000,000 on a GPU; on a CPU 440,000, or 7.5 minutes if that comes first."""
    minutes: float | None = None
    """Ends training after this long, if the steps are not done by then."""
    seed: int = 0
    out: Path | None = None
    """The run's folder. Default: a new one under runs/."""
    resume: bool = False
    """Continues the run in --out from its last checkpoint, with the settings that it began with."""
    init: Path | None = None
    """A run folder or policy file whose weights training starts from."""
    device: str = "auto"
    real: bool = False
    """Trains in the real game and not in the dream, as a baseline."""
    dream_length: int | None = None
    """Steps that a training dream lasts from a mid-episode frame; 0 is whole episodes. Default: 32, with --image 0."""
    envs: int | None = None
    """Envs stepped together. Default: 2,048 on a GPU, 64 on a CPU, 30 in the real game."""
    batch_size: int | None = None
    """A minibatch; it divides a rollout. Default: 4,096 on a GPU, 256 on a CPU, 480 in the game."""
    learning_rate: float = 1e-3
    """The first learning rate. It falls linearly to 0."""
    gamma: float = 0.98
    """The discount."""
    death_cost: float = 4.0
    """What the agent pays for dying. It shapes training, and is no part of any score."""
    episodes: int = 32
    """Episodes a task behind each final score. 0 skips the scores, the baselines and the video."""
    evaluations: int = 3
    """Short evaluations along the way, for the learning curve. 0 skips them."""
    video: bool = True
    """Writes video.mp4 of the final agent."""
    snapshots: tuple[int, ...] = ()
    """Step counts at which to keep a copy of the policy, under snapshots/."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self, "positive", "steps", "minutes", "envs", "batch_size", "learning_rate")
        _require(self, "0 or more", "seed", "dream_length", "episodes", "evaluations", "death_cost")
        if not 0 <= self.gamma <= 1:
            raise ValueError(f"--gamma must be from 0 to 1, got {self.gamma}")
        if self.real and any((self.world, self.reward, self.goal, self.image, self.prompt)):
            raise ValueError(
                "--real trains in the game, where --world, --reward, --goal, --image and --prompt do not apply"
            )

    @property
    def rollout_steps(self) -> int:
        return 64 if self.real else 16

    def with_defaults(self, gpu: bool) -> Self:
        """Fills in what depends on the device."""
        gpu = gpu and not self.real
        envs = self.envs or (30 if self.real else 2048 if gpu else 64)
        return replace(
            self,
            steps=self.steps or (10_000_000 if gpu else 440_000),
            minutes=self.minutes or (None if gpu or self.steps else 7.5),
            dream_length=(0 if self.image else 32) if self.dream_length is None else self.dream_length,
            envs=envs,
            batch_size=self.batch_size or envs * self.rollout_steps // (8 if gpu else 4),
        )


@dataclass(frozen=True)
class EvaluateSettings:
    """Scores a trained policy in the dream and in the real game, beside random and blind play."""

    run: tyro.conf.Positional[Path]
    """A folder that train_ppo.py wrote, or a policy file."""
    task: str | None = None
    """A task, or "all". Default: what the policy was trained on."""
    world: str | None = None
    """Default: the world that the policy was trained in."""
    reward: str | None = None
    """Default: the reward that the policy was trained with. A module:function has to be named again."""
    episodes: int = 32
    seed: int = 0
    device: str = "auto"
    out: Path | None = None
    """A new JSON file for the scores."""
    video: Path | None = None
    """A new MP4 file that shows the policy in the dream and in the game."""
    watch: bool = False
    """Shows the policy playing the dream in a window, and scores nothing."""
    real: bool = False
    """With --watch, it plays the real game."""

    def __post_init__(self) -> None:
        _require(self, "positive", "episodes")
        _require(self, "0 or more", "seed")
        if self.real and not self.watch:
            raise ValueError("--real goes with --watch; the scores always include the real game")
        if self.out and self.watch:
            raise ValueError("--watch scores nothing, so there is nothing to write to --out")


def _require(settings: object, bound: str, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not (value > 0 if bound == "positive" else value >= 0):
            raise ValueError(f"--{name.replace('_', '-')} must be {bound}, got {value}")
