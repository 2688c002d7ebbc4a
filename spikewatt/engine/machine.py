"""Runs a plan: orders its operations, gives a thread its own memory, and feeds samples through in chunks."""

import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spikewatt.data.sparse import Frames, Sparse
from spikewatt.engine.forms import Buffer, Events
from spikewatt.engine.kernels import program
from spikewatt.engine.kernels.structs import Filled
from spikewatt.engine.plan import Plan
from spikewatt.graph.network import components

CHUNK_STEPS = 512
CHUNK_BYTES = 2**28  # address space; an event list touches only what it fills
CHUNK_DENSE_BYTES = 2**23  # all of this is touched


def _aligned(size: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line. Large ones take no memory until they are written."""
    length = size * np.dtype(dtype).itemsize
    if length > 2**16:
        return np.frombuffer(mmap.mmap(-1, length), dtype)
    spare = np.zeros(length + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:length].view(dtype)


def _buffers(structs: Sequence[Filled]) -> Iterator[Buffer]:
    for struct in structs:
        for value in struct.values.values():
            if isinstance(value, list):
                yield from _buffers(value)
            elif isinstance(value, Buffer):
                yield value


def _settle(structs: Sequence[Filled]) -> None:
    """Give each table the type that its kernel reads. Threads share these."""
    for struct in structs:
        for name, value in struct.values.items():
            if isinstance(value, list):
                _settle(value)
            elif isinstance(value, np.ndarray):
                table = struct.values[name] = _aligned(value.size, struct.struct.fields[name].dtype.name)
                table.reshape(value.shape)[...] = value


class Program:
    """A plan in running order. A cycle is one group; any other operation takes a whole chunk at once."""

    def __init__(self, plan: Plan) -> None:
        self.inputs, self.outputs, self.tallies = plan.inputs, plan.outputs, plan.tallies
        self.shapes = [plan.graph.shapes[name] for name in plan.graph.outputs]
        operations = plan.code.operations
        _settle(operations)
        self.groups = []
        for members in components(dict(enumerate(plan.code.needs))):
            own = [operations[index] for index in sorted(members)]
            calls = [program.CALL(opcode=program.OPCODES.index(op.struct), address=[op]) for op in own]
            self.groups.append(program.GROUP(calls=calls, count=len(calls), stepwise=len(calls) > 1))
        self.buffers = set(_buffers(operations))
        lists = {op.values["values"] for op in operations if "values" in op.values}
        lists |= {events.values for events in self.inputs}
        dense = sum(4 * b.per_step for b in self.buffers - lists if b.dtype is np.float32)
        every = sum(4 * b.per_step for b in self.buffers)
        self.chunk = max(1, min(CHUNK_STEPS, CHUNK_BYTES // every, CHUNK_DENSE_BYTES // (dense + 1)))


class Machine:
    """One thread's memory for a program."""

    def __init__(self, code: Program) -> None:
        self.code = code
        self.memory = {b: _aligned(b.per_step * code.chunk + b.fixed, b.dtype) for b in code.buffers}
        self._structs: list[np.ndarray] = []
        self._slots: dict[Buffer, tuple[np.ndarray, int]] = {}
        self._address = self._pack(code.groups)

    def _pack(self, structs: Sequence[Filled]) -> int:
        values = [value for struct in structs for value in struct.values.values()]
        packed = np.zeros(len(values), np.int64)
        for place, value in enumerate(values):
            if isinstance(value, Buffer):
                self._slots[value] = packed, place
                value = self.memory[value][value.skip :]
            if isinstance(value, list):
                value = self._pack(value)
            packed[place] = value.ctypes.data if isinstance(value, np.ndarray) else value
        self._structs.append(packed)
        return packed.ctypes.data

    def _give(self, events: Events, chunk: Sparse) -> None:
        self.memory[events.starts][: len(chunk.starts)] = chunk.starts
        for buffer, given in ((events.codes, chunk.cells), (events.values, chunk.values)):
            if len(given) > len(self.memory[buffer]):  # repeated cells can outnumber the cells
                self.memory[buffer] = _aligned(2 * len(given), buffer.dtype)
                packed, place = self._slots[buffer]
                packed[place] = self.memory[buffer].ctypes.data
            self.memory[buffer][: len(given)] = given

    def _take(self, events: Events, shape: tuple[int, ...], steps: int) -> Sparse:
        _, rows, columns = events.grid
        starts = self.memory[events.starts][: steps * rows + 1]
        cells = self.memory[events.codes][: starts[-1]].copy()
        if rows * columns > 1:
            row = np.repeat(np.arange(steps * rows, dtype=np.int32) % rows, np.diff(starts))
            cells = ((cells & (1 << events.shift) - 1) * rows + row) * columns + (cells >> events.shift)
        return Sparse(shape, starts[::rows].copy(), cells, self.memory[events.values][: starts[-1]].copy())

    def run(self, inputs: Sequence[Frames], table: np.ndarray, columns: dict[str, slice]) -> list[Sparse]:
        """Run one sample from a fresh state. Each layer's counts go into its columns of `table`."""
        code, steps = self.code, len(table)
        parts: list[list[Sparse]] = [[] for _ in code.outputs]
        for base in range(0, steps, code.chunk):
            length = min(code.chunk, steps - base)
            for events, frames in zip(code.inputs, inputs, strict=True):
                self._give(events, Sparse.of(frames if length == steps else frames[base : base + length]))
            program.execute(self._address, len(code.groups), base, length, steps)
            for name, own in columns.items():
                table[base : base + length, own] = self.memory[code.tallies[name]].reshape(code.chunk, -1)[
                    :length
                ]
            for part, events, shape in zip(parts, code.outputs, code.shapes, strict=True):
                part.append(self._take(events, shape, length))
        return [Sparse.joined(part) for part in parts]
