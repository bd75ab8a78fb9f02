"""Record the real game: python agents/record.py --help"""

import time
from collections import defaultdict

from rich.console import Console
from rich.table import Column, Table

from agents.recording.jobs import RecordSettings, record
from scope_env.real.scenes import LEVELS
from world_model.runtime.cli import run


def record_and_report(settings: RecordSettings) -> None:
    began = time.perf_counter()
    store = record(settings)
    by_scene = defaultdict(list)
    for clip in store.clips:
        by_scene["levels" if clip.scene in LEVELS else clip.scene].append(clip)
    table = Table("Scene", *(Column(title, justify="right") for title in ("Frames", "Episodes", "Deaths")))
    for scene, clips in sorted(by_scene.items()):
        counts = sum(clip.length for clip in clips), len(clips), sum(bool(clip.terminated) for clip in clips)
        table.add_row(scene, *(f"{count:,}" for count in counts))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(f"{settings.out} is complete after {time.perf_counter() - began:.1f} s", soft_wrap=True)


def main() -> None:
    run(record_and_report, RecordSettings)


if __name__ == "__main__":
    main()
