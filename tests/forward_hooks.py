"""Counts a model layer by layer with forward hooks, which share no code with the product."""

import copy
from collections import Counter, defaultdict

import torch
from torch import nn

import spikewatt

WEIGHTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def with_statistics(net, run):
    """Give batch norm the statistics of a few passes, and a bias that makes neurons fire."""
    for part in net.modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            part.momentum = None
            if part.affine:
                nn.init.ones_(part.weight)
                nn.init.constant_(part.bias, 0.5)
    trained = copy.deepcopy(net).train()
    with torch.no_grad():
        run(trained)
    statistics = {key: x for key, x in trained.state_dict().items() if ".running_" in key}
    net.load_state_dict(statistics, strict=False)
    return net.eval()


def _operations(layer, x):
    """Each input other than 0, times the weights other than 0 that it meets."""
    inputs, weights = (x != 0).double(), (layer.weight != 0).double()
    if isinstance(layer, nn.Linear):
        return int(nn.functional.linear(inputs, weights).sum())
    items = inputs.reshape(-1, *x.shape[1 - weights.ndim :])
    return int(layer._conv_forward(items, weights, None).sum())


def hooked(net, run, neurons, spikes_of=lambda layer, out: out):
    """Each module's figures while `run` drives a copy of the net."""
    net, figures = copy.deepcopy(net).eval(), defaultdict(Counter)

    def count(name, layer, inputs, out):
        if isinstance(layer, neurons):
            spikes = spikes_of(layer, out[0] if isinstance(out, tuple) else out)
            figures[name].update(spikes=int(spikes.abs().round().sum()), neuron_updates=spikes.numel())
        else:
            dense = out.numel() * layer.weight[0].numel()
            figures[name].update(dense_macs=dense, graded_ops=_operations(layer, inputs[0]))

    for name, part in net.named_modules():
        if isinstance(part, (*WEIGHTS, *neurons)):
            part.register_forward_hook(lambda *call, name=name: count(name, *call))
    with torch.no_grad():
        run(net)
    return figures


def compared(net, data, run, neurons=(), spikes_of=lambda layer, out: out, **options):
    """Our report, once each hooked module has a row with the same figures. `run(net, sample)` runs one."""
    expected = defaultdict(Counter)
    for sample in torch.as_tensor(data):
        for name, figures in hooked(net, lambda own, x=sample: run(own, x), neurons, spikes_of).items():
            expected[name].update(figures)
    report = spikewatt.profile(net, data, threads=1, **options).models[0]
    rows = {row["name"]: row for row in report["layers"]}
    ours = {name: {key: rows[name][key] for key in expected[name]} for name in expected if name in rows}
    for name, figures in expected.items():
        assert ours.get(name) == dict(figures), f"{name}: {ours.get(name)} for {figures}, among {list(rows)}"
    return report


def reading_numbers(report):
    return [row["name"] for row in report["layers"] if row["reads"] == "analog"]
