"""Pictures in and out: users' images as frames, and JPEG."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from world_model.media.framing import Fit, Framing
from world_model.runtime.errors import InputError

JPEG_QUALITY = 95

Picture = str | Path | Image.Image | np.ndarray


def load_image(source: Picture, size: tuple[int, int], framing: Framing | None = None) -> np.ndarray:
    """A picture as a uint8 RGB frame, (H, W, 3): upright, centre-cropped and resized as the SCOPE release does it.

    With a `framing`, it is fitted as footage was instead. A picture of the frame's own size is a frame already.

    Arrays are (H, W) or (H, W, 1 to 4), of whole numbers or of floats in [0, 1]. Transparent parts become black.
    """
    if isinstance(source, str | Path):
        try:
            with Image.open(source) as file:
                image = _upright_rgb(file)
        except FileNotFoundError:
            raise FileNotFoundError(f"No picture at {source}") from None
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read {source} as a picture: {error}") from error
    else:
        image = _upright_rgb(source if isinstance(source, Image.Image) else _from_array(np.asarray(source)))
    if framing is not None and (image.height, image.width) != size:
        return np.ascontiguousarray(Fit(framing, size)(np.array(image)))
    rows, columns = centre_crop((image.height, image.width), size)
    image = image.crop((columns.start, rows.start, columns.stop, rows.stop))
    return np.array(image.resize(size[::-1], Image.Resampling.BICUBIC))


def centre_crop(source: tuple[int, int], target: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns of the largest central part of `source` that has the shape of `target`. Both are (H, W)."""
    height, width = source
    if height / width < target[0] / target[1]:
        width = max(1, int(height / target[0] * target[1]))
    else:
        height = max(1, int(width / target[1] * target[0]))
    top, left = (source[0] - height) // 2, (source[1] - width) // 2
    return slice(top, top + height), slice(left, left + width)


def encode_jpeg(frame: np.ndarray) -> np.ndarray:
    """An RGB frame as JPEG bytes, uint8 (N,)."""
    return cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]


def decode_jpeg(data: np.ndarray) -> np.ndarray:
    """JPEG bytes, uint8 (N,), as an RGB frame."""
    frame = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if data.size else None
    if frame is None:
        raise InputError("A frame is not a readable JPEG")
    return frame


def _upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255, leaving a white picture.
        image = _from_array(np.asarray(image).clip(0, 65535).astype(np.uint16))
    elif image.mode == "F":
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")


def _from_array(array: np.ndarray) -> Image.Image:
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise InputError(f"Expected a picture of shape (height, width, 3), got {array.shape}")
    white = 65535 if array.dtype == np.uint16 else 255 if array.dtype.kind in "iu" else 1
    if not (array.min() >= 0 and array.max() <= white):
        raise InputError(f"Expected {array.dtype} pixels from 0 to {white}, got {array.min()} to {array.max()}")
    pixels = np.rint(array * (255 / white)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
