"""What every command shares: arguments from a dataclass or a file, and a user's mistake as one line."""

import argparse
import ctypes
import dataclasses
import platform
import signal
import sys
import threading
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import tyro
from safetensors import SafetensorError

from world_model.runtime.errors import InputError, MissingExtraError, flag
from world_model.runtime.folders import read_settings, restored
from world_model.runtime.text import printable

FILE_HELP = "--settings FILE takes any of these from a TOML or JSON file, such as a run's settings.json."
# What a run keeps beside its settings, under this key, to recognise its data.
CHECKS = "checks"


class Explicit:
    """Settings that know which of them the user named, since naming a default is not the same as saying nothing."""

    named: frozenset[str]

    def __new__(cls, *_: object, **values: object) -> Self:
        self = super().__new__(cls)
        # `dataclasses.replace` names every field, and so none.
        everything = len(values) == len(dataclasses.fields(cls))  # type: ignore[arg-type]
        object.__setattr__(self, "named", frozenset(() if everything else values))
        return self


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Ends the process with the cause alone when the input, the machine or a missing extra is at fault."""
    try:
        yield
    except (InputError, MissingExtraError, OSError, MemoryError, SafetensorError) as error:
        sys.exit(f"error: {printable(error)}")
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # by name, so that --help need not import PyTorch
            raise
        sys.exit("error: The GPU ran out of memory. Lower --batch-size or --envs, or close what else is using it")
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


def parse[Settings](kind: type[Settings], args: Sequence[str] | None = None, program: str | None = None) -> Settings:
    """The command line as settings. What it says overrides a `--settings` file, which overrides the defaults."""
    parser = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    parser.add_argument("--settings", type=Path)
    known, rest = parser.parse_known_args(args)
    from_file = {} if known.settings is None else _read_file(known.settings, kind)
    default = object.__new__(kind)
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        own = tyro.MISSING if field.default is dataclasses.MISSING else field.default
        object.__setattr__(default, field.name, from_file.get(field.name, own))
    settings = tyro.cli(kind, prog=program, description=f"{kind.__doc__}\n\n{FILE_HELP}", args=rest, default=default)
    flags = {word.partition("=")[0][2:].replace("-", "_") for word in rest if word.startswith("--")}
    for name in from_file.keys() & set(getattr(kind, "MAY_BE_CODE", ())) - flags:
        if ":" in (code := from_file[name]):
            raise InputError(f"{known.settings} names the code {code}, and a file runs none: pass {flag(name)} {code}")
    if isinstance(settings, Explicit):
        named = flags | {name.removeprefix("no_") for name in flags} | from_file.keys()
        object.__setattr__(settings, "named", frozenset(named))
    return settings


def _read_file(path: Path, kind: type) -> dict[str, Any]:
    try:
        is_toml = path.suffix.lower() == ".toml"
        saved = restored(tomllib.loads(path.read_text("utf-8-sig")), path.parent) if is_toml else read_settings(path)
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    types = {field.name: field.type for field in dataclasses.fields(kind)}
    values = {name.replace("-", "_"): value for name, value in saved.items() if name != CHECKS and value is not None}
    if strays := values.keys() - types.keys():
        raise InputError(f"{path} sets {min(strays)!r}, but this command has no {flag(min(strays))}")
    return {name: _typed(value, types[name], f"{name} in {path}") for name, value in values.items()}


def _typed(value: Any, kind: Any, where: str) -> Any:
    """A value from a file, through the same conversion and checks as one from the command line."""
    holder = dataclasses.make_dataclass(
        "Holder", [("value", kind.__origin__ if hasattr(kind, "__metadata__") else kind)]
    )
    words = _words(value)
    try:
        args = [f"--value={words[0]}"] if len(words) == 1 else ["--value", *words]
        return tyro.cli(holder, args=args, console_outputs=False, config=[tyro.conf.FlagConversionOff]).value
    except SystemExit:
        raise InputError(f"{where} cannot be {value!r}") from None


def _words(value: Any) -> list[str]:
    return [word for part in value for word in _words(part)] if isinstance(value, list) else [str(value)]


def run[Settings](
    command: Callable[[Settings], object], settings: type[Settings], args: Sequence[str] | None = None
) -> None:
    """Parses `args`, or the command line, into `settings` and hands the result to `command`."""
    keep_freed_memory()
    with one_line_errors():
        command(parse(settings, args))
