"""PING at the published size and 0.1 ms beside snnlab, on one core and on real MNIST."""

import sys
import time

import numpy as np
import torch

import spikewatt
from benchmarks.cases import DATA
from benchmarks.timing import HEADER, best, one_core, row, run
from spikewatt.data.sparse import dense
from spikewatt.models.bank import Spec
from spikewatt.models.ping_module import PingNet
from spikewatt.studies.bank.training import Images
from tests import snnlab_ping

MODES = (None, "default")  # snnlab runs eagerly, or through torch.compile


def prepared():
    """Input weights at which the untrained network fires about as a trained one does."""
    net, images = PingNet(Spec(input_weight=14), 42), Images.load(DATA / "mnist")
    x = np.stack([images.image(index) for index in range(256)])
    return net, x, torch.from_numpy(images.labels[:256])


def our_step(net, x, y):
    net.step(torch.optim.AdamW([net.input, net.output], 0), [net.spec.spikes(image, 0) for image in x], y)


def main():
    net, x, y = prepared()
    if "--step" in sys.argv:
        return our_step(net, x, y)
    print(HEADER)
    spikes = torch.from_numpy(np.stack([dense(net.spec.spikes(image, 0)) for image in x[:128]], 1))
    peers = [snnlab_ping.executor(net.published(), compile_mode=mode) for mode in MODES]

    def their_step(made, batch):
        made.zero_grad()
        torch.nn.functional.cross_entropy(
            snnlab_ping.run(made, spikes[:, :batch])["logits"], y[:batch]
        ).backward()

    def fastest(work, batches):
        times = []
        for made, batch in ((made, batch) for made in peers for batch in batches):
            with torch.set_grad_enabled(work is their_step):
                snnlab_ping.run(made, spikes[:4, :batch])  # it compiles for each batch size
                start = time.perf_counter()
                work(made, batch)
            times.append((time.perf_counter() - start) / batch)
        return min(times)

    with one_core():
        layers = spikewatt.profile(net, x.reshape(-1, 28, 28)).models[0]["layers"]
        rates = ", ".join(
            f"{x['name']} {x['firing_rate'] * 1e4:.0f} Hz" for x in layers if x["kind"] == "conductance"
        )
        ours = best(lambda: spikewatt.profile(net, x.reshape(-1, 28, 28))) / len(x)
        theirs = fastest(lambda made, batch: snnlab_ping.run(made, spikes[:, :batch]), (32, 128))
        row(f"PING, per image, with counting and pricing ({rates})", ours, theirs, "snnlab, forward only")
        for made in peers:
            for name in ("e_i.weight", "i_e.weight"):
                made.parameter_map()[name].requires_grad_(False)
        ours, theirs = best(lambda: our_step(net, x, y), 2) / len(x), fastest(their_step, (32,))
    memory = run([sys.executable, "-m", "benchmarks.bank", "--step"], 2)[1]
    row(
        "PING, a training step, per image",
        ours,
        theirs,
        f"snnlab at batch 32; our batch of 256 peaks at {memory / 1024:.1f} GB",
    )


if __name__ == "__main__":
    main()
