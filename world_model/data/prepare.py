"""`python -m world_model prepare`: any source into a store, in parallel and resumably."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

from world_model.data.alignment import misalignments
from world_model.data.reading import Reading
from world_model.data.recording import Damaged, Recording
from world_model.data.resampling import Conversion, make_clips
from world_model.data.sources.bindings import read_bindings
from world_model.data.sources.finding import SPLITS, Found, find_recordings, footage_at, select
from world_model.data.sources.logs import LogOptions
from world_model.data.sources.marks import read_prices
from world_model.data.store import Origin, Store, StoreWriter, is_store, retire, stored_names
from world_model.data.summary import Findings, Summary, summarise
from world_model.data.survey import survey
from world_model.data.upkeep import review
from world_model.media.framing import WHOLE, Box, Framing
from world_model.runtime.cores import usable_cores
from world_model.runtime.display import display, say
from world_model.runtime.errors import InputError, require_positive, require_within
from world_model.runtime.folders import claimed, read_settings, require_same, save_settings
from world_model.runtime.pool import map_unordered

RECORD = "prepared.json"
# Long videos are cut, so that memory stays flat.
MAX_FRAMES = 600
# Above this, lossless frames would make CrossFPS terabytes.
LOSSLESS_PIXELS = 128 * 128
CHECKED_RECORDINGS, CHECKED_FRAMES = 12, 600


@dataclass(frozen=True, kw_only=True)
class ReadingSettings:
    """How to read footage. `prepare` and `learn.py` share these."""

    bindings: Path | None = None
    """A TOML file that says which column of the logs means what, where the usual shooter bindings do not."""
    offset: float = 0.0
    """Seconds to add to the logs' times: positive if the logger started after the video."""
    mouse_scale: float | None = None
    """The mouse's movement a second that turns the look stick fully. By default, one that clips 1 step in 200."""
    pay: tuple[str, ...] = ()
    """What a word of the marks pays, as EVENT=AMOUNT. By default death, win and cut pay 0, and any other word 1."""
    crop: Box = WHOLE
    """Keep only this part of the picture: LEFT TOP WIDTH HEIGHT, as shares from 0 to 1."""
    blank: tuple[Box, ...] = ()
    """Paint these parts black, such as a webcam or a clock: four shares each, as for --crop."""
    centre_crop: bool = False
    """Keep the centre at the frame's own shape, instead of stretching the whole picture to it."""

    def __post_init__(self) -> None:
        require_positive(self, "mouse_scale")
        require_within(self, -86_400, 86_400, "offset")
        read_prices(self.pay)
        Framing(self.crop, self.blank)


@dataclass(frozen=True)
class PrepareSettings(ReadingSettings):
    """Resize and retime footage into a store that `train` reads. Run it again to resume, or after mending a file."""

    source: str
    """Videos beside input logs, a data set in a known layout, a store, or hf://owner/name."""
    out: Path
    """The store's folder."""
    height: int = 64
    """The frames' size. The defaults are the bundled world's."""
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
        super().__post_init__()
        require_within(self, 8, 4096, "height", "width")
        require_within(self, 0.1, 240, "fps")
        require_within(self, 1, math.inf, "workers")


def prepare(settings: PrepareSettings, enough_frames: float = math.inf) -> Summary:
    """Fills the store, prints what it then holds, and returns that. It begins no recording after `enough_frames`."""
    out, source = Path(settings.out), footage_at(settings.source)
    bindings = {} if settings.bindings is None else read_bindings(settings.bindings)
    options = LogOptions(bindings, settings.offset, read_prices(settings.pay))
    # An unusable source fails here, before anything is written.
    found = list(find_recordings(source, options))
    chosen = list(select(found, settings.source, settings.split, settings.games))
    has_logs = any(isinstance(item, Damaged) or item.logged for item in found)
    if not has_logs and (options != LogOptions() or settings.mouse_scale):
        raise InputError(
            f"--bindings, --offset, --pay and --mouse-scale are for videos with logs, and {source} has none"
        )
    with claimed(out, RECORD), display() as bar:
        line = bar.add_task("Preparing", total=len(chosen))
        settings = _continued(settings, source, out)
        logs = survey(found, settings.fps)
        framing = Framing(
            settings.crop, settings.blank, settings.width / settings.height if settings.centre_crop else None
        )
        reading = Reading(framing, bindings, logs.inputs, settings.mouse_scale or logs.mouse_scale)
        converter = _Converter(settings, options, reading, Store(source).reading if is_store(source) else None)
        done = converter.bring_up_to_date(found)
        todo = [item for item in chosen if item.name not in done]
        bar.update(line, completed=len(chosen) - len(todo))
        findings = Findings(logs, pay=dict(options.pay))
        for item in chosen:
            if item.name in done and isinstance(item, Recording) and item.has_marks:
                findings.events.update(item.load().table.events)
        frames = sum(info.length for info in Store(out).clips) if stored_names(out) else 0
        wanted = takewhile(lambda _: frames < enough_frames, sorted(todo, key=_marked_first_then_shuffled))
        findings.unread = len(todo)
        for result in converter.convert_all(wanted, len(todo)):
            bar.advance(line)
            findings.unread -= 1
            if isinstance(result, Damaged):
                findings.damaged.append(result)
                say(f"Skipped {result}")
            else:
                frames += result.frames
                findings.events.update(result.events)
        bar.remove_task(line)
        if not stored_names(out):
            cause = (
                f"{len(findings.damaged)} damaged, such as {findings.damaged[0]}"
                if findings.damaged
                else "all too short"
            )
            raise InputError(f"No clip in {settings.source} is usable: {cause}")
        store = Store(out)
        findings.warnings += _alignment_warnings(store, chosen, settings.offset)
        summary = summarise(store, findings)
    summary.show()
    return summary


