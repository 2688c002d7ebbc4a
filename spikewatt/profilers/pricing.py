"""Counts and a profile → energy and latency, for each sample and over the steps."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from spikewatt.counts import Counts, stretches
from spikewatt.errors import UserError
from spikewatt.hwconfigs import schema
from spikewatt.profilers import analytical, cores, dense, layer_cores
from spikewatt.profilers.tariff import Amount, Fit, Tariff, vector

BOUNDS = (0, -1, 1)
_BLOCK_VALUES, _BLOCK_LOADS = 2**17, 64


@dataclass(frozen=True)
class ChipOptions:
    cores: int | None = None
    batch: int | None = None
    real_time: bool = False
    duration_ms: float | None = None

    def __post_init__(self) -> None:
        for name in ("cores", "batch", "duration_ms"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UserError(f"--{name.replace('_', '-')} is {value}. Give a number above 0.")


def mean(counts: Counts, amount: Amount) -> float:
    """Per sample."""
    total = math.fsum(weight * int(counts.per_sample(*column).sum()) for column, weight in amount)
    return total / max(len(counts), 1)


def _units(tariff: Tariff, profile: schema.Units, units: int) -> None:
    tariff.static_w, tariff.real_time = tariff.use(profile.power.unit) * units, True


def _model(
    profile: schema.Profile, counts: Counts, options: ChipOptions
) -> tuple[Fit, Callable[[Tariff], None] | None]:
    layers = list(counts.layers.values())
    fractional = {name for name in counts.layers if counts.per_sample(name, "fractions").any()}
    if not layers:
        return Fit(), None
    match profile:
        case schema.Arithmetic():
            return Fit(), partial(analytical.arithmetic, profile=profile, layers=layers)
        case schema.Lemaire():
            return Fit(), partial(analytical.lemaire, profile=profile, layers=layers)
        case schema.Dense():
            batch = options.batch or profile.limits.batch
            return dense.fit(profile, layers, batch), partial(
                dense.price, profile=profile, layers=layers, batch=batch
            )
        case schema.Cores():
            chip = cores.Chip(profile, layers, fractional, options.cores, partial(mean, counts))
            return chip.fit, chip.price if profile.energy else None
        case schema.LayerCores():
            return layer_cores.fit(profile.limits, layers, fractional), None
        case schema.Units():
            fit = Fit(True)
            units = [layer for layer in layers if layer.kind == profile.kind]
            own = {name for layer in units for name in (layer.name, *layer.after)}  # with their inputs
            if others := [layer for layer in layers if layer.name not in own]:
                fit.refuse(
                    others[0].row, f"is a {others[0].kind} layer, and the chip has only {profile.kind} units"
                )
            return fit, partial(_units, profile=profile, units=sum(layer.outputs for layer in units))


class Bill:
    """One model on one profile. Its arrays have a column for each of BOUNDS."""

    def __init__(self, profile: schema.Profile, counts: Counts, options: ChipOptions) -> None:
        self.profile, self.counts, self.options = profile, counts, options
        self.fit, price = _model(profile, counts, options)
        self.tariffs = [Tariff(bound) for bound in BOUNDS] if price and self.fit.fits is not False else []
        for tariff in self.tariffs if price else ():
            price(tariff)  # type: ignore[misc]
        self.timed = bool(self.tariffs and self.tariffs[0].loads)
        self.latency = np.zeros((len(counts), len(BOUNDS)))
        self.step_latency = np.zeros(counts.steps.max(initial=0))  # summed over samples

    @cached_property
    def rates(self) -> np.ndarray:
        """Dynamic joules for each count."""
        amounts = ([term for *_, amount in tariff.charges for term in amount] for tariff in self.tariffs)
        return np.stack([vector(amount, self.counts.columns) for amount in amounts], axis=1)

    @cached_property
    def _loads(self) -> list[tuple[list[int], np.ndarray]]:
        """Blocks of loads: the columns that each reads, and its seconds as [bounds × loads, those columns].

        One matrix for all would grow with the square of the network's depth.
        """
        blocks = []
        for first in range(0, len(self.tariffs[0].loads or ()), _BLOCK_LOADS):
            loads = [x for tariff in self.tariffs for x in (tariff.loads or [])[first : first + _BLOCK_LOADS]]
            used = dict.fromkeys(column for load in loads for column, _ in load)
            places = {column: place for place, column in enumerate(used)}
            seconds = np.array([vector(load, places) for load in loads])
            blocks.append(([self.counts.columns[column] for column in used], seconds))
        return blocks

    def step_seconds(self, table: np.ndarray) -> np.ndarray:
        """[bounds, steps], for a table of [steps, columns]."""
        busiest = np.zeros((len(BOUNDS), len(table)))
        for columns, seconds in self._loads:
            loads = (seconds @ table.T[columns]).reshape(len(BOUNDS), -1, len(table))
            busiest = np.maximum(busiest, loads.max(axis=1))
        return np.stack(
            [np.maximum(own + x.barrier_s, x.tick_s) for own, x in zip(busiest, self.tariffs, strict=True)]
        )

    @cached_property
    def durations(self) -> np.ndarray:
        """For how long each sample holds the chip at least."""
        tariff, given = self.tariffs[0], self.options.duration_ms
        if not (self.options.real_time or given or tariff.real_time):
            return np.zeros(len(self.counts))
        if not given and not self.counts.seconds.all():
            raise UserError(
                "Real time needs each sample's length, which frames do not hold. Give --duration-ms."
            )
        return np.full(len(self.counts), given / 1000) if given else self.counts.seconds

    def static(self, latency: np.ndarray, durations: np.ndarray) -> np.ndarray | None:
        if self.tariffs[0].static_w is None or not (self.timed or durations.all()):
            return None
        return np.maximum(latency, durations[:, None]) * [(x.static_w or 0) / x.batch for x in self.tariffs]

    def joules(self) -> np.ndarray:
        """[samples, bounds], once `walk` has found the latency."""
        static = self.static(self.latency, self.durations)
        return self.counts.totals @ self.rates + (0 if static is None else static)


@dataclass(frozen=True)
class Course:
    """Sums over the samples, for each step."""

    table: np.ndarray  # [steps, columns]
    right: np.ndarray | None  # samples that would be right if all stopped after that step


def _blocks(counts: Counts) -> Iterator[range]:
    ends = np.cumsum(counts.steps) * len(counts.columns) // _BLOCK_VALUES
    return itertools.starmap(range, stretches(np.diff(ends)))


def walk(counts: Counts, bills: Sequence[Bill]) -> Course:
    """One pass over every step of every sample, which also fills in each bill's latency."""
    longest = counts.steps.max()
    table, right, answered = np.zeros((longest, len(counts.columns) + 1)), np.zeros(longest, np.int64), True
    for block in _blocks(counts):
        steps = counts.steps[block.start : block.stop]
        rows, firsts = (
            counts.tables(block.start, block.stop),
            np.cumsum(steps) - steps,
        )
        step = np.arange(len(rows)) - np.repeat(firsts, steps)
        for start, stop in stretches(np.diff(steps)):
            alike = rows[firsts[start] :][: (stop - start) * steps[start]]  # samples of one length
            table[: steps[start]] += alike.reshape(stop - start, steps[start], -1).sum(axis=0)
        hits = rows[:, -1] - 1 == np.repeat(counts.labels[block.start : block.stop], steps)
        right, answered = (
            right + np.bincount(step[hits], minlength=longest),
            answered and bool(rows[:, -1].all()),
        )
        for bill in bills:
            if bill.timed:
                seconds = bill.step_seconds(rows[:, :-1])
                bill.latency[block.start : block.stop] = np.add.reduceat(seconds, firsts, axis=1).T
                bill.step_latency += np.bincount(step, seconds[0], longest)
    ended = np.bincount(counts.steps[counts.predictions == counts.labels], minlength=longest + 1).cumsum()[
        :-1
    ]
    return Course(table[:, :-1], right + ended if answered and counts.accuracy is not None else None)
