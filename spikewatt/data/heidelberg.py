"""The Heidelberg spoken-word sets, SHD and SSC: spike times of 700 channels, in HDF5."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from spikewatt import limits
from spikewatt.data.recording import binned, event_samples
from spikewatt.data.samples import DataOptions, Pending, Samples, class_labels
from spikewatt.data.sparse import Sparse
from spikewatt.errors import UserError, blame

CHANNELS = 700


def samples(path: Path, options: DataOptions) -> Samples:
    import h5py

    reading = partial(
        blame, f"{path} is not a whole SHD or SSC file", "It needs spikes/times and spikes/units."
    )
    with reading(), h5py.File(path) as file:
        count = len(file["spikes/times"])
        limits.check(f"Samples in {path}", max(count, getattr(file.get("labels"), "size", 0)), limits.SAMPLES)
        if file["spikes/times"].ndim != 1 or file["spikes/units"].shape != (count,):
            raise ValueError("they are not one list for each sample")
        labels = class_labels(file["labels"][()], count, str(path)) if "labels" in file else None

    def finish(index: int, seconds: np.ndarray, units: np.ndarray) -> Sparse:
        name = f"Sample {index} of {path}"
        if np.ndim(units) != 1 or np.shape(seconds) != units.shape or not (np.abs(seconds) < 6e4).all():
            raise UserError(f"{name} lacks a time in seconds for each spike. Check the file.")
        if not ((units >= 0) & (units < CHANNELS)).all():
            raise UserError(f"{name} has a unit outside 0..{CHANNELS - 1}. Check the file.")
        micros = np.rint(seconds.astype(np.float64) * 1e6).astype(np.int64)
        return binned(name, micros, units.astype(np.int32), (CHANNELS,), options)

    def stream(indices: Sequence[int]) -> Iterator[Pending]:
        with reading(), h5py.File(path) as file:
            times, units = file["spikes/times"], file["spikes/units"]
            for index in indices:
                yield partial(finish, index, times[index], units[index])

    return event_samples(str(path), (CHANNELS,), count, stream, labels, options)
