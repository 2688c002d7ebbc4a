"""Event cameras' own files: telling their formats apart, and decoding those of fixed-size records."""

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data import aedat3, clocks, faery_files, prophesee
from spikewatt.data.recording import CHUNK, OUTSIDE, Recording, Sensor, cut_short
from spikewatt.errors import UserError

SUFFIXES = (".aedat", ".aedat2", ".aedat4", ".raw", ".dat", ".es")
FIVE_BYTE_SUFFIXES = (".bin", ".bs2")  # N-MNIST's, and SLAYER's name for the same format
NMNIST_SENSOR = (34, 34)
_DVS128, _DVS640 = (128, 128), (640, 480)
_DAVIS = {"240": (240, 180), "346": (346, 260), "640": (640, 480)}


def nmnist(name: str, content: bytes) -> Recording:
    """Five bytes an event: x, y, a polarity bit and 23 bits of time."""
    if len(content) % 5:
        raise UserError(
            f"{name} does not hold whole events of 5 bytes: it is cut short, or not in N-MNIST's format. "
            "Check the file."
        )
    rows = np.frombuffer(content, np.uint8).reshape(-1, 5)
    words = np.ndarray(len(rows), ">u4", content, 1, (5,)).astype(np.int64) if len(rows) else rows[:, 0]
    events = Recording(name, words & 0x7FFFFF, rows[:, 0], rows[:, 1], rows[:, 2] >> 7)
    if events.y.max(initial=0) < 240:
        return events
    overflows = events.y == 240  # no event: the clock has advanced by 2^13 µs
    events.t[:] += np.cumsum(overflows) << 13
    return events[~overflows]


def _header(path: Path, mark: bytes) -> tuple[str, int]:
    """The lines that start with `mark`, up to one that says that it is the last, and where they end."""
    with path.open("rb") as file:
        opening = file.read(8 * limits.TEXT_BYTES)
    lines = re.match(b"(?:" + mark + rb"[^\x00-\x08\n]*\n)*+", opening)
    assert lines is not None
    last_line = re.search(rb"(?im)^(% end|#End Of ASCII Header)\r?\n", lines[0])
    end = (last_line or lines).end()
    if re.search(b"\n" + mark + rb"[ -~]{12,}\r?\n", opening[end : end + 4096]):
        raise UserError(
            f"{path} has a damaged line in its header, at byte {end:,}. Mend or remove that line."
        )
    return lines[0][:end].decode("latin-1"), end


def _blocks(path: Path, start: int, dtype: str) -> Iterator[np.ndarray]:
    """The records from `start` on, in chunks."""
    size = np.dtype(dtype).itemsize
    with path.open("rb") as file:
        file.seek(start)
        while body := file.read(size * CHUNK):
            if len(body) % size:
                raise cut_short(path, f"it ends inside a record of {size} bytes")
            yield np.frombuffer(body, dtype)


def _dvs128_events(name: str, address: np.ndarray, t: np.ndarray) -> Recording:
    is_event = address >> 15 != 1  # and no pulse of synchronisation
    address, t = address[is_event], t[is_event]
    return Recording(name, t, address >> 1 & 127, address >> 8, address & 1 == 0)


def _dvs640_events(name: str, address: np.ndarray, t: np.ndarray) -> Recording:
    """As the simulator v2e writes them."""
    return Recording(name, t, address >> 1 & 1023, address >> 11, address & 1 == 1)


def _davis_events(name: str, address: np.ndarray, t: np.ndarray) -> Recording:
    is_event = address & (1 << 31 | 1 << 10) == 0  # and no frame, inertial data or trigger
    address, t = address[is_event], t[is_event]
    return Recording(name, t, address >> 12 & 1023, address >> 22, address >> 11 & 1 == 1)


_AEDAT2_LAYOUTS = {"DVS128": _dvs128_events, "DVS640": _dvs640_events, "DAVIS": _davis_events}


