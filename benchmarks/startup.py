"""Whole commands that should feel instant: the best of five runs each."""

import sys
import tempfile
from pathlib import Path

from benchmarks.cases import DATA
from benchmarks.speed import run


def main():
    program = [sys.executable, "-m", "spikewatt"]
    print("| Command | Seconds |\n|:--|--:|")
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "run.counts")
        nmnist = [
            DATA / "networks/nir_cnn/cnn_sinabs.nir",
            "--data",
            DATA / "nmnist",
            "--split",
            "train",
            "--frame-ms",
            1,
        ]
        commands = {
            "`spikewatt --help`": ["--help"],
            "`spikewatt hw`": ["hw"],
            "`profile example`": ["profile", "example"],
            "`profile` on 1,000 raw N-MNIST recordings, from NIR": [
                "profile",
                *nmnist,
                "--save-counts",
                saved,
            ],
            "Their saved counts, on `loihi2`": ["profile", saved],
            "Their saved counts, with `--hw all`": ["profile", saved, "--hw", "all"],
        }
        for title, arguments in commands.items():
            print(f"| {title} | {min(run([*program, *arguments], 2)[0] for _ in range(5)):.2f} |")


if __name__ == "__main__":
    main()
