"""Runs a plan: orders its operations, gives a thread its own memory, and feeds samples through in chunks."""

from collections.abc import Iterator, Sequence

import numpy as np

from spikewatt import limits
from spikewatt.data.sparse import Frames, Sparse
from spikewatt.engine.forms import Buffer, Events, View, aligned
from spikewatt.engine.kernels import edges, program
from spikewatt.engine.kernels.structs import Filled
from spikewatt.engine.plan import Entry, Plan
from spikewatt.graph.network import components

CHUNK_STEPS = 512
CHUNK_BYTES = 2**28  # address space; an event list touches only what it fills
TOGETHER_BYTES = 2**21
CHUNK_DENSE_BYTES = 2**23  # all of this is touched


def _buffers(structs: Sequence[Filled]) -> Iterator[Buffer]:
    for struct in structs:
        for value in struct.values.values():
            if isinstance(value, list):
                yield from _buffers(value)
            elif isinstance(value, Buffer | View):
                yield value.buffer if isinstance(value, View) else value


def _settle(structs: Sequence[Filled]) -> None:
    """Give each table the type that its kernel reads. Threads share these."""
    for struct in structs:
        for name, value in struct.values.items():
            if isinstance(value, list):
                _settle(value)
            elif isinstance(value, np.ndarray):
                kind = struct.struct.fields[name].dtype.name
                if kind == "int32" and value.dtype == np.int64:  # a cast would wrap around, without a word
                    reach = np.abs(value).max(initial=0)
                    limits.check("Places in a layer's tables", reach, 2**31 - 1, "Use smaller layers.")
                if value.dtype != kind or value.ctypes.data % 64 or not value.flags.c_contiguous:
                    table = struct.values[name] = aligned(value.shape, kind)
                    table[...] = value


class Program:
    """A plan in running order. A cycle is one group; any other operation takes a whole chunk at once."""

    def __init__(self, plan: Plan) -> None:
        self.inputs, self.outputs, self.table = plan.inputs, plan.outputs, plan.code.table
        self.still_columns = plan.still_columns
        self.shapes = [plan.graph.shapes[name] for name in plan.graph.outputs]
        operations = plan.code.operations
        _settle(operations)
        self.groups, self.group_of = list[Filled](), dict[int, int]()
        for members in components(dict(enumerate(plan.code.needs))):
            own = [operations[index] for index in sorted(members)]
            calls = [program.CALL(opcode=program.OPCODES.index(op.struct), address=[op]) for op in own]
            pace = program.ONCE if members[0] in plan.code.still else program.STEPWISE * (len(calls) > 1)
            self.group_of[members[0]] = len(self.groups)
            self.groups.append(program.GROUP(calls=calls, count=len(calls), pace=pace))
        self.buffers = {self.table, *_buffers(operations)}
        moving = set(_buffers([op for index, op in enumerate(operations) if index not in plan.code.still]))
        lists = {op.values["values"] for op in operations if "values" in op.values}
        lists |= {entry.listed.values for entry in self.inputs}
        dense = sum(4 * b.per_step for b in moving - lists - plan.code.held if b.dtype is np.float32)
        every = sum(4 * b.per_step for b in self.buffers)
        weights = sum(
            feed.values["weights"].nbytes for op in operations for feed in op.values.get("feeds", ())
        )
        room = max(CHUNK_DENSE_BYTES, weights)  # each chunk reads all of the weights again
        self.chunk = max(1, min(CHUNK_STEPS, CHUNK_BYTES // every, room // (dense + 1)))
        # Steps of short samples that run at once, to spare reading the weights and calling from Python.
        self.together = 0 if plan.code.still else min(self.chunk, max(TOGETHER_BYTES, weights) // every)


class Machine:
    """One thread's memory for a program."""

    def __init__(self, code: Program) -> None:
        self.code = code
        self.memory = {b: aligned(b.per_step * code.chunk + b.fixed, b.dtype) for b in code.buffers}
        self._structs: list[np.ndarray] = []
        self._slots: dict[Buffer, tuple[np.ndarray, int]] = {}
        self._address = self._pack(code.groups)
        self._calls = self._structs[-1].reshape(len(code.groups), -1)[
            :, list(program.GROUP.fields).index("count")
        ]
        self._table = self.memory[code.table].reshape(code.chunk, -1)
        self._table[:] = 1  # a neuron runs in every step

    def _pack(self, structs: Sequence[Filled]) -> int:
        values = [value for struct in structs for value in struct.values.values()]
        packed = np.zeros(len(values), np.int64)
        for place, value in enumerate(values):
            if isinstance(value, Buffer):
                self._slots[value], value = (packed, place), self.memory[value]
            elif isinstance(value, View):
                value = self.memory[value.buffer][value.offset :]
            elif isinstance(value, list):
                value = self._pack(value)
            packed[place] = value.ctypes.data if isinstance(value, np.ndarray) else value
        self._structs.append(packed)
        return packed.ctypes.data

    def _give(self, entry: Entry, chunk: Frames) -> None:
        memory, events = self.memory, entry.listed
        in_order = isinstance(chunk, np.ndarray) and entry.routed.grid == events.grid
        self._calls[self.code.group_of[entry.route]] = not in_order
        if isinstance(chunk, np.ndarray):
            events = entry.routed if in_order else events
            kind = np.uint8 if chunk.dtype.char in "?B" else np.float32
            frames = np.ascontiguousarray(chunk, kind).reshape(len(chunk), -1)
            frames.flags.writeable = False  # so that there is one kind of array to compile for
            edges.list_frames(frames, memory[events.starts], memory[events.codes], memory[events.values])
            return
        memory[events.starts][: len(chunk.starts)] = chunk.starts
        for buffer, given in ((events.codes, chunk.cells), (events.values, chunk.values)):
            if len(given) > len(memory[buffer]):  # repeated cells can outnumber the cells
                memory[buffer] = aligned(2 * len(given), buffer.dtype)
                packed, place = self._slots[buffer]
                packed[place] = memory[buffer].ctypes.data
            memory[buffer][: len(given)] = given

    def _take(self, events: Events, shape: tuple[int, ...], steps: int) -> Sparse:
        starts = self.memory[events.starts][: steps * events.grid.rows + 1 : events.grid.rows].copy()
        cells = events.cells_of(self.memory[events.codes][: (count := int(starts[-1]))])
        return Sparse(shape, starts, cells, self.memory[events.values][:count].copy())

    def run(
        self, inputs: Sequence[Frames], done: int = 0, period: int = 0
    ) -> tuple[list[Sparse], np.ndarray]:
        """One sample from a fresh state: its outputs, and its counts as [steps, columns].

        With a `period`, they are steps from `done` on, in a row of samples that are each so long.
        """
        code, steps = self.code, len(inputs[0])
        table, parts = np.empty((steps, self._table.shape[1] - 1), np.int64), []
        chunk = code.together // period * period if 0 < period <= code.together else code.chunk
        for base in range(0, steps, chunk):
            length = min(chunk, steps - base)
            for entry, frames in zip(code.inputs, inputs, strict=True):
                if not entry.still:
                    self._give(entry, frames if length == steps else frames[base : base + length])
                elif not base:
                    self._give(entry, frames[:1])
            program.execute(self._address, len(code.groups), done + base, length, period or steps)
            table[base : base + length] = self._table[:length, :-1]
            parts.append(
                [self._take(*output, length) for output in zip(code.outputs, code.shapes, strict=True)]
            )
        if code.still_columns:
            table[:, code.still_columns] = table[0, code.still_columns]
        return parts[0] if len(parts) == 1 else [*map(Sparse.joined, zip(*parts, strict=True))], table
