"""What stops the gesture and N-MNIST networks from going faster, on one core; and both without AVX-512."""

import os
import sys
import tempfile
from functools import partial

import numba
import numpy as np
import torch

from benchmarks import peers
from benchmarks.cases import CASES
from benchmarks.timing import HEADER, best, one_core, row, run
from spikewatt.data import arrays
from spikewatt.engine.forms import aligned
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
LEVELS = (
    ("— adding its {} weights of small layers to sums in memory", "first"),
    ("— streaming its {} weights of large layers", "second"),
)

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
    weights = aligned(2**16, np.float32)
    weights[:] = 0
    return 4000 * len(weights) / best(lambda: stream(weights, 4000), 8)


@numba.njit
def add_up(sums, weights, times):
    for _ in range(times):
        for vector in range(len(sums) // lanes.LANES):
            at, own = vector * lanes.LANES, pointer_to(sums)
            lanes.store(own, at, lanes.load(own, at) + lanes.load(pointer_to(weights), at))


def adding_rate():
    """Weights a second, for a loop that does nothing but add 8 KiB to sums in the first-level cache."""
    sums, weights = aligned((2, 2**11), np.float32)
    return 50_000 * len(sums) / best(lambda: add_up(sums, weights, 50_000), 8)


def measure(name, batch):
    torch.manual_seed(0)
    case = CASES[name]
    x = case.prepare(net := case.build())[:100]
    job = open_model(case.model[0] if name == "nmnist" else net, ModelOptions()).job(
        arrays.settled(arrays.in_memory(x))
    )
    counts = Runner(job).run()
    operations = np.zeros(2)  # of layers that fit the first-level cache, and of the others
    for name, layer in counts.layers.items():
        operations[int(4 * layer.weights > 2**16)] += counts.per_sample(name, "graded_ops_all").mean()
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
        min(best(partial(peers.spikingjelly_operations, net, given, batch, mode), 4) for mode in "sm")
        / batch,
    )


def main():
    older = "--avx2" in sys.argv
    if not older:
        print(HEADER)
    with one_core():
        rates = np.array([adding_rate(), cache_rate()])
        for own in (("gesture", 1), ("nmnist", 200)):
            title, operations, events, ours, idle, theirs = measure(*own)
            row(
                title + ", with AVX2 alone" * older,
                ours,
                theirs,
                "the simulator alone, beside SpikingJelly's counter",
            )
            if not older:
                for (task, level), count, rate in zip(LEVELS, operations, rates, strict=True):
                    speed = f"at the {level}-level cache's {4e-9 * rate:.0f} GB/s"
                    row(task.format(f"{count / 1e6:.3g} M"), count / rate, note=speed)
                floor = (operations / rates).sum() + idle
                row("— a silent sample", idle, note="scanning the input, and updating the neurons")
                row("— the three together", floor, theirs, "the floor of this design")
                each = f"{1e9 * (ours - floor) / events:.0f} ns for each of {events:,.0f} events"
                row("— the rest: listing, counting and addressing events", ours - floor, note=each)
    if not older and os.uname().machine == "x86_64":
        with tempfile.TemporaryDirectory() as empty:
            print(
                run([sys.executable, "-m", "benchmarks.floor", "--avx2"], NUMBA_CACHE_DIR=empty, **AVX2)[2],
                end="",
            )


if __name__ == "__main__":
    main()
