"""PWM-Bench: a `data.h5` for each scene, with JPEG frames and key and mouse tokens for overlapping windows."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from world_model.data.hdf5 import array_in, member_of, open_hdf5
from world_model.data.recording import ActionTable, Damaged, Footage, Recording, stamps_of
from world_model.media.framing import Fit
from world_model.media.images import decode_jpeg
from world_model.pad import CONTROLS, LX, LY, RX, RY, STICKS
from world_model.runtime.errors import InputError

SCENE_FILE = "data.h5"
FPS = 16.0
# The captions' speeds are unsigned and uncalibrated, so a token is a full deflection.
TOKENS = {
    **{"W": (LY, -1), "S": (LY, 1), "A": (LX, -1), "D": (LX, 1)},
    **{"←": (RX, -1), "→": (RX, 1), "↑": (RY, -1), "↓": (RY, 1)},
}
FILLERS = "·+ "


def find_scene(file: Path) -> Iterator[Recording | Damaged]:
    try:
        with open_hdf5(file) as data:
            found = [
                Recording(
                    name,
                    partial(_load, file, name),
                    scene,
                    split,
                    _prompt(member_of(data, name)),
                    stamps=stamps_of(file),
                )
                for scene in data
                for split in ("train", "test")
                if split in member_of(data, scene) and (name := f"{scene}/{split}")
            ]
    except (OSError, KeyError, RuntimeError, InputError) as error:
        yield Damaged(str(file), f"It cannot be read as HDF5: {error}")
    else:
        yield from found
        if not found:
            yield Damaged(str(file), "It has no <scene>/train or <scene>/test group")


def window_actions(length: int, starts: np.ndarray, stops: np.ndarray, tokens: Sequence[str]) -> ActionTable:
    """Each frame takes the tokens of the window, among those that cover it, whose middle is nearest."""
    if not len(starts) == len(stops) == len(tokens) > 0:
        raise InputError(f"It has {len(starts)} window starts, {len(stops)} ends and {len(tokens)} labels")
    if stops.max() > length:
        raise InputError(f"Frames and actions differ in length: {length} frames, labels for {stops.max()}")
    pads = np.zeros((len(tokens), len(CONTROLS)), np.float32)
    for pad, label in zip(pads, tokens, strict=True):
        for token in set(label.upper()) - set(FILLERS):
            if token not in TOKENS:
                raise InputError(f"Unknown token {token!r} in the label {label!r}")
            control, direction = TOKENS[token]
            pad[control] += direction
    frames = np.arange(length)[:, None]
    covers = (starts <= frames) & (frames < stops)
    nearest = np.where(covers, np.abs(frames - (starts + stops - 1) / 2), np.inf).argmin(1)
    known = np.zeros((length, len(CONTROLS)), bool)
    known[covers.any(1), STICKS] = True
    return ActionTable(np.where(known, pads[nearest], 0), known)


def _load(file: Path, name: str) -> Footage:
    try:
        with open_hdf5(file) as data:
            group = member_of(data, name)
            pictures = array_in(group, "video_clip")[:]
            starts, stops = (
                array_in(group, f"chunk_{edge}")[:].astype(int) for edge in ("start_frames", "end_frames_exclusive")
            )
            keys, mouse = (
                [_text(label) for label in array_in(group, f"chunk_{part}")[:]] for part in ("keys", "mouse")
            )
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{file} is incomplete: {error}") from error
    table = window_actions(len(pictures), starts, stops, [a + b for a, b in zip(keys, mouse, strict=True)])

    def frames(numbers: np.ndarray, fit: Fit, threads: int) -> Generator[np.ndarray, None, None]:
        return (fit(decode_jpeg(pictures[number])) for number in numbers)

    return Footage(np.arange(len(pictures) + 1) / FPS, FPS, table, frames, decode_jpeg(pictures[0]).shape[:2])


def _prompt(group: h5py.Group) -> str:
    """The scene's description. The windows' captions spell out the actions, which here come from the pad alone."""
    for place in (group, group.parent, group.file):
        if "prompt" in place.attrs:
            return _text(place.attrs["prompt"])
        if "prompt" in place:
            return _text(array_in(place, "prompt")[()])
    return ""


def _text(value: object) -> str:
    if isinstance(value, np.ndarray):
        return " ".join(map(_text, value.flat))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
