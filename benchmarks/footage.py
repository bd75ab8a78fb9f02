"""The real game, written as CrossFPS, as PWM-Bench and as a user's own footage, each at its real size and rate.

The game steps 8.75 times a second, so a faster video shows each step for several frames, as a screen recorder would.
"""

import io
import json
import math
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

import av
import gymnasium
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from world_model.media.images import encode_jpeg
from world_model.pad import BUTTON_COLUMNS, BUTTONS, CONTROLS, FIRE, LX, LY, RX

FRAME_SIZE = (480, 832)
CROSSFPS_BIT_RATE = 2_800_000  # 120 GB over 69,000 clips of 5 seconds.
TURN = 0.5
KEYS = {"·": (0, 0), "W": (0, -1), "S": (0, 1), "A": (-1, 0), "D": (1, 0)}
MOUSE = {"·": 0.0, "←": -TURN, "→": TURN}
WINDOW = 29

Take = tuple[list[np.ndarray], np.ndarray]


class Camera:
    """Films sticky random play. With `every_step`, each video frame is a new game step, whatever the rate."""

    def __init__(
        self, task: str, seed: int, every_step: bool = False, frame_size: tuple[int, int] = FRAME_SIZE
    ) -> None:
        self._env = gymnasium.make("scope_env:ScopeFPSReal-v0", task=task, frame_size=frame_size, labels=False)
        self._env.reset(seed=seed)
        self._rng, self._every_step = np.random.default_rng(seed), every_step

    def close(self) -> None:
        self._env.close()

    def film(self, length: int, fps: float, keyboard: bool = False) -> Take:
        """`length` frames without a death, and their actions, (length, 10)."""
        times = np.arange(length) * (1 if self._every_step else self._env.get_wrapper_attr("fps") / fps)
        # On a keyboard the input is held for a whole window, since that is all that PWM-Bench can label.
        hold = round(times[WINDOW]) if keyboard else 4
        while True:
            pads = [self._draw(keyboard) for _ in range(math.ceil((times[-1] + 1) / hold))]
            actions = np.repeat(pads, hold, 0)
            if frames := self._play(actions[: math.ceil(times[-1])]):
                return [frames[round(time)] for time in times], actions[times.astype(int)]

    def _play(self, actions: np.ndarray) -> list[np.ndarray] | None:
        self._env.reset()
        # Every episode begins at one spot, so first turn and walk away from it.
        away = np.zeros(len(CONTROLS), np.float32)
        away[[LY, RX]] = self._rng.uniform(-1, 1, 2)
        frames = []
        for action in [*[away] * 8, *actions]:
            frame, _, terminated, truncated, _ = self._env.step(action)
            if terminated or truncated:
                return None
            frames.append(frame)
        return frames[-len(actions) - 1 :]

    def _draw(self, keyboard: bool) -> np.ndarray:
        pad, rng = np.zeros(len(CONTROLS), np.float32), self._rng
        pad[[LX, LY]] = KEYS[rng.choice(list(KEYS), p=[0.6, 0.1, 0.1, 0.1, 0.1])]
        pad[RX] = MOUSE[rng.choice(list(MOUSE))] if keyboard else rng.uniform(-TURN, TURN)
        pad[FIRE] = not keyboard and rng.random() < 0.1
        return pad


def write_crossfps(folder: Path, camera: Camera, clips: int) -> None:
    """One clip in ten, and at least one, is for validation."""
    for part, split, count in (("train", "train", clips), ("eval", "val", max(1, clips // 10))):
        write_chunks(folder, part, (crossfps_clip(camera, split) for _ in range(count)))


def crossfps_clip(camera: Camera, split: str, preset: str = "ultrafast") -> dict[str, bytes]:
    frames, actions = camera.film(100, 20)
    columns = {"j_left": actions[:, :2].tolist(), "j_right": actions[:, 2:4].tolist()}
    columns |= dict(zip(BUTTON_COLUMNS, actions[:, BUTTONS].T.astype(np.int32), strict=True))
    pq.write_table(pa.table(columns), table := io.BytesIO())
    notes = {"prompt": "A brick hall.", "source_game": "Freedoom", "split": split, "fps": 20, "resolution": FRAME_SIZE}
    return {
        "video.mp4": h264(frames, 20, preset),
        "actions_raw.parquet": table.getvalue(),
        "metadata.json": json.dumps(notes).encode(),
    }


def write_chunks(folder: Path, part: str, clips: Iterable[dict[str, bytes]], chunks: int = 3) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for index, files in enumerate(clips):
            for name, content in files.items():
                header = tarfile.TarInfo(f"{part}/freedoom__{index:05d}/{name}")
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
    for number, piece in enumerate(np.array_split(np.frombuffer(archive.getbuffer(), np.uint8), chunks)):
        piece.tofile(folder / f"cross-fps-{part}_chunk{number:04d}.tar")


def write_pwm_bench(folder: Path, camera: Camera, clips: int) -> None:
    keys, mouse = ({value: token for token, value in tokens.items()} for tokens in (KEYS, MOUSE))
    for scene in (f"gaming{number + 1}" for number in range(clips)):
        (folder / "gaming" / scene).mkdir(parents=True)
        with h5py.File(folder / "gaming" / scene / "data.h5", "w") as file:
            for split, length, starts in (("train", 80, np.arange(0, 46, 9)), ("test", 145, np.arange(0, 117, WINDOW))):
                frames, actions = camera.film(length, 16, keyboard=True)
                group = file.create_group(f"{scene}/{split}")
                pictures = group.create_dataset("video_clip", (length,), h5py.vlen_dtype(np.uint8))
                for index, frame in enumerate(frames):
                    pictures[index] = encode_jpeg(frame)
                group["chunk_start_frames"], group["chunk_end_frames_exclusive"] = starts, starts + WINDOW
                middles = actions[starts + WINDOW // 2].tolist()
                group["chunk_keys"] = [keys[pad[LX], pad[LY]] for pad in middles]
                group["chunk_mouse"] = [mouse[pad[RX]] for pad in middles]
                group["prompt"] = "A brick hall."


def write_own_footage(folder: Path, camera: Camera, clips: int) -> None:
    """Five-second videos at 30 fps, with tables as a European spreadsheet saves them."""
    for split, count in (("train", clips), ("val", max(1, clips // 10))):
        (folder / split).mkdir(parents=True)
        for index in range(count):
            frames, actions = camera.film(150, 30)
            (folder / split / f"Séance {index}.MP4").write_bytes(h264(frames, 30, "ultrafast"))
            rows = [";".join(f"{value:.4f}".replace(".", ",") for value in pad) for pad in actions]
            text = "\r\n".join([f"Séance {index}", ";".join(CONTROLS).lower(), *rows, ""])
            (folder / split / f"Séance {index}.csv").write_bytes(text.encode("utf-8-sig"))


WRITERS: dict[str, Callable[[Path, Camera, int], None]] = {
    "crossfps": write_crossfps,
    "pwm-bench": write_pwm_bench,
    "own": write_own_footage,
}


def h264(frames: list[np.ndarray], fps: int, preset: str, bit_rate: int = CROSSFPS_BIT_RATE) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", fps, options={"preset": preset})
        (
            stream.codec_context.height,
            stream.codec_context.width,
            stream.codec_context.pix_fmt,
            stream.codec_context.bit_rate,
        ) = *frames[0].shape[:2], "yuv420p", bit_rate
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return file.getvalue()
