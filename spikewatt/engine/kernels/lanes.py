"""Sixteen floats as one value. LLVM splits it into whatever vectors the processor has."""

import operator
from collections.abc import Callable
from typing import Any

import numba as nb
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _Vector(nb.types.Type):
    pass


floats, flags = _Vector("spikewatt.floats"), _Vector("spikewatt.flags")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == floats else _FLAGS)


def _instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    """A Numba function made of the LLVM instructions that `emit(builder, *arguments)` writes."""
    typed = signature, lambda context, builder, _, arguments: emit(builder, *arguments)
    by_arity = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
    return intrinsic(by_arity[len(signature.args) - 1])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(builder: Any, pointer: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [at]), _FLOATS.as_pointer())


def _load(builder: Any, pointer: Any, at: Any) -> Any:
    return builder.load(_address(builder, pointer, at), align=4)


def _load_constant(builder: Any, pointer: Any, at: Any) -> Any:
    value = _load(builder, pointer, at)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that it leaves loops
    return value


def _store(builder: Any, pointer: Any, at: Any, value: Any) -> Any:
    builder.store(value, _address(builder, pointer, at), align=4)
    return value


def _splat(builder: Any, x: Any) -> Any:
    first = builder.insert_element(ir.Constant(_FLOATS, None), x, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _halved(builder: Any, count: Any) -> Any:
    """2 to the power of minus a whole number, written straight into a float's exponent."""
    whole = ir.VectorType(ir.IntType(32), LANES)
    exponent = builder.sub(ir.Constant(whole, [127] * LANES), builder.fptosi(count, whole))
    return builder.bitcast(builder.shl(exponent, ir.Constant(whole, [23] * LANES)), _FLOATS)


def _binary(function: Any, result: _Vector, emit: Callable[..., Any]) -> None:
    instruction = _instruction(result(floats, floats), emit)
    overload(function)(lambda a, b: (lambda a, b: instruction(a, b)) if a == b == floats else None)


_binary(operator.add, floats, lambda b, x, y: b.fadd(x, y))
_binary(operator.sub, floats, lambda b, x, y: b.fsub(x, y))
_binary(operator.mul, floats, lambda b, x, y: b.fmul(x, y))
_binary(operator.truediv, floats, lambda b, x, y: b.fdiv(x, y))
_binary(operator.gt, flags, lambda b, x, y: b.fcmp_ordered(">", x, y))
_binary(operator.ne, flags, lambda b, x, y: b.fcmp_unordered("!=", x, y))

_pointer, _int = nb.types.CPointer(nb.float32), nb.int64
load = _instruction(floats(_pointer, _int), _load)
load_constant = _instruction(floats(_pointer, _int), _load_constant)
store = _instruction(floats(_pointer, _int, floats), _store)
splat = _instruction(floats(nb.float32), _splat)
fma = _instruction(floats(floats, floats, floats), lambda b, *x: _call(b, "llvm.fmuladd.v16f32", _FLOATS, *x))
floor = _instruction(floats(floats), lambda b, x: _call(b, "llvm.floor.v16f32", _FLOATS, x))
trunc = _instruction(floats(floats), lambda b, x: _call(b, "llvm.trunc.v16f32", _FLOATS, x))
halved = _instruction(floats(floats), _halved)
where = _instruction(floats(flags, floats, floats), lambda b, *x: b.select(*x))
larger = _instruction(floats(floats, floats), lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))
total = _instruction(
    nb.float32(floats),
    lambda b, x: _call(b, "llvm.vector.reduce.fadd.v16f32", x.type.element, x.type.element(0), x),
)
mask_of = _instruction(_int(flags), lambda b, x: b.zext(b.bitcast(x, ir.IntType(LANES)), ir.IntType(64)))
count_ones = _instruction(_int(_int), lambda b, x: b.ctpop(x))
lowest_one = _instruction(_int(_int), lambda b, x: b.cttz(x, ir.IntType(1)(1)))
flags_of = _instruction(flags(_int), lambda b, x: b.bitcast(b.trunc(x, ir.IntType(LANES)), _FLAGS))


def _nonzero(bits: int) -> Any:
    """A mask of the non-zero numbers among the 64 bytes at an address."""
    kind = ir.VectorType(ir.IntType(bits), 512 // bits)

    def emit(builder: Any, address: Any) -> Any:
        loaded = builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
        found = builder.icmp_unsigned("!=", loaded, ir.Constant(kind, None))
        return builder.zext(builder.bitcast(found, ir.IntType(kind.count)), ir.IntType(64))

    return _instruction(_int(_int), emit)


nonzero_bytes, nonzero_longs = _nonzero(8), _nonzero(64)


def registers(count: int) -> tuple[Any, Any, Any]:
    """For a tuple of `count` vectors: filling it, adding weights × a value to it, and adding it to memory."""
    kind, places = nb.types.UniTuple(floats, count), [ir.IntType(64)(at * LANES) for at in range(count)]

    def grow(builder: Any, sums: Any, weights: Any, value: Any) -> Any:
        for index, at in enumerate(places):
            terms = _load(builder, weights, at), value, builder.extract_value(sums, index)
            sums = builder.insert_value(sums, _call(builder, "llvm.fmuladd.v16f32", _FLOATS, *terms), index)
        return sums

    def flush(builder: Any, sums: Any, target: Any) -> Any:
        for index, at in enumerate(places):
            _store(
                builder,
                target,
                at,
                builder.fadd(_load(builder, target, at), builder.extract_value(sums, index)),
            )
        return sums

    filled = _instruction(kind(floats), lambda builder, x: cgutils.pack_array(builder, [x] * count))
    return filled, _instruction(kind(kind, _pointer, floats), grow), _instruction(kind(kind, _pointer), flush)
