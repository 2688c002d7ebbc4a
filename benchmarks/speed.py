"""Time and memory per further sample, beside the peers on the same core. Arguments choose cases."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers
from benchmarks.cases import CASES
from benchmarks.timing import CORES, run

PEERS = {"SpikingJelly": peers.spikingjelly_operations, "NeuroBench": peers.neurobench_operations}
REPEATS, FEW = 2, 4
IMPORTS = "import spikewatt.cli.app, spikewatt.api, spikewatt.importers.opening, spikewatt.studies.profiling"


def time_peer(name, folder, peer, mode, batch):
    """In a process of its own: seconds per sample, after a batch that warms it up."""
    torch.set_num_threads(1)
    net, x = CASES[name].build(), torch.from_numpy(np.load(f"{folder}/x.npy"))
    net.load_state_dict(torch.load(f"{folder}/weights"))
    x, times = x[np.arange(int(batch)) % len(x)], []
    while len(times) < 2 or (len(times) <= REPEATS and sum(times) < 10):
        start = time.perf_counter()
        PEERS[peer](net, x, len(x), mode)
        times.append(time.perf_counter() - start)
    print(min(times) / len(x))


def best_peers(name, folder):
    case, found = CASES[name], {}
    for peer in PEERS:
        modes = case.modes[:1] if peer == "NeuroBench" else case.modes  # its hooks take one step at a time
        for mode, batch in ((mode, batch) for mode in modes for batch in case.batches):
            _, memory, out = run(
                [sys.executable, "-m", "benchmarks.speed", "--peer", name, folder, peer, mode, batch]
            )
            print(
                f"  {peer}, {mode}, batch {batch}: {float(out) * 1e3:.2f} ms, {memory:.0f} MB",
                file=sys.stderr,
            )
            found[peer] = min(found.get(peer, (np.inf,)), (float(out), memory))
    return found


def ours(case, folder, x, cores):
    given = case.model or ("WEIGHTS", "--arch", f"{case.build.__module__}:{case.build.__name__}")
    model = [folder / "weights" if word == "WEIGHTS" else word for word in given]
    runs = {}
    for count in (FEW, case.many):
        if not (data := folder / f"{count}.npz").exists():
            np.savez(data, x=x[np.arange(count) % len(x)])
            os.sync()  # or writing it out would compete with the runs
        command = [sys.executable, "-m", "spikewatt", "profile", *model, "--data", data, "--format", "json"]
        runs[count] = min(run(command, cores) for _ in range(REPEATS))
    (start, low, _), (end, high, out) = runs.values()
    return (end - start) / (case.many - FEW), start, low, high, json.loads(out)["models"][0]


def measure(name, folder):
    torch.manual_seed(0)
    case = CASES[name]
    x = case.prepare(net := case.build())
    torch.save(net.state_dict(), folder / "weights")
    np.save(folder / "x.npy", x)
    one, start, low, high, model = ours(case, folder, x, 1)
    densities = [f"{row['density']:.3f}" for row in model["layers"] if row["density"] is not None]
    print(f"{case.title}: {one * 1e3:.2f} ms on {model['executor']}; densities", *densities, file=sys.stderr)
    two = f"{one / ours(case, folder, x, 2)[0]:.2f}×" if len(CORES) > 1 else "-"
    others = {} if "--alone" in sys.argv else best_peers(name, folder)
    best, memory = min(others.values(), default=(np.nan, np.nan))
    cells = [
        f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"
        for seconds, _ in [(one, 0), *others.values()]
    ]
    with_torch = (
        f", spikewatt.importers.torch.preparing, {case.build.__module__ if not case.model else 'torch'}"
    )
    own = run([sys.executable, "-c", IMPORTS + with_torch * (not case.model or "WEIGHTS" in case.model)])[1]
    above, peers_above = high - own, memory - run([sys.executable, "-c", "import benchmarks.speed"])[1]
    memories = f"{above:.0f} ({low - own:.0f})", f"{peers_above:.0f}", f"{above / peers_above:.2f}"
    rest = f"**{best / one:.1f}×**", two, f"{start:.1f}", *memories
    return f"| {' | '.join([case.title, *cells, *rest])} |"


def main():
    if sys.argv[1:2] == ["--peer"]:
        return time_peer(*sys.argv[2:])
    print(
        "| Network | spikewatt, ms | SpikingJelly, ms | NeuroBench, ms | Ratio "
        "| 2 threads | Start, s | Our MB | Peer's MB | Share |"
    )
    print("|:--" + "|--:" * 9 + "|")
    for name in [name for name in sys.argv[1:] if name in CASES] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
