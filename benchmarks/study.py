"""The matched-pair study beside SpikingJelly, on one core: evaluating, training, and the demo."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from spikingjelly.activation_based import functional, neuron, surrogate
from spikingjelly.activation_based.model.parametric_lif_net import DVSGestureNet

from benchmarks import cases, peers
from benchmarks.timing import HEADER, best, one_core, row
from spikewatt.cluster import Workers
from spikewatt.data.corruptions import GRID
from spikewatt.models.gesture import GestureNet
from spikewatt.studies.pair import contestants, training


def evaluation(folder):
    """Ours includes damaging each sample, counting and pricing. The peer only runs clean samples forward."""
    x = cases.gesture(net := cases.gesture_net())
    torch.save(net.state_dict(), path := folder / "snn.pt")
    contest = contestants.enter([path, path], Workers(1), (x, np.zeros(len(x))), arch="dvsgesture-snn")
    ours = best(lambda: [contest.answers(contest.pairs[0][0], own) for own in GRID]) / len(GRID) / len(x)
    given = torch.from_numpy(x).float()
    with torch.no_grad():
        theirs = min(
            best(lambda mode=mode, batch=batch: peers.Driven(net, mode)(given[:batch])) / batch
            for mode in "sm"
            for batch in (1, 4)
        )
    row(
        "Evaluating a sample over the 17 conditions, 128 channels", ours, theirs, "SpikingJelly, forward only"
    )


def training_step(channels, batch, size):
    ours = GestureNet(True, channels, size)
    theirs = DVSGestureNet(channels, neuron.LIFNode, surrogate_function=surrogate.ATan(), detach_reset=True)
    theirs.conv_fc[22] = type(theirs.conv_fc[22])(*ours[22].weight.shape[::-1])
    theirs.conv_fc.load_state_dict(ours.state_dict())
    functional.set_step_mode(theirs, "m")
    x, y = torch.poisson(torch.full((16, batch, 2, size, size), 0.78)), torch.arange(batch) % 11

    def step(net, rate):
        functional.reset_net(net)
        training.step(net.train(), torch.optim.Adam(net.parameters(), rate), x, y)
        return torch.cat([own.grad.ravel() for own in net.parameters()])

    for part in (*ours.modules(), *theirs.modules()):
        part.p = 0.0  # their dropout masks would differ
    cosine = torch.cosine_similarity(step(ours, 0).double(), step(theirs, 0).double(), 0)
    times = [best(lambda net=net: step(net, 1e-3), 2) for net in (ours, theirs)]
    row(
        f"A training step: {channels} channels, {size} px, batch {batch}",
        *times,
        f"SpikingJelly; cosine of the gradients {cosine:.4f}",
    )


def demo():
    command = [sys.executable, "-m", "spikewatt", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        address = next(filter(None, (re.search(r"http://\S+", line) for line in server.stderr)))[0]

        def ask(number):
            own, start = GRID[number % len(GRID)], time.perf_counter()
            query = f"sample={number % 132}&corruption={own.corruption}&severity={own.severity}"
            urllib.request.urlopen(f"{address}api/answer?{query}").read()
            return time.perf_counter() - start

        try:
            for clients in (1, 20):
                with ThreadPoolExecutor(clients) as pool:
                    times = list(pool.map(ask, range(264)))
                row(
                    f"The demo's answer, median; clients: {clients}, cores: all",
                    np.median(times),
                    note=f"the slowest took {max(times) * 1e3:.0f} ms",
                )
        finally:
            server.terminate()


def main():
    print(HEADER)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPIKEWATT_CACHE"] = folder
        with one_core():
            evaluation(Path(folder))
            training_step(128, 2, 128)
            training_step(16, 16, 64)
        demo()


if __name__ == "__main__":
    main()
