"""Exports a policy to ONNX, with its preprocessing: python agents/export.py RUN --out policy.onnx --frame-size H W"""

from dataclasses import dataclass
from pathlib import Path

import tyro

from world_model.runtime.cli import run
from world_model.runtime.errors import InputError


@dataclass(frozen=True)
class ExportSettings:
    """Writes a policy as one ONNX file, which takes the game's frames at their own size and needs no PyTorch."""

    run: tyro.conf.Positional[Path]
    """A folder that learn.py or train_ppo.py wrote, or a policy file."""
    out: Path
    """A new .onnx file."""
    frame_size: tuple[int, int] | None = None
    """The height and width of the game's frames. Default: those of the world's."""

    def __post_init__(self) -> None:
        if self.frame_size is not None and not 8 <= min(self.frame_size) <= max(self.frame_size) <= 8192:
            raise InputError(f"--frame-size must be from 8 to 8,192, got {self.frame_size}")


def export(settings: ExportSettings) -> None:
    from agents.policy.files import load_policy  # imported late, so that --help does not wait for torch
    from agents.policy.onnx_graph import write_onnx

    if settings.out.exists():
        raise FileExistsError(f"{settings.out} exists already: choose another name")
    policy, _ = load_policy(settings.run)
    write_onnx(policy, settings.frame_size or policy.habitat.frame_size, settings.out)
    print(f"Saved {settings.out}")


def main() -> None:
    run(export, ExportSettings)


if __name__ == "__main__":
    main()
