"""The optimisation loop of both the codec and the transformer: schedule, averaging, checkpoints and time budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from world_model.runtime.cli import deferred_interrupt
from world_model.runtime.devices import mixed_precision
from world_model.runtime.errors import InputError
from world_model.runtime.graphs import WARM_UP_CALLS, graphed
from world_model.runtime.optimizers import MuonAdam, OptimizerRecipe
from world_model.training.checkpoints import load_checkpoint, save_checkpoint
from world_model.training.monitor import TrainingLog
from world_model.training.parallel import Ranks, accumulating

WARM_UP_STEPS = 100
DECAY_SHARE = 0.7  # the last part of a run, in which the learning rate falls to 0
SLOWEST_AVERAGING = 1e-3
LOG_EVERY = 20
OPTIMIZER = OptimizerRecipe(muon_rate=1, momentum=0.95, weight_decay=0.05, betas=(0.9, 0.95), eps=1e-8)


@dataclass
class Stage:
    """Something to optimise. The objective maps (batch, share of the run done) to named losses, which are summed."""

    name: str
    objective: nn.Module
    distributed: nn.Module  # the objective as `distribute` returned it
    batch: Callable[[int], Any]  # this rank's share of a step, a named tuple of tensors; a pure function of the step
    frames_per_step: int
    learning_rate: float
    steps: int
    seconds: float | None  # the time budget
    phases: tuple[float, ...] = (0.0,)  # the shares of the run at which the objective changes
    muon: bool = True  # False leaves the matrices to Adam too
    accumulate: int = 1
    average: dict[str, Tensor] = field(default_factory=dict)  # moving averages of the objective's parameters
    previews: int = 0
    preview: Callable[[int, float], None] = lambda step, phase: None


def learning_rate_factor(step: int, done: float) -> float:
    warm_up = max((step + 1) / WARM_UP_STEPS, 20 * done)  # Short runs warm up in their first twentieth.
    return min(1.0, warm_up, (1 - done) / DECAY_SHARE)


def optimise(
    stage: Stage, folder: Path, checkpoint_seconds: float, ranks: Ranks, monitor: TrainingLog
) -> dict[str, Any]:
    """Runs `stage` to its end, from the checkpoint in `folder` if there is one. Returns its steps and seconds."""
    updater = Updater(stage, ranks)
    state = folder, stage.objective, updater.optimizer, stage.average
    progress = load_checkpoint(*state, ranks) or {"steps": 0, "seconds": 0.0}
    logged, saved_at = dict(progress), progress["seconds"]

    def share_done() -> float:
        return min(1.0, max(progress["steps"] / stage.steps, progress["seconds"] / (stage.seconds or math.inf)))

    with deferred_interrupt() as interrupt:
        while (done := share_done()) < 1:
            began = time.perf_counter()
            phase = max(start for start in stage.phases if start <= done)
            losses, compiling = updater(progress["steps"], done, phase)
            progress["steps"] += 1
            logs = compiling or progress["steps"] % LOG_EVERY == 0 or ranks.device.type == "cpu"
            # Reading the losses waits for the device, which also keeps the host's clock honest.
            values = {name: ranks.mean(loss).item() for name, loss in losses.items()} if logs else {}
            spent = 0.0 if compiling else time.perf_counter() - began
            progress["seconds"], stopping = ranks.broadcast((progress["seconds"] + spent, interrupt.is_set()))
            if not math.isfinite(sum(values.values())):
                raise InputError(f"The {stage.name} diverged at step {progress['steps']}: lower --learning-rate")
            if values:
                steps, seconds = (progress[key] - logged[key] for key in ("steps", "seconds"))
                speed = steps * stage.frames_per_step / seconds if seconds and not compiling else None
                monitor.step(stage.name, progress["steps"], share_done(), values, speed)
                logged = dict(progress)
            if int(share_done() * stage.previews) > int(done * stage.previews):
                stage.preview(progress["steps"], phase)
            if stopping or (values and progress["seconds"] - saved_at >= checkpoint_seconds) or share_done() == 1:
                save_checkpoint(*state, progress, ranks)
                saved_at = progress["seconds"]
            if stopping:
                raise KeyboardInterrupt("Stopped at a checkpoint. Run the same command to resume.")
    return progress


class Updater:
    """Takes optimiser steps. On a single GPU, each phase's whole step is one CUDA graph."""

    def __init__(self, stage: Stage, ranks: Ranks) -> None:
        self.stage, self.device = stage, ranks.device
        named = dict(stage.objective.named_parameters())
        self.parameters = [parameter for parameter in named.values() if parameter.requires_grad]
        self.rate = torch.zeros((), device=self.device)
        self.optimizer = MuonAdam(self.parameters, self.rate, OPTIMIZER, stage.muon)
        self.averaged = [named[name].detach() for name in stage.average]
        # A graph keeps its memory to itself, which a run that is already short of memory cannot afford.
        self.captures = ranks.size == 1 and stage.accumulate == 1 and self.device.type == "cuda"
        self.phase, self.calls = -1.0, 0

    def __call__(self, step: int, done: float, phase: float) -> tuple[dict[str, Tensor], bool]:
        """The step's losses, and whether its time went into compilation."""
        stage, batch = self.stage, self.stage.batch(step)
        if phase != self.phase:
            update = partial(self._update, type(batch), phase)
            self.update = graphed(update, self.device) if self.captures else update
            self.phase, self.calls = phase, 0
        self.rate.fill_(stage.learning_rate * learning_rate_factor(step, done))
        losses = self.update(*batch)
        if self.averaged:
            rate = max(SLOWEST_AVERAGING, 20 / (step + 20))
            torch._foreach_lerp_(list(stage.average.values()), self.averaged, rate)
        self.calls += 1
        return losses, self.device.type == "cuda" and self.calls <= WARM_UP_CALLS + 1

    def _update(self, kind: type, phase: float, *tensors: Tensor) -> dict[str, Tensor]:
        stage = self.stage
        totals: dict[str, Tensor] = {}
        stage.objective.zero_grad()
        parts = zip(
            *(x.to(self.device, non_blocking=True).tensor_split(stage.accumulate) for x in tensors), strict=True
        )
        for index, part in enumerate(parts):
            with accumulating(stage.distributed, more_to_come=index + 1 < stage.accumulate):
                with mixed_precision(self.device):
                    losses = stage.distributed(kind(*part), phase)
                (torch.stack(list(losses.values())).sum() / stage.accumulate).backward()
            totals = {name: totals.get(name, 0) + loss.detach() / stage.accumulate for name, loss in losses.items()}
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()
        return totals
