"""Reading video: when each frame appears, and chosen frames upright at a chosen size."""

import io
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from world_model.data.recording import Footage, Size
from world_model.data.sources.tables import ActionTable

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mkv", ".mov", ".webm", ".avi")
MAX_PIXELS = 8192 * 4352


def video_footage(source: Path | bytes, table: ActionTable) -> Footage:
    import av

    try:
        video = Video(source)
    except av.FFmpegError as error:
        raise ValueError(f"The video cannot be read: {error.strerror}") from error
    return Footage(video.times, video.fps, table, video.frames, video.frame_size)


class Video:
    """Opening one reads its packets without decoding them, which is enough to count and time the frames."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source
        with self._open() as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise ValueError("The file holds no video that can be decoded")
            stream = container.streams.video[0]
            if stream.width * stream.height > MAX_PIXELS:
                raise ValueError(f"The video is {stream.width}x{stream.height}, which is larger than 8K")
            self.frame_size = (stream.height, stream.width)
            self._pixel_shape = float(stream.sample_aspect_ratio or 1)
            # Trimming without re-encoding leaves packets that are decoded but never shown.
            stamps = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
            stated_rate, tick = float(stream.guessed_rate or 0), float(stream.time_base or 0)
        if not stamps or not stated_rate:
            raise ValueError("The video has no frames")
        even = np.arange(len(stamps)) / stated_rate
        times = even if None in stamps else np.sort(np.array(stamps) - min(stamps)) * tick  # type: ignore[type-var]
        # Some containers round times to milliseconds; that is no variable rate.
        if np.abs(times - even).max() < 0.1 / stated_rate or not times[-1]:
            times, self.fps = even, stated_rate
        else:
            self.fps = 1 / float(np.median(np.diff(np.unique(times))))
        self.times = np.append(times, times[-1] + 1 / self.fps)

    def frames(self, numbers: np.ndarray, size: Size | None, threads: int) -> Generator[np.ndarray, None, None]:
        """Yields the frames with these rising numbers. All are decoded, since later ones build on them."""
        import av
        from av.video.reformatter import VideoReformatter

        wanted, scaler, count = Counter(numbers.tolist()), VideoReformatter(), 0
        try:
            with self._open() as container:
                stream = container.streams.video[0]
                stream.thread_count, stream.thread_type = threads, "AUTO"
                # By default FFmpeg paints over damage, and the smears would be learned as play.
                stream.codec_context.options = {"err_detect": "explode"}
                for frame in container.decode(stream):
                    if frame.is_corrupt:
                        raise ValueError(f"The video is damaged at frame {count}")
                    if wanted[count]:
                        size = size or self._shown_size(frame)
                        width, height = self._covering_size(frame, size)
                        scaled = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
                        upright = np.rot90(scaled.to_ndarray(), round(frame.rotation / 90))
                        top, left = (upright.shape[0] - size[0]) // 2, (upright.shape[1] - size[1]) // 2
                        yield from [upright[top : top + size[0], left : left + size[1]]] * wanted[count]
                    count += 1
        except av.FFmpegError as error:
            raise ValueError(f"The video is damaged at frame {count}: {error.strerror}") from error
        if count != len(self.times) - 1:
            raise ValueError(f"The video is damaged: {count} of its {len(self.times) - 1} frames can be decoded")

    def _open(self) -> "InputContainer":
        import av

        source = io.BytesIO(self._source) if isinstance(self._source, bytes) else str(self._source.absolute())
        # These containers only: a playlist named as a video would have FFmpeg open the addresses in it.
        options = {"format_whitelist": "mov,matroska,avi"}
        return av.open(source, "r", container_options=options, metadata_errors="replace")

    def _shown_size(self, frame: "VideoFrame") -> Size:
        height, width = frame.height, round(frame.width * self._pixel_shape)
        return (width, height) if round(frame.rotation / 90) % 2 else (height, width)

    def _covering_size(self, frame: "VideoFrame", size: Size) -> Size:
        """The width and height to scale to, before turning, so that the picture just covers `size`."""
        shown = self._shown_size(frame)
        scale = max(size[0] / shown[0], size[1] / shown[1])
        height, width = round(shown[0] * scale), round(shown[1] * scale)
        return (height, width) if round(frame.rotation / 90) % 2 else (width, height)
