"""Telling a user's mistakes from ours. Commands show the first as one line, and the second with their traceback."""

import math


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message names the extra."""


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def require_positive(settings: object, *names: str) -> None:
    for name in names:
        if (value := getattr(settings, name)) is not None and not 0 < value < math.inf:
            raise InputError(f"{flag(name)} must be positive, got {value}")


def require_within(settings: object, low: float, high: float, *names: str) -> None:
    """Both ends are allowed. None, which asks for a default, always is."""
    for name in names:
        if (value := getattr(settings, name)) is not None and not (low <= value <= high and math.isfinite(value)):
            bounds = f"{low:,} or more" if high == math.inf else f"from {low:,} to {high:,}"
            raise InputError(f"{flag(name)} must be {bounds}, got {value:,}")
