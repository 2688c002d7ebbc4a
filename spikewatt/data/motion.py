"""A camera's true yaw rate, about its y axis, from a gyro or from poses."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data import arrays, column_names, event_lists, hdf5_files, mvsec
from spikewatt.data.tables import read_table
from spikewatt.errors import UserError, blame
from spikewatt.files import require

_WAY_OUT = "Give it a header such as t_s,yaw_rate_rad_s, or t_s,qx,qy,qz,qw for poses."
# These match names from which `_squashed` has taken the punctuation.
_UNIT = r"(?:in)?(?:(?P<radians>rad(?:ians?)?)|deg(?:rees?)?|°|d(?=ps))"
_PER_SECOND = r"(?:per|p)?(?:s|sec|second)1?"
_GYRO = r"(?:field|imu)?(?:g|gyro?|gyroscope|w|wrss|omega|ω|ang(?:ular)?(?:vel|velocity|rate))"
_RATE = rf"yaw(?:rate|velocity|vel|speed)|{_GYRO}y"
_YAW_WITH_RATE_UNIT = f"yaw(?=(?:rad|deg|°|d){_PER_SECOND}$)"  # with any other, it is an angle
_RATE_NAME = re.compile(f"(?:{_RATE}|{_YAW_WITH_RATE_UNIT})(?P<unit>{_UNIT}(?:{_PER_SECOND})?)?")
_QUATERNION = r"q|qrs|quat|quaternion|(?:field)?(?:pose)?orientation"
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


def _squashed(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name.replace("º", "°")).lower()
    return re.sub(r"[\s_\-−.·*^:/()\[\]{}#]", "", plain)


def _rate_column(name: str, header: Sequence[str]) -> tuple[int, float | None]:
    """Where the yaw rate stands, and the rad/s in one unit of it if its name says."""
    matches = {at: x for at, key in enumerate(header) if (x := _RATE_NAME.fullmatch(_squashed(key)))}
    if len(matches) > 1:
        several = column_names.quoted([header[at] for at in matches])
        raise UserError(f"{name} has several columns of yaw rate: {several}. Keep one.")
    if not matches:
        if unclear := [key for key in header if re.match(_RATE, _squashed(key))]:
            raise UserError(
                f"{name} has no column of yaw rate in rad/s or deg/s: {column_names.quoted(unclear[-1:])} "
                "is not understood. Name that column yaw_rate_rad_s or yaw_rate_deg_s."
            )
        raise UserError(f"{name} has no column of yaw rate among {column_names.quoted(header)}. {_WAY_OUT}")
    at, match = matches.popitem()
    if not match["unit"]:
        return at, None
    return at, 1 if match["radians"] else math.pi / 180


def _from_columns(name: str, header: Sequence[str], columns: Sequence[np.ndarray]) -> Motion:
    (time_key,) = column_names.pick(name, header, "t")
    times = columns[header.index(time_key)]
    unit_us, time_note = event_lists.unit_of(time_key, times)
    seconds = times.astype(np.float64) * unit_us / 1e6
    notes = [time_note] if time_note else []

    parts = (re.fullmatch(f"(?:{_QUATERNION})([xyzw])", _squashed(key)) for key in header)
    quaternion = {part[1]: column for part, column in zip(parts, columns, strict=True) if part}
    if len(quaternion) == 4:
        poses = np.stack([quaternion[axis] for axis in "xyzw"], axis=1)
        notes.append("poses read as the camera's, in the world")
        return _from_poses(name, seconds, poses, "; ".join(notes))

    at, unit_rad_s = _rate_column(name, header)
    if unit_rad_s is None:
        notes.append("rates read as rad/s")
    rates = columns[at].astype(np.float64) * (unit_rad_s or 1)
    return Motion(name, *_in_order(name, seconds, rates, 2), (*notes, _BIASED), unit_rad_s is None)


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
            return _from_columns(f"{key} in {path}", ["t", f"gyro_y_{unit}"], [t, rates[:, 1]])
    return None


def read(path: Path) -> Motion:
    require(path, "Give a table of yaw rates or poses, an .npz with a gyro, or MVSEC's gt.hdf5.")
    if path.suffix.lower() in hdf5_files.SUFFIXES:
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
    found = _from_columns(str(path), names, list(table.values.T))
    return (
        found if table.header else replace(found, notes=(f"columns read as {' '.join(names)}", *found.notes))
    )


def beside(recording: Path) -> Motion | None:
    """The truth that comes with a recording: MVSEC's second file, or a gyro in the same .npz."""
    if recording.suffix.lower() in hdf5_files.SUFFIXES and mvsec.truth_beside(recording).exists():
        return read(mvsec.truth_beside(recording))
    return _from_arrays(recording) if recording.suffix.lower() == ".npz" and recording.is_file() else None
