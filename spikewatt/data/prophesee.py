"""Prophesee's RAW files: EVT 2.0, 2.1 and 3.0, with the words laid out as OpenEB 5.1 decodes them.

In all three, the top four bits of a word give its kind, and TIME_HIGH words give the upper bits of the clock.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from spikewatt import limits
from spikewatt.data import clocks
from spikewatt.data.recording import Recording
from spikewatt.errors import UserError

UNTIMED = "from before the first TIME_HIGH word"
UNPLACED = "from before the first word of their address"
WORDS_BETWEEN_TIMES = 2**24
_TIME_HIGH = 8
_ROW, _COLUMN, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW = 0, 2, 3, 4, 5, 6  # EVT3's other kinds
_SENSORS = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720), "genx320": (320, 320)}
_FIRST_LITTLE_ENDIAN_SYSTEM = 0x37  # older cameras write the halves of an EVT 2.1 word the other way round
_UNKNOWN = -1

Blocks = Callable[[str], Iterable[np.ndarray]]  # the words of a file, given their type


def stated_size(header: str) -> tuple[int, int] | None:
    sizes = [re.search(rf"\b{side}[ =](\d+)", header, re.I) for side in ("width", "height")]
    if sizes[0] and sizes[1]:
        return int(sizes[0][1]), int(sizes[1][1])
    both = re.search(r"geometry (\d+)x(\d+)", header)
    return both and (int(both[1]), int(both[2]))


def _cut_at_time_high(name: str, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The same words, cut so that each block but the first starts with a TIME_HIGH."""
    waiting: list[np.ndarray] = []
    for block in blocks:
        is_high = block >> (8 * block.itemsize - 4) == _TIME_HIGH
        if is_high.any():
            last_high = len(block) - 1 - int(is_high[::-1].argmax())
            yield np.concatenate([*waiting, block[:last_high]])
            waiting, block = [], block[last_high:]
        waiting.append(block)
        limits.check(f"Words with no TIME_HIGH in {name}", sum(map(len, waiting)), WORDS_BETWEEN_TIMES)
    if waiting:
        yield np.concatenate(waiting)


