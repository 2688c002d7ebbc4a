"""Cameras' clocks: they start again after a lap, and otherwise never go back."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from spikewatt.data.recording import Recording, are_few
from spikewatt.errors import UserError

JITTER_US = 10_000  # a camera may give its events out of order by this much
LONGEST_GAP_AT_WRAP_US = 2**23  # half a lap of EVT3, which is the rule of Prophesee's own decoder
_VOID_US = 1_000_000
STALE = "left over from an earlier run, before time jumps back by {:g} s"


class Clock:
    """Counts the laps of a clock of so many bits, in µs, over readings that come in chunks."""

    def __init__(self, bits: int) -> None:
        self.lap_us = 1 << bits
        self._laps = 0
        self._last_reading: int | None = None

    def unwrapped(self, readings: np.ndarray) -> np.ndarray:
        """A fall is a new lap if it leaves a short gap. Any other stays, as a jump back in time."""
        times = readings.astype(np.int64)
        if not len(times):
            return times
        steps = np.diff(times, prepend=times[0] if self._last_reading is None else self._last_reading)
        self._last_reading = int(times[-1])
        if self._laps:
            times += self._laps * self.lap_us
        wrap_below, straggler_above = LONGEST_GAP_AT_WRAP_US - self.lap_us, self.lap_us - JITTER_US
        if steps.min() <= wrap_below or steps.max() >= straggler_above:
            new_laps = np.cumsum((steps <= wrap_below).astype(np.int64) - (steps >= straggler_above))
            times += new_laps * self.lap_us
            self._laps += int(new_laps[-1])
        return times


class _Jump(NamedTuple):
    events_before: int
    from_us: int
    to_us: int

    @classmethod
    def at(cls, place: int, t: np.ndarray, earlier_events: int, last_us: int | None) -> "_Jump":
        """The jump to a place in a chunk, which follows so many events, of which the last is at `last_us`."""
        from_us = int(t[place - 1]) if place or last_us is None else last_us
        return cls(earlier_events + int(place), from_us, int(t[place]))

    def refusal(self, name: str) -> UserError:
        return UserError(
            f"In {name}, time jumps back by {(self.from_us - self.to_us) / 1e6:g} s after event "
            f"{self.events_before:,}, from {self.from_us / 1e6:.6f} s to {self.to_us / 1e6:.6f} s, as when a "
            "clock is reset. Cut the recording there."
        )


def _jumps_back(t: np.ndarray, last_us: int | None) -> np.ndarray:
    """Where an event is earlier than the one before it by more than jitter. `last_us` precedes the first."""
    falls = np.flatnonzero(t[1:] < t[:-1])
    jumps = falls[t[falls] - t[falls + 1] > JITTER_US] + 1 if len(falls) else falls
    if last_us is not None and len(t) and t[0] < last_us - JITTER_US:
        return np.concatenate([[0], jumps])
    return jumps


def _without_stale(events: Recording, jump: int) -> Recording | None:
    """Drop the events before a jump, if they are few, and later than all that follow."""
    t = events.t
    if not are_few(jump, len(t)) or t[:jump].min() <= t[jump:].max():
        return None
    return events[jump:].counting(STALE.format((t[jump - 1] - t[jump]) / 1e6), jump)


def of_camera(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """Pass on the events of a format that keeps them in order, and refuse a jump back in time."""
    count, last_us = 0, None
    for events in chunks:
        t = events.t
        if len(jumps := _jumps_back(t, last_us)):
            fresh = None if count else _without_stale(events, int(jumps[-1]))
            if fresh is None:
                raise _Jump.at(jumps[0], t, count, last_us).refusal(events.name)
            events = fresh
        if len(t):
            count, last_us = count + len(t), int(t[-1])
        yield events


def of_list(chunks: Iterable[Recording]) -> Iterator[Recording]:
    """Pass on events that may come in any order.

    Refuses a list that starts in order, and then jumps to a time long before its start and stays there.
    """
    count, first_us, last_us, jump = 0, 0, None, None
    later_times: list[int] = []  # the earliest and the latest of each chunk since the first jump
    for events in chunks:
        yield events
        t = events.t
        if not len(t):
            continue
        first_us = first_us if count else int(t[0])
        if jump is None and len(jumps := _jumps_back(t, last_us)):
            jump, t = _Jump.at(jumps[0], t, count, last_us), t[jumps[0] :]
        if jump is not None:
            later_times += [int(t.min()), int(t.max())]
        count, last_us = count + len(events), int(t[-1])
    if jump is not None:
        spans_us = jump.from_us - first_us + max(later_times) - min(later_times)
        if first_us - max(later_times) > max(_VOID_US, spans_us):
            raise jump.refusal(events.name)
