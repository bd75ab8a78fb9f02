"""What every command shares: arguments from a dataclass, and a user's mistake as one line."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import tyro

Settings = TypeVar("Settings")


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Ends the process with the cause alone when the input, the disk or a missing extra is at fault."""
    try:
        yield
    except (ValueError, OSError, ImportError, MemoryError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run(command: Callable[[Settings], object], settings: type[Settings], args: Sequence[str] | None = None) -> None:
    """Parses `args`, or the command line, into `settings` and hands the result to `command`."""
    with one_line_errors():
        command(tyro.cli(settings, args=args))
