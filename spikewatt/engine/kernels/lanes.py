"""Sixteen floats, or a multiple, as one value. LLVM splits it into whatever vectors the processor has."""

import operator
from collections.abc import Callable
from typing import Any

import numba as nb
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_pointer, _int = nb.types.CPointer(nb.float32), nb.int64


class _Vector(nb.types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.llvm = ir.VectorType(element, lanes)
        super().__init__(f"spikewatt.{element}x{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def _instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    """A Numba function made of the LLVM instructions that `emit(builder, *arguments)` writes."""
    typed = signature, lambda context, builder, _, arguments: emit(builder, *arguments)
    by_arity = [lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
    return intrinsic(by_arity[len(signature.args) - 1])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, kind, f"llvm.{name}.v{arguments[-1].type.count}f32"
    )
    return builder.call(function, arguments)


class Floats:
    """The instructions for one width."""

    def __init__(self, lanes: int) -> None:
        kind = self.kind = _Vector(ir.FloatType(), lanes)
        self.load = _instruction(kind(_pointer, _int), self._load)
        self.load_constant = _instruction(kind(_pointer, _int), self._load_constant)
        self.store = _instruction(kind(_pointer, _int, kind), self._store)
        self.splat = _instruction(kind(nb.float32), self._splat)
        self.fma = _instruction(kind(kind, kind, kind), lambda b, *x: _call(b, "fmuladd", kind.llvm, *x))

    def _address(self, builder: Any, pointer: Any, at: Any) -> Any:
        return builder.bitcast(builder.gep(pointer, [at]), self.kind.llvm.as_pointer())

    def _load(self, builder: Any, pointer: Any, at: Any) -> Any:
        return builder.load(self._address(builder, pointer, at), align=4)

    def _load_constant(self, builder: Any, pointer: Any, at: Any) -> Any:
        value = self._load(builder, pointer, at)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that it leaves loops
        return value

    def _store(self, builder: Any, pointer: Any, at: Any, value: Any) -> Any:
        builder.store(value, self._address(builder, pointer, at), align=4)
        return value

    def _splat(self, builder: Any, x: Any) -> Any:
        first = builder.insert_element(ir.Constant(self.kind.llvm, None), x, ir.IntType(32)(0))
        return builder.shuffle_vector(
            first, first, ir.Constant(ir.VectorType(ir.IntType(32), first.type.count), None)
        )


_usual = Floats(LANES)
load, load_constant, store, splat, fma = (
    _usual.load,
    _usual.load_constant,
    _usual.store,
    _usual.splat,
    _usual.fma,
)
floats, flags = _usual.kind, _Vector(ir.IntType(1), LANES)


def _binary(function: Any, result: _Vector, emit: Callable[..., Any]) -> None:
    instruction = _instruction(result(floats, floats), emit)
    overload(function)(lambda a, b: (lambda a, b: instruction(a, b)) if a == b == floats else None)


_binary(operator.add, floats, lambda b, x, y: b.fadd(x, y))
_binary(operator.mul, floats, lambda b, x, y: b.fmul(x, y))
_binary(operator.truediv, floats, lambda b, x, y: b.fdiv(x, y))
_binary(operator.gt, flags, lambda b, x, y: b.fcmp_ordered(">", x, y))
_binary(operator.ne, flags, lambda b, x, y: b.fcmp_unordered("!=", x, y))


def _nonzero_bytes(builder: Any, address: Any) -> Any:
    kind = ir.VectorType(ir.IntType(8), 64)
    loaded = builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
    return builder.bitcast(builder.icmp_unsigned("!=", loaded, ir.Constant(kind, None)), ir.IntType(64))


floor = _instruction(floats(floats), lambda b, x: _call(b, "floor", x.type, x))
where = _instruction(floats(flags, floats, floats), lambda b, *x: b.select(*x))
larger = _instruction(floats(floats, floats), lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))
total = _instruction(
    nb.float32(floats), lambda b, x: _call(b, "vector.reduce.fadd", x.type.element, x.type.element(0), x)
)
mask_of = _instruction(_int(flags), lambda b, x: b.zext(b.bitcast(x, ir.IntType(LANES)), ir.IntType(64)))
flags_of = _instruction(flags(_int), lambda b, x: b.bitcast(b.trunc(x, ir.IntType(LANES)), flags.llvm))
nonzero_bytes = _instruction(_int(_int), _nonzero_bytes)  # of the 64 at an address
count_ones = _instruction(_int(_int), lambda b, x: b.ctpop(x))
lowest_one = _instruction(_int(_int), lambda b, x: b.cttz(x, ir.IntType(1)(1)))
