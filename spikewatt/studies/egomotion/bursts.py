"""From the encoders' spikes back to delays. A burst's count and length are looked up among one unit's own."""

from functools import cache
from typing import Any

import numpy as np

from spikewatt.data.sparse import Sparse
from spikewatt.engine.kernels.compiling import compiled
from spikewatt.engine.simulator import Simulator
from spikewatt.models.tde import STEP_US, Layout, Unit

STEP_S, _LONGEST_DELAY, _LONGEST_BURST = STEP_US / 1e6, 5000, 200  # the last two in steps
BURST = np.dtype(
    [
        ("known", "i8"),  # the step in which it was read
        ("unit", "i4"),
        ("delay", "f4"),  # s
        (
            "upstream_delay",
            "f4",
        ),  # the last delay of the unit one pixel earlier; infinite with no such unit
        ("upstream_age", "f4"),  # s between the two bursts
    ]
)
_UNIT = np.dtype([("first", "i4"), ("count", "i2"), ("length", "i2"), ("read", "i4"), ("delay", "f4")])


@cache
def code_book() -> np.ndarray:
    """[spikes, steps from the first to the last] → the mean delay in s that gives such a burst, or 0.

    One facilitator event is followed by a trigger for one unit in each step, and so by every delay.
    """
    delays, steps = np.arange(1, _LONGEST_DELAY), _LONGEST_DELAY + _LONGEST_BURST
    events = Sparse(
        (1, _LONGEST_DELAY),
        np.arange(steps + 1).clip(0, _LONGEST_DELAY),
        np.append(0, delays),
        np.ones(_LONGEST_DELAY),
    )
    (spikes,), _ = Simulator(Unit().graph(0 * delays, delays, _LONGEST_DELAY)).run(events)
    times = np.repeat(np.arange(steps), np.diff(spikes.starts))[np.argsort(spikes.cells, kind="stable")]
    units, firsts, counts = np.unique(np.sort(spikes.cells), return_index=True, return_counts=True)
    lengths = times[firsts + counts - 1] - times[firsts]
    sums = np.zeros((2, counts.max() + 2, lengths.max() + 3))
    np.add.at(sums[0], (counts, lengths), delays[units] * STEP_S)
    np.add.at(sums[1], (counts, lengths), 1)
    book = np.zeros(sums.shape[1:], np.float32)
    for count in np.unique(counts):  # what is left of an earlier burst can give a length between these
        seen = np.flatnonzero(sums[1, count])
        near = np.arange(max(seen[0] - 2, 0), seen[-1] + 3)
        book[count, near] = np.interp(near, seen, sums[0, count, seen] / sums[1, count, seen])
    return book


@compiled
def _read(
    starts: Any, cells: Any, base: int, book: Any, upstream: Any, units: Any, queue: Any, ends: Any, out: Any
) -> int:
    """A burst is read once the longest could have ended. `queue` is a ring of the units in a burst."""
    (head, tail), found, mask, span = ends, 0, len(queue) - 1, book.shape[1]
    for step in range(base, base + len(starts) - 1):
        while head < tail and units[queue[head & mask]].first + span <= step:
            unit, head = queue[head & mask], head + 1
            own = units[unit]
            delay, own.count = book[min(own.count, len(book) - 1), own.length], 0
            if delay:
                own.read, own.delay, burst, other = step, delay, out[found], units[upstream[unit]]
                burst.known, burst.unit, burst.delay, found = step, unit, delay, found + 1
                burst.upstream_delay = other.delay if upstream[unit] >= 0 else np.inf
                burst.upstream_age = (step - other.read) * STEP_S
        for event in range(starts[step - base], starts[step - base + 1]):
            own = units[cells[event]]
            if not own.count:
                own.first, queue[tail & mask], tail = step, cells[event], tail + 1
            own.count, own.length = own.count + 1, step - own.first
    ends[:] = head, tail
    return found


class Reader:
    def __init__(self, layout: Layout) -> None:
        self._book, self._upstream, self._units = (
            code_book(),
            layout.upstream(),
            np.zeros(len(layout.x), _UNIT),
        )
        self._queue, self._ends = np.zeros(1 << len(layout.x).bit_length(), np.int32), np.zeros(2, np.int64)
        self.latency_s = self._book.shape[1] * STEP_S  # from a trigger to its reading

    def read(self, spikes: Sparse, base: int) -> np.ndarray:
        """The bursts that end in these steps, which follow those of the last call."""
        out = np.empty(len(spikes.cells) + int(np.diff(self._ends)[0]), BURST)
        state = self._upstream, self._units, self._queue, self._ends
        return out[: _read(spikes.starts, spikes.cells, base, self._book, *state, out)].copy()
