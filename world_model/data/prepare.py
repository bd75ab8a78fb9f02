"""`python -m world_model prepare`: any source into a store, in parallel and resumably."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from world_model.data.recording import Damaged, Recording
from world_model.data.resampling import make_clips
from world_model.data.sources.finding import find_recordings, locate
from world_model.data.store import Store, StoreWriter, stored_names
from world_model.data.summary import Summary, summarise
from world_model.runtime.files import read_json, write_json
from world_model.runtime.pool import map_unordered, usable_cores

ORIGIN, LOCK = "prepared.json", ".lock"
SIDES, MAX_FPS = range(8, 4097), 240
# Long videos are cut, so that memory stays flat and a part of even a single video is held out.
MAX_FRAMES = 600
# Above this, lossless frames would make CrossFPS terabytes.
LOSSLESS_PIXELS = 128 * 128


@dataclass(frozen=True)
class PrepareSettings:
    """Resize and retime footage into a store that `train` reads. Run it again to resume."""

    source: str
    """CrossFPS chunks or folders, PWM-Bench, videos beside action tables, a store, or hf://owner/name."""
    out: Path
    """The store's folder."""
    height: int = 64
    """Frames are centre-cropped to this shape, then resized. The defaults are the bundled world's."""
    width: int = 64
    fps: float = 8.75
    """Sticks are averaged over each new frame; a press in any part of it is kept."""
    split: Literal["train", "val", "test", "eval"] | None = None
    """Keep only this split; eval is val and test. By default all are kept, each clip marked with its own."""
    games: tuple[str, ...] = ()
    """Keep only these games or scenes."""
    workers: int | None = None
    """Processes; by default one for each core."""

    def __post_init__(self) -> None:
        if self.height not in SIDES or self.width not in SIDES:
            raise ValueError(f"Expected sides from {SIDES[0]} to {SIDES[-1]}, got {self.height}x{self.width}")
        if not 0.1 <= self.fps <= MAX_FPS:
            raise ValueError(f"Expected from 0.1 to {MAX_FPS} frames a second, got {self.fps}")
        if self.workers is not None and self.workers < 1:
            raise ValueError(f"Expected at least one worker, got {self.workers}")


def prepare(settings: PrepareSettings) -> Summary:
    """Fills the store, prints what it then holds, and returns that."""
    console, out = Console(markup=False, highlight=False, emoji=False), Path(settings.out)
    source = locate(settings.source)
    found = find_recordings(source, settings.split, settings.games)
    found = chain(list(islice(found, 1)), found)  # An unusable source fails here, before anything is written.
    origin = {"source": str(source.resolve()), "height": settings.height, "width": settings.width, "fps": settings.fps}
    _check_origin(out, origin)
    out.mkdir(parents=True, exist_ok=True)
    damaged = []
    try:
        with FileLock(out / LOCK, blocking=False), _progress(console) as progress:
            write_json(out / ORIGIN, origin)
            task = progress.add_task("")
            for damage in _convert_all(found, settings):
                progress.advance(task)
                if damage:
                    damaged.append(damage)
                    console.print(f"Skipped {damage}", soft_wrap=True)
    except Timeout:
        raise FileExistsError(f"Another `prepare` is writing to {out}") from None
    if not stored_names(out):
        raise ValueError(f"No clip in {settings.source} is usable: {len(damaged)} damaged, such as {damaged[0]}")
    summary = summarise(Store(out), damaged)
    summary.show(console)
    return summary


def _check_origin(out: Path, origin: dict[str, object]) -> None:
    """Clips are recognised by name, so only the same job may continue in a folder."""
    if not (out / ORIGIN).exists():
        if out.exists() and (out.is_file() or any(not path.name.startswith(".") for path in out.iterdir())):
            raise FileExistsError(f"{out} exists and `prepare` did not make it: choose another folder")
    elif (earlier := read_json(out / ORIGIN)) != origin and stored_names(out):
        differences = ", ".join(f"{key} {value}" for key, value in earlier.items() if origin.get(key) != value)
        raise FileExistsError(f"{out} was prepared with {differences}: choose another folder")


def _progress(console: Console) -> Progress:
    columns = SpinnerColumn(), TextColumn("{task.completed:,.0f} recordings"), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _convert_all(found: Iterator[Recording | Damaged], settings: PrepareSettings) -> Iterator[Damaged | None]:
    cores = min(settings.workers or usable_cores(), usable_cores())
    first = list(islice(found, cores))
    # With fewer videos than cores, each decoder gets the spare ones.
    converter = _Converter(settings, stored_names(Path(settings.out)), threads=cores // len(first))
    return map_unordered(converter, chain(first, found), workers=len(first))


class _Converter:
    """Stores one recording a call, and returns its damage if it has any. Each worker has its own copy."""

    def __init__(self, settings: PrepareSettings, done: set[str], threads: int) -> None:
        self._settings, self._done, self._threads = settings, done, threads
        self._writer: StoreWriter | None = None

    def __call__(self, recording: Recording | Damaged) -> Damaged | None:
        if isinstance(recording, Damaged):
            return recording
        if recording.name in self._done:
            return None
        size = height, width = self._settings.height, self._settings.width
        self._writer = self._writer or StoreWriter(self._settings.out, jpeg=height * width > LOSSLESS_PIXELS)
        for result in make_clips(recording, size, self._settings.fps, MAX_FRAMES, self._done, self._threads):
            if isinstance(result, Damaged):
                return result
            self._writer.add(result)
        return None
