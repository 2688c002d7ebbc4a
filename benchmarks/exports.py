"""Exports: `speed` times them on one core, and `large` runs the checks that take too long for the tests."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import spikewatt
from benchmarks.cases import CASES, DATA
from benchmarks.peers import Driven
from benchmarks.timing import best
from spikewatt.deploy import lava_setup

NMNIST = DATA / "networks/nir_cnn/cnn_sinabs.nir"


def prepared(name):
    torch.manual_seed(0)
    net = CASES[name].build()
    return net, CASES[name].prepare(net)


@torch.no_grad()
def onnx_speed(folder):
    print("| Network | Batch | onnxruntime, ms | Its framework, ms | Ratio |\n|:--|--:|--:|--:|--:|")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, batches in (
        ("gesture", (1,)),
        ("nmnist", (1, 25)),
        ("snntorch", (16,)),
        ("recurrent", (1, 256)),
    ):
        net, x = prepared(name)
        spikewatt.export(net, folder / f"{name}.onnx", data=x[:1])
        session = onnxruntime.InferenceSession(folder / f"{name}.onnx", options)
        for batch in batches:
            given = torch.from_numpy(x[:batch]).float()
            feed = {"input": given.transpose(0, 1).contiguous().numpy()}
            ours = best(lambda session=session, feed=feed: session.run(None, feed), 2) / batch
            theirs = min(best(partial(Driven(net, mode), given), 2) for mode in CASES[name].modes) / batch
            print(
                f"| {CASES[name].title} | {batch} | {ours * 1e3:.3g} | "
                f"{theirs * 1e3:.3g} | **{theirs / ours:.1f}×** |",
                flush=True,
            )


def fixed_point_speed(folder):
    x = prepared("nmnist")[1]
    spikewatt.export(NMNIST, folder / "fixed", "lava", x[:1, :8], bits=8)
    lava = []
    for steps in (10, 60):
        np.savez(folder / "in.npz", x=x[:1, :steps])
        command = [lava_setup.interpreter(), folder / "fixed/run.py", folder / "in.npz", folder / "out.npz"]
        lava.append(best(lambda command=command: subprocess.run(command, check=True), 1))
    few, many = (
        best(lambda count=count: spikewatt.profile(NMNIST, x[:count], bits=8, threads=1))
        for count in (1, 100)
    )
    ours, theirs = (many - few) / 99 / 300, (lava[1] - lava[0]) / 50
    print(
        f"\nA step of the N-MNIST CNN at 8 bits: ours {ours * 1e6:.0f} µs, "
        f"Lava {theirs * 1e3:.0f} ms: **{theirs / ours:,.0f}×**."
    )


def large(folder):
    net, x = prepared("gesture")
    torch.save(net.state_dict(), folder / "weights")
    for to in ("onnx", "lava"):
        print(
            spikewatt.export(folder / "weights", folder / f"gesture.{to}", to, x[:1], arch="dvsgesture-snn"),
            flush=True,
        )
    print(spikewatt.export(NMNIST, folder / "nmnist", "lava", DATA / "nmnist", frame_ms=1, limit=10))


def main():
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:] == ["large"]:
            return large(Path(folder))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        torch.set_num_threads(1)
        onnx_speed(Path(folder))
        fixed_point_speed(Path(folder))


if __name__ == "__main__":
    main()
