"""Runs a recording through the network in blocks. No output depends on an event at or after its own time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import signal

from spikewatt import limits
from spikewatt.counts import About, Counts
from spikewatt.data.sparse import Sparse
from spikewatt.data.streams import Stream
from spikewatt.engine.kernels.compiling import compiled
from spikewatt.engine.simulator import Simulator
from spikewatt.models import tde
from spikewatt.studies.egomotion.bursts import Reader
from spikewatt.studies.egomotion.readings import Camera, Quarters
from spikewatt.studies.egomotion.tracking import TICK_S, Tracker

ACTIVITY_TAU_S = 0.1  # of the paper's leaky integral, which it does not give
_TICK_US = round(TICK_S * 1e6)
_TICK, _BLOCK = _TICK_US // tde.STEP_US, 10  # steps in a tick, and ticks in a block


@dataclass(frozen=True)
class Estimate:
    seconds: np.ndarray  # on the recording's own clock
    yaw_rad_s: np.ndarray
    activity: np.ndarray  # the paper's A
    counts: Counts  # with a block for each sample
    kept: int  # events that passed the filter


def _ticks(stream: Stream) -> range:
    """The ticks of the recording's clock that its events fall in."""
    ticks = range(stream.first_us // _TICK_US, stream.last_us // _TICK_US + 1)
    limits.check(
        f"Seconds in {stream.name}",
        len(ticks) * TICK_S,
        limits.SECONDS,
        "Check the unit of its times, or cut it.",
    )
    return ticks


def inputs(stream: Stream) -> Iterator[Sparse]:
    """The filtered events, in blocks of steps."""
    ticks, pixels = _ticks(stream), math.prod(stream.sensor)
    edges, last = [*ticks[::_BLOCK], ticks.stop], np.zeros(pixels, np.uint8)
    for first, end, events in zip(
        edges, edges[1:], stream.before(x * _TICK_US for x in edges[1:]), strict=False
    ):
        cells = events.y.astype(np.int32) * np.int32(stream.sensor[0]) + events.x
        kept = np.flatnonzero(tde.onsets(cells, events.p, last))
        starts = np.searchsorted(events.t[kept], np.arange(first * _TICK, end * _TICK + 1) * tde.STEP_US)
        yield Sparse((1, pixels), starts, cells[kept], np.ones(len(kept), np.float32))


@compiled
def _net_spikes(starts: np.ndarray, cells: np.ndarray, direction: np.ndarray) -> np.ndarray:
    net = np.zeros(len(starts) - 1)
    for step in range(len(net)):
        total = 0
        for event in range(starts[step], starts[step + 1]):
            total += direction[cells[event]]
        net[step] = total
    return net


def estimate(
    stream: Stream, layout: tde.Layout, camera: Camera, done: Callable[[int], None] = lambda _: None
) -> Estimate:
    """`done` is told of each block."""
    simulator, reader, ticks = Simulator(layout.graph()), Reader(layout), _ticks(stream)
    quarters, tracker = Quarters(layout, camera, reader.latency_s), Tracker(camera.fx, not layout.full)
    counts = Counts(simulator.layers, blocks(stream))
    yaw, activity, level = np.zeros(len(ticks)), np.zeros(len(ticks)), np.zeros(1)
    leak, direction, kept = math.exp(-tde.STEP_US / 1e6 / ACTIVITY_TAU_S), layout.direction.astype(np.int8), 0
    advance = simulator.streaming()
    for block, given in enumerate(inputs(stream)):
        (spikes,), table = advance(given)
        own = range(block * _BLOCK, block * _BLOCK + len(given) // _TICK)
        bursts = reader.read(spikes, own.start * _TICK)
        parts = np.split(bursts, np.searchsorted(bursts["known"], np.array(own[1:]) * _TICK))
        for tick, part in zip(own, parts, strict=True):
            now = (tick + 1) * TICK_S
            yaw[tick] = tracker.rate(quarters.readings(part, now), quarters.net(part), now)
        steps, level = signal.lfilter(
            [1], [1, -leak], _net_spikes(spikes.starts, spikes.cells, direction), zi=level
        )
        activity[own], kept = steps[_TICK - 1 :: _TICK], kept + len(given.cells)
        counts.record(block, table, np.array([len(table)]), np.full(len(table), -1))
        done(1)
    counts.seconds, counts.about = counts.steps * tde.STEP_US / 1e6, About("tde", "events", input="spikes")
    ended = np.array(ticks[1:], np.int64) * _TICK_US / 1e6  # the last tick is not over when the events end
    return Estimate(ended, yaw[:-1], activity[:-1], counts, kept)


def blocks(stream: Stream) -> int:
    return -(-len(_ticks(stream)) // _BLOCK)