def _aedat2_layout(path: Path, chip: str, addresses: np.ndarray, sensor: Sensor | None) -> tuple[str, Sensor]:
    """How the addresses are laid out, and the sensor's size. With no chip named, their width tells."""
    if "davis" in chip:
        model = re.search(r"davis\D*(240|346|640)", chip)
        sensor = sensor or (_DAVIS[model[1]] if model else None)
    elif chip not in ("", "dvs128", "tmpdiff128"):
        raise UserError(
            f"{path} is from a {chip[:40]}. Only DVS128 and DAVIS are known: convert it to AEDAT 4."
        )
    elif sensor == _DVS640 and not chip and np.mean(addresses < 2**21) > 0.5:
        return "DVS640", _DVS640
    elif np.mean(addresses < 2**16) > 0.5:
        return "DVS128", _DVS128
    if sensor is None:
        raise UserError(
            f"{path} does not say how large its sensor is. Give --sensor WIDTHxHEIGHT, such as 240x180 or "
            "346x260 for a DAVIS."
        )
    return "DAVIS", sensor


def _aedat2(path: Path, sensor: Sensor | None) -> Iterator[Recording]:
    header, start = _header(path, b"#")
    named = re.search(r"AEChip: *(\S+)", header)
    chip = named[1].rpartition(".")[2].lower() if named else ""
    blocks = _blocks(path, start, ">u4, >u4")
    if (first := next(blocks, None)) is None:
        return
    layout, (width, height) = _aedat2_layout(path, chip, first["f0"][:1000], sensor)
    note = "" if chip else f"it names no chip, and its addresses are read as those of a {layout}"
    clock = clocks.Clock(32)
    for block in itertools.chain([first], blocks):
        events = _AEDAT2_LAYOUTS[layout](str(path), block["f0"].astype(np.uint32), block["f1"])
        events = events.keeping((events.x < width) & (events.y < height), OUTSIDE)
        x, y = (width - 1 - events.x).view(np.int32), (height - 1 - events.y).view(np.int32)  # upright
        t = clock.unwrapped(events.t)
        yield Recording(str(path), t, x, y, events.p, (width, height), note, events.dropped)


def _dat(path: Path, opening: bytes) -> Iterator[Recording]:
    header, start = _header(path, b"%")
    if not header or opening[start : start + 2] not in (b"\x00\x08", b"\x0c\x08"):
        raise UserError(f"{path} is not a Prophesee DAT file of change events. Check the file.")
    if not re.search(r"Version +2", header):
        raise UserError(f"{path} is DAT older than version 2. Convert it with Prophesee's tools.")
    clock, sensor = clocks.Clock(32), prophesee.stated_size(header)
    for block in _blocks(path, start + 2, "<u4, <u4"):
        address = block["f1"].astype(np.uint32)
        x, y = (address & 0x3FFF).view(np.int32), (address >> 14 & 0x3FFF).view(np.int32)
        yield Recording(str(path), clock.unwrapped(block["f0"]), x, y, address >= 1 << 28, sensor)


def chunks(path: Path, sensor: Sensor | None = None) -> Iterator[Recording]:
    """The events in the order of the file. `sensor` is the size that the user gives."""
    with path.open("rb") as file:
        opening = file.read(2**16)
    if opening.startswith(b"#!AER-DAT4"):
        return faery_files.aedat4(path)
    if opening.startswith(b"#!AER-DAT3"):
        return aedat3.chunks(path)
    if opening.startswith(b"#!AER-DAT2"):
        return _aedat2(path, sensor)
    if opening.startswith(b"Event Stream"):
        return faery_files.event_stream(path)
    if path.suffix.lower() == ".raw":
        header, start = _header(path, b"%")
        return prophesee.raw_chunks(str(path), header, partial(_blocks, path, start))
    if path.suffix.lower() == ".dat" and not opening.startswith(b"#!AER-DAT"):
        return _dat(path, opening)
    raise UserError(f"{path} does not start like AEDAT 2, 3 or 4, or Event Stream. Check the file.")
