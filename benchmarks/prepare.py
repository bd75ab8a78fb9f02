"""`prepare` against decoding the same videos and doing nothing with them.

python -m benchmarks.prepare                              # CrossFPS-shaped chunks
python -m benchmarks.prepare --layout logged --clips 4    # three minutes each of 720p at 60 fps, with 125 Hz logs
"""

import io
import tempfile
import time
from contextlib import closing, redirect_stdout
from dataclasses import asdict, dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
from rich.console import Console
from rich.table import Table

from world_model.data.prepare import PrepareSettings, prepare
from world_model.pad import RX
from world_model.runtime.cli import run
from world_model.runtime.cores import usable_cores
from world_model.runtime.files import write_json
from world_model.runtime.pool import map_unordered

DISTINCT_CLIPS = 6
LOGGED_SIZE, LOGGED_FPS, LOOP_SECONDS, LOOPS = (720, 1280), 60, 5, 36


@dataclass(frozen=True)
class PrepareBenchmark:
    """Times `prepare` and bare decoding in turn, each with the same worker processes, start-up included."""

    layout: Literal["crossfps", "logged"] = "crossfps"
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
        container.streams.video[0].codec_context.thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def write_crossfps(folder: Path, count: int) -> list[Path]:
    """Fills folder/source, and returns videos with the same frames."""
    from benchmarks.footage import Camera, crossfps_clip, write_chunks

    # A repeated frame costs a decoder nothing, so here every frame is a new step of the game.
    with closing(Camera("defend_the_line", seed=0, every_step=True)) as camera:
        clips = [crossfps_clip(camera, "train", preset="medium") for _ in range(min(DISTINCT_CLIPS, count))]
    write_chunks(folder / "source", "train", islice(cycle(clips), count))
    videos = [folder / f"{index}.mp4" for index in range(len(clips))]
    for video, files in zip(videos, clips, strict=True):
        video.write_bytes(files["video.mp4"])
    return list(islice(cycle(videos), count))


def write_logged(folder: Path, count: int) -> list[Path]:
    """A few seconds are encoded, and their packets repeated."""
    from benchmarks.footage import Camera, h264

    with closing(Camera("defend_the_line", seed=0, every_step=True, frame_size=LOGGED_SIZE)) as camera:
        takes = [camera.film(LOGGED_FPS, LOGGED_FPS) for _ in range(LOOP_SECONDS)]
    loop = h264([frame for frames, _ in takes for frame in frames], LOGGED_FPS, "veryfast", bit_rate=6_000_000)
    turns = np.concatenate([actions[:, RX] for _, actions in takes])
    rows = (
        f"{time:.3f},1,0,{40 * turns[int(time * LOGGED_FPS) % len(turns)]:.0f}"
        for time in np.arange(0, LOOP_SECONDS * LOOPS, 0.008)
    )
    log, videos = (
        "\n".join(["time,W,left_click,mouse_dx", *rows]),
        [folder / "source" / f"{index}.mp4" for index in range(count)],
    )
    videos[0].parent.mkdir()
    for video in videos:
        video.with_suffix(".csv").write_text(log)
        with av.open(str(video), "w") as long:
            for number in range(LOOPS):
                with av.open(io.BytesIO(loop), "r") as short:
                    source = short.streams.video[0]
                    stream = long.streams.video[0] if number else long.add_stream_from_template(source)
                    for packet in filter(lambda packet: packet.size, short.demux(source)):
                        shift = round(number * LOOP_SECONDS / (packet.time_base or 1))
                        packet.pts, packet.dts, packet.stream = (
                            (packet.pts or 0) + shift,
                            (packet.dts or 0) + shift,
                            stream,
                        )
                        long.mux(packet)
    return videos


def measure(settings: PrepareBenchmark) -> dict[str, Any]:
    workers = settings.workers or usable_cores()
    seconds: dict[str, list[float]] = {"decoding": [], "prepare": []}
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        videos = (write_crossfps if settings.layout == "crossfps" else write_logged)(folder, settings.clips)
        for repeat in range(settings.repeats):
            start = time.perf_counter()
            frames = sum(map_unordered(decode, videos, workers))
            middle = time.perf_counter()
            shape = settings.height, settings.width, settings.fps
            with redirect_stdout(io.StringIO()):
                summary = prepare(PrepareSettings(f"{place}/source", folder / f"{repeat}", *shape, workers=workers))
            seconds["decoding"].append(middle - start)
            seconds["prepare"].append(time.perf_counter() - middle)
            assert not summary.findings.damaged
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
