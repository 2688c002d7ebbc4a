"""What stops the gesture and N-MNIST networks from going faster, on one core; and both without AVX-512."""

import os
import sys
import tempfile

import numpy as np
import torch

from benchmarks import peers
from benchmarks.cases import CASES
from benchmarks.timing import HEADER, best, one_core, row, run
from spikewatt.data import arrays
from spikewatt.engine.running import Runner
from spikewatt.engine.simulator import Simulator
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.importers.opening import ModelOptions, open_model

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def blas_rate():
    """Weights a second, from a matrix of 576 KiB: one convolution's, which stays in the second-level cache."""
    matrix, vector = np.ones((1152, 128), np.float32), np.ones(1152, np.float32)
    return max(
        2000 * matrix.size / best(lambda work=work: [work() for _ in range(2000)])
        for work in (lambda: vector @ matrix, lambda: matrix.reshape(128, -1) @ vector)
    )


def our_rate():
    """The same for our kernel at its best: long runs of events into one row of sums."""
    weight = -np.ones((768, 192), np.float32)
    nodes = (
        n.Input(name="x", shape=(192,), spikes=True),
        n.Linear(name="w", inputs=("x",), weight=weight),
        n.Neuron(name="n", inputs=("w",)),
    )
    simulator, x = Simulator(Graph(nodes, ["n"])), np.ones((4000, 192), np.uint8)
    return len(x) * weight.size / best(lambda: simulator.run(x), 5)


def measure(name, mode, batch):
    torch.manual_seed(0)
    case = CASES[name]
    x = case.prepare(net := case.build())[:100]
    job = open_model(case.model[0] if name == "nmnist" else net, ModelOptions()).job(
        arrays.settled(arrays.in_memory(x))
    )
    counts = Runner(job).run()
    operations = sum(counts.per_sample(layer, "graded_ops_all").mean() for layer in counts.layers)
    ours, idle = (
        best(lambda own=own: [job.executor.run(sample) for sample in own], 5) / len(x) for own in (x, 0 * x)
    )
    given = torch.from_numpy(x[np.arange(batch) % len(x)])
    return (
        case.title,
        operations,
        ours,
        idle,
        best(lambda: peers.spikingjelly_operations(net, given, batch, mode), 2) / batch,
    )


def main():
    older = "--avx2" in sys.argv
    if not older:
        print(HEADER)
    with one_core():
        rates = blas_rate(), our_rate()
        for own in (("gesture", "m", 1), ("nmnist", "s", 200)):
            title, operations, ours, idle, theirs = measure(*own)
            row(
                title + ", with AVX2 alone" * older,
                ours,
                theirs,
                "the simulator alone, beside SpikingJelly's counter",
            )
            if not older:
                streaming = operations / max(rates)
                speeds = f"ours streams {4e-9 * rates[1]:.0f} GB/s, and BLAS {4e-9 * rates[0]:.0f}"
                row(f"— streaming its {operations / 1e6:.3g} M weights", streaming, theirs, speeds)
                row("— a silent sample", idle, theirs, "scanning the input, and updating the neurons")
                row("— the two together", streaming + idle, theirs, "the floor of this design")
    if not older and os.uname().machine == "x86_64":
        with tempfile.TemporaryDirectory() as empty:
            print(
                run([sys.executable, "-m", "benchmarks.floor", "--avx2"], NUMBA_CACHE_DIR=empty, **AVX2)[2],
                end="",
            )


if __name__ == "__main__":
    main()
