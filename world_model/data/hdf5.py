"""Reading other people's HDF5 files, which can name any file on this machine as the place of an array."""

from pathlib import Path

import h5py

from world_model.runtime.errors import InputError


def open_hdf5(path: Path) -> h5py.File:
    # The files never change once written, and network file systems often refuse locks.
    return h5py.File(path, "r", locking=False, rdcc_nbytes=0)


def member_of(group: h5py.Group, path: str) -> h5py.Group | h5py.Dataset:
    for name in path.split("/"):
        if (link := group.get(name, getlink=True)) is not None and not isinstance(link, h5py.HardLink):
            raise InputError(f"{group.file.filename} has a link in place of {path}, and links are not followed")
        group = group[name]
    return group


def array_in(group: h5py.Group, name: str) -> h5py.Dataset:
    array = member_of(group, name)
    if not isinstance(array, h5py.Dataset) or array.external or array.is_virtual:
        raise InputError(f"{group.file.filename} does not itself hold {name}, and nothing outside it is read")
    return array
