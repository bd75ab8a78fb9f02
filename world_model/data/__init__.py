"""Gameplay footage: clips, the store that training reads, and readers for what users bring. None needs torch."""

from world_model.data.clip import Clip, ClipInfo, is_held_out
from world_model.data.store import Store, StoreWriter
from world_model.data.streaming import read_clips

__all__ = ["Clip", "ClipInfo", "Store", "StoreWriter", "is_held_out", "read_clips"]
