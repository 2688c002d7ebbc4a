"""MVSEC's HDF5 pair (Zhu et al., 2018): the left camera's events, and its poses."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.data.recording import CHUNK, Recording, from_columns
from spikewatt.errors import UserError, blame

SUFFIXES, SENSOR = (".hdf5", ".h5"), (346, 260)


@contextmanager
def _left(path: Path, wanted: str) -> Iterator[Any]:
    import h5py

    with (
        blame(f"{path} is not a whole MVSEC file", f"It needs davis/left/{wanted}."),
        h5py.File(path) as file,
    ):
        yield file["davis/left"]


def _checked(path: Path, item: Any, shape: tuple[int, ...], limit: int) -> Any:
    if item.shape[1:] != shape or item.external or item.is_virtual:
        raise UserError(
            f"{item.name} in {path} is not a plain array of [N{''.join(f', {x}' for x in shape)}]. "
            "Check the file."
        )
    limits.check(f"Rows of {item.name} in {path}", len(item), limit)
    limits.check_packing(path, item.nbytes)
    return item


def events(path: Path) -> Iterator[Recording]:
    with _left(path, "events") as left:
        rows = _checked(path, left["events"], (4,), limits.STREAMED_EVENTS)
        if rows.dtype != np.float64 and len(rows) and abs(rows[0, 2]) > 1e3:
            raise UserError(
                f"{path} keeps absolute times as {rows.dtype}, which loses them. "
                "Use the original float64 file."
            )
        for first in range(0, len(rows), CHUNK):
            x, y, t, p = rows[first : first + CHUNK].T
            yield from_columns(str(path), t, x, y, p, 1e6, SENSOR)


def truth_beside(path: Path) -> Path:
    return path.with_name(f"{path.stem.removesuffix('_data')}_gt{path.suffix}")


def poses(path: Path) -> tuple[str, np.ndarray, np.ndarray]:
    """Which poses they are, their times and their rotations. The odometry is smoother, so it goes first."""
    with _left(path, "odometry or pose, with its _ts") as left:
        key = "odometry" if "odometry" in left else "pose"
        matrices = _checked(path, left[key], (4, 4), limits.SAMPLES)[:, :3, :3]
        return key, _checked(path, left[f"{key}_ts"], (), limits.SAMPLES)[()], matrices
