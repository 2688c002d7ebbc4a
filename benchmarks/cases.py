"""The networks and samples that are timed. Weights are random unless a case says otherwise."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from spikingjelly.activation_based import functional, layer, neuron
from spikingjelly.activation_based.model.parametric_lif_net import DVSGestureNet
from spikingjelly.activation_based.model.spikformer import Spikformer
from torch import nn

from spikewatt.data import sources
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense
from spikewatt.importers.opening import ModelOptions, open_model
from tests import networks

DATA = Path(__file__).parents[2] / "shared" / "data"
PUBLISHED = (0.0425, 0.0465, 0.0658, 0.1053, 0.2045, 0.3313)  # the gesture study's input densities
NORMS = nn.modules.batchnorm._BatchNorm


@dataclass(frozen=True)
class Case:
    title: str
    build: Callable[[], nn.Module]
    prepare: Callable[[nn.Module], np.ndarray]  # sets the weights, and gives a few samples that are repeated
    modes: tuple[str, ...]  # the peers' step modes
    batches: tuple[int, ...]
    many: int  # samples in our longer run
    model: tuple[str, ...] = ()  # what `profile` is given, in place of `build` and its weights


def bisect(bias, rate, target):
    """Shift a bias until `rate()` meets the target."""
    low, high = -6.0, 6.0
    for _ in range(12):
        bias.data.fill_((low + high) / 2)
        low, high = ((low + high) / 2, high) if rate() < target else (low, (low + high) / 2)


def fresh(net, x):
    functional.reset_net(net)
    return net(x)


def gesture_net():
    return DVSGestureNet(channels=128, spiking_neuron=neuron.LIFNode)


@torch.no_grad()
def gesture(net):
    """Event counts with the test set's statistics: 18.4% of cells are non-zero, and the mean is 0.78."""
    rng, shape = np.random.default_rng(0), (4, 16, 2, 128, 128)
    x = ((rng.random(shape) < 0.184) * rng.geometric(0.184 / 0.783, shape)).astype(np.uint8)
    functional.set_step_mode(net.eval(), "m")
    stack, signal = net.conv_fc, torch.from_numpy(x[:1]).float().transpose(0, 1)
    for block, target in enumerate(PUBLISHED[:5]):
        current, norm, rest = (
            stack[4 * block](signal),
            stack[4 * block + 1],
            stack[4 * block + 1 : 4 * block + 4],
        )
        norm.running_mean[:], norm.running_var[:] = current.mean((0, 1, 3, 4)), current.var((0, 1, 3, 4))
        corner = current[..., :64, :64].contiguous()
        bisect(norm.bias, lambda rest=rest, corner=corner: fresh(rest, corner).mean(), target)
        signal = fresh(rest, current)
    stack[22].weight *= 4
    bisect(stack[22].bias, lambda: fresh(stack[20:24], signal).mean(), PUBLISHED[5])
    bisect(stack[25].bias, lambda: fresh(stack[20:27], signal).mean(), 0.09)
    return x


def nmnist_net():
    """The trained NIR network, rebuilt in SpikingJelly for the peers."""
    graph, parts = open_model(DATA / "networks/nir_cnn/cnn_sinabs.nir", ModelOptions()).network, []
    for node in graph.nodes.values():
        if node.kind == "conv":
            window = node.windows[0]
            parts.append(
                layer.Conv2d(*node.weight.shape[1::-1], window.size, window.stride, window.padding[0])
            )
        elif node.kind == "linear":
            parts.append(layer.Linear(*node.weight.shape[::-1]))
        elif node.kind != "input":
            others = {"neuron": neuron.IFNode(1 + 2**-23), "pool": layer.AvgPool2d(2, divisor_override=1)}
            parts.append(others.get(node.kind, layer.Flatten()))
        if hasattr(node, "weight"):
            parts[-1].load_state_dict({"weight": torch.tensor(node.weight), "bias": torch.tensor(node.bias)})
    return nn.Sequential(*parts)


def nmnist(_):
    """The first 300 ms of the real test recordings."""
    x = np.zeros((100, 300, 2, 34, 34), np.uint8)
    for sample, pending in zip(x, sources.load(DATA / "nmnist", DataOptions(frame_ms=1)), strict=True):
        frames = dense(pending())[:300]
        sample[: len(frames)] = frames
    return x


