"""Filming a scenario as a user would: 30 fps H.264, a keyboard-and-mouse log at 125 Hz in Unix time, and marks."""

import csv
import math
from contextlib import closing
from functools import partial
from pathlib import Path

import av
import numpy as np

from benchmarks.stock.game import COLUMNS, SCENARIOS, SCREEN, TICS_A_SECOND, StockGame
from benchmarks.stock.person import Person
from world_model.runtime.cores import usable_cores
from world_model.runtime.files import atomic
from world_model.runtime.pool import map_in_processes

FPS, LOG_RATE, VIDEO_MINUTES = 30, 125, 5
FIRST_TIME = 1_790_000_000.0


def film(name: str, folder: Path, minutes: float, seed: int = 0) -> None:
    """Videos of up to five minutes. Those that exist are kept."""
    count = math.ceil(minutes / VIDEO_MINUTES)
    missing = [number for number in range(count) if not _video(folder, number).exists()]
    if missing:
        list(
            map_in_processes(
                partial(_film_video, name, folder, minutes / count, seed), missing, min(len(missing), usable_cores())
            )
        )


def _video(folder: Path, number: int) -> Path:
    return folder / f"session {number + 1}.mp4"


def _film_video(name: str, folder: Path, minutes: float, seed: int, number: int) -> None:
    with closing(StockGame(name, tics=1, labels=True)) as game, atomic(video := _video(folder, number)) as unfinished:
        held, marks = _play(game, Person(name, SCENARIOS[name].flaws), unfinished, minutes, [seed, number])
        _write(video.with_suffix(".csv"), ("timestamp", *COLUMNS), _log(held, FIRST_TIME + 1000 * number))
        _write(video.with_name(f"{video.stem}_events.csv"), ("time", "event"), marks)


def _play(
    game: StockGame, person: Person, video: Path, minutes: float, seed: list[int]
) -> tuple[np.ndarray, list[list[str]]]:
    """Returns the input of each tic, (tics, columns), and the marks."""
    rng, held, marks, frames, over = np.random.default_rng(seed), [], [], 0, True
    with av.open(str(video), "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, options={"preset": "veryfast", "threads": "1"})
        (stream.codec_context.height, stream.codec_context.width), stream.codec_context.pix_fmt = SCREEN, "yuv420p"
        for tic in range(round(minutes * 60 * TICS_A_SECOND)):
            if over:
                frame, info = game.reset(seed=int(rng.integers(2**31)))
                person.reset(rng)
            if frames * TICS_A_SECOND < (tic + 1) * FPS:  # a screen recorder takes whatever is on the screen
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
                frames += 1
            inputs = person(frame, info)
            held.append([inputs[name] for name in COLUMNS])
            frame, _, dead, cut, info = game.step(inputs)
            marks += [[f"{(tic + 1) / TICS_A_SECOND:.3f}", event] for event in info["marks"]]
            over = dead or cut
        container.mux(stream.encode())
    return np.array(held), marks


def _log(held: np.ndarray, first_time: float) -> list[list[object]]:
    """Keys as they stand at each row, and the mouse's whole counts since the row before."""
    seconds = np.arange(len(held) * LOG_RATE // TICS_A_SECOND) / LOG_RATE
    rows = held[(seconds * TICS_A_SECOND).astype(int)]
    for axis in (-2, -1):
        travelled = np.interp(seconds * TICS_A_SECOND, np.arange(len(held) + 1), np.append(0, held[:, axis].cumsum()))
        rows[:, axis] = np.diff(travelled.round(), prepend=0)
    return [[f"{first_time + second:.3f}", *row] for second, row in zip(seconds, rows.tolist(), strict=True)]


def _write(path: Path, header: tuple[str, ...], rows: list) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
