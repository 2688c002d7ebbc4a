"""A spread of models whose reports and exports are pinned in reports.json.gz.

`python -m tests.pinned.spread` writes that file again, after a change of figures that is meant. Weights and
decays are powers of two apart, so that every processor computes the same spikes.
"""

import gzip
import json
import tempfile
from pathlib import Path

import norse.torch as norse
import snntorch as snn
import torch
from spikingjelly.activation_based import neuron
from torch import nn

import spikewatt
from tests.deploy.runtimes import in_lava, in_onnx, streamed
from tests.helpers import Net, on_grid, spikes
from tests.networks import SEWResNet18

PINNED = Path(__file__).with_name("reports.json.gz")


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 5, 3, padding=1),
        neuron.LIFNode(),
        nn.MaxPool2d(2),
        nn.Conv2d(5, 4, 3, bias=False),
        neuron.IFNode(),
        nn.Flatten(),
        nn.Linear(16, 3),
        neuron.IFNode(),
    )


def dense(first, second):
    return nn.Sequential(nn.Linear(12, 20), first, nn.Linear(20, 3), second)


def adaptive(self, x):
    v, rise, out = 0, 0, []
    for drive in self.fc(x):
        v = 0.5 * v + drive
        out.append((v > 1 + rise).float())
        v, rise = v * (1 - out[-1]), 0.5 * rise + out[-1]
    return torch.stack(out)


HIDDEN = {"init_hidden": True}
# Each has its network, the shape of one step, its options, and the targets that it is exported to.
MODELS = {
    "convolutional": (convolutional, (2, 8, 8), {}, ("onnx", "streaming", "nir", "lava")),
    "at 6 bits": (convolutional, (2, 8, 8), {"bits": 6}, ("onnx", "streaming", "lava")),
    "subtracting": (
        lambda: dense(snn.Leaky(0.5, **HIDDEN), neuron.IFNode(v_reset=None)),
        (12,),
        {},
        ("onnx", "nir"),
    ),
    "with a current": (
        lambda: dense(snn.Synaptic(0.5, 0.5, **HIDDEN), snn.Leaky(0.5, reset_mechanism="zero", **HIDDEN)),
        (12,),
        {},
        ("onnx", "streaming", "lava"),
    ),
    "recurrent": (
        lambda: dense(
            snn.RLeaky(0.5, linear_features=20, **HIDDEN), snn.Leaky(0.5, reset_delay=False, **HIDDEN)
        ),
        (12,),
        {},
        ("onnx",),
    ),
    "with a readout": (
        lambda: norse.SequentialState(
            nn.Linear(12, 20),
            norse.LIFBoxCell(norse.LIFBoxParameters(tau_mem_inv=torch.tensor(500.0))),
            nn.Linear(20, 3),
            norse.LIBoxCell(norse.LIBoxParameters(tau_mem_inv=torch.tensor(500.0))),
        ),
        (12,),
        {},
        ("onnx", "nir"),
    ),
    "residual": (lambda: SEWResNet18(2, 3, 0), (3, 32, 32), {}, ()),
    "rectified": (lambda: dense(nn.ReLU(), nn.Identity()), (12,), {"layout": "step"}, ("onnx",)),
    "hand-written": (lambda: Net(adaptive, fc=nn.Linear(12, 3)), (12,), {}, ()),
}


def built(name):
    network, shape, options, _ = MODELS[name]
    torch.manual_seed(0)
    net = on_grid(network(), 1.5)
    for norm in (part for part in net.modules() if isinstance(part, nn.BatchNorm2d)):
        norm.eps, norm.running_var[:] = 0.5, 0.5
    return net, (spikes(4, 8, *shape), torch.tensor([0, 1, 2, 0])), options


def report(name):
    net, data, options = built(name)
    return json.loads(spikewatt.profile(net, data, hw="all", **options).format("json"))


def exported(name, to, folder):
    """The export's report, and what its own runtime gives."""
    net, (x, labels), options = built(name)
    path, target = folder / "export", to.replace("streaming", "onnx")
    x, labels = x[:2], labels[:2]
    result = spikewatt.export(net, path, target, (x, labels), streaming=to == "streaming", **options)
    if to == "nir":
        output = spikewatt.profile(path, x).models[0]["layers"]
    else:
        output = {"onnx": in_onnx, "streaming": streamed, "lava": in_lava}[to](path, x).tolist()
    return {"report": json.loads(result.format("json")) | {"path": ""}, "output": output}


def main():
    pinned = {name: report(name) for name in MODELS}
    for name, (*_, targets) in MODELS.items():
        for to in targets:
            with tempfile.TemporaryDirectory() as folder:
                pinned[f"{name}, to {to}"] = exported(name, to, Path(folder))
    PINNED.write_bytes(gzip.compress(json.dumps(pinned).encode(), mtime=0))


if __name__ == "__main__":
    main()
