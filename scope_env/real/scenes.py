"""The places where the real game can be played."""

import struct
from functools import cache
from pathlib import Path

from scope_env import TASKS
from world_model.runtime.errors import InputError

LEVELS = tuple(f"map{number:02}" for number in range(1, 33))  # Freedoom 2's own
SCENES = (*TASKS, *LEVELS)
PLAYER_STARTS = (1, 11)  # the single player's and the deathmatch ones


def check_scene(name: str) -> None:
    if name not in SCENES:
        raise InputError(f"Unknown task {name!r}: choose {', '.join(TASKS)}, or a level from map01 to map32")


@cache
def spawn_points(wad: Path, level: str) -> list[tuple[int, int]]:
    """Where the level's author lets a player appear, which is all over the level."""
    with wad.open("rb") as file:
        _, lump_count, directory = struct.unpack("<4sii", file.read(12))
        file.seek(directory)
        lumps = list(struct.iter_unpack("<ii8s", file.read(16 * lump_count)))
        names = [name.rstrip(b"\0") for _, _, name in lumps]
        offset, size, _ = lumps[names.index(b"THINGS", names.index(level.upper().encode()))]
        file.seek(offset)
        return [(x, y) for x, y, _, kind, _ in struct.iter_unpack("<5h", file.read(size)) if kind in PLAYER_STARTS]
