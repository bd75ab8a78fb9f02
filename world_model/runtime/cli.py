"""What every command shares: arguments from a dataclass, and a user's mistake as one line."""

import ctypes
import platform
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import tyro
from safetensors import SafetensorError

Settings = TypeVar("Settings")


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Ends the process with the cause alone when the input, the disk or a missing extra is at fault."""
    try:
        yield
    except (ValueError, OSError, ImportError, MemoryError, SafetensorError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        sys.exit(130)


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that a loop can stop where its state is whole. A second one raises."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def note(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)


def keep_freed_memory() -> None:
    """Stops glibc handing each large tensor back to the kernel, to fault it in again a step later.

    That costs a third of a backward pass on the CPU. It is the process's setting, so only commands change it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def run(command: Callable[[Settings], object], settings: type[Settings], args: Sequence[str] | None = None) -> None:
    """Parses `args`, or the command line, into `settings` and hands the result to `command`."""
    keep_freed_memory()
    with one_line_errors():
        command(tyro.cli(settings, args=args))
