"""Where time lies in each value of a trace: along a stretch of its axes, or in a loop around it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spikewatt.importers.torch.tracing import arguments
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, Trace, Value

Part = tuple[Value, int]  # one step of a value that holds all steps, or with 0 the whole of any other


@dataclass(frozen=True)
class Pick:
    """One step of a moved value: the `parts` end to end, and then the elements at `index`, with 0 at -1."""

    parts: list[Part]
    index: np.ndarray | None = None  # None keeps them all, in order


def time_axis(value: Value, steps: int) -> int | None:
    """The axis that holds the steps, alone or merged with others."""
    for axis in range(len(value.shape)):
        inner = math.prod(value.shape[axis + 1 :])
        if value.stride % inner == 0 and inner * value.shape[axis] % (value.stride * steps) == 0:
            return axis
    return None


def step_shape(value: Value, steps: int) -> tuple[int, ...]:
    """The shape of one step, with all of the value's axes."""
    if not value.stride:
        return value.shape or (1,)
    if (axis := time_axis(value, steps)) is None:
        return (value.size // steps,)
    return (*value.shape[:axis], value.shape[axis] // steps, *value.shape[axis + 1 :])


def core(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Without the leading axes of one sample and one step."""
    return shape[next((axis for axis, size in enumerate(shape) if size > 1), len(shape) - 1) :]


def by_step(array: np.ndarray, stride: int, steps: int) -> np.ndarray:
    """[steps, elements of one step]"""
    return array.reshape(-1, steps, stride).swapaxes(0, 1).reshape(steps, -1)


class Timeline:
    """Fills in each value's place in time, and keeps what each move picks."""

    def __init__(self, trace: Trace, layout: str, steps: int) -> None:
        self.steps, self.picks = steps, dict[Value, list[Pick]]()
        self._numbers = torch.zeros(0, dtype=torch.int64)
        self._filled: dict[Value, dict[int, Value]] = {}
        for step, value in enumerate(trace.data if layout != "static" else ()):
            value.step = step
            if layout != "step" and steps > 1:
                value.step, value.stride = steps - 1, 1 if layout == "time-last" else value.size // steps
        for call in (call for call in trace.calls if call.outputs[0].varies):
            step = max((value.step for value in call.inputs), default=-1)
            for out in call.outputs:
                out.step, out.lost = step, any(value.lost for value in call.inputs)
            self._follow(call)

    def _follow(self, call: Call) -> None:
        timed, out = [value for value in call.inputs if value.stride], call.outputs[0]
        if update := call.neuron:
            for value in call.outputs:
                whole = update.steps == self.steps > 1 and value.shape == out.shape
                value.stride = value.size // self.steps if whole else 0
                value.step = update.first_step + max(update.steps - 1, 0)
                value.lost = update.steps > 1 and value.shape == out.shape and not whole
        elif call.op in ops.RESHAPES or call.op == ops.PREVIOUS:
            out.stride = call.inputs[0].stride
        elif out.lost or not out.size or (call.op == "setitem" and self._fills(call)):
            return
        elif arguments.is_move(call) and self._moves_data(call):
            if timed or not self._makes_time(call):
                self._move(call)
        elif timed:
            for value in call.outputs:
                self._carry(call, timed[0], value)

    def _moves_data(self, call: Call) -> bool:
        writes = call.op in ("setitem", ops.WRITE)
        return not writes and all(value.varies or value.blank for value in arguments.moved_operands(call))

    def _in_order(self, values: list[Value], still: bool) -> bool:
        """Whether these are one value's steps. `still` allows copies of what never changes."""
        steps = [value.step for value in values]
        alike = len({value.shape for value in values}) == 1 and not any(value.stride for value in values)
        return (
            self.steps > 1
            and alike
            and (steps == list(range(self.steps)) or (still and steps == [-1] * self.steps))
        )

    def _makes_time(self, call: Call) -> bool:
        out, first = call.outputs[0], call.inputs[0]
        if out.size != first.size * self.steps or self.steps == 1:
            return False
        if call.op in ("stack", "cat"):
            axis = call.arg(1, "dim", call.kwargs.get("axis", 0)) % len(out.shape)
            if not self._in_order(call.inputs, still=axis == 0 or (axis == 1 and out.shape[1] == self.steps)):
                return False
            parts = call.inputs
        elif call.op in ops.REPEATS and first.step < 0:
            before = (1,) * (len(out.shape) - len(first.shape)) + first.shape
            grown = [axis for axis, size in enumerate(before) if size != out.shape[axis]]
            if len(grown) != 1 or before[axis := grown[0]] != 1:
                return False
            parts = [first] * self.steps
        else:
            return False
        out.stride, self.picks[out] = (
            math.prod(out.shape[axis:]) // self.steps,
            [Pick([(x, 0)]) for x in parts],
        )
        return True

    def _fills(self, call: Call) -> bool:
        """`out[t] = y`, into a tensor that was made to hold all steps."""
        (old, index, new), out = call.args, call.outputs[0]
        index = index if isinstance(index, tuple) else (index,)
        axes = [axis for axis, part in enumerate(index) if part is not Ellipsis and part != slice(None)]
        if len(axes) != 1 or not isinstance(step := index[axes[0]], int) or not new.varies:
            return False
        axis = axes[0] - len(index) if any(part is Ellipsis for part in index[: axes[0]]) else axes[0]
        if (
            out.shape[axis] != self.steps
            or new.size * self.steps != out.size
            or new.stride
            or self.steps == 1
        ):
            return False
        parts = self._filled[out] = self._filled.pop(old, {})
        parts[step % self.steps], out.stride = new, math.prod(out.shape[axis:]) // self.steps
        if len(parts) == self.steps:
            self.picks[out] = [Pick([(parts[t], 0)]) for t in range(self.steps)]
        return True

    def _carry(self, call: Call, source: Value, out: Value) -> None:
        """Time through an operation that computes: it keeps its leading axes, or broadcasts, or reduces."""
        axis, reduced = time_axis(source, self.steps), arguments.reduced_axes(call)
        if axis is not None and reduced is not None and axis in reduced:
            return
        if out.shape == source.shape or (reduced is not None and out.size == source.size):
            out.stride = source.stride
        elif axis is not None:
            place = axis + max(len(out.shape) - len(source.shape), 0)
            if reduced is not None and len(out.shape) < len(source.shape):
                place -= sum(other < axis for other in reduced)
            if out.shape[place : place + 1] == (source.shape[axis],):
                out.stride = (
                    source.stride // math.prod(source.shape[axis + 1 :]) * math.prod(out.shape[place + 1 :])
                )
        if call.op in ops.SYNAPSES and axis == len(source.shape) - 1:  # weights across the steps
            out.stride = 0
        out.lost = not out.stride

    def _move(self, call: Call) -> None:
        """Run the move on the elements' numbers, to see where each goes."""
        sources = list(dict.fromkeys(call.inputs))
        firsts = np.cumsum([1, *(value.size for value in sources)])
        if len(self._numbers) < firsts[-1]:
            self._numbers = torch.arange(int(firsts[-1]))
        numbers = self._numbers.double() if call.op in ("interpolate", "unfold") else self._numbers

        moved_operands = arguments.moved_operands(call)

        def numbered(value: Value) -> Tensor | None:
            if not value.varies:
                is_index = value not in moved_operands
                return value.constant if is_index else torch.zeros(value.shape, dtype=numbers.dtype)
            first = firsts[sources.index(value)]
            return numbers[first : first + value.size].view(value.shape)

        for out, moved in zip(call.outputs, call.replayed(numbered), strict=True):
            if out.size and not (len(sources) == 1 and self._sliced(sources[0], out, moved)):
                self._gathered(sources, firsts, out, moved.long().numpy().ravel())

    def _sliced(self, source: Value, out: Value, moved: Tensor) -> bool:
        """The usual cases, at no cost: all of the source, or one of its steps."""
        if not moved.is_contiguous() or moved._base is not self._numbers:
            return False
        if out.size == source.size:
            out.stride, self.picks[out] = source.stride, [Pick([(source, t)]) for t in range(self.steps)]
            return True
        step, rest = divmod(int(moved.storage_offset()) - 1, out.size)
        if rest or not out.size == source.stride == source.size // self.steps:
            return False
        out.step, self.picks[out] = min(step, source.step), [Pick([(source, step)])]
        return True

    def _gathered(self, sources: list[Value], firsts: np.ndarray, out: Value, numbers: np.ndarray) -> None:
        owner = np.searchsorted(firsts, numbers, "right") - 1  # -1 for a zero
        place, steps = numbers - firsts[owner], np.full(len(numbers), -1)
        for index, source in enumerate(sources):
            if source.stride:
                own = place[mine := owner == index]
                steps[mine] = own // source.stride % self.steps
                place[mine] = own // (source.stride * self.steps) * source.stride + own % source.stride
        if steps.max() > steps[steps >= 0].min(initial=self.steps):
            out.stride = int(np.argmax(steps == 1) - np.argmax(steps == 0))
            regular = out.stride > 0 and out.size % (out.stride * self.steps) == 0
            if (
                not regular
                or ((steps != np.arange(out.size) // out.stride % self.steps) & (steps >= 0)).any()
            ):
                out.stride, out.lost = 0, True
                return
            owner, place = by_step(owner, out.stride, self.steps), by_step(place, out.stride, self.steps)
            times = list(range(self.steps))
        else:
            owner, place, times = owner[None], place[None], [max(int(steps.max()), 0)]
            if steps.max() >= 0:
                out.step = min(times[0], out.step)
        self.picks[out] = []
        for t, owners, places in zip(times, owner, place, strict=True):
            used = [index for index in np.unique(owners).tolist() if index >= 0]
            sizes = [sources[index].size // (self.steps if sources[index].stride else 1) for index in used]
            starts = np.zeros(len(sources) + 1, np.int64)
            starts[used] = np.cumsum([0, *sizes])[:-1]
            picked = np.where(owners >= 0, starts[owners] + places, -1)
            whole = len(picked) == sum(sizes) and (picked == np.arange(len(picked))).all()
            parts = [(sources[i], t if sources[i].stride else 0) for i in used]
            self.picks[out].append(Pick(parts, None if whole else picked))
