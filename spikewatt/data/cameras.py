"""Event cameras' own files.

Faery decodes AEDAT 4, Prophesee RAW and Event Stream. It cannot open AEDAT 2.0, DAT of event type 0 or
N-MNIST's format, which are fixed-size records, and are decoded here.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data import aedat3
from spikewatt.data.recording import CHUNK, Recording
from spikewatt.errors import UserError, blame

SUFFIXES = (".aedat", ".aedat4", ".raw", ".dat", ".es")
NMNIST_SENSOR = (34, 34)
_DAVIS = {"240": (240, 180), "346": (346, 260), "640": (640, 480)}


def _records(name: str, body: bytes, dtype: str, per_event: int) -> np.ndarray:
    size = np.dtype(dtype).itemsize * per_event
    if len(body) % size:
        raise UserError(f"{name} is cut short: it ends inside an event of {size} bytes. Copy it again.")
    return np.frombuffer(body, dtype).reshape(-1, per_event)


def nmnist(name: str, content: bytes) -> Recording:
    """Five bytes an event: x, y, a polarity bit and 23 bits of time."""
    rows = _records(name, content, "u1", 5)
    words = np.ndarray(len(rows), ">u4", content, 1, (5,)).astype(np.int64) if len(rows) else rows[:, 0]
    events = Recording(name, words & 0x7FFFFF, rows[:, 0], rows[:, 1], rows[:, 2] >> 7)
    if events.y.max(initial=0) < 240:
        return events
    overflows = events.y == 240  # no event: the clock has advanced by 2^13 µs
    events.t[:] += np.cumsum(overflows) << 13
    return events[~overflows]


def _header(path: Path, mark: bytes) -> tuple[str, int]:
    """The lines that start with `mark`, and where they end."""
    with path.open("rb") as file:
        header = re.match(b"(?:" + mark + rb"[^\x00-\x08\n]*\n)*+", file.read(8 * limits.TEXT_BYTES))
    assert header is not None
    return header[0].decode("latin-1"), header.end()


def _pairs(path: Path, start: int, dtype: str) -> Iterator[np.ndarray]:
    """Chunks of events of two 32-bit words each."""
    with path.open("rb") as file:
        file.seek(start)
        while body := file.read(8 * CHUNK):
            yield _records(str(path), body, dtype, 2).T.astype(np.uint32)


def _unwrapped(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """A 32-bit clock in µs starts again after 72 minutes."""
    last = None
    for events in filter(len, chunks):
        last = int(events.t[0]) if last is None else last
        t = last + np.cumsum(
            np.diff(events.t, prepend=np.uint32(last % 2**32)).astype(np.int32), dtype=np.int64
        )
        last = int(t[-1])
        yield replace(events, t=t)


def _aedat2(path: Path) -> Iterator[Recording]:
    header, start = _header(path, b"#")
    chip = re.search(r"AEChip: *(\S+)", header)
    model = chip[1].rpartition(".")[2].lower() if chip else "dvs128"
    for address, t in _pairs(path, start, ">u4"):
        if davis := re.search(r"davis\D*(240|346|640)", model):
            width, height = _DAVIS[davis[1]]
            kept = (address >> 31 == 0) & (address >> 10 & 1 == 0)  # not frames, inertial data or triggers
            address, t = address[kept], t[kept]
            x, y, on = address >> 12 & 1023, address >> 22 & 511, address >> 11 & 1
        elif model in ("dvs128", "tmpdiff128") and address.max(initial=0) < 2**16:
            width = height = 128
            address, t = address[address < 2**15], t[address < 2**15]  # not synchronisation pulses
            x, y, on = address >> 1 & 127, address >> 8 & 127, 1 - (address & 1)
        else:
            camera = f"a {model}" if chip else "a camera that it does not name"
            raise UserError(
                f"{path} is from {camera}. Only DVS128 and DAVIS are known: convert it to AEDAT 4."
            )
        if x.max(initial=0) >= width or y.max(initial=0) >= height:
            raise UserError(f"{path} has events outside its {width}x{height} sensor. Copy it again.")
        columns = (width - 1 - x).astype(np.int32), (height - 1 - y).astype(np.int32), on
        yield Recording(str(path), t, *columns, (width, height))


def _stated_size(header: str) -> tuple[int, int] | None:
    sizes = [re.search(rf"\b{side}[ =](\d+)", header, re.I) for side in ("width", "height")]
    if sizes[0] and sizes[1]:
        return int(sizes[0][1]), int(sizes[1][1])
    both = re.search(r"geometry (\d+)x(\d+)", header)
    return both and (int(both[1]), int(both[2]))


def _dat(path: Path, opening: bytes) -> Iterator[Recording]:
    header, start = _header(path, b"%")
    if not header or opening[start : start + 2] not in (b"\x00\x08", b"\x0c\x08"):
        raise UserError(f"{path} is not a Prophesee DAT file of change events. Check the file.")
    if not re.search(r"Version +2", header):
        raise UserError(f"{path} is DAT older than version 2. Convert it with Prophesee's tools.")
    for t, address in _pairs(path, start + 2, "<u4"):
        x, y = (address & 0x3FFF).astype(np.int32), (address >> 14 & 0x3FFF).astype(np.int32)
        yield Recording(str(path), t, x, y, address >> 28 != 0, _stated_size(header))


def _faery(path: Path, start: bytes) -> Iterator[Recording]:
    try:
        import faery
    except ImportError:
        raise UserError(f"Reading {path} needs Faery. Run: pip install 'spikewatt[cameras]'") from None
    raw, sensor = path.suffix.lower() == ".raw", None
    kind = "evt" if raw else "es" if start.startswith(b"Event Stream") else "aedat"
    if raw:
        header = start.decode("latin-1")
        if not re.search(r"^% *(evt|format) ", header, re.M):
            raise UserError(f"{path} has no Prophesee header that names its encoding. Check the file.")
        known = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720)}
        plugin = re.search(r"plugin_name .*?(gen3|gen4|imx636)", header)
        sensor = _stated_size(header) or (known[plugin[1]] if plugin else None)
    with blame(f"{path} cannot be decoded", "Copy it again."):
        stream = faery.events_stream_from_file(
            path, dimensions_fallback=sensor or (2048, 2048), file_type=kind
        )
        for packet in stream:
            t, x, y, on = (packet[key].copy() for key in ("t", "x", "y", "on"))
            yield Recording(str(path), t.view(np.int64), x, y, on, sensor if raw else stream.dimensions())


def chunks(path: Path) -> Iterator[Recording]:
    with path.open("rb") as file:
        start = file.read(2**16)
    if path.suffix.lower() == ".dat" and not start.startswith(b"#!AER-DAT"):
        return _unwrapped(_dat(path, start))
    if path.suffix.lower() == ".raw" or start.startswith((b"#!AER-DAT4", b"Event Stream")):
        return _faery(path, start[:4096])
    if start.startswith(b"#!AER-DAT3"):
        return aedat3.chunks(path)
    if start.startswith(b"#!AER-DAT2"):
        return _unwrapped(_aedat2(path))
    raise UserError(f"{path} does not start like AEDAT 2, 3 or 4, or Event Stream. Check the file.")
