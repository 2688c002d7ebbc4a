"""Binned samples on disk, so that a recording is decoded once."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import Sparse
from spikewatt.files import atomic, cache_folder

VERSION = 3  # raise it when a reader or the binning changes
_DROPPED = "dropped:"  # and the reason: the key of a count of events


def identity(path: Path) -> tuple[object, ...]:
    stat = path.stat()
    return str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def cached(source: object, options: DataOptions, make: Callable[[], Sparse]) -> Sparse:
    """An entry that is missing or damaged is made again."""
    binning = options.steps, options.frame_ms, options.bin, options.sensor, options.axes
    key = repr((VERSION, source, binning))
    path = cache_folder() / "frames" / hashlib.sha256(key.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError, KeyError, SafetensorError):
        kept = load(path.read_bytes())
        shape, seconds = tuple(kept["shape"].tolist()), kept["seconds"].item()
        dropped = {x.removeprefix(_DROPPED): kept[x].item() for x in kept if x.startswith(_DROPPED)}
        return Sparse(shape, kept["starts"], kept["cells"], kept["values"], seconds, dropped)
    frames = make().merged()
    arrays = {name: getattr(frames, name) for name in ("shape", "starts", "cells", "values", "seconds")}
    arrays |= {_DROPPED + reason: count for reason, count in frames.dropped.items()}
    with contextlib.suppress(OSError), atomic(path) as draft:  # a full or read-only disk only costs time
        draft.write_bytes(save({name: np.ascontiguousarray(x) for name, x in arrays.items()}))
    return frames
