"""What a store holds, by game and by control."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from rich.console import Console
from rich.table import Table

from world_model.data.clip import is_held_out
from world_model.data.recording import Damaged
from world_model.data.store import Store
from world_model.pad import CONTROLS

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


@dataclass(frozen=True)
class Summary:
    store: Store
    games: dict[str, Tally]
    damaged: list[Damaged]

    def show(self, console: Console) -> None:
        fps, tallies = self.store.fps, self.games.values()
        frames = sum(tally.frames for tally in tallies)
        games = _table("Game", "Clips", "Held out", "Frames", "Minutes")
        for name, tally in sorted(self.games.items()):
            counts = (f"{count:,}" for count in (tally.clips, tally.held_out, tally.frames))
            games.add_row(name or "(not named)", *counts, f"{tally.frames / fps / 60:,.1f}")
        controls = _table("Control", "Labelled", "In use")
        known, used = np.sum([(tally.known, tally.used) for tally in tallies], axis=0)
        for control, labelled, active in zip(CONTROLS, known, used, strict=True):
            controls.add_row(control, f"{labelled / frames:.0%}", f"{active / labelled:.1%}" if labelled else "unknown")
        height, width = self.store.frame_size
        held = f"{len(self.store):,} clips, {frames:,} frames of {height}x{width} at {fps:g} fps"
        console.print(games, controls)
        console.print(f"{self.store.path} holds {held}. Damaged and skipped: {len(self.damaged):,}.", soft_wrap=True)


def summarise(store: Store, damaged: list[Damaged]) -> Summary:
    games: dict[str, Tally] = defaultdict(Tally)
    for index, info in enumerate(store.clips):
        actions, known = store.read_actions(index)
        tally = games[info.scene]
        tally.clips += 1
        tally.held_out += is_held_out(info)
        tally.frames += info.length
        tally.known += known.sum(0)
        tally.used += (np.abs(actions) > DEAD_ZONE).sum(0)
    return Summary(store, dict(games), damaged)


def _table(first: str, *numbers: str) -> Table:
    table = Table(first)
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table
