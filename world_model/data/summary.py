"""What a store holds, by game and by control, and what `prepare` made of its logs and marks."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from rich.table import Column, Table

from world_model.data.clip import is_held_out
from world_model.data.reading import unsigned
from world_model.data.recording import Damaged
from world_model.data.sources.marks import price
from world_model.data.store import Store
from world_model.data.survey import Survey
from world_model.pad import CONTROLS, RX
from world_model.runtime.display import say
from world_model.runtime.text import printable

# A stick at rest drifts by less than this.
DEAD_ZONE = 0.1


@dataclass
class Tally:
    """`known` and `used` count, for each control, the frames in which it is labelled and in which it is not at rest."""

    clips: int = 0
    held_out: int = 0
    frames: int = 0
    known: np.ndarray = field(default_factory=lambda: np.zeros(len(CONTROLS), int))
    used: np.ndarray = field(default_factory=lambda: np.zeros(len(CONTROLS), int))
    rewarded_frames: int = 0  # those whose reward is known
    payments: int = 0
    paid: float = 0.0
    deaths: int = 0


@dataclass
class Findings:
    """Of one run of `prepare`. `events` counts the marks of its source, those that an earlier run stored too."""

    logs: Survey
    pay: dict[str, float]
    events: Counter[str] = field(default_factory=Counter)
    damaged: list[Damaged] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unread: int = 0  # recordings that were left, since the store had enough


@dataclass(frozen=True)
class Summary:
    store: Store
    games: dict[str, Tally]
    findings: Findings

    def total(self, name: str) -> float:
        return sum(getattr(tally, name) for tally in self.games.values())

    def show(self) -> None:
        fps, frames = self.store.fps, self.total("frames")
        games = _table("Game", "Clips", "Held out", "Frames", "Minutes")
        for name, tally in sorted(self.games.items()):
            counts = (f"{count:,}" for count in (tally.clips, tally.held_out, tally.frames))
            games.add_row(printable(name) or "(not named)", *counts, f"{tally.frames / fps / 60:,.1f}")
        controls = _table("Control", "Labelled", "In use")
        known, used = np.sum([(tally.known, tally.used) for tally in self.games.values()], axis=0)
        for control, labelled, active in zip(CONTROLS, known, used, strict=True):
            controls.add_row(control, f"{labelled / frames:.0%}", f"{active / labelled:.1%}" if labelled else "unknown")
        height, width = self.store.frame_size
        held = f"{len(self.store):,} clips, {frames:,} frames of {height}x{width} at {fps:g} fps"
        say(games, controls, *self.notes(), *(f"Warning: {warning}." for warning in self.warnings()))
        say(f"{self.store.path} holds {held}. Damaged and skipped: {len(self.findings.damaged):,}.")

    def notes(self) -> Iterator[str]:
        logs, reading, events = self.findings.logs, self.store.reading, self.findings.events
        if logs.meanings:
            used = (
                f"{name} as {unsigned(meaning)[0]}{' (inverted)' * meaning.startswith('-')}"
                for name, meaning in sorted(logs.meanings.items())
            )
            yield f"Columns used: {', '.join(used)}."
            yield f"Columns ignored: {', '.join(logs.ignored) or 'none'}."
        if reading and reading.mouse_scale:
            yield f"Mouse scale: {reading.mouse_scale:g} units a second turn the look stick fully."
        if events:
            marks = (
                f"{count:,} x {event} (pays {price(event, self.findings.pay):g})"
                for event, count in events.most_common(20)
            )
            yield f"Marks read: {', '.join(marks)}."
        if share := self.total("rewarded_frames") / self.total("frames"):
            yield (
                f"Rewards: {self.total('paid'):,.6g} in all, in {self.total('payments'):,} steps. "
                f"They are known for {share:.0%} of the frames."
            )
        else:
            yield "Rewards: none. Marks in NAME_events.csv beside a video add them."
        has_endings = any(info.terminated is not None for info in self.store.clips)
        yield f"Endings: {self.total('deaths'):,} deaths." if has_endings else "Endings: none."

    def warnings(self) -> Iterator[str]:
        findings, frames = self.findings, self.total("frames")
        yield from findings.warnings
        if findings.events and (unmarked := findings.pay.keys() - findings.events.keys()):
            yield f"--pay names {', '.join(sorted(unmarked))}, which no marks hold"
        known = np.sum([tally.known for tally in self.games.values()], axis=0)
        if findings.logs.meanings and known.max() < 0.9 * frames:
            yield f"The logs cover only {known.max() / frames:.0%} of the frames: check their clock and --offset"
        if findings.logs.ignored and not known[RX] and any("mouse" in name.lower() for name in findings.logs.ignored):
            yield (
                "No column turns the view. If one holds the movement of the mouse, "
                'write mouse_dx = "NAME" in --bindings'
            )


def summarise(store: Store, findings: Findings) -> Summary:
    games: dict[str, Tally] = defaultdict(Tally)
    for index, info in enumerate(store.clips):
        actions, known, rewards = store.read_labels(index)
        tally = games[info.scene]
        tally.clips += 1
        tally.held_out += is_held_out(info)
        tally.frames += info.length
        tally.known += known.sum(0)
        tally.used += (np.abs(actions) > DEAD_ZONE).sum(0)
        tally.rewarded_frames += info.length * info.has_rewards
        tally.payments += int(np.count_nonzero(rewards))
        tally.paid += float(rewards.sum())
        tally.deaths += bool(info.terminated)
    return Summary(store, dict(games), findings)


def _table(first: str, *numbers: str) -> Table:
    return Table(first, *(Column(heading, justify="right") for heading in numbers))
