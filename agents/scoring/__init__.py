"""Whole episodes in the dream and in a game, and the report on them."""

from agents.scoring.run import score

__all__ = ["score"]
