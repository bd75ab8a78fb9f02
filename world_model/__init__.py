"""SCOPE world models: train them on footage, and step them. Names load on first use, so that `--help` stays quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from world_model.loading import load_world
    from world_model.model.transformer import ScopeTransformer
    from world_model.world import World

__all__ = ["ScopeTransformer", "World", "load_world"]

_HOMES = {"ScopeTransformer": "model.transformer", "World": "world", "load_world": "loading"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
