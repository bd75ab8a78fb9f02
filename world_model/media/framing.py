"""Which part of a game's picture becomes a frame. Videos, start pictures and a policy's live frames all pass here."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from world_model.runtime.errors import InputError

Size = tuple[int, int]  # height, width
Box = tuple[float, float, float, float]  # left, top, width and height, as shares of the picture
WHOLE: Box = (0, 0, 1, 1)


@dataclass(frozen=True)
class Framing:
    """By default the whole picture, stretched to the frame.

    Attributes:
        crop: the part to keep.
        blank: parts of the uncropped picture to paint black.
        aspect: if set, only the centre of `crop` is kept, at this width over height.
    """

    crop: Box = WHOLE
    blank: tuple[Box, ...] = ()
    aspect: float | None = None

    def __post_init__(self) -> None:
        for box in (self.crop, *self.blank):
            left, top, width, height = box
            if not (min(left, top) >= 0 and min(width, height) > 0 and max(left + width, top + height) < 1.001):
                raise InputError(
                    f"A region is LEFT TOP WIDTH HEIGHT as shares of the picture, from 0 to 1, got {list(box)}. "
                    "Divide pixels by the video's width and height"
                )
        if min(self.crop[2:]) < 0.05:
            raise InputError(f"A crop must keep at least a twentieth of each side, got {list(self.crop)}")

    def window(self, source: Size) -> Box:
        left, top, width, height = self.crop
        too_wide = 1 if self.aspect is None else width * source[1] / (height * source[0]) / self.aspect
        kept = width / max(too_wide, 1), height * min(too_wide, 1)
        return left + (width - kept[0]) / 2, top + (height - kept[1]) / 2, *kept


@dataclass(frozen=True)
class Fit:
    """A framing at a frame size; None keeps the picture's own pixels.

    The whole picture is scaled first and cut afterwards, since a video decoder can scale far faster than it can crop.
    """

    framing: Framing = Framing()
    size: Size | None = None

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """uint8 (H, W, ...) -> (*size, ...)."""
        source = picture.shape[0], picture.shape[1]
        if (scaled := self.scaled(source)) != source:
            picture = cv2.resize(picture, scaled[::-1], interpolation=cv2.INTER_AREA)
        return self.finish(picture, source)

    def scaled(self, source: Size) -> Size:
        """What to scale the whole of a picture to."""
        _, _, width, height = self.framing.window(source)
        return source if self.size is None else (round(self.size[0] / height), round(self.size[1] / width))

    def finish(self, scaled: np.ndarray, source: Size) -> np.ndarray:
        """The frame, from a picture of size `source` that has been scaled."""
        rows, columns = scaled.shape[:2]
        scaled = scaled.copy() if self.framing.blank else scaled
        for left, top, width, height in self.framing.blank:
            scaled[_touched(top, height, rows), _touched(left, width, columns)] = 0
        left, top, width, height = self.framing.window(source)
        size = self.size or (round(height * rows), round(width * columns))
        first, start = min(round(top * rows), rows - size[0]), min(round(left * columns), columns - size[1])
        return scaled[first : first + size[0], start : start + size[1]]


def _touched(start: float, length: float, pixels: int) -> slice:
    return slice(math.floor(start * pixels + 1e-6), math.ceil((start + length) * pixels - 1e-6))
