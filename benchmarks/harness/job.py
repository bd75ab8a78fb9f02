"""What a benchmark is: a function that prepares, waits until the machine is quiet, and yields rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from benchmarks.harness.settings import Settings

if TYPE_CHECKING:
    import torch


class Row(NamedTuple):
    case: str  # what is computed
    variant: str  # by what
    figures: dict[str, float]  # each name holds its unit


@dataclass(frozen=True)
class Bench:
    """What a job is given, in a process of its own."""

    settings: Settings
    device: "torch.device"
    # Returns when no other job is at work. Compile and warm up before it; time after it.
    wait_for_quiet: Callable[[], None]

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"


Job = Callable[[Bench], Iterator[Row]]
