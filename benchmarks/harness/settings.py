"""The command line of `python -m benchmarks`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from world_model.runtime.errors import InputError

Section = Literal["hardware", "env", "memory", "game", "ppo", "training", "data", "kernels", "release"]


@dataclass(frozen=True)
class Settings:
    """Times the env, the kernels, training and the released model, each beside its baselines."""

    sections: tuple[Section, ...] = get_args(Section)
    device: str = "auto"
    world: str | None = None
    """A world folder or Hub id. By default the bundled one."""
    out: Path | None = None
    """A new JSON file, with the plot beside it. By default one in benchmarks/results, named by device and time."""
    seconds: float = 1.0
    """How long a row is timed for."""
    envs: tuple[int, ...] | None = None
    """The batch sizes. By default up to 8,192 on a GPU and 256 on a CPU."""
    long_run: int | None = None
    """The steps over which memory must stay flat. By default 100,000 on a GPU and 10,000 on a CPU."""
    together: int = 1
    """How many jobs may compile at once. They are still timed one by one. 16 needs about 60 GB on the GPU."""
    patience: float = 1800
    """The seconds that jobs get to compile. The ones that are not ready by then are dropped."""
    profile: bool = False
    """Also print the costliest kernels of an env step, a training step and a call of the released model."""
    tiny: bool = False
    """Shrink every model and data set, to check that the benchmarks run. The figures mean nothing."""

    def __post_init__(self) -> None:
        if min(self.seconds, self.together, self.patience, self.long_run or 1, *(self.envs or ())) <= 0:
            raise InputError("--seconds, --together, --patience, --long-run and --envs must be positive")
