"""A network as a neuromorphic chip holds it: populations of neurons, each with the synapses that feed it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from spikewatt.counts import DATA, Layer, Stage
from spikewatt.hwconfigs.schema import Kinds
from spikewatt.profilers.tariff import Amount, Fit, times

POOLS = ("max-pool", "sum-pool")


@dataclass(eq=False)
class Population:
    layer: Layer  # the row that it is billed to
    size: int
    shape: tuple[int, ...]
    spikes: Amount  # that it sends
    feeds: list[Layer] = field(default_factory=list)
    pool: Stage | None = None  # a max-pool is a window sum and a neuron
    pooled: Amount = field(default_factory=list)  # events into its windows
    graded: bool = False  # those are numbers

    @property
    def stored_feeds(self) -> list[Layer]:
        """Weights that feed it several times over are stored once."""
        return list({feed.row: feed for feed in self.feeds}.values())

    def updates(self, weight: float = 1.0) -> Amount:
        """How often its neurons are updated. Those of a layer of weights are, whenever that runs."""
        layers = self.feeds if self.layer.reads and not self.pool else [self.layer]
        return [((layer.name, "runs"), self.size * weight) for layer in layers]


def arriving(layer: Layer, graded: bool) -> Amount:
    return [((layer.name, "events" if graded else "units"), 1)]


def readers_of(layers: Sequence[Layer]) -> dict[str, list[Layer]]:
    """The layers that each one feeds, in their order."""
    readers = defaultdict(list)
    for layer in layers:
        for name in layer.after:
            readers[name].append(layer)
    return readers


def _pools(layer: Layer, rows: dict[str, Layer]) -> list[Population]:
    """What enters a pool of numbers is not counted. It is taken as full windows, the most it can be."""
    found = []
    senders = [rows[name] for name in layer.after if name in rows and not rows[name].reads]
    for stage in (stage for stage in layer.through if stage.kind == "max-pool"):
        spiking, window = layer.reads == "spikes", math.prod(stage.window)
        sent = arriving(layer, not spiking) if layer.reads else [((layer.name, "runs"), float(stage.outputs))]
        pooled = times(sent, window)
        if spiking and senders:
            share = stage.outputs * window / sum(sender.outputs for sender in senders)
            pooled = [((sender.name, "spikes"), share) for sender in senders]
        found.append(Population(layer, stage.outputs, (stage.outputs,), sent, [], stage, pooled, not spiking))
    return found


def populations(layers: Sequence[Layer]) -> list[Population]:
    rows, found, pools = {layer.name: layer for layer in layers}, [], set()
    homes: dict[str, Population] = {}
    for layer in layers:
        for pool in _pools(layer, rows):
            if (key := (pool.pool, layer.after)) not in pools:  # layers may share one
                pools.add(key)
                found.append(pool)
        if not layer.reads:
            found.append(Population(layer, layer.outputs, layer.shape, [((layer.name, "spikes"), 1)]))
            if all(stage.kind == "sum-pool" for stage in layer.through):
                feeds = [rows[name] for name in layer.after if name in rows and rows[name].reads]
                found[-1].feeds = [
                    feed for feed in feeds if homes.setdefault(feed.name, found[-1]) is found[-1]
                ]
    return [*found, *_without_neurons([x for x in layers if x.reads and x.name not in homes], layers)]


def _without_neurons(homeless: Sequence[Layer], layers: Sequence[Layer]) -> list[Population]:
    """A readout or a ReLU layer needs neurons of its own: one set, in however many places it runs."""
    placed: dict[tuple[str, int], Population] = {}
    readers = readers_of(layers)
    for layer in homeless:
        reader = next((x for x in readers[layer.name] if x.reads), None)
        sent = times(arriving(reader, True), layer.outputs / reader.inputs) if reader else []
        group = placed.setdefault(
            (layer.row, layer.outputs), Population(layer, layer.outputs, layer.shape, [])
        )
        group.spikes = [*group.spikes, *sent]
        group.feeds.append(layer)
    return list(placed.values())


def check_kinds(fit: Fit, kinds: Kinds, layers: Sequence[Layer], graded: bool, fractional: set[str]) -> None:
    """`fractional` names the layers that were given anything but whole numbers of events."""
    for layer in layers:
        name, stages = layer.row, [stage.kind for stage in layer.through]
        if layer.kind == "matmul":
            fit.refuse(name, "multiplies two activations, and the chip's weights are fixed")
        elif layer.reads and layer.kind not in kinds.layer_kinds:
            fit.refuse(name, f"is a {layer.kind} layer, which the chip lacks")
        elif not layer.reads and kinds.neuron_kinds is not None and layer.kind not in kinds.neuron_kinds:
            fit.refuse(name, f"has {layer.kind} neurons, and the chip has {', '.join(kinds.neuron_kinds)}")
        elif lacking := [kind for kind in stages if kind not in (*kinds.layer_kinds, "relu")]:
            fit.refuse(name, f"reads through {lacking[0]}, which the chip lacks")
        elif graded:
            continue
        elif layer.reads == "analog" and layer.source != DATA:
            fit.refuse(name, "reads numbers, and the chip sends only binary spikes")
        elif layer.name in fractional:
            fit.refuse(name, "reads data that is no count of events, and the chip sends only binary spikes")
        elif not layer.reads and {"max-pool", "relu"} & set(stages):
            fit.refuse(name, f"reads numbers through {stages[-1]}, and the chip sends only binary spikes")
    fit.need_bits(layers, kinds.weight_bits)
