"""Events in HDF5, as MVSEC, DSEC and Prophesee lay them out, or under the names of any event list."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.data import clocks, column_names, event_lists, hdf5_files, mvsec
from spikewatt.data.recording import CHUNK, SECOND_CAMERA, Recording, Sensor, empty
from spikewatt.errors import UserError

OBJECTS = 100_000  # groups and arrays in one file
_WAY_OUT = "Save events as arrays named t, x, y and p in one group."


@dataclass(frozen=True)
class _EventList:
    place: str  # in the file
    arrays: dict[str, Any]  # one for each column, by name; or one of whole rows, with no name

    def __len__(self) -> int:
        return max(len(array) for array in self.arrays.values())


def _event_lists(path: Path, file: Any) -> list[_EventList]:
    """Every array of events in the file, and every group whose arrays are the columns of some."""
    lists, columns_by_group = [], defaultdict[str, dict[str, Any]](dict)
    places: list[str] = []

    def add(place: str) -> None:
        places.append(place)
        limits.check(f"Groups and arrays in {path}", len(places), OBJECTS)

    file.visit(add)
    for place in places:
        array, where = file[place], PurePosixPath(place)
        if not getattr(array, "shape", None):
            continue
        if array.dtype.names:
            if event_lists.names_events(array.dtype.names):
                lists.append(_EventList(place, {"": array}))
        elif where.name.lower() == "events" and array.shape[1:] == (4,):
            lists.append(_EventList(place, {"": array}))
        elif array.ndim == 1:
            columns_by_group[str(where.parent)][where.name] = array
    for group, columns in columns_by_group.items():
        if event_lists.names_events(list(columns)):
            names = column_names.pick(f"{group} in {path}", list(columns), "txyp")
            lists.append(_EventList(group, {name: columns[name] for name in names}))
    return lists


def _chosen(path: Path, file: Any) -> tuple[_EventList, dict[str, int]]:
    """The file's one list of events, or the left one of a stereo pair. Also counts the events left out."""
    lists = _event_lists(path, file)
    if not lists:
        raise UserError(
            f"{path} holds {column_names.quoted(list(file)) or 'nothing'}, but no events of a camera and no "
            f"spikes/times as in SHD. {_WAY_OUT}"
        )
    if len(lists) == 1:
        return lists[0], {}
    left, right = sorted(lists[:2], key=lambda events: events.place)
    if len(lists) > 2 or left.place.lower().replace("left", "right") != right.place.lower():
        places = column_names.quoted([events.place for events in lists])
        raise UserError(f"{path} holds several lists of events: {places}. Save each in a file of its own.")
    return left, {SECOND_CAMERA.format(right.place): len(right)}


def _blocks(path: Path, array: Any) -> Iterator[np.ndarray]:
    row_shape = (4,) if array.ndim == 2 else ()
    hdf5_files.checked(path, array, row_shape, limits.STREAMED_EVENTS)
    return (array[first : first + CHUNK] for first in range(0, len(array), CHUNK))


def _decoded(path: Path, events: _EventList) -> Iterator[Recording]:
    name, arrays = str(path), events.arrays
    if len({len(array) for array in arrays.values()}) > 1:
        raise event_lists.unequal_lengths(name)
    if len(arrays) > 1:
        blocks = zip(*(_blocks(path, array) for array in arrays.values()), strict=True)
        return event_lists.named(name, (dict(zip(arrays, columns, strict=True)) for columns in blocks))
    rows = _blocks(path, arrays[""])
    if arrays[""].dtype.names:
        return event_lists.named(name, map(event_lists.fields, rows))
    if events.place in mvsec.EVENTS:
        return (mvsec.events(name, block) for block in rows)
    return event_lists.unnamed(name, rows)


def _stated_sensor(file: Any) -> Sensor | None:
    """Prophesee states it as an attribute of the file."""
    size = re.search(r"([1-9]\d*)x([1-9]\d*)", str(file.attrs.get("geometry", "")))
    return (int(size[1]), int(size[2])) if size else None


def chunks(path: Path) -> Iterator[Recording]:
    with hdf5_files.opened(path, _WAY_OUT) as file:
        events, left_out = _chosen(path, file)
        sensor = _stated_sensor(file)
        start_us = 0
        if "t_offset" in file:  # DSEC's times count from here
            limits.check(f"Values of t_offset in {path}", file["t_offset"].size, 1)
            start_us = int(np.asarray(file["t_offset"]).item())
        is_in_order = events.place in (*mvsec.EVENTS, "CD/events") or "ms_to_idx" in file
        with_clock_checked = clocks.of_camera if is_in_order else clocks.of_list
        for chunk in with_clock_checked(_decoded(path, events)):
            yield replace(chunk, t=chunk.t + start_us, sensor=chunk.sensor or sensor)
    yield empty(str(path), left_out)
