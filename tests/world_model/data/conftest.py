"""Footage whose frames say which they are: frame n is grey of level 4n, with a red top left corner."""

import io
import json
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from world_model.pad import BUTTON_COLUMNS, CONTROLS


def numbered_frames(count, size=(32, 48)):
    frames = np.empty((count, *size, 3), np.uint8)
    frames[:] = (4 * np.arange(count) % 256)[:, None, None, None]
    frames[:, : size[0] // 4, : size[1] // 3] = (255, 0, 0)
    return frames


def numbers_of(frames):
    return np.rint(frames[:, -4:, -4:].mean((1, 2, 3)) / 4).astype(int).tolist()


def random_actions(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.hstack([rng.integers(-8, 9, (count, 4)) / 8, rng.random((count, 6)) < 0.2]).astype(np.float32)


def video(frames, fps=20, milliseconds=None, container="mp4", rotation=0, pixel_shape=1):
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream("libx264", fps, options={"crf": "4", "preset": "veryfast", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width, stream.codec_context.pix_fmt = (
            *frames.shape[1:3],
            "yuv444p",
        )
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_shape)
        if milliseconds is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = index if milliseconds is None else milliseconds[index]
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def parquet(actions):
    columns = {"j_right": actions[:, 2:4].tolist(), "east": [1] * len(actions), "j_left": actions[:, :2].tolist()}
    file = io.BytesIO()
    pq.write_table(pa.table(columns | dict(zip(BUTTON_COLUMNS, actions[:, 4:].T.astype(np.int32), strict=True))), file)
    return file.getvalue()


def own(path, count=20, actions=None, frames=None, columns=None, **options):
    """A video at `path`, beside its CSV."""
    actions = random_actions(count) if actions is None else actions
    columns = dict(zip(CONTROLS, actions.T, strict=True)) | (columns or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(video(numbered_frames(count) if frames is None else frames, **options))
    table = np.column_stack(list(columns.values()))
    np.savetxt(path.with_suffix(".csv"), table, "%g", ",", header=",".join(columns), comments="")
    return actions


def crossfps_files():
    """Five clips of 20 frames, as {path: content}."""
    clips = [("train", "train", "Halo Infinite")] * 2 + [("train", "train", "Xonotic")]
    clips += [("eval", "val", "Xonotic"), ("eval", "test", "Halo Infinite")]
    files, footage = {}, video(numbered_frames(20))
    for index, (folder, split, game) in enumerate(clips):
        notes = {"prompt": f"Hall {index}", "source_game": game, "split": split, "fps": 20}
        files[f"{folder}/clip__{index}/video.mp4"] = footage
        files[f"{folder}/clip__{index}/actions_raw.parquet"] = parquet(random_actions(20, index))
        files[f"{folder}/clip__{index}/metadata.json"] = json.dumps(notes).encode()
    return files


@pytest.fixture
def make():
    helpers = numbered_frames, numbers_of, random_actions, video, parquet, own, crossfps_files
    return SimpleNamespace(**{helper.__name__: helper for helper in helpers})
