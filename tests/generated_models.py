"""Seeded models that vary, each independently, how a network is written. `oracle` counts them in NumPy.

Weights and decays are powers of two apart, so that every spelling computes the very same floats.
"""

import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

THRESHOLD = 0.7  # on no grid, so that no membrane ties with it


class Heaviside(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return (x > 0).to(x)


def written_through_a_mask(v):
    spikes = torch.zeros_like(v)
    spikes[v > THRESHOLD] = 1.0
    return spikes


def straight_through(v):
    soft = torch.sigmoid(v)
    return ((v > THRESHOLD).float() - soft).detach().add(soft)


def swapped_data(v):
    soft = torch.sigmoid(v)
    soft.data = (v > THRESHOLD).float()
    return soft


# By what they emit: 0 or 1; −1, 0 or 1; or any whole number from 0 up.
SPELLINGS = {
    "binary": {
        "gt": lambda v: (v > THRESHOLD).float(),
        "ge of a difference": lambda v: (v - THRESHOLD).ge(0).to(v.dtype),
        "reversed": lambda v: (THRESHOLD - v < 0).type_as(v),
        "function": lambda v: Heaviside.apply(v - THRESHOLD),
        "heaviside": lambda v: torch.heaviside(v - THRESHOLD, torch.zeros(1)),
        "where": lambda v: torch.where(v > THRESHOLD, 1.0, 0.0),
        "where below": lambda v: torch.where(v < THRESHOLD, torch.zeros_like(v), torch.ones_like(v)),
        "mask": written_through_a_mask,
        "masked_fill": lambda v: torch.zeros_like(v).masked_fill(v > THRESHOLD, 1.0),
        "one minus": lambda v: 1 - (v <= THRESHOLD).float(),
        "inverted": lambda v: (~(v < THRESHOLD)).float(),
        "relu of sign": lambda v: (v - THRESHOLD).sign().relu(),
        "sign of relu": lambda v: torch.sign(F.relu(v - THRESHOLD)),
        "half sign": lambda v: (torch.sign(v - THRESHOLD) + 1) / 2,
        "clamped sign": lambda v: torch.sign(v - THRESHOLD).clamp(min=0),
        "ceil": lambda v: (v - THRESHOLD).ceil().clamp(0, 1),
        "floor": lambda v: torch.floor(torch.clamp(v / THRESHOLD, 0, 1)),
        "rounded sigmoid": lambda v: torch.sigmoid(1000 * (v - THRESHOLD)).round(),
        "bool": lambda v: F.relu(v - THRESHOLD).bool().float(),
        "straight through": straight_through,
        "plus nothing": lambda v: (v > THRESHOLD).float() + (v - v.detach()) * torch.sigmoid(v).detach(),
        "swapped data": swapped_data,
    },
    "signed": {
        "difference": lambda v: (v > THRESHOLD).float() - (v < -THRESHOLD).float(),
        "gated sign": lambda v: v.sign() * (v.abs() > THRESHOLD),
        "nested where": lambda v: torch.where(v > THRESHOLD, 1.0, torch.where(v < -THRESHOLD, -1.0, 0.0)),
        "truncated": lambda v: (v / THRESHOLD).trunc().clamp(-1, 1),
    },
    "multi": {
        "gated trunc": lambda v: (v > 0) * torch.div(v, THRESHOLD, rounding_mode="trunc"),
        "floor of relu": lambda v: torch.floor(F.relu(v) / THRESHOLD),
        "clamped floor": lambda v: (v // THRESHOLD).clamp(min=0),
        "cast": lambda v: (v.clamp(min=0) / THRESHOLD).long().float(),
    },
}


def true_spikes(emits, v):
    if emits == "multi":
        return np.floor(np.maximum(v, 0) / np.float32(THRESHOLD))
    return (v > THRESHOLD).astype("f") - (emits == "signed") * (v < -THRESHOLD).astype("f")


def zeroed_in_place(v, spikes):
    v = v.clone()
    v[spikes != 0] = 0
    return v


RESETS = {
    "subtract": lambda v, spikes: v - 0.75 * spikes,
    "multiply": lambda v, spikes: v * (1 - spikes.detach().abs().clamp(max=1)),
    "where": lambda v, spikes: torch.where(spikes != 0, 0.0, v),
    "in place": zeroed_in_place,
    "none": lambda v, spikes: v,
}
DYNAMICS = ("leaky", "no leak", "current", "adaptive", "fire first", "refractory", "recurrent")
STATES = ("zeros", "numbers", "first step differs", "stacked", "joined", "written")
LAYOUTS = ("time-first", "batch-first", "time-last", "step", "step with state", "static")
STRUCTURES = ("modules by layer", "modules by step", "forward by layer", "forward by step")
COLLECTORS = ("stack", "cat", "buffer")
READOUTS = ("neurons", "linear", "leaky", "summed first")


@dataclass(frozen=True)
class Design:
    seed: int
    emits: str
    spelling: str
    reset: str
    dynamics: str
    state: str
    layout: str
    structure: str
    collector: str
    readout: str
    shares_surrogate: bool
    steps: int
    inner_steps: int
    widths: tuple
    samples: int
    signed_input: bool
    fixed_batch: int

    @classmethod
    def drawn(cls, seed):
        rng = random.Random(seed)
        emits = rng.choice(["binary"] * 4 + ["signed", "multi"])
        steps = rng.choice([1, 2, 3, 4, 5, 8])
        layout = rng.choice(LAYOUTS)
        stepwise = layout.startswith("step")
        dynamics = rng.choice(DYNAMICS)
        reset = rng.choice([x for x in RESETS if x != "none" or emits != "multi"])
        state = rng.choice(STATES)
        readout = rng.choice([x for x in READOUTS if not (x == "summed first" and stepwise)])
        if layout == "static" and steps == 1:  # it cannot be run for longer, so only a reset shows state
            reset = "subtract" if reset == "none" else reset
            readout = "linear" if readout == "leaky" else readout
        return cls(
            seed,
            emits,
            rng.choice(list(SPELLINGS[emits])),
            reset,
            dynamics,
            state,
            layout,
            rng.choice([x for x in STRUCTURES if "step" in x or not stepwise]),
            rng.choice(COLLECTORS),
            readout,
            rng.random() < 0.3,
            steps,
            rng.choice([1, 1, 1, 1, 2]),
            tuple(rng.choice([max(steps, 2), 2, 3, 4, 6]) for _ in range(rng.choice([3, 4]))),
            rng.choice([1, 2, steps, 5]),
            rng.random() < 0.2,
            rng.choice([0] * 9 + [rng.choice([2, 3, 4])]),
        )

    def data(self):
        rng = np.random.default_rng(self.seed)
        if self.layout == "static":
            return rng.integers(1, 9, (self.samples, self.widths[0])).astype("f") / 4 - 0.125
        values = [-1, 0, 1, 1] if self.signed_input else [0, 1]
        return rng.choice(values, (self.samples, self.steps, self.widths[0])).astype("f")

    def weights(self):
        """For each layer: its weights, its bias, and its feedback."""
        rng = np.random.default_rng([self.seed, 1])
        shapes = list(zip(self.widths[1:], self.widths, strict=False))
        return [
            (
                rng.integers(-3, 8, shape).astype("f") / 8,
                rng.integers(-1, 8, shape[0]).astype("f") / 8,
                rng.integers(-3, 4, (shape[0], shape[0])).astype("f") / 8,
            )
            for shape in shapes
        ]

    @property
    def spiking_layers(self):
        return len(self.widths) - 1 - (self.readout != "neurons")


class Surrogate(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, v):
        return self.function(v)


def first_state(design, drive):
    """The membrane, a second variable and the last spikes, as the design keeps them."""
    blank = (
        torch.zeros(design.fixed_batch, drive.shape[-1]) if design.fixed_batch else torch.zeros_like(drive)
    )
    if design.state in ("stacked", "written"):
        return torch.stack([blank] * 3)
    if design.state == "joined":
        return torch.cat([blank] * 3, dim=-1)
    if design.state == "zeros" or design.dynamics in ("fire first", "recurrent"):
        return blank, blank, blank
    return None if design.state == "first step differs" else (0.0, 0.0, 0.0)


def update(design, fire, feedback, state, drive):
    """One step of a layer of neurons. Returns its spikes and its next state."""
    first = state is None
    v, other, last = (0.0, 0.0, 0.0) if first else state.chunk(3, -1) if design.state == "joined" else state
    reset, decay = RESETS[design.reset], 1 if design.dynamics == "no leak" else 0.5
    if design.dynamics == "recurrent":
        drive = drive + feedback(last)
    if design.dynamics == "fire first":
        spikes = fire(v)
        v, other = decay * reset(v, spikes) + other, 0.5 * other + drive
    else:
        if design.dynamics == "current":
            drive = other = drive if first else 0.5 * other + drive
        if design.dynamics == "refractory" and not first:
            drive = drive * (other <= 0)
        v = drive if first else decay * v + drive
        spikes = fire(v - other if design.dynamics == "adaptive" and not first else v)
        v = reset(v, spikes)
        if design.dynamics == "adaptive":
            other = 0.5 * other + 0.25 * spikes
        if design.dynamics == "refractory":
            other = torch.where(spikes != 0, 1.0, other - torch.ones_like(v))
    if design.state == "written":
        state[0], state[1], state[2] = v.clone(), other.clone(), spikes
        return spikes, state
    if design.state in ("stacked", "joined"):
        return spikes, torch.stack([v, other, spikes]) if design.state == "stacked" else torch.cat(
            [v, other, spikes], -1
        )
    return spikes, (v, other, spikes)


def collected(design, parts, axis):
    if design.collector == "stack":
        return torch.stack(parts, axis)
    if design.collector == "cat":
        return torch.cat([part.unsqueeze(axis) for part in parts], axis)
    shape = list(parts[-1].unsqueeze(axis).shape)
    shape[axis] = len(parts)
    buffer = torch.zeros(shape)
    for step, part in enumerate(parts):
        buffer[(slice(None),) * (axis % len(shape)) + (step,)] = part
    return buffer


def over_steps(design, fire, feedback, drives, axis):
    state, spikes = first_state(design, drives.select(axis, 0)), []
    for step in range(drives.shape[axis]):
        for _ in range(design.inner_steps):
            fired, state = update(design, fire, feedback, state, drives.select(axis, step))
            spikes.append(fired)
    return collected(design, spikes, axis)


class Neurons(nn.Module):
    """It takes a whole sequence along `axis`, or else one step and its state."""

    def __init__(self, design, fire, feedback):
        super().__init__()
        self.design, self.fire, self.feedback = design, fire, feedback

    def forward(self, drive, axis=None, state=None, design=None):
        if axis is not None:
            return over_steps(design, self.fire, self.feedback, drive, axis)
        return update(self.design, self.fire, self.feedback, state, drive)


def linear(weight, bias=None):
    layer = nn.Linear(weight.shape[1], len(weight), bias=bias is not None)
    layer.weight.data = torch.tensor(weight)
    if bias is not None:
        layer.bias.data = torch.tensor(bias)
    return layer


class Generated(nn.Module):
    def __init__(self, design):
        super().__init__()
        self.design, self.kept = design, None
        weights = design.weights()
        self.layers = nn.ModuleList(linear(weight, bias) for weight, bias, _ in weights)
        spelling = SPELLINGS[design.emits][design.spelling]
        fire = Surrogate(spelling) if design.shares_surrogate else spelling
        recurrent = design.dynamics == "recurrent"
        feedbacks = [linear(x) if recurrent else None for *_, x in weights[: design.spiking_layers]]
        if design.structure.startswith("modules"):
            self.neurons = nn.ModuleList(Neurons(design, fire, feedback) for feedback in feedbacks)
        else:
            self.fire, self.feedbacks = fire, nn.ModuleList(feedbacks)

    def one_step(self, x, states):
        """All layers, for as many inner steps as the design has. `states` is changed in place."""
        design, outputs = self.design, []
        first_drive = self.layers[0](x)
        for _ in range(design.inner_steps):
            for at in range(design.spiking_layers):
                drive = self.layers[at](x) if at else first_drive
                state = states[at] if at in states else first_state(design, drive)
                if design.structure.startswith("modules"):
                    x, states[at] = self.neurons[at](drive, state=state)
                else:
                    x, states[at] = update(design, self.fire, self.feedbacks[at], state, drive)
            if design.readout == "leaky":
                x = states["readout"] = 0.5 * states.get("readout", 0) + self.layers[-1](x)
            outputs.append(self.layers[-1](x) if design.readout == "linear" else x)
        return outputs

    def by_layer(self, x, axis):
        design = self.design

        def weighted(at, x):
            return self.layers[at](x.transpose(1, 2)).transpose(1, 2) if axis == -1 else self.layers[at](x)

        for at in range(design.spiking_layers):
            own = design if at == 0 else Design(**vars(design) | {"inner_steps": 1})
            if design.structure.startswith("modules"):
                x = self.neurons[at](weighted(at, x), axis, design=own)
            else:
                x = over_steps(own, self.fire, self.feedbacks[at], weighted(at, x), axis)
        if design.readout == "leaky":
            v, outputs = 0, []
            for drive in weighted(-1, x).unbind(axis):
                v = 0.5 * v + drive
                outputs.append(v)
            return collected(design, outputs, axis)
        return weighted(-1, x) if design.readout == "linear" else x

    def forward(self, x):
        design = self.design
        if design.fixed_batch and design.seed % 2:
            assert x.shape[design.layout == "time-first"] == design.fixed_batch, "another batch size"
        if design.layout == "step":
            self.kept = self.kept or {}
            return sum(self.one_step(x, self.kept))
        axis = {"batch-first": 1, "time-last": -1}.get(design.layout, 0)
        if design.layout == "static":
            x = x.unsqueeze(0).repeat(design.steps, 1, 1)
        if design.structure.endswith("by layer"):
            out = self.by_layer(x, axis)
        else:
            states = {}
            out = collected(design, [y for step in x.unbind(axis) for y in self.one_step(step, states)], axis)
        return self.layers[-1](out.sum(axis)) if design.readout == "summed first" else out


class GeneratedWithState(Generated):
    def forward(self, x, state=None):
        state = dict(state or {})
        return sum(self.one_step(x, state)), state


def model(design):
    net = (GeneratedWithState if design.layout == "step with state" else Generated)(design)
    net.batch_size = design.fixed_batch
    return net


def _fired(design, layer_weights, drives, totals):
    """The spikes of one layer of neurons on one sample, by the plainest loop."""
    feedback = layer_weights[2]
    v = other = spikes = np.zeros(len(feedback), "f")
    decay, fired = np.float32(1 if design.dynamics == "no leak" else 0.5), []

    def reset(v):
        return {"subtract": v - 0.75 * spikes, "none": v}.get(design.reset, v * (spikes == 0))

    for drive in drives:
        if design.dynamics == "recurrent":
            drive = drive + _weighted(feedback, 0, [spikes], totals)[0]
        if design.dynamics == "fire first":
            spikes = true_spikes(design.emits, v)
            v, other = decay * reset(v) + other, 0.5 * other + drive
        else:
            if design.dynamics == "current":
                drive = other = 0.5 * other + drive
            v = decay * v + drive * (other <= 0 if design.dynamics == "refractory" else 1)
            spikes = true_spikes(design.emits, v - other * (design.dynamics == "adaptive"))
            v = reset(v)
            if design.dynamics == "adaptive":
                other = 0.5 * other + 0.25 * spikes
            if design.dynamics == "refractory":
                other = np.where(spikes != 0, 1, other - 1).astype("f")
        fired.append(spikes)
        totals["neuron_updates"] += len(spikes)
        totals["spikes"] += int(np.abs(spikes).sum())
    return fired


def _weighted(weight, bias, inputs, totals, spiking=True, arrivals=None):
    for x in inputs:
        sizes = (np.abs(x) if arrivals is None else arrivals) if spiking else x != 0
        totals["synops_ac" if spiking else "synops_mac"] += int(((weight != 0) * sizes).sum())
        totals["dense_macs"] += weight.size
    return [weight @ x + bias for x in inputs]


def oracle(design):
    """The totals over all samples, the steps of one, and each sample's scores."""
    totals, weights, scores = Counter(), design.weights(), []
    for sample in design.data():
        still = design.layout == "static"
        x = [sample] * design.steps if still else list(sample)
        drives = _weighted(*weights[0][:2], x, totals, spiking=not still)
        drives = [drive for drive in drives for _ in range(design.inner_steps)]
        for at in range(design.spiking_layers):
            drives = _weighted(*weights[at][:2], x, totals) if at else drives
            x = _fired(design, weights[at], drives, totals)
        if design.readout == "summed first":
            x = _weighted(*weights[-1][:2], [sum(x)], totals, arrivals=np.abs(x).sum(0))
        elif design.readout != "neurons":
            x = _weighted(*weights[-1][:2], x, totals)
        if design.readout == "leaky":
            totals["neuron_updates"] += len(x) * len(x[0])
            x = [sum(0.5 ** (now - then) * x[then] for then in range(now + 1)) for now in range(len(x))]
        scores.append(sum(x))
    return totals, design.steps * design.inner_steps, np.array(scores)


def verdict(seed):
    """ "right", or what was refused or wrong."""
    import spikewatt

    design = Design.drawn(seed)
    totals, steps, scores = oracle(design)
    try:
        result = spikewatt.profile(model(design), design.data(), threads=1)
    except spikewatt.UserError as refusal:
        return f"refused: {refusal}"
    report = result.models[0]
    keys = ("dense_macs", "synops_ac", "synops_mac", "neuron_updates", "spikes")
    ours = {key: sum(row[key] for row in report["layers"]) for key in keys}
    ours |= {"steps": report["steps"], "classes": result.counts[0].predictions.tolist()}
    ours["neuron rows"] = sum(not row["reads"] for row in report["layers"])
    theirs = {key: totals[key] for key in keys} | {"steps": steps, "classes": scores.argmax(1).tolist()}
    theirs["neuron rows"] = design.spiking_layers + (design.readout == "leaky")
    faults = [f"{key} {ours[key]} for {theirs[key]}" for key in theirs if ours[key] != theirs[key]]
    return f"wrong: {', '.join(faults)}; {report['notes'][-1]}" if faults else "right"
