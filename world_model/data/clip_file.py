"""One clip's arrays as one HDF5 file."""

import io
import math
from pathlib import Path

import h5py
import numpy as np

from world_model.data.clip import ARRAY_TYPES, Clip
from world_model.data.hdf5 import array_in, open_hdf5
from world_model.media.images import decode_jpeg, encode_jpeg

# Eight 64x64 frames: a random run of 32 then unpacks a fifth more than it needs, in five reads.
CHUNK_BYTES = 100_000


def pack_clip(clip: Clip, jpeg: bool) -> bytes:
    """The bytes of the file. It is built in memory, because HDF5 does not recover from a failed write."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for name, array in clip.arrays().items():
            if name == "frames" and jpeg:
                pictures = [encode_jpeg(frame) for frame in array]
                file["jpeg"] = np.concatenate(pictures)
                file["jpeg_offsets"] = np.cumsum([0, *map(len, pictures)])
            elif name in ("frames", "masks"):
                run = min(len(array), max(1, CHUNK_BYTES // math.prod(array.shape[1:])))
                file.create_dataset(name, data=array, chunks=(run, *array.shape[1:]), compression="lzf")
            else:
                file[name] = array
    return buffer.getvalue()


def unpack_arrays(path: Path, start: int, stop: int, only: set[str] | None = None) -> dict[str, np.ndarray]:
    """Rows `start` to `stop` of a clip's arrays, or of those in `only` that it has."""
    with open_hdf5(path) as file:
        names = set(file) & {*ARRAY_TYPES, "jpeg"} if only is None else set(file) & only
        arrays = {name: array_in(file, name)[start:stop] for name in names - {"jpeg"}}
        if "jpeg" in names:
            offsets = array_in(file, "jpeg_offsets")[start : stop + 1]
            pictures = np.split(array_in(file, "jpeg")[offsets[0] : offsets[-1]], offsets[1:-1] - offsets[0])
            arrays["frames"] = np.stack([decode_jpeg(picture) for picture in pictures])
    return arrays
