"""What the benchmarks share: clocks, one core, and the rows of their tables."""

import contextlib
import json
import os
import subprocess
import sys
import time

from spikewatt.hwconfigs.units import show

CORES = sorted(os.sched_getaffinity(0))
HEADER = "| Task | spikewatt | Peer | Ratio | |\n|:--|--:|--:|--:|:--|"
# Runs a command from a small process, since a child's peak memory starts at its parent's.
_MEASURE = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
out = subprocess.run(sys.argv[1:], check=True, stdout=subprocess.PIPE, text=True).stdout
seconds = time.perf_counter() - start
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024, out]))
"""


def run(command, cores=1, **variables):
    """Seconds, peak MB, and what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | variables,
        preexec_fn=lambda: os.sched_setaffinity(0, CORES[:cores]),
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def best(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@contextlib.contextmanager
def one_core():
    import threadpoolctl
    import torch

    torch.set_num_threads(1)
    os.sched_setaffinity(0, CORES[:1])
    with threadpoolctl.threadpool_limits(1):
        yield
    os.sched_setaffinity(0, CORES)


def row(task, ours, theirs=None, note=""):
    beside = f"{show(theirs, 's')} | **{theirs / ours:,.1f}×**" if theirs else " | "
    print(f"| {task} | {show(ours, 's')} | {beside} | {note} |", flush=True)
