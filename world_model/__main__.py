"""A world model's life, step by step: python -m world_model prepare | train | steady | evaluate | generate"""

import pkgutil
import sys
from collections.abc import Sequence

from world_model.data.prepare import PrepareSettings
from world_model.evaluation.settings import EvaluateSettings
from world_model.generate import GenerateSettings
from world_model.runtime.cli import keep_freed_memory, one_line_errors, parse
from world_model.training.settings import SteadySettings, WorldSettings

# Named and not imported, so that --help does not wait for PyTorch.
COMMANDS: dict[str, tuple[type, str]] = {
    "prepare": (PrepareSettings, "world_model.data.prepare:prepare"),
    "train": (WorldSettings, "world_model.training.train:train_and_report"),
    "steady": (SteadySettings, "world_model.training.steady:steady"),
    "evaluate": (EvaluateSettings, "world_model.evaluation.run:evaluate"),
    "generate": (GenerateSettings, "world_model.generate:generate"),
}


def main(args: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if args is None else args) or [""]
    if name not in COMMANDS:
        print(f"usage: scopefps-world {{{','.join(COMMANDS)}}} [--help | options]\n")
        for command, (kind, _) in COMMANDS.items():
            print(f"  {command:<10}{kind.__doc__}")
        sys.exit(0 if name in ("-h", "--help") else 2)
    keep_freed_memory()
    with one_line_errors():
        kind, function = COMMANDS[name]
        settings: object = parse(kind, rest, f"scopefps-world {name}")
        pkgutil.resolve_name(function)(settings)


if __name__ == "__main__":
    main()
