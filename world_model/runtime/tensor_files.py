"""Strict reading of safetensors files: names and shapes are checked before any weight is read."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from world_model.runtime.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]


def read_shapes(files: Iterable[Path]) -> dict[str, tuple[int, ...]]:
    """The shape of every tensor in `files`, from their headers alone."""
    shapes: dict[str, tuple[int, ...]] = {}
    for path in files:
        with _open(path) as file:
            shapes |= {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    return shapes


def read_tensors(files: Iterable[Path]) -> Iterator[tuple[str, Tensor]]:
    """Named tensors, one at a time and mapped from disk."""
    for path in files:
        with _open(path) as file:
            for name in file.keys():  # noqa: SIM118
                yield name, file.get_tensor(name)


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Write one file. A full disk is an OSError, as it is everywhere else."""
    try:
        save_file(tensors, path)
    except SafetensorError as error:
        raise OSError(f"Could not write {path}: {error}") from error


def require_shapes(found: Shapes, expected: Mapping[str, Tensor], source: str) -> None:
    """Raise a ValueError that names the first differences unless `found` has exactly the tensors of `expected`."""
    faults = [
        f"{name} has shape {found[name]}, expected {tuple(tensor.shape)}"
        for name, tensor in expected.items()
        if name in found and found[name] != tuple(tensor.shape)
    ]
    faults += [f"{name} is missing" for name in expected if name not in found]
    faults += [f"{name} is unexpected" for name in found if name not in expected]
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise InputError(f"{source} does not fit the model: {'; '.join(faults[:3])}{more}")


def _open(path: Path) -> safe_open:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    try:
        return safe_open(path, framework="pt")
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from error
