"""The options of `python -m world_model evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from world_model.runtime.errors import InputError, require_within

BENCHMARK_DINO = "facebook/dinov2-base"
LIMITS = {
    "dreams": (1, 100_000),
    "horizon": (1, 1_000),
    "moments": (0, 1_000_000),
    "control_dreams": (0, 10_000),
    "dino_dreams": (1, 100_000),
    "persistence": (0, 1_000),
    "endurance": (0, 1_000_000),
    "batch_size": (1, 100_000),
    "seed": (0, 2**63 - 1),
}


@dataclass(frozen=True)
class EvaluateSettings:
    """Compare a world's dreams with held-out footage, and write a report with pictures."""

    data: str
    """A store, or any source that `prepare` reads."""
    world: str | None = None
    """A world's folder or Hub id; by default the bundled one."""
    out: Path = Path("outputs/evaluation")
    """A new folder for the report."""
    split: Literal["eval", "val", "test", "train", "all"] = "eval"
    """eval is whatever training holds out. Use all for footage that the world has never seen."""
    scenes: tuple[str, ...] = ()
    """Only these tasks, games or scenes."""
    dreams: int = 256
    """Dreams that replay the recorded actions."""
    horizon: int = 32
    """Frames in each."""
    from_start: bool = False
    """Begin at the clips' first frames, as PWM-Bench does, instead of anywhere."""
    moments: int = 16_384
    """Single steps on which reward and death are judged. 0 skips this."""
    control_dreams: int = 48
    """Starts from which each control is tried. 0 skips this."""
    persistence: int = 200
    """Frames after which objects are counted again. 0 skips this."""
    endurance: int | None = None
    """Frames of idling, spinning and pushing forward; by default 2,000 for a streaming world. 0 skips this."""
    dino: str | None = BENCHMARK_DINO
    """The DINOv2 model's folder or Hub id. None skips it."""
    dino_dreams: int | None = None
    """How many of the dreams it looks at; by default all on a GPU and 4 on a CPU."""
    guidance: float = 1.0
    """The Action-CFG scale."""
    prompt: str | None = None
    """The caption, for worlds that take one."""
    batch_size: int | None = None
    """By default it suits the frame size."""
    device: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in LIMITS.items():
            require_within(self, low, high, name)
        if self.dino_dreams and not self.dino:
            raise InputError("--dino-dreams does not apply without a --dino model")
