"""Structs of sizes and raw pointers: how Python describes work to the kernels.

Raw pointers carry no reference counts, so a cycle can call its kernels once per step at no cost.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numba as nb
import numpy as np
from numba.core.datamodel.models import RecordModel
from numba.extending import intrinsic, register_model

INT = nb.int64
FLOATS = nb.types.CPointer(nb.float32)
INTS = nb.types.CPointer(nb.int32)
LONGS = nb.types.CPointer(nb.int64)
MASKS = nb.types.CPointer(nb.uint16)
BYTES = nb.types.CPointer(nb.uint8)


class Clock(NamedTuple):
    """Run rows `first` to `last` of the buffers. Row 0 is step `base` of a sample of `steps`.

    Rows past that sample's end begin the next, so that short samples can run together.
    """

    first: int
    last: int
    base: int
    steps: int


@dataclass(frozen=True, eq=False)
class Filled:
    """A struct with its values: integers, arrays, buffers, or lists of other structs."""

    struct: "Struct"
    values: dict[str, Any]


class _Record(nb.types.Record):
    @property
    def dtype(self) -> np.dtype:  # NumPy has no pointers
        return np.dtype([(name, np.int64) for name in self.fields])


register_model(_Record)(RecordModel)


class Struct:
    """Fields of 8 bytes each. In a kernel, `at(address, i)` views the i-th struct of a list."""

    def __init__(self, **fields: Any) -> None:
        self.fields = fields
        members = [(name, {"type": kind, "offset": 8 * i}) for i, (name, kind) in enumerate(fields.items())]
        record, size = _Record(members, 8 * len(fields), aligned=True), 8 * len(fields)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = builder.add(arguments[0], builder.mul(arguments[1], arguments[1].type(size)))
            return builder.inttoptr(address, context.get_value_type(record))

        self.at = intrinsic(lambda _, address, index: (record(INT, INT), emit))

    def __call__(self, **values: Any) -> Filled:
        assert values.keys() == self.fields.keys(), values.keys() ^ self.fields.keys()
        return Filled(self, {name: values[name] for name in self.fields})


@intrinsic
def shifted(_: Any, pointer: Any, by: Any) -> Any:
    return pointer(pointer, INT), lambda context, builder, _, given: builder.gep(given[0], [given[1]])


@intrinsic
def as_longs(_: Any, pointer: Any) -> Any:
    return LONGS(pointer), lambda context, builder, _, given: builder.bitcast(
        given[0], context.get_value_type(LONGS)
    )


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return INT(pointer), lambda context, builder, _, given: builder.ptrtoint(
        given[0], context.get_value_type(INT)
    )


@intrinsic
def pointer_to(_: Any, array: Any) -> Any:
    """The first element of a contiguous array, which the caller keeps alive."""
    return nb.types.CPointer(array.dtype)(
        array
    ), lambda context, builder, _, given: context.make_array(array)(context, builder, given[0]).data
