"""What happens between PPO's updates: the clock, checkpoints, evaluations and TensorBoard."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil
from rich.progress import Progress
from stable_baselines3.common.callbacks import BaseCallback
from torch.utils.tensorboard import SummaryWriter

from agents.policy.files import POLICY_FILE, load_tensors, save_policy, save_tensors
from agents.ppo.algorithm import DevicePPO
from agents.scoring.report import side_by_side
from agents.scoring.scores import Arena, Scores
from agents.settings import TrainSettings
from agents.training.folder import CHECKPOINT_FILE
from world_model.media.animation import log_animation
from world_model.runtime.display import say
from world_model.runtime.errors import InputError

CHECKPOINT_SECONDS = 20
CURVE_EPISODES = 8
ANIMATION_FRAMES = 80


@dataclass
class Standing:
    """How far a run has come. The times are of training alone, without evaluations and checkpoints."""

    steps: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0  # of this process and its children, such as the game's engines
    history: list[dict[str, Any]] = field(default_factory=list)

    def clock(self) -> dict[str, Any]:
        return {"steps": self.steps, "seconds": self.seconds, "cpu_seconds": self.cpu_seconds}


class Monitor(BaseCallback):
    model: DevicePPO

    def __init__(self, settings: TrainSettings, model: DevicePPO, arena: Arena, bar: Progress) -> None:
        """Loads the checkpoint of the run's folder into `model`, if there is one."""
        super().__init__()
        assert settings.out is not None
        self.settings, self.folder, self.arena, self.bar, self.policy = settings, settings.out, arena, bar, model.policy
        self.standing = Standing()
        self.line = bar.add_task("Training", total=1)
        self.interrupt = threading.Event()  # once it is set, training stops at the next step
        self._update_follows = False
        self._started = self._cpu_started = self._next_checkpoint = 0.0
        self._writers: dict[str, SummaryWriter] = {}
        self._restore(model)

    @property
    def done(self) -> float:
        """The share of the run that is over, by steps or by time."""
        by_time = self.standing.seconds / (60 * self.settings.minutes) if self.settings.minutes else 0.0
        # The clock gets a late start, so that it leaves a run alone, and repeatable, unless that is really too slow.
        return min(1.0, max(self.standing.steps / (self.settings.steps or 1), (by_time - 0.1) / 0.9))

    def _restore(self, model: DevicePPO) -> None:
        self.init_callback(model)
        if (self.folder / CHECKPOINT_FILE).exists():
            self.standing = Standing(
                **load_tensors(self.folder / CHECKPOINT_FILE, "checkpoint", model.training_state())
            )
        model.num_timesteps = self._first_step = self.standing.steps

    def save(self) -> None:
        save_tensors(self.folder / CHECKPOINT_FILE, "checkpoint", self.model.training_state(), asdict(self.standing))
        self._save_policy(self.folder / POLICY_FILE)

    def record(self, scores: Scores) -> None:
        """Adds a point to the learning curve. Each player is a TensorBoard run, so that they share a chart."""
        steps, summary = self.standing.steps, scores.summary()
        point = self.standing.clock() | {key: summary[key] for key in ("dream_return", "real_return")}
        self.standing.history = [earlier for earlier in self.standing.history if earlier["steps"] < steps] + [point]
        for task, players in scores.played.items():
            for name, episodes in players.items():
                for step in (steps,) if name in ("dream", "real") else (0, steps):  # a baseline is a level line
                    self.writer(name).add_scalar(f"agent/return/{task}", episodes.mean, step)
                    self.writer(name).add_scalar(f"agent/reward_per_step/{task}", episodes.reward_per_step, step)
            frames = side_by_side(scores, task, height=192, limit=ANIMATION_FRAMES)
            log_animation(self.writer("ppo"), f"agent/playing/{task}", frames, self.policy.habitat.fps, steps)

    def writer(self, name: str) -> SummaryWriter:
        if name not in self._writers:
            # What a killed run logged after its last checkpoint did not happen.
            purge = self._first_step + 1 if self._first_step else None
            self._writers[name] = SummaryWriter(self.folder / "tensorboard" / name, purge_step=purge, flush_secs=10)
        return self._writers[name]

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _on_training_start(self) -> None:
        self._evaluate_if_due(-1.0 if self.standing.steps == 0 else self.done)
        self._start_clocks()

    def _on_rollout_start(self) -> None:
        if self._update_follows:
            self._after_update()

    def _on_step(self) -> bool:
        return self.done < 1 and not self.interrupt.is_set()

    def _on_rollout_end(self) -> None:
        self._update_follows = True

    def _on_training_end(self) -> None:
        if self._update_follows:
            self._after_update()
        self.standing.cpu_seconds += _cpu_seconds() - self._cpu_started

    def _after_update(self) -> None:
        standing, logs, self._update_follows = self.standing, self.logger.name_to_value, False
        if not math.isfinite(logs["train/loss"]):
            raise InputError(f"PPO diverged after {self.model.num_timesteps:,} steps: check the reward's scale")
        steps_before, done_before, seconds = standing.steps, self.done, time.monotonic() - self._started
        standing.steps, standing.seconds = self.model.num_timesteps, standing.seconds + seconds
        speed = (standing.steps - steps_before) / seconds
        for name, value in {**logs, "time/steps_per_second": speed}.items():
            self.writer("ppo").add_scalar(name, value, standing.steps)
        status = f"{standing.steps:,} steps, {speed:,.0f}/s, reward {logs['rollout/reward_per_step']:.3f} a step"
        self.bar.update(self.line, completed=self.done, description=status)

        snapshot = any(steps_before < mark <= standing.steps for mark in self.settings.snapshots)
        if snapshot or self._is_due(done_before) or time.monotonic() > self._next_checkpoint:
            standing.cpu_seconds += _cpu_seconds() - self._cpu_started
            if snapshot:
                self._save_policy(self.folder / "snapshots" / f"{standing.steps}.safetensors")
            self.save()
            self._evaluate_if_due(done_before)
            self._start_clocks()
        self._started = time.monotonic()

    def _is_due(self, done_before: float) -> bool:
        parts = self.settings.evaluations
        return self.done < 1 and math.floor(done_before * parts) < math.floor(self.done * parts)

    def _evaluate_if_due(self, done_before: float) -> None:
        if self._is_due(done_before):
            self.record(self.arena.score(self.policy, min(CURVE_EPISODES, self.settings.episodes or CURVE_EPISODES)))
            self.save()
            point = self.standing.history[-1]
            returns = [
                f"{name} {point[f'{name}_return']:.1f}"
                for name in ("dream", "real")
                if point[f"{name}_return"] is not None
            ]
            say(f"{point['steps']:>11,} steps: return {', '.join(returns)}")

    def _start_clocks(self) -> None:
        self._started, self._cpu_started = time.monotonic(), _cpu_seconds()
        self._next_checkpoint = self._started + CHECKPOINT_SECONDS

    def _save_policy(self, path: Path) -> None:
        # A policy of a user's own game has no dream to be scored in.
        dream = {} if self.settings.real and self.settings.game else {"dream": self.settings.dream_notes()}
        notes = dream | {"envs": self.settings.envs, **self.standing.clock()}
        save_policy(self.model.policy, path, notes)


def _cpu_seconds() -> float:
    """User and system time of this process and all its descendants, living or ended."""
    own, total = psutil.Process(), 0.0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
