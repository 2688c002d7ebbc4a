"""A camera's true yaw rate, about its y axis, from a gyro or from poses."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data import arrays, event_lists, mvsec
from spikewatt.data.tables import read_table
from spikewatt.errors import UserError, blame
from spikewatt.files import require

_WAY_OUT = "Give it a header such as t_s,yaw_rate_rad_s, or t_s,qx,qy,qz,qw for poses."
_UNIT = r"(?:rad(?:ians)?|deg(?:rees)?|°)(?:per)?(?:s|sec|s1)?|dps"
_RATES = r"yawrate|(?:g|gyro?|w|omega|angvel|angularvelocity)y|yaw(?=(?:rad|deg|°)(?:per)?s|dps)"
_HEADERLESS = {2: "t yaw_rate", 4: "t gx gy gz", 7: "t ax ay az gx gy gz", 8: "t px py pz qx qy qz qw"}
_LONGEST_GAP = 10  # usual intervals; across more, the truth is unknown


@dataclass(frozen=True, eq=False)
class Motion:
    name: str
    seconds: np.ndarray  # rising
    yaw_rad_s: np.ndarray
    notes: tuple[str, ...] = ()
    assumed: bool = False  # its unit

    def at(self, seconds: np.ndarray) -> np.ndarray:
        """NaN outside its span, and inside a gap."""
        gaps = np.diff(self.seconds)
        known = gaps[
            np.searchsorted(self.seconds, seconds).clip(1, len(gaps)) - 1
        ] <= _LONGEST_GAP * np.median(gaps)
        return np.where(known, np.interp(seconds, self.seconds, self.yaw_rad_s, np.nan, np.nan), np.nan)

    def require_overlap(self, name: str, first: float, last: float) -> None:
        if self.seconds[0] >= last or self.seconds[-1] <= first:
            raise UserError(
                f"{self.name} runs from {self.seconds[0]:.3f} to {self.seconds[-1]:.3f} s, "
                f"and {name} from {first:.3f} to "
                f"{last:.3f} s: they do not overlap. Put both on one clock, and name the unit, as in t_ms."
            )

    def without(self, bias: float) -> "Motion":
        notes = (*(x for x in self.notes if x != _BIASED), f"a bias of {bias:g} rad/s removed")
        return replace(self, yaw_rad_s=self.yaw_rad_s - bias, notes=notes) if bias else self


_BIASED = "any bias is left in; --gyro-bias removes it"


def _in_order(
    name: str, seconds: np.ndarray, values: np.ndarray, least: int
) -> tuple[np.ndarray, np.ndarray]:
    if seconds.shape != values.shape[:1] or not (np.isfinite(seconds).all() and np.isfinite(values).all()):
        raise UserError(f"{name} lacks a time or a value in some row. Remove those rows.")
    seconds, firsts = np.unique(seconds, return_index=True)
    if len(seconds) < least:
        raise UserError(f"{name} holds fewer than {least} moments. Give the whole record.")
    return seconds, values[firsts]


def _from_poses(name: str, seconds: np.ndarray, poses: np.ndarray, note: str) -> Motion:
    """The turn from one pose to the next, in the camera's axes, stands at the middle of the two."""
    from scipy.spatial.transform import Rotation

    seconds, poses = _in_order(name, seconds, poses, 3)
    with blame(f"{name} holds a pose that is no rotation", "Remove those rows."):
        turned = Rotation.from_quat(poses) if poses.ndim == 2 else Rotation.from_matrix(poses)
    rates = (turned[:-1].inv() * turned[1:]).as_rotvec()[:, 1] / np.diff(seconds)
    return Motion(name, (seconds[:-1] + seconds[1:]) / 2, rates, (note,))


def _from_columns(name: str, columns: Mapping[str, np.ndarray]) -> Motion:
    plain = {re.sub(r"[^\w°]|_", "", key): x for key, x in columns.items()}
    if not (time := event_lists.key_for("t", list(columns))):
        raise UserError(f"{name} has no column of times. {_WAY_OUT}")
    per_unit, note = event_lists.unit_of(time, columns[time])
    seconds, notes = columns[time].astype(np.float64) * per_unit / 1e6, (note,) * bool(note)
    if all(f"q{axis}" in plain for axis in "xyzw"):
        poses = np.stack([plain[f"q{axis}"] for axis in "xyzw"], axis=1)
        return _from_poses(
            name, seconds, poses, "; ".join([*notes, "poses read as the camera's, in the world"])
        )
    found = [own for key in plain if (own := re.fullmatch(f"(?:{_RATES})({_UNIT})?", key))]
    if len(found) != 1:
        raise UserError(
            f"{name} has {'several columns' if found else 'no column'} of yaw rate among "
            f"{', '.join(columns)}. {_WAY_OUT}"
        )
    unit = found[0][1] or ""
    rates = plain[found[0][0]].astype(np.float64) * (math.pi / 180 if unit.startswith(("d", "°")) else 1)
    notes += ("rates read as rad/s",) * (not unit) + (_BIASED,)
    return Motion(name, *_in_order(name, seconds, rates, 2), notes, not unit)


def _from_arrays(path: Path) -> Motion | None:
    stored = arrays.npz(path, str(path))
    for time, key, unit in (
        ("gyro_t", "gyro_dps", "dps"),
        ("gyro_t", "gyro_rad_s", "rad_s"),
        ("timestamps", "ang_vel", "rad_s"),
    ):
        if time in stored and key in stored:
            t, rates = (stored[x]().whole(limits.EVENTS) for x in (time, key))
            if rates.shape[1:] != (3,) or t.dtype.kind not in "iuf" or rates.dtype.kind not in "iuf":
                raise UserError(f"{key} in {path} is not three numbers for each time. Save x, y and z.")
            return _from_columns(f"{key} in {path}", {"t": t, f"gyro_y_{unit}": rates[:, 1]})
    return None


def read(path: Path) -> Motion:
    require(path, "Give a table of yaw rates or poses, an .npz with a gyro, or MVSEC's gt.hdf5.")
    if path.suffix.lower() in mvsec.SUFFIXES:
        key, seconds, matrices = mvsec.poses(path)
        return _from_poses(str(path), seconds, matrices, f"from its {key}")
    if path.suffix.lower() == ".npz":
        if not (found := _from_arrays(path)):
            raise UserError(f"{path} holds no gyro. Save it as gyro_t, and gyro_dps or gyro_rad_s of [N, 3].")
        return found
    table = read_table(path, 2, "a time and a yaw rate")
    names = table.header or _HEADERLESS.get(table.values.shape[1] * (not table.preamble), "").split()
    if not names:
        raise UserError(f"The columns of {path} are not clear. {_WAY_OUT}")
    found = _from_columns(str(path), dict(zip(names, table.values.T, strict=True)))
    return (
        found if table.header else replace(found, notes=(f"columns read as {' '.join(names)}", *found.notes))
    )


def beside(recording: Path) -> Motion | None:
    """The truth that comes with a recording: MVSEC's second file, or a gyro in the same .npz."""
    if recording.suffix.lower() in mvsec.SUFFIXES and mvsec.truth_beside(recording).exists():
        return read(mvsec.truth_beside(recording))
    return _from_arrays(recording) if recording.suffix.lower() == ".npz" and recording.is_file() else None
