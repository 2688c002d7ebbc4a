"""An HDF5 model file as nested dictionaries. All declared sizes are checked before a large array is read."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikewatt import limits
from spikewatt.errors import UserError, blame

_SMALL_BYTES = 4096


def text(value: Any) -> str:
    value = np.ravel(value)[0]
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def read(path: Path) -> dict[str, Any]:
    """No object stays open: each costs HDF5 tens of kilobytes, and slows the opening of the next."""
    declared_bytes = entries = 0
    postponed: list[tuple[dict[str, Any], str, str]] = []  # a large array's holder, key and name in the file

    def walk(group: h5py.Group, depth: int) -> dict[str, Any]:
        nonlocal declared_bytes, entries
        entries += len(group)
        limits.check(f"Entries in {path}", entries, 20 * limits.NODES)
        limits.check(f"Levels of nesting in {path}", depth, 2 * limits.NESTING + 4)  # two for each subgraph
        tree: dict[str, Any] = {}
        for key in group:
            item = group[key] if isinstance(group.get(key, getlink=True), h5py.HardLink) else None
            if isinstance(item, h5py.Group):
                tree[key] = walk(item, depth + 1)
                continue
            if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual:
                raise UserError(
                    f"{key!r} in {path} is a link to elsewhere. Save the model as one plain file."
                )
            size = item.dtype.itemsize * math.prod(item.shape or ())
            declared_bytes += size
            limits.check(f"Bytes that {path} declares", declared_bytes, limits.MODEL_BYTES // 4)
            if size <= _SMALL_BYTES:
                tree[key] = item[()]
            else:
                postponed.append((tree, key, item.name))
        return tree

    with (
        blame(f"{path} cannot be read as HDF5", "Export it again, or copy it again if it is cut short."),
        h5py.File(path) as file,
    ):
        root = walk(file, 0)
        for holder, key, name in postponed:
            holder[key] = file[name][()]
    return root
