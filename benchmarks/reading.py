"""Reading and binning raw recordings, beside Tonic on one core. Nothing comes from a cache."""

import os
import struct
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import tonic

from benchmarks.cases import DATA
from benchmarks.timing import best
from spikewatt.data import aedat3, sources
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense

EVENT = np.dtype([("x", int), ("y", int), ("t", int), ("p", int)])


def row(title, path, options, theirs):
    listed = best(lambda: [pending() for pending in sources.load(path, options)])
    framed = best(lambda: [dense(pending()).shape for pending in sources.load(path, options)])
    peer = best(theirs)
    ratios = f"**{peer / listed:.1f}×** | {peer / framed:.1f}×"
    print(f"| {title} | {listed * 1e3:.1f} | {peer * 1e3:.0f} | {ratios} |")


def main():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("| Recordings | spikewatt, ms | Tonic, ms | Ratio | As dense frames |\n|:--|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(DATA / "nmnist/nmnist_small.zip").extractall(folder)
        files = [str(path) for path in Path(folder).glob("Train/*/*.bin")]
        for title, ours, theirs in (
            ("1 ms", {"frame_ms": 1}, {"time_window": 1000}),
            ("16", {"steps": 16}, {"n_time_bins": 16}),
        ):
            frames = tonic.transforms.ToFrame((34, 34, 2), **theirs)

            def nmnist(frames=frames):
                return [frames(tonic.io.read_mnist_file(path, EVENT)).shape for path in files]

            row(f"1,000 of N-MNIST, {title} frames", folder, DataOptions("train", **ours), nmnist)

        path, count, rng = Path(folder, "long.aedat"), 1000, np.random.default_rng(0)
        with path.open("wb") as file:
            file.write(b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n")
            for packet in range(2000):
                x, y, p = (
                    rng.integers(128, size=count),
                    rng.integers(128, size=count),
                    rng.integers(2, size=count),
                )
                events = np.stack([x << 17 | y << 2 | p << 1 | 1, packet * count + np.arange(count)], axis=1)
                file.write(
                    struct.pack("<hhiiiiii", 1, 1, 8, 4, 0, count, count, count)
                    + events.astype("<i4").tobytes()
                )
        frames = tonic.transforms.ToFrame((128, 128, 2), n_event_bins=16)

        decoded, table = aedat3.read(path), np.zeros(2000 * count, EVENT)
        for key in "xytp":
            table[key] = getattr(decoded, key)
        np.save(copy := f"{path}.npy", table)  # Tonic's DVS128Gesture comes decoded, so it is given that
        row(
            "2 M simulated events in AEDAT 3.1, 16 frames",
            path,
            DataOptions(steps=16, bin="count"),
            lambda: frames(np.load(copy)),
        )


if __name__ == "__main__":
    main()
