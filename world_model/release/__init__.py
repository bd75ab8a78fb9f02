"""The released SCOPE model: and Wan, which it was made from, as worlds."""

from world_model.release.folder import is_release, load_release

__all__ = ["is_release", "load_release"]
