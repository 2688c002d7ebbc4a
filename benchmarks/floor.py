"""What stops the gesture and N-MNIST networks from going faster, on one core; and both without AVX-512."""

import mmap
import os
import sys
import tempfile

import numba
import numpy as np
import torch

from benchmarks import peers
from benchmarks.cases import CASES
from benchmarks.timing import HEADER, best, one_core, row, run
from spikewatt.data import arrays
from spikewatt.engine.kernels import lanes
from spikewatt.engine.kernels.structs import pointer_to, shifted
from spikewatt.engine.running import Runner
from spikewatt.importers.opening import ModelOptions, open_model

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


filled, grow, flush = lanes.registers(8)


@numba.njit
def stream(weights, times):
    total = filled(lanes.splat(0))
    for _ in range(times):
        for at in range(0, len(weights), 8 * lanes.LANES):
            total = grow(total, shifted(pointer_to(weights), at), lanes.splat(1))
    flush(total, pointer_to(weights))


def cache_rate():
    """Weights a second, for a loop that does nothing but add up 256 KiB from the second-level cache."""
    weights = np.frombuffer(mmap.mmap(-1, 2**18), np.float32)
    weights[:] = 0
    return 4000 * len(weights) / best(lambda: stream(weights, 4000), 8)


def measure(name, mode, batch):
    torch.manual_seed(0)
    case = CASES[name]
    x = case.prepare(net := case.build())[:100]
    job = open_model(case.model[0] if name == "nmnist" else net, ModelOptions()).job(
        arrays.settled(arrays.in_memory(x))
    )
    counts = Runner(job).run()
    large = [
        name for name, layer in counts.layers.items() if 4 * layer.weights > 2**16
    ]  # past the first level
    operations = sum(counts.per_sample(name, "graded_ops_all").mean() for name in large)
    events = sum(counts.per_sample(name, "events").mean() for name in counts.layers)
    ours, idle = (
        best(lambda own=own: [job.executor.run(sample) for sample in own], 5) / len(x) for own in (x, 0 * x)
    )
    given = torch.from_numpy(x[np.arange(batch) % len(x)])
    return (
        case.title,
        operations,
        events,
        ours,
        idle,
        best(lambda: peers.spikingjelly_operations(net, given, batch, mode), 2) / batch,
    )


def main():
    older = "--avx2" in sys.argv
    if not older:
        print(HEADER)
    with one_core():
        rate = cache_rate()
        for own in (("gesture", "m", 1), ("nmnist", "s", 200)):
            title, operations, events, ours, idle, theirs = measure(*own)
            row(
                title + ", with AVX2 alone" * older,
                ours,
                theirs,
                "the simulator alone, beside SpikingJelly's counter",
            )
            if not older:
                streaming = operations / rate
                speeds = f"at the second-level cache's {4e-9 * rate:.0f} GB/s"
                row(
                    f"— streaming its {operations / 1e6:.3g} M weights of large layers",
                    streaming,
                    theirs,
                    speeds,
                )
                row("— a silent sample", idle, theirs, "scanning the input, and updating the neurons")
                row("— the two together", streaming + idle, theirs, "the floor of this design")
                each = f"{1e9 * (ours - streaming - idle) / events:.0f} ns for each of {events:,.0f} events"
                row(
                    "— the rest: small layers, and listing and counting events",
                    ours - streaming - idle,
                    note=each,
                )
    if not older and os.uname().machine == "x86_64":
        with tempfile.TemporaryDirectory() as empty:
            print(
                run([sys.executable, "-m", "benchmarks.floor", "--avx2"], NUMBA_CACHE_DIR=empty, **AVX2)[2],
                end="",
            )


if __name__ == "__main__":
    main()
