"""The window."""

from scope_env.play.session import PlaySettings, play

__all__ = ["PlaySettings", "play"]
