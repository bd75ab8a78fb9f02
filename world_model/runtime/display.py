"""The terminal: one progress display, shared by however many stages a command has, and lines of plain text."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from world_model.runtime.text import printable

_current: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def display(hidden: bool = False) -> Iterator[Progress]:
    """The running display, or a new one. A stage's lines go when it ends. Outside a terminal nothing is drawn."""
    if (bar := _current.get()) is not None:
        earlier = set(bar.task_ids)
        try:
            yield bar
        finally:
            for line in set(bar.task_ids) - earlier:
                bar.remove_task(line)
        return
    columns = BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = _console()
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=hidden or not console.is_terminal
    ) as bar:
        token = _current.set(bar)
        try:
            yield bar
        finally:
            _current.reset(token)


def say(*lines: str | RenderableType) -> None:
    """Prints above the display. Text is shown as it is, whatever names it holds."""
    bar = _current.get()
    console = _console() if bar is None or bar.disable else bar.console
    for line in lines:
        console.print(printable(line), soft_wrap=True) if isinstance(line, str) else console.print(line)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)
