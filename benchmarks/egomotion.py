"""The full field at 346 × 260 and about a million events a second, on one core."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import HEADER, best, one_core, row, run
from spikewatt.data import drives, streams
from spikewatt.data.sparse import Sparse
from spikewatt.engine.simulator import Simulator
from spikewatt.models import tde
from spikewatt.studies.egomotion import estimating
from tests import clocked_tde

DRIVE, DENSE_STEPS = drives.Drive(lambda t: 0.37 + 0 * t, 1.0, sensor=tde.SENSOR), 2000


def dense_seconds(given):
    """Per step, in float32, with slices in place of gathers."""
    frame = torch.zeros(2, *tde.SENSOR[::-1])  # as it is, and mirrored for the other direction

    def frames():
        for step in range(DENSE_STEPS):
            y, x = np.divmod(given[step : step + 1].cells.astype(int), tde.SENSOR[0])
            frame[0, y, x] = frame[1, y, -1 - x] = 1
            yield frame
            frame[0, y, x] = frame[1, y, -1 - x] = 0

    torch.set_flush_denormal(True)
    start = time.perf_counter()
    for _ in clocked_tde.spikes(
        frames(), lambda x: x[..., :-2], lambda x: x[..., 2:], tde.Unit(), torch.float32
    ):
        pass
    torch.set_flush_denormal(False)
    return (time.perf_counter() - start) / DENSE_STEPS


def main():
    print(HEADER)
    events = DRIVE.recording()
    stream, simulator = streams.Stream([events]), Simulator(tde.Layout.of("full", tde.SENSOR).graph())
    with one_core():
        ours = best(lambda: all(map(simulator.streaming(), estimating.inputs(stream))))
        theirs = dense_seconds(Sparse.joined(list(estimating.inputs(stream)))) * 1e6 / tde.STEP_US
    row(
        f"The full field, one second of {len(events) / 1e6:.2f} M simulated events",
        ours,
        theirs,
        "dense torch, behind the same filter",
    )
    with tempfile.TemporaryDirectory() as folder:
        found, lens = [], ",".join(map(str, DRIVE.intrinsics))
        for seconds in (3, 30):
            columns = {key: np.tile(getattr(events, key).astype(np.int16), seconds) for key in "xyp"}
            np.savez(
                path := Path(folder, "rec.npz"),
                t=(events.t + 10**6 * np.arange(seconds)[:, None]).ravel(),
                **columns,
            )
            found.append(
                min(
                    run([sys.executable, "-m", "spikewatt", "egomotion", path, "--intrinsics", lens])
                    for _ in range(2)
                )
            )
    (short, low, _), (long, high, _) = found
    row(
        "`egomotion` on those events, per further second",
        (long - short) / 27,
        note=f"peak {low:.0f} MB at 3 s, and {high:.0f} MB at 30 s",
    )


if __name__ == "__main__":
    main()
