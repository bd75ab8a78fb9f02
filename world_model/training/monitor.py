"""What a training run shows: a progress bar, and TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from torch.utils.tensorboard import SummaryWriter

from world_model.media.animation import log_animation


class Monitor:
    """Silent if `folder` is None, as on all ranks but the first."""

    def __init__(self, folder: Path | None) -> None:
        self.writer = None if folder is None else SummaryWriter(str(folder))
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        note = TextColumn("{task.fields[note]}")
        self.bar = Progress(*columns, note, console=Console(stderr=True), disable=folder is None, refresh_per_second=2)
        self.tasks: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()
        if self.writer is not None:
            self.writer.close()

    def advance(self, name: str, done: float, note: str = "") -> None:
        if name not in self.tasks:
            self.tasks[name] = self.bar.add_task(name, total=1, note=note)
        self.bar.update(self.tasks[name], completed=done, note=note)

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