def _marked_first_then_shuffled(item: Found) -> tuple[bool, bytes]:
    """So that any first part is a fair sample, which misses no reward that it could have had."""
    return not (isinstance(item, Recording) and item.has_marks), hashlib.sha256(ascii(item.name).encode()).digest()


def _continued(settings: PrepareSettings, source: Path, out: Path) -> PrepareSettings:
    """A store takes one source, size, rate and framing. One that exists keeps its framing unless told another."""
    if (out / RECORD).exists() and stored_names(out):
        earlier: dict[str, Any] = {"centre_crop": True, "crop": list(WHOLE), "blank": []} | read_settings(out / RECORD)
        if (settings.crop, settings.blank, settings.centre_crop) == (WHOLE, (), False):
            blank = tuple(map(tuple, earlier["blank"]))
            settings = replace(settings, crop=tuple(earlier["crop"]), blank=blank, centre_crop=earlier["centre_crop"])
        fixed = {name: getattr(settings, name) for name in ("height", "width", "fps", "crop", "blank", "centre_crop")}
        require_same(out, earlier, fixed | {"source": source})
    save_settings(
        out, {field.name: getattr(settings, field.name) for field in fields(settings)} | {"source": source}, RECORD
    )
    return settings


def _alignment_warnings(store: Store, chosen: Sequence[Found], offset: float) -> Iterator[str]:
    stored = {origin.recording for origin in store.origins if origin}
    logged = [item.name for item in chosen if isinstance(item, Recording) and item.logged and item.name in stored]
    for name in logged[:: max(1, len(logged) // CHECKED_RECORDINGS)][:CHECKED_RECORDINGS]:
        indices = [index for index, origin in enumerate(store.origins) if origin and origin.recording == name]
        clips, room = [], CHECKED_FRAMES
        for index in sorted(indices, key=lambda index: -store.clips[index].length):
            if room > 0:
                clips.append(store.read(index, 0, room))
                room -= len(clips[-1])
        yield from (f"In {name}, {warning}" for warning in misalignments(clips, offset))


class _Stored(NamedTuple):
    frames: int
    events: dict[str, int]


class _Converter:
    """Stores one recording a call, whole or not at all. Each worker has its own copy."""

    def __init__(
        self, settings: PrepareSettings, options: LogOptions, reading: Reading, inherited: Reading | None
    ) -> None:
        """`inherited` is how a store that is the source was read."""
        self._settings, self._options, self._reading, self._inherited = settings, options, reading, inherited
        if inherited and reading.framing != Framing():
            if inherited.framing not in (Framing(), reading.framing):
                raise InputError(
                    f"{settings.source} is cropped already: to crop differently, prepare its footage again"
                )
            self._inherited = replace(inherited, framing=reading.framing)
        self._threads = 1
        self._writer: StoreWriter | None = None

    def bring_up_to_date(self, found: Sequence[Found]) -> set[str]:
        """Drops the clips that no longer match the source, and returns the recordings that need no work."""
        out = self._settings.out
        done: set[str] = set()
        stale: list[int] = []
        store = Store(out) if stored_names(out) else None
        if store is not None:
            wanted, held = self._reading, store.reading and store.reading.mouse_scale
            # One scale serves the whole store, so what is added takes that of what stays.
            self._reading = replace(wanted, mouse_scale=self._settings.mouse_scale or held or wanted.mouse_scale)
            stamps = {item.name: self._stamp(item) for item in found if isinstance(item, Recording)}
            done, stale = review(store, found, stamps)
            if held and self._reading.mouse_scale != held and (gone := done - stamps.keys()):
                raise InputError(
                    f"{out} holds {min(gone)} at --mouse-scale {held:g} and cannot read it again: choose another --out"
                )
            self._reading = self._reading if done else wanted
        retire(out, [store.file(index) for index in stale] if store else [])
        return done

    def convert_all(self, todo: Iterable[Found], most: int) -> Iterator[_Stored | Damaged]:
        cores = min(self._settings.workers or usable_cores(), usable_cores())
        workers = max(1, min(cores, most))
        self._threads = cores // workers  # With fewer videos than cores, each decoder gets the spare ones.
        return map_unordered(self, todo, workers)

    def __call__(self, recording: Found) -> _Stored | Damaged:
        if isinstance(recording, Damaged):
            return recording
        settings, reading = self._settings, self._inherited or self._reading
        size, splits = (settings.height, settings.width), SPLITS[settings.split] if settings.split else set(SPLITS)
        self._writer = self._writer or StoreWriter(settings.out, math.prod(size) > LOSSLESS_PIXELS, reading)
        conversion = Conversion(self._reading, size, settings.fps, MAX_FRAMES, splits, self._threads)
        origin = Origin(recording.name, "".join(recording.stamps[:1]), self._stamp(recording))
        try:
            footage = recording.load()
        except (InputError, OSError) as error:
            return Damaged(recording.name, str(error))
        try:  # From here on an OSError is the store's, such as a full disk.
            self._writer.add_all(make_clips(recording, conversion, footage), origin)
        except InputError as error:
            return Damaged(recording.name, str(error))
        return _Stored(round(footage.times[-1] * settings.fps), footage.table.events)

    def _stamp(self, recording: Recording) -> str:
        logs = (self._options, self._reading.mouse_scale) if recording.logged else ()
        kept = None if recording.split else self._settings.split
        return hashlib.sha256(repr((recording.stamps, recording.split, kept, logs)).encode()).hexdigest()[:16]
