"""A user's own function, named on the command line. No name that was read from a file may come here."""

import pkgutil
import runpy
from functools import reduce
from typing import Any

from world_model.runtime.errors import InputError


def user_function(name: str) -> Any:
    """`module:function` or `file.py:function`."""
    place, _, function = name.rpartition(":")
    try:
        members = runpy.run_path(place) if place.endswith(".py") else vars(pkgutil.resolve_name(place))
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot load {function!r} from {place}: {error}") from error
    first, *rest = function.split(".")
    if not callable(found := reduce(lambda owner, part: getattr(owner, part, None), rest, members.get(first))):
        raise InputError(f"Cannot load {function!r} from {place}, which has no such function")
    return found