def neurobench_gesture(net):
    """NeuroBench's trained network, on two real clips thinned to its published first-layer operations."""
    net.load_state_dict(
        torch.load(DATA / "networks/neurobench_gesture/dvs_gesture_snn.pt", "cpu"), strict=False
    )
    clips = (
        np.load(DATA / "dvs_gesture/two_clips_binary.npz")["x"].reshape(2, 20, 2, 32, 4, 32, 4).sum((4, 6))
    )
    rates, rng = clips[np.arange(16) % 2][:, np.arange(150) * 20 // 150], np.random.default_rng(0)
    scales = np.geomspace(0.01, 10, 200)  # 9.2 M MACs a sample are about 23,500 non-zero inputs
    scale = scales[np.argmax([(1 - np.exp(-own * clips)).sum() * 150 / 40 > 23_500 for own in scales])]
    return rng.poisson(scale * rates).astype(np.uint8)


def recurrent(_):
    """100 steps at 5% input density, about what SHD gives."""
    return (np.random.default_rng(0).random((256, 100, 700)) < 0.05).astype(np.uint8)


@torch.no_grad()
def firing_at(net, x, target):
    """Give each batch norm the statistics of `x`, and a shift at which neurons fire at about the target."""
    norms, rates = [part for part in net.modules() if isinstance(part, NORMS)], []
    spiking = [part for part in net.modules() if isinstance(part, neuron.BaseNode)]
    hooks = [part.register_forward_hook(lambda *call: rates.append(call[2].flatten())) for part in spiking]
    shift = torch.zeros(())

    def rate():
        rates.clear()
        for norm in norms:
            norm.momentum = 1.0
            norm.bias.fill_(shift)
        fresh(net.train(), torch.from_numpy(x[:2]))
        return torch.cat(rates).mean()

    bisect(shift, rate, target)
    for hook in hooks:
        hook.remove()
    return x


def images(count, size):
    return np.random.default_rng(0).standard_normal((count, 3, size, size), np.float32)


def sew_resnet(net):
    return firing_at(net, images(4, 224), 0.1)


def spikformer_net():
    return Spikformer(4, 3, 32, 32, patch_size=4, num_classes=10, embed_dims=256, num_heads=8, depths=2)


def tiny_spikformer_net():
    return Spikformer(4, 3, 32, 32, patch_size=4, num_classes=10, embed_dims=32, num_heads=2, depths=1)


def spikformer(net):
    return firing_at(net, images(32, 32), 0.1)


CASES = {
    "gesture": Case(
        "Gesture SNN, 128 channels, T = 16",
        gesture_net,
        gesture,
        ("s", "m"),
        (1, 2),
        300,
        ("WEIGHTS", "--arch", "dvsgesture-snn"),
    ),
    "nmnist": Case(
        "N-MNIST CNN, T = 300",
        nmnist_net,
        nmnist,
        ("s", "m"),
        (25, 200),
        2000,
        (str(DATA / "networks/nir_cnn/cnn_sinabs.nir"),),
    ),
    "snntorch": Case(
        "snnTorch gesture network, T = 150",
        networks.NeuroBenchGesture,
        neurobench_gesture,
        ("s",),
        (4, 16),
        2000,
    ),
    "recurrent": Case(
        "Recurrent 700-256-20, T = 100", networks.recurrent_net, recurrent, ("s",), (64, 256, 1024), 20_000
    ),
    "sew": Case("SEW-ResNet-18, 224 px, T = 4", networks.SEWResNet18, sew_resnet, ("still",), (1, 4), 60),
    "spikformer": Case(
        "Spikformer-2-256, 32 px, T = 4 (torch executor)",
        spikformer_net,
        spikformer,
        ("still",),
        (1, 8, 32),
        200,
    ),
    "tiny": Case(
        "Spikformer-1-32, 32 px, T = 4 (torch executor)",
        tiny_spikformer_net,
        spikformer,
        ("still",),
        (8, 32, 128),
        2000,
    ),
}