def _held(initial: int, values: np.ndarray, starts: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` events, the last of the values that starts at or before it."""
    lengths = np.diff(starts, prepend=0, append=count)
    return np.repeat(np.concatenate([np.array([initial], values.dtype), values]), lengths)


def _set_bits(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each bit that is set, in order: which mask it is in, and its place there."""
    bits = np.flatnonzero(np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool))
    width = 8 * masks.itemsize
    return bits >> (width.bit_length() - 1), bits & (width - 1)


def _evt2(name: str, blocks: Iterable[np.ndarray]) -> Iterator[Recording]:
    """An event is one word of 32 bits. In EVT 2.1, 32 more bits mark events from its column onwards."""
    clock = clocks.Clock(34)
    for block in _cut_at_time_high(name, blocks):
        has_masks = block.itemsize == 8
        words = (block >> 32).astype(np.uint32) if has_masks else block
        event_at = np.flatnonzero(words < 2 << 28)
        high_at = np.flatnonzero(words >> 28 == _TIME_HIGH)
        if has_masks:
            owners, offsets = _set_bits(block[event_at].astype("<u4"))
            event_at = event_at[owners]
        events, starts = words[event_at], np.searchsorted(event_at, high_at)
        highs = clock.unwrapped((words[high_at] & 0xFFFFFFF).astype(np.int64) << 6)
        t = _held(0, highs, starts, len(events))
        t += (events >> 22).astype(np.uint8) & 63
        x, y = (events >> 11).astype(np.int16) & 2047, events.astype(np.int16) & 2047
        if has_masks:
            x += offsets
        untimed = int(starts[0]) if len(starts) else len(events)
        yield Recording(name, t, x, y, events >= 1 << 28)[untimed:].counting(UNTIMED, untimed)


def _column_and_polarity(words: np.ndarray) -> np.ndarray:
    """Twice the column of an EVT3 word plus its polarity, so that a step along a vector is one addition."""
    return (words & 2047) << 1 | (words >> 11 & 1)


class _Evt3:
    """Words of 16 bits set the time, the row or the start of a vector, and others give events there."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.clock = clocks.Clock(24)
        self.highs = np.zeros(0, np.int64)  # the last two different upper parts of the time
        self.low = 0
        self.carry = 0
        self.row = _UNKNOWN
        self.vector_start = _UNKNOWN  # its column and polarity

    def decode(self, words: np.ndarray) -> Recording:
        kinds = (words >> 12).astype(np.uint8)
        vector_at = np.flatnonzero((kinds >= _VECTOR_BASE) & (kinds <= _VECTOR_8))
        vector_counts, vector_events = self._vectors(words[vector_at])
        counts = (kinds == _COLUMN).view(np.uint8)
        counts[vector_at] = vector_counts
        events_before = np.zeros(len(words) + 1, np.intp)
        events_before[1:] = counts
        np.cumsum(events_before, out=events_before)
        total = int(events_before[-1])

        # Of the words that precede the same event, the last is the one that gives it, and is written last.
        columns = np.empty(total + 1, np.int16)
        columns[events_before[:-1]] = _column_and_polarity(words.view(np.int16))
        singles_before = events_before[vector_at + 1] - np.cumsum(vector_counts, dtype=np.intp)
        columns[np.repeat(singles_before, vector_counts) + np.arange(len(vector_events))] = vector_events
        columns = columns[:total]

        row_at = np.flatnonzero(kinds == _ROW)
        rows = words[row_at].view(np.int16) & 2047
        y = _held(self.row, rows, events_before[row_at], total)
        self.row = int(rows[-1]) if len(rows) else self.row

        time_at = np.flatnonzero((kinds == _TIME_LOW) | (kinds == _TIME_HIGH))
        time_at = time_at[np.logical_or.accumulate(kinds[time_at] == _TIME_HIGH)]
        t = _held(0, self._times(words[time_at]), events_before[time_at], total)
        untimed = int(events_before[time_at[0]]) if len(time_at) else total

        events = Recording(self.name, t, columns >> 1, y, columns & 1 == 1)[untimed:]
        if min(events.x.min(initial=0), events.y.min(initial=0)) < 0:
            events = events.keeping((events.x >= 0) & (events.y >= 0), UNPLACED)
        return events.counting(UNTIMED, untimed)

    def _vectors(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many events each word gives, and for each event its column and polarity."""
        kinds, values = words >> 12, words & 4095
        widths = (kinds == _VECTOR_12) * np.uint16(12) + (kinds == _VECTOR_8) * np.uint16(8)
        masks = (values & ((1 << widths) - 1)).astype("<u2")
        base_at = np.flatnonzero(kinds == _VECTOR_BASE)
        bases = _column_and_polarity(values[base_at])
        advance = 2 * np.concatenate(
            [[0], np.cumsum(widths, dtype=np.int64)]
        )  # before each word, and after the last
        starts = _held(self.vector_start, bases - advance[base_at], base_at, len(advance)) + advance
        if self.vector_start == _UNKNOWN:
            starts[: base_at[0] if len(base_at) else None] = _UNKNOWN
        starts = np.minimum(starts, 2**14)  # far outside any sensor
        self.vector_start = int(starts[-1])
        owners, offsets = _set_bits(masks)
        starts = starts[owners]
        return np.bitwise_count(masks), np.where(starts == _UNKNOWN, _UNKNOWN, starts + 2 * offsets)

    def _times(self, words: np.ndarray) -> np.ndarray:
        """The time after each of some time words, of which the first is a TIME_HIGH."""
        if not len(words):
            return np.zeros(0, np.int64)
        is_high = words >> 12 == _TIME_HIGH
        high_at, values = np.flatnonzero(is_high), (words & 4095).astype(np.int64)
        highs = self.clock.unwrapped(values[high_at] << 12)
        highs_before = np.concatenate([self.highs[-1:] if len(self.highs) else highs[:1], highs[:-1]])

        # A new TIME_HIGH sets the low bits to 0, and one that is only repeated leaves them.
        lows = np.where(is_high, 0, values)
        sets_low = ~is_high
        sets_low[high_at] = highs != highs_before
        lows = _held(self.low, lows[sets_low], np.flatnonzero(sets_low), len(words))

        # Where the low bits start again with no TIME_HIGH, that word was lost.
        wraps = np.cumsum((np.diff(lows, prepend=lows[0]) < -1024) & ~is_high)
        carries = wraps - _held(0, wraps[high_at], high_at, len(words))
        carries_before = np.concatenate([[self.carry], carries])[high_at]
        self._require_decided(highs_before, highs, carries_before)
        self.low, self.carry = int(lows[-1]), int(carries[-1])
        return _held(0, highs, high_at, len(words)) + (carries << 12) + lows

    def _require_decided(self, highs_before: np.ndarray, highs: np.ndarray, carries: np.ndarray) -> None:
        """Refuse events among many lost words, and a stray word that would pass for a whole lap."""
        lost = (carries > 0) & (highs - highs_before > (carries + 1) << 12)
        if lost.any():
            raise self._jump(highs_before[lost][0], highs[lost][0], "TIME_HIGH words are missing")
        different = np.concatenate([self.highs, highs])
        different = different[np.diff(different, prepend=different[0] - 1) != 0]
        stray = np.flatnonzero(different[2:] - different[:-2] >= self.clock.lap_us)
        if len(stray):
            raise self._jump(different[stray[0]], different[stray[0] + 1], "a TIME_HIGH word may be damaged")
        self.highs = different[-2:]

    def _jump(self, from_us: int, to_us: int, cause: str) -> UserError:
        return UserError(
            f"In {self.name}, time jumps from {from_us / 1e6:.6f} s to {to_us / 1e6:.6f} s, where {cause}, "
            "so the times of the events there are unknown. Cut the recording there."
        )


def _has_swapped_halves(header: str) -> bool:
    if stated := re.search(r"endianness[ =](\w+)", header):
        return stated[1] == "legacy"
    system = re.search(r"system_ID (\d+)", header)
    return bool(system and 0 < int(system[1]) < _FIRST_LITTLE_ENDIAN_SYSTEM)


def _decoded(name: str, header: str, blocks: Blocks) -> Iterator[Recording]:
    stated = re.search(r"^% *format +([\w.-]+)", header, re.M) or re.search(r"^% *(evt +\S+)", header, re.M)
    if not stated:
        raise UserError(f"{name} has no Prophesee header that names its encoding. Check the file.")
    encoding = re.sub(r"\.0|[. ]", "", stated[1].lower())
    if encoding == "evt2":
        return _evt2(name, blocks("<u4"))
    if encoding == "evt21" and _has_swapped_halves(header):
        return _evt2(name, (block << 32 | block >> 32 for block in blocks("<u8")))
    if encoding == "evt21":
        return _evt2(name, blocks("<u8"))
    if encoding == "evt3":
        return map(_Evt3(name).decode, filter(len, _cut_at_time_high(name, blocks("<u2"))))
    raise UserError(
        f"{name} is encoded as {stated[1][:20]}, and only EVT 2.0, 2.1 and 3.0 are read. "
        "Convert it to DAT with Prophesee's metavision_file_to_dat."
    )


def raw_chunks(name: str, header: str, blocks: Blocks) -> Iterator[Recording]:
    plugin = re.search(f"plugin_name .*?({'|'.join(_SENSORS)})", header)
    sensor = stated_size(header) or (_SENSORS[plugin[1]] if plugin else None)
    start = re.search(r"^% *t0 (\d{1,18})", header, re.M | re.I)  # Faery writes times from the first event
    for events in _decoded(name, header, blocks):
        if start:
            events.t[:] += int(start[1])
        yield replace(events, sensor=sensor)
