"""AEDAT 4 and Event Stream, which Faery decodes."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt.data import aedat4_framing
from spikewatt.data.recording import CHUNK, SECOND_CAMERA, Recording, empty
from spikewatt.errors import UserError, brief

_SILENCING = threading.Lock()


def _faery(path: Path) -> Any:
    try:
        import faery
    except ImportError:
        raise UserError(f"Reading {path} needs Faery. Run: pip install 'spikewatt[cameras]'") from None
    return faery


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Rust prints a panic straight to the process's standard error, before Python can catch it."""
    with _SILENCING, open(os.devnull, "wb") as nowhere:
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    """Report Faery's errors and panics in one line. A panic is no Exception, and has no class to import."""
    try:
        with _without_stderr():
            yield
    except BaseException as error:
        is_panic = type(error).__name__ == "PanicException"
        if isinstance(error, UserError | MemoryError) or not (is_panic or isinstance(error, Exception)):
            raise
        raise UserError(
            f"{path} is damaged, and cannot be decoded ({brief(error)}). Export it again from its source."
        ) from error


def _chunks(path: Path, packets: Iterator[np.ndarray], sensor: tuple[int, int]) -> Iterator[Recording]:
    """Join Faery's small packets into chunks."""
    while True:
        batch, count = [], 0
        with _decoding(path):
            while count < CHUNK and (packet := next(packets, None)) is not None:
                batch.append(packet)
                count += len(packet)
        if not batch:
            return
        t, x, y, on = (np.concatenate([packet[key] for packet in batch]) for key in ("t", "x", "y", "on"))
        yield Recording(str(path), t.view(np.int64), x, y, on, sensor)


def _camera_name(nodes: list[Any], track: int) -> str:
    """The source that an AEDAT 4 file's description gives for a track."""
    for node in nodes:
        for child in node.nodes:
            if node.name == str(track) and "source" in child.attributes:
                return str(child.attributes["source"].value)[:40]
        if name := _camera_name(node.nodes, track):
            return name
    return ""


def aedat4(path: Path) -> Iterator[Recording]:
    """The events of the first camera. Those of any other are counted."""
    faery = _faery(path)
    with _decoding(path):
        aedat4_framing.require_sound(path)
        decoder = faery.aedat.Decoder(path=path)
        cameras = [track for track in decoder.tracks() if track.data_type == "events"]
        names = {x.id: _camera_name(decoder.description(), x.id) or f"track {x.id}" for x in cameras}
    if not cameras:
        raise UserError(f"{path} has no stream of events. Give a recording that has one.")
    left_out = Counter[str]()

    def packets() -> Iterator[np.ndarray]:
        for track, packet in decoder:
            if track.id == cameras[0].id:
                yield packet
            elif track.id in names:
                left_out[SECOND_CAMERA.format(names[track.id])] += len(packet)

    with decoder:
        yield from _chunks(path, packets(), cameras[0].dimensions)
    yield empty(str(path), left_out)


def event_stream(path: Path) -> Iterator[Recording]:
    faery = _faery(path)
    with _decoding(path):
        stream = faery.events_stream_from_file(path, file_type="es")
    return _chunks(path, iter(stream), stream.dimensions())
