"""`prepare` on CrossFPS-shaped chunks, against decoding the same videos and doing nothing with them.

python -m benchmarks.prepare
"""

import io
import tempfile
import time
from contextlib import closing, redirect_stdout
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
from rich.console import Console
from rich.table import Table

from world_model.data.prepare import PrepareSettings, prepare
from world_model.runtime.cli import run
from world_model.runtime.cores import usable_cores
from world_model.runtime.files import write_json
from world_model.runtime.pool import map_unordered

DISTINCT_CLIPS = 6
FRAMES_PER_CLIP = 100


@dataclass(frozen=True)
class PrepareBenchmark:
    """Times `prepare` and bare decoding in turn, each with the same worker processes, start-up included."""

    clips: int = 200
    height: int = 64
    width: int = 64
    fps: float = 8.75
    workers: int | None = None
    """By default one for each core."""
    repeats: int = 3
    """The fastest of these counts, for both."""
    out: Path = Path("outputs/benchmarks/prepare.json")


def decode(video: Path) -> int:
    """No colour conversion, no resizing and no writing. One thread a process is fastest when every core has one."""
    with av.open(str(video)) as container:
        container.streams.video[0].thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def measure(settings: PrepareBenchmark) -> dict[str, Any]:
    from benchmarks.footage import Camera, crossfps_clip, write_chunks

    workers = settings.workers or usable_cores()
    # A repeated frame costs a decoder nothing, so here every frame is a new step of the game.
    with closing(Camera("defend_the_line", seed=0, every_step=True)) as camera:
        clips = [crossfps_clip(camera, "train", preset="medium") for _ in range(min(DISTINCT_CLIPS, settings.clips))]
    seconds: dict[str, list[float]] = {"decoding": [], "prepare": []}
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        write_chunks(folder / "chunks", "train", islice(cycle(clips), settings.clips))
        videos = [folder / f"{index}.mp4" for index in range(len(clips))]
        for video, files in zip(videos, clips, strict=True):
            video.write_bytes(files["video.mp4"])
        for repeat in range(settings.repeats):
            start = time.perf_counter()
            frames = sum(map_unordered(decode, islice(cycle(videos), settings.clips), workers))
            middle = time.perf_counter()
            shape = settings.height, settings.width, settings.fps
            with redirect_stdout(io.StringIO()):
                summary = prepare(PrepareSettings(f"{place}/chunks", folder / f"{repeat}", *shape, workers=workers))
            seconds["decoding"].append(middle - start)
            seconds["prepare"].append(time.perf_counter() - middle)
            assert len(summary.store) == settings.clips == frames // FRAMES_PER_CLIP
    rates = {name: frames / min(times) for name, times in seconds.items()}
    share = rates["prepare"] / rates["decoding"]
    return {"settings": asdict(settings) | {"workers": workers}, "frames_per_second": rates, "share": share}


def main(settings: PrepareBenchmark) -> None:
    result = measure(settings)
    write_json(settings.out, result)
    table = Table("Workers", "Bare decoding, frames/s", "prepare, source frames/s", "Share")
    rates = (f"{rate:,.0f}" for rate in result["frames_per_second"].values())
    table.add_row(str(result["settings"]["workers"]), *rates, f"{result['share']:.0%}")
    Console().print(table)


if __name__ == "__main__":
    run(main, PrepareBenchmark)
