"""MVSEC's HDF5 pair (Zhu et al., 2018): its rows of events, and the left camera's poses."""

from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data import hdf5_files
from spikewatt.data.recording import Recording, from_columns
from spikewatt.errors import UserError

EVENTS = ("davis/left/events", "davis/right/events")
SENSOR = (346, 260)


def events(name: str, rows: np.ndarray) -> Recording:
    """From rows of x, y, seconds and polarity."""
    x, y, t, p = rows.T
    if rows.dtype != np.float64 and abs(t[0]) > 1e3:
        raise UserError(
            f"{name} keeps absolute times as {rows.dtype}, which loses them. Use the original float64 file."
        )
    return from_columns(name, t, x, y, p, 1e6, SENSOR)


def truth_beside(path: Path) -> Path:
    return path.with_name(f"{path.stem.removesuffix('_data')}_gt{path.suffix}")


def poses(path: Path) -> tuple[str, np.ndarray, np.ndarray]:
    """Which poses they are, their times and their rotations. The odometry is smoother, so it goes first."""
    with hdf5_files.opened(path, "MVSEC's truth needs davis/left/odometry or pose, with its _ts.") as file:
        left = file["davis/left"]
        key = "odometry" if "odometry" in left else "pose"
        matrices = hdf5_files.checked(path, left[key], (4, 4), limits.SAMPLES)[:, :3, :3]
        return key, hdf5_files.checked(path, left[f"{key}_ts"], (), limits.SAMPLES)[()], matrices
