"""Digital neuromorphic chips: cores that work through a step's events, and then wait for each other."""

from collections.abc import Callable, Sequence

from spikewatt.counts import DATA, Layer
from spikewatt.hwconfigs.schema import Cores
from spikewatt.profilers import accounting, mapping
from spikewatt.profilers.populations import Population, arriving, check_kinds, populations
from spikewatt.profilers.tariff import Amount, Fit, Tariff, times


class Chip:
    def __init__(
        self,
        profile: Cores,
        layers: Sequence[Layer],
        fractional: set[str],
        cores: int | None,
        mean: Callable[[Amount], float],
    ) -> None:
        """`mean` gives an amount's mean over the samples."""
        self.profile, self.groups, self.fit = profile, populations(layers), Fit(True)
        self.graded = bool(profile.energy and profile.energy.graded_synop)
        self._counters = {DATA} | {layer.name for layer in layers if "multi-spike" in layer.traits}
        check_kinds(self.fit, profile.limits, layers, self.graded, fractional)
        self.cuts = mapping.place(
            self.fit,
            profile.limits,
            self.groups,
            layers,
            cores,
            lambda group: mean(self._seconds(Tariff(0), group)),
        )

    def _sends_graded(self, layer: Layer) -> bool:
        """A count travels as one event where the chip can send it. Spikes that meet on the way do not."""
        direct = len(layer.after) == 1 and layer.after[0] in self._counters and not layer.through
        return self.graded and (layer.reads == "analog" or direct)

    def _operations(self, layer: Layer) -> Amount:
        view = "graded_ops" if self._sends_graded(layer) else "unit_ops"
        return [((layer.name, view + "_all" * (not self.profile.limits.skips_zero_weights)), 1)]

    def _seconds(self, tariff: Tariff, group: Population) -> Amount:
        """A population's work, as if on one core."""
        time = self.profile.time
        synops = [term for feed in group.feeds for term in self._operations(feed)] + group.pooled
        updates = group.updates(tariff.use(time.neuron_update))
        return times(synops, tariff.use(time.synop)) + updates + times(group.spikes, tariff.use(time.spike))

    def price(self, tariff: Tariff) -> None:
        energy, time, use = self.profile.energy, self.profile.time, tariff.use
        assert energy is not None
        for group, cut in zip(self.groups, self.cuts, strict=True):
            work = [(group.layer, group.pooled, group.graded, group.pooled)] if group.pool else []
            for feed, copies in zip(group.feeds, cut.copies, strict=True):
                graded = self._sends_graded(feed)
                work.append((feed, self._operations(feed), graded, times(arriving(feed, graded), copies)))
            for layer, synops, graded, messages in work:
                tariff.charge(
                    "synapses", layer.name, synops, use(energy.graded_synop if graded else energy.synop)
                )
                tariff.charge("memory", layer.name, synops, use(energy.memory))
                tariff.charge("traffic", layer.name, messages, use(energy.message))
                tariff.billed += times(synops, accounting.price(layer))
            name = group.layer.name
            tariff.charge("neurons", name, group.updates(), use(energy.neuron_update))
            tariff.charge("neurons", name, group.spikes, use(energy.spike))
        if time.synop or time.tick:
            loads = [
                times(self._seconds(tariff, x), cut.share)
                for x, cut in zip(self.groups, self.cuts, strict=True)
            ]
            tariff.loads = (
                loads if self.profile.limits.cores > 1 else [[term for load in loads for term in load]]
            )
            tariff.barrier_s, tariff.tick_s = use(time.barrier), use(time.tick)
        if self.profile.power.static:
            tariff.static_w = (use(self.profile.power.static) + use(energy.cycle) * use(time.clock)) * (
                self.fit.chips or 1
            )
