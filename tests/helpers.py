"""Small networks, and a count that shares no code with the product."""

import subprocess
import sys
from collections import Counter

import numpy as np
import torch
from torch import nn

import spikewatt
from spikewatt.counts import SYNAPSE_FIELDS
from spikewatt.profilers.report import FIGURES


def on_grid(net, scale=1.0, step=1 / 16):
    """Random weights on a power-of-two grid, so that every order of summing gives the same float."""
    with torch.no_grad():
        for name, x in net.named_parameters():
            if x.ndim > 1 or name.endswith("bias"):
                spread = scale * 2 / x[0].numel() ** 0.5 if x.ndim > 1 else 0.2
                x.copy_(((torch.randn_like(x) + 0.25) * spread / step).round() * step)
    return net


def filled(net, value=0.5):
    with torch.no_grad():
        for x in net.parameters():
            x.fill_(value)
    return net


def linear(weights, bias=None):
    weights = torch.tensor(weights, dtype=torch.float32)
    layer = nn.Linear(weights.shape[1], len(weights), bias=bias is not None)
    layer.weight.data = weights
    return layer if bias is None else (layer.bias.data.fill_(bias), layer)[1]


def half(inputs, outputs):
    return filled(nn.Linear(inputs, outputs, bias=False))


def spikes(*shape, rate=0.3, seed=0):
    return (np.random.default_rng(seed).random(shape) < rate).astype(np.float32)


class Net(nn.Module):
    """A module from a function of (self, x) and its parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def rows(result):
    return {layer["name"]: layer for layer in result.models[0]["layers"]}


def total(result, key):
    return sum(layer[key] for layer in result.models[0]["layers"])


def on_torch(net, data, **options):
    """For what the graph cannot express."""
    result = spikewatt.profile(net, data, **options)
    assert result.models[0]["executor"] == "torch" and result.models[0]["executor_reason"]
    return result


def on_both(net, data, **options):
    """The simulator's result, once the torch executor has agreed with it, step by step."""
    events, observed = (
        spikewatt.profile(net, data, executor=name, **options) for name in ("events", "torch")
    )
    ours, theirs = rows(events), rows(observed)
    assert ours.keys() == theirs.keys()
    for name in ours:
        keys = ("kind", "reads", "density", *FIGURES, *SYNAPSE_FIELDS)
        assert {key: ours[name][key] for key in keys} == {key: theirs[name][key] for key in keys}, name
    first, second = events.counts[0], observed.counts[0]
    assert first.predictions.tolist() == second.predictions.tolist()
    if first.columns.keys() == second.columns.keys():
        for column in first.columns:
            assert first.per_step(*column, 0).tolist() == second.per_step(*column, 0).tolist(), column
    assert events.models[0]["accounting_j"] == observed.models[0]["accounting_j"]
    return events


def hooked_count(net, run, neurons=()):
    """Graded operations of each weight module, and spikes of each neuron, while `run()` drives the net."""
    found, hooks = Counter(), []

    def weights(name, layer, x):
        masks = (x != 0).double(), (layer.weight != 0).double()
        if isinstance(layer, nn.Linear):
            found[name] += int(nn.functional.linear(*masks).sum())
        else:
            found[name] += int(
                layer._conv_forward(
                    masks[0].reshape(-1, *x.shape[1 - layer.weight.ndim :]), masks[1], None
                ).sum()
            )

    def fired(name, out):
        found[name] += int((out[0] if isinstance(out, tuple) else out).sum())

    for name, part in net.named_modules():
        if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d):
            hooks.append(
                part.register_forward_hook(lambda layer, x, _, name=name: weights(name, layer, x[0]))
            )
        elif isinstance(part, neurons):
            hooks.append(part.register_forward_hook(lambda _, __, out, name=name: fired(name, out)))
    with torch.no_grad():
        net.eval()
        run()
    for hook in hooks:
        hook.remove()
    return dict(found)


def graded(result):
    return {name: row["graded_ops"] if row["reads"] else row["spikes"] for name, row in rows(result).items()}


def run_listing_imports(*arguments):
    """Runs `spikewatt ...` in a new process, whose stderr names every module that it imports."""
    command = [sys.executable, "-X", "importtime", "-m", "spikewatt", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


TINY_BANK = [
    word
    for setting in [
        "excitatory=64",
        "inhibitory=16",
        "t_ms=90",
        "images=400",
        "epochs=6",
        "batch=72",
        "input_weight=9",
        "learning_rate=0.02",
    ]
    for word in ("--set", setting)
]


def bars(folder):
    """Images of one bar out of four, with speckle."""
    y, path = np.arange(400) % 4, folder / "bars.npz"
    x = np.eye(4).repeat(3, 1)[y, None] + spikes(400, 12, 12, rate=0.05)
    np.savez(path, x=x.clip(0, 1), y=y)
    return path
