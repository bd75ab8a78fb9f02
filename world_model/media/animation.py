"""Writing animations. Frames are uint8 RGB, (H, W, 3)."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from world_model.runtime.errors import InputError
from world_model.runtime.files import atomic

NO_FRAMES = "An animation needs at least one frame"
H264 = {"crf": "17", "preset": "veryfast"}


@contextmanager
def video_writer(path: str | Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds a frame to an H.264 MP4. An odd side gains a line, since players need even ones."""
    import av

    shape: tuple[int, ...] = ()

    def add(frame: np.ndarray) -> None:
        nonlocal shape
        height, width = _checked(frame).shape[:2]
        if not shape:
            shape, stream.codec_context.height, stream.codec_context.width = (
                frame.shape,
                height + height % 2,
                width + width % 2,
            )
        if frame.shape != shape:
            raise InputError(f"Expected every frame to have shape {shape}, got {frame.shape}")
        even = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))

    with atomic(Path(path)) as partial, av.open(str(partial.absolute()), "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options=H264)
        stream.codec_context.pix_fmt = "yuv420p"
        yield add
        if not shape:
            raise InputError(NO_FRAMES)
        container.mux(stream.encode())


def write_video(path: str | Path, frames: Iterable[np.ndarray], fps: float) -> None:
    with video_writer(path, fps) as add:
        for frame in frames:
            add(frame)


def write_gif(target: str | Path | IO[bytes], frames: Iterable[np.ndarray], fps: float) -> None:
    """Write a looping GIF to a path or an open file."""
    if isinstance(target, str | Path):
        with atomic(Path(target)) as partial, partial.open("wb") as file:
            write_gif(file, frames, fps)
        return
    images = (Image.fromarray(_checked(frame)) for frame in frames)
    if (first := next(images, None)) is None:
        raise InputError(NO_FRAMES)
    # GIF counts in hundredths of a second, and browsers slow down anything under two.
    duration = 10 * max(2, round(100 / fps))
    first.save(target, "GIF", save_all=True, append_images=images, duration=duration, loop=0)


def log_animation(writer: Any, tag: str, frames: Iterable[np.ndarray], fps: float, step: int) -> None:
    """Show an animation among a TensorBoard `SummaryWriter`'s images. Its own `add_video` needs an obsolete MoviePy."""
    from tensorboard.compat.proto.summary_pb2 import Summary

    gif = io.BytesIO()
    write_gif(gif, frames, fps)
    width, height = Image.open(gif).size
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif.getvalue())
    writer._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), step)


def _checked(frame: np.ndarray) -> np.ndarray:
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(f"Expected uint8 frames of shape (H, W, 3), got {frame.dtype} {frame.shape}")
    return frame
