"""Time and memory of `spikewatt.profile` along a long axis and in depth, each size in its own process."""

import itertools
import sys
import tempfile
from pathlib import Path

import nir
import numpy as np

import spikewatt
from benchmarks.timing import best, run

LENGTHS = (1_600, 16_000, 160_000)
DEPTHS = (300, 3_000, 30_000)
WIDTH = 16


def profile_long(length):
    from spikingjelly.activation_based import neuron
    from torch import nn

    layers = nn.Conv1d(1, 2, 3, padding=1), neuron.IFNode(), nn.Flatten(), nn.Linear(2 * length, 2)
    net, x = nn.Sequential(*layers, neuron.IFNode()), np.random.default_rng(0).random((1, 4, 1, length), "f")
    return best(lambda: spikewatt.profile(net, x, threads=1, executor="events"), repeats=1)


def write_deep(path, depth):
    """Each layer passes its spikes on, so that all of them work."""
    nodes = {"input": nir.Input(np.array([WIDTH]))}
    for number in range(depth):
        nodes[f"linear{number}"] = nir.Linear(2 * np.eye(WIDTH))
        nodes[f"if{number}"] = nir.IF(np.ones(WIDTH), np.ones(WIDTH))
    nodes["output"] = nir.Output(np.array([WIDTH]))
    nir.write(path, nir.NIRGraph(nodes, list(itertools.pairwise(nodes)), type_check=False))


def profile_deep(path):
    x = np.random.default_rng(0).random((2, 10, WIDTH)) < 0.1
    return best(lambda: spikewatt.profile(path, x, threads=1), repeats=1)


def measured(*arguments):
    """The call's seconds, and the process's peak MB."""
    _, peak, seconds = run([sys.executable, "-m", "benchmarks.scale", *arguments])
    return f"{float(seconds):.1f} | {peak:,.0f}"


def main():
    print("| Network | Size | Time, s | Peak, MB |\n|:--|--:|--:|--:|")
    measured("long", 16)  # compiles the kernels
    for length in LENGTHS:
        print(f"| A long signal, in values | {length:,} | {measured('long', length)} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for depth in DEPTHS:
            write_deep(path := Path(folder, "deep.nir"), depth)
            print(f"| A deep chain, in layers | {depth:,} | {measured('deep', path)} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["long", length]:
            print(profile_long(int(length)))
        case ["deep", path]:
            print(profile_deep(path))
        case _:
            main()
