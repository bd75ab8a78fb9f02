"""Reading video: when each frame appears, and chosen frames upright, in true colours and at a chosen size."""

import io
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from world_model.media.framing import Fit, Size
from world_model.runtime.errors import InputError

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer
    from av.filter import Graph

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mkv", ".mov", ".webm", ".avi")
MAX_PIXELS = 8192 * 4352
# FFmpeg's codes.
BT709, UNTAGGED_MATRIX = 1, 2
HDR_TRANSFERS = (16, 18)  # PQ and HLG
# Reference white becomes white. A perceptual mapping would keep the highlights and turn everything else grey.
TO_SDR = "flags=area:out_transfer=iec61966-2-1:out_primaries=bt709:intent=relative_colorimetric"


class Video:
    """Opening one reads its packets without decoding them, which is enough to count and time the frames.

    Attributes:
        times: (N + 1,), the second at which each frame appears, then the one at which the last ends.
    """

    def __init__(self, source: Path | bytes) -> None:
        import av

        self._source = source
        try:
            with self._open() as container:
                if not container.streams.video or container.streams.video[0].codec_context is None:
                    raise InputError("The file holds no video that can be decoded")
                stream = container.streams.video[0]
                self.frame_size = height, width = stream.codec_context.height, stream.codec_context.width
                if height * width > MAX_PIXELS:
                    raise InputError(f"The video is {width}x{height}, which is larger than 8K")
                self._pixel_shape = float(stream.sample_aspect_ratio or 1)
                # Trimming without re-encoding leaves packets that are decoded but never shown.
                stamps = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
                stated_rate, tick = float(stream.guessed_rate or 0), float(stream.time_base or 0)
                is_stamped = None not in stamps and container.format.name != "avi"
        except av.FFmpegError as error:
            raise InputError(f"The video cannot be read: {error.strerror}") from error
        if not stamps or not stated_rate:
            raise InputError("The video has no frames")
        ordered = np.sort(np.array(stamps)) if None not in stamps else np.arange(len(stamps)) / stated_rate / tick
        self._stamps = ordered if is_stamped else None
        times, self.fps = _clock((ordered - ordered[0]) * tick, stated_rate)
        self.times = np.append(times, times[-1] + 1 / self.fps)

    def frames(self, numbers: np.ndarray, fit: Fit, threads: int) -> Generator[np.ndarray, None, None]:
        """Yields the frames with these rising numbers. All are decoded, since later ones build on them."""
        import av

        wanted, scaler, count = Counter(numbers.tolist()), _Scaler(), 0
        try:
            with self._open() as container:
                stream = container.streams.video[0]
                stream.codec_context.thread_count, stream.codec_context.thread_type = threads, "AUTO"
                # By default FFmpeg paints over damage, and the smears would be learned as play.
                stream.codec_context.options = {"err_detect": "explode"}
                for frame in container.decode(stream):
                    self._check(frame, count)
                    if wanted[count]:
                        turns = round(frame.rotation / 90)
                        shown = _turned((frame.height, round(frame.width * self._pixel_shape)), turns)
                        upright = np.rot90(scaler(frame, _turned(fit.scaled(shown), turns)), turns)
                        yield from [fit.finish(upright, shown)] * wanted[count]
                    count += 1
        except av.FFmpegError as error:
            raise InputError(f"The video is damaged at frame {count}: {error.strerror}") from error
        if count != len(self.times) - 1:
            raise InputError(f"The video is damaged: {count} of its {len(self.times) - 1} frames can be decoded")

    def _check(self, frame: "VideoFrame", number: int) -> None:
        if frame.is_corrupt:
            raise InputError(f"The video is damaged at frame {number}")
        # After a frame that the decoder skipped, every picture would meet another frame's input.
        if self._stamps is not None and (frame.pts or 0) > self._stamps[min(number, len(self._stamps) - 1)]:
            cause = "" if number else ". It was cut between key frames: cut it again with re-encoding"
            raise InputError(f"The video is damaged: frame {number} cannot be decoded{cause}")

    def _open(self) -> "InputContainer":
        import av

        source = io.BytesIO(self._source) if isinstance(self._source, bytes) else str(self._source.absolute())
        # These containers only: a playlist named as a video would have FFmpeg open the addresses in it.
        options = {"format_whitelist": "mov,matroska,avi"}
        return av.open(source, "r", container_options=options)


class _Scaler:
    """One video's frames as sRGB arrays, all of the first one's size."""

    def __init__(self) -> None:
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()
        self._size: Size | None = None
        self._tone_mapper: Graph | None = None

    def __call__(self, frame: "VideoFrame", size: Size) -> np.ndarray:
        height, width = self._size = self._size or size
        if frame.color_trc in HDR_TRANSFERS:
            self._tone_mapper = self._tone_mapper or _tone_mapper(frame, self._size)
            self._tone_mapper.vpush(frame)
            return self._tone_mapper.vpull().to_ndarray()
        # Players take untagged HD video for BT.709. FFmpeg alone would take it for standard definition.
        is_untagged_hd = frame.colorspace == UNTAGGED_MATRIX and (frame.height > 576 or frame.width >= 1280)
        matrix = BT709 if is_untagged_hd else None
        # Planar, since for packed RGB FFmpeg gives each pair of pixels one colour, and an enemy is a few pixels wide.
        return self._reformatter.reformat(
            frame, width, height, "gbrp", matrix, interpolation="AREA", threads=1
        ).to_ndarray()


def _tone_mapper(frame: "VideoFrame", size: Size) -> "Graph":
    from fractions import Fraction

    from av.filter import Graph

    graph = Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    steps = graph.add("scale", f"{size[1]}:{size[0]}:{TO_SDR}"), graph.add("format", "rgb24"), graph.add("buffersink")
    graph.link_nodes(source, *steps).configure()
    return graph


def _turned(size: Size, quarter_turns: int) -> Size:
    return size[::-1] if quarter_turns % 2 else size


def _clock(times: np.ndarray, stated_rate: float) -> tuple[np.ndarray, float]:
    """The frames' times and their usual rate. Some containers round times to milliseconds, which is undone."""
    if not times[-1]:
        return np.arange(len(times)) / stated_rate, stated_rate
    gaps = np.diff(np.unique(times))
    usual = np.sort(gaps)[len(gaps) // 2]
    rate = 1 / float(gaps[np.abs(gaps - usual) < 0.25 * usual].mean())
    ticks = times * stated_rate
    if np.abs(ticks - ticks.round()).max() < 0.1 and abs(rate / stated_rate - 1) < 0.1:
        return ticks.round() / stated_rate, stated_rate
    return times, rate
