"""Record the real game: python agents/record.py --help"""

import time
from collections import defaultdict

from rich.table import Column, Table

from agents.recording.jobs import RecordSettings, record
from scope_env.real.scenes import LEVELS
from world_model.runtime.cli import run
from world_model.runtime.display import say
from world_model.runtime.text import printable


def record_and_report(settings: RecordSettings) -> None:
    began = time.perf_counter()
    store = record(settings)
    by_scene = defaultdict(list)
    for clip in store.clips:
        by_scene["levels" if clip.scene in LEVELS else clip.scene].append(clip)
    table = Table("Scene", *(Column(title, justify="right") for title in ("Frames", "Episodes", "Deaths")))
    for scene, clips in sorted(by_scene.items()):
        counts = sum(clip.length for clip in clips), len(clips), sum(bool(clip.terminated) for clip in clips)
        table.add_row(printable(scene), *(f"{count:,}" for count in counts))
    say(table, f"{settings.out} is complete after {time.perf_counter() - began:.1f} s")


def main() -> None:
    run(record_and_report, RecordSettings)


if __name__ == "__main__":
    main()
