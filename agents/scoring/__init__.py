"""Whole episodes in the dream and in a game, and the report on them."""
