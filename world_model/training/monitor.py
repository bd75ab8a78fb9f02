"""What a training run shows: its lines of the progress display, and TensorBoard."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
from rich.progress import TaskID
from torch.utils.tensorboard import SummaryWriter

from world_model.media.animation import log_animation
from world_model.runtime.display import display


class TrainingLog:
    """Silent if `folder` is None, as on all ranks but the first."""

    def __init__(self, folder: Path | None) -> None:
        self.writer = None if folder is None else SummaryWriter(str(folder))
        self.lines: dict[str, TaskID] = {}
        self.stack = ExitStack()

    def __enter__(self) -> Self:
        self.bar = self.stack.enter_context(display(hidden=self.writer is None))
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()
        if self.writer is not None:
            self.writer.close()

    def advance(self, name: str, done: float, note: str = "") -> None:
        if self.writer is not None:
            if name not in self.lines:
                self.lines[name] = self.bar.add_task(name, total=1)
            self.bar.update(self.lines[name], completed=done, description=f"{name} {note}")

    def step(self, name: str, step: int, done: float, losses: Mapping[str, float], speed: float | None) -> None:
        self.advance(name, done, f"step {step:,}  loss {sum(losses.values()):.4f}  {speed or 0:,.0f} frames/s")
        self.scalars(name, step, {**losses, **({"frames_per_second": speed} if speed else {})})

    def scalars(self, group: str, step: int, values: Mapping[str, float]) -> None:
        if self.writer is not None:
            for name, value in values.items():
                self.writer.add_scalar(f"{group}/{name}", value, step)

    def animation(self, name: str, step: int, frames: np.ndarray, fps: float) -> None:
        if self.writer is not None:
            log_animation(self.writer, name, frames, fps, step)
