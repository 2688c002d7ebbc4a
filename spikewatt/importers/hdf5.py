"""An HDF5 model file as nested dictionaries. Declared sizes are checked before anything is read."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from spikewatt import limits
from spikewatt.errors import UserError, blame


def text(value: Any) -> str:
    value = np.ravel(value)[0]
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def read(path: Path) -> dict[str, Any]:
    declared = items = 0

    def walk(group: h5py.Group, depth: int) -> dict[str, Any]:
        nonlocal declared, items
        limits.check(f"Levels of nesting in {path}", depth, 2 * limits.NESTING + 4)  # two for each subgraph
        found = {}
        for key in group:
            limits.check(f"Entries in {path}", items := items + 1, 20 * limits.NODES)
            item = group[key] if isinstance(group.get(key, getlink=True), h5py.HardLink) else None
            if isinstance(item, h5py.Group):
                found[key] = walk(item, depth + 1)
            elif isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
                declared += item.dtype.itemsize * int(np.prod(item.shape or (), dtype=object))
                limits.check(f"Bytes that {path} declares", declared, limits.MODEL_BYTES // 4)
                found[key] = item
            else:
                raise UserError(
                    f"{key!r} in {path} is a link to elsewhere. Save the model as one plain file."
                )
        return found

    def loaded(tree: dict[str, Any]) -> dict[str, Any]:
        return {key: loaded(item) if isinstance(item, dict) else item[()] for key, item in tree.items()}

    with blame(f"{path} is not a whole HDF5 file", "Copy it again."), h5py.File(path) as file:
        return loaded(walk(file, 0))
