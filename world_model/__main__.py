"""A world model's life, step by step: python -m world_model prepare | train | evaluate | generate"""

import pkgutil
from collections.abc import Sequence
from typing import Annotated, Any

import tyro

from world_model.data.prepare import PrepareSettings
from world_model.evaluation.settings import EvaluateSettings
from world_model.generate import GenerateSettings
from world_model.runtime.cli import keep_freed_memory, one_line_errors
from world_model.training.settings import TrainSettings

# Named and not imported, so that --help does not wait for PyTorch.
COMMANDS = {
    PrepareSettings: "world_model.data.prepare:prepare",
    TrainSettings: "world_model.training.train:train",
    EvaluateSettings: "world_model.evaluation.evaluate:evaluate",
    GenerateSettings: "world_model.generate:generate",
}

Command: Any = (
    Annotated[PrepareSettings, tyro.conf.subcommand("prepare")]
    | Annotated[TrainSettings, tyro.conf.subcommand("train")]
    | Annotated[EvaluateSettings, tyro.conf.subcommand("evaluate")]
    | Annotated[GenerateSettings, tyro.conf.subcommand("generate")]
)


def main(args: Sequence[str] | None = None) -> None:
    keep_freed_memory()
    with one_line_errors():
        settings = tyro.cli(Command, args=args, description=__doc__)
        pkgutil.resolve_name(COMMANDS[type(settings)])(settings)


if __name__ == "__main__":
    main()
