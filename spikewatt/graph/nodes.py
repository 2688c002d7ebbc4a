"""The node types. A node is data: it describes one step of one sample, and runs nothing."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

Shape = tuple[int, ...]
Parameter = float | np.ndarray  # broadcasts against the node's shape
Fire = Literal["gt", "ge", "count", "none"]
Reset = Literal["value", "subtract", "late_subtract", "late_zero", "guarded_subtract", "none"]


class ShapeError(ValueError):
    """A node cannot take its inputs. The graph adds the node's name."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    kind: ClassVar[str]
    name: str = ""
    inputs: tuple[str, ...] = ()

    def output_shape(self, *shapes: Shape) -> Shape:
        """By default a node works element by element, and each of its arrays must broadcast."""
        if len(set(shapes)) != 1:
            raise ShapeError(f"its inputs differ in shape: {' and '.join(str(list(s)) for s in shapes)}")
        for field, value in vars(self).items():
            if isinstance(value, np.ndarray):
                sizes = zip(value.shape[::-1], shapes[0][::-1], strict=False)
                if value.ndim > len(shapes[0]) or any(own not in (1, size) for own, size in sizes):
                    raise ShapeError(f"its {field} is {list(value.shape)}, but it reads {list(shapes[0])}")
        return shapes[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Node):
    kind = "input"
    shape: Shape
    spikes: bool = False
    still: bool = False  # it is the same in every step, so that the simulator can reuse work

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Synapses(Node):
    """Weights, whose operations are counted.

    `billed` marks a layer that its model runs once: before the time loop, on an input that does not
    change ("first"), or after it, on a result over time ("last"). Weights that only repeat a part of
    another layer's are "never" billed, and have no row.
    """

    weight: np.ndarray
    bias: np.ndarray | None = None
    billed: Literal["always", "first", "last", "never"] = "always"

    @property
    def fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def _check_bias(self) -> None:
        if self.bias is not None and self.bias.shape != self.weight.shape[:1]:
            raise ShapeError(f"it has {len(self.weight)} outputs, but a bias of {list(self.bias.shape)}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Synapses):
    """`weight` is [outputs, inputs]."""

    kind = "linear"

    def output_shape(self, *shapes: Shape) -> Shape:
        if self.weight.ndim != 2 or shapes[0] != self.weight.shape[1:]:
            raise ShapeError(f"its weights are {list(self.weight.shape)}, but it reads {list(shapes[0])}")
        self._check_bias()
        return self.weight.shape[:1]


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis."""

    size: int
    stride: int = 1
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1
    ceil: bool = False  # keep a last window that overhangs the padding

    def outputs(self, length: int) -> int:
        if min(self.size, self.stride, self.dilation) < 1 or min(self.padding) < 0:
            raise ShapeError("its kernel, stride and dilation must be positive, and its padding not negative")
        room = length + sum(self.padding) - self.dilation * (self.size - 1) - 1
        count = (room + self.ceil * (self.stride - 1)) // self.stride + 1
        if self.ceil and (count - 1) * self.stride >= length + self.padding[0]:
            count -= 1
        if count < 1:
            raise ShapeError(f"its kernel of {self.size} does not fit an input of {length}")
        return count

    def taps(self, length: int) -> np.ndarray:
        """[outputs, size]: the position under each tap. Padding lies outside 0..length-1."""
        first = np.arange(self.outputs(length)) * self.stride - self.padding[0]
        return first[:, None] + np.arange(self.size) * self.dilation

    def inside(self, length: int) -> np.ndarray:
        taps = self.taps(length)
        return (taps >= 0) & (taps < length)

    @property
    def tap_step(self) -> int:
        """The distance between two taps that the same position meets."""
        return self.stride // math.gcd(self.stride, self.dilation)

    def taps_met(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """For each position, the first tap that ever lies on it, and how many do, `tap_step` apart.

        Tap t of output o lies on the padded position o × stride + t × dilation.
        """
        padded = np.arange(length) + self.padding[0]
        last_start = (self.outputs(length) - 1) * self.stride
        lowest = np.maximum(-((last_start - padded) // self.dilation), 0)
        highest = np.minimum(padded // self.dilation, self.size - 1)
        common = math.gcd(self.stride, self.dilation)
        in_phase = padded // common * pow(self.dilation // common, -1, self.tap_step)
        first = lowest + (in_phase - lowest) % self.tap_step
        met = (padded % common == 0) & (first <= highest)
        return np.where(met, first, 0), np.where(met, (highest - first) // self.tap_step + 1, 0)


def same_padding(size: int, dilation: int) -> tuple[int, int]:
    """The padding that keeps the length at stride 1; the odd one goes after, as in torch."""
    total = dilation * (size - 1)
    return total // 2, total - total // 2


def _slide(windows: tuple[Window, ...], shape: Shape) -> Shape:
    if len(windows) not in (1, 2):
        raise ShapeError(f"it is {len(windows)}-D, and only 1-D and 2-D windows can run")
    if len(shape) != len(windows) + 1:
        raise ShapeError(f"it is {len(windows)}-D, but it reads {list(shape)}")
    return tuple(window.outputs(length) for window, length in zip(windows, shape[1:], strict=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Synapses):
    """A 1-D or 2-D cross-correlation; `weight` is [outputs, inputs / groups, *kernel]."""

    kind = "conv"
    windows: tuple[Window, ...]
    groups: int = 1

    def output_shape(self, *shapes: Shape) -> Shape:
        extent, kernel = _slide(self.windows, shapes[0]), [window.size for window in self.windows]
        if list(self.weight.shape[2:]) != kernel:
            raise ShapeError(f"its weights are {list(self.weight.shape)}, but its kernel is {kernel}")
        channels = self.weight.shape[1] * self.groups
        if shapes[0][0] != channels or len(self.weight) % self.groups:
            raise ShapeError(f"it takes {channels} channels, but it reads {list(shapes[0])}")
        self._check_bias()
        return (len(self.weight), *extent)


@dataclass(frozen=True, eq=False, kw_only=True)
class OneToOne(Synapses):
    """One synapse for each element, as in a neuron's connection to itself."""

    kind = "one-to-one"

    @property
    def fan_in(self) -> int:
        return 1

    def output_shape(self, *shapes: Shape) -> Shape:
        if self.bias is not None:
            raise ShapeError("it takes no bias")
        return super().output_shape(*shapes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Affine(Node):
    """x × scale + shift: batch norm, or any constant gain or offset. It is no synapse."""

    kind = "affine"
    scale: Parameter = 1.0
    shift: Parameter = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Node):
    """Pooling, and voting, which is an average over neighbouring outputs."""

    kind = "pool"
    mode: Literal["max", "sum", "avg"]
    windows: tuple[Window, ...]
    count_padding: bool = True

    def output_shape(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], *_slide(self.windows, shapes[0]))

    def divisors(self, shape: Shape) -> np.ndarray:
        """What each output position's sum is divided by."""
        divisors = np.ones((), np.int64)
        for window, length in zip(self.windows, shape[1:], strict=True):
            padded = window.taps(length) < length + window.padding[1]
            counted = padded if self.count_padding else window.inside(length)
            divisors = np.multiply.outer(divisors, counted.sum(axis=1))
        return divisors if self.mode == "avg" else np.ones_like(divisors)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshape(Node):
    kind = "reshape"
    shape: Shape

    def output_shape(self, *shapes: Shape) -> Shape:
        if math.prod(self.shape) != math.prod(shapes[0]):
            raise ShapeError(f"it takes {list(self.shape)}, but it reads {list(shapes[0])}")
        return self.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(Node):
    """Each output copies the input at a flat `index`, or is 0 where that is -1: slices, pads, transposes."""

    kind = "gather"
    index: np.ndarray

    def output_shape(self, *shapes: Shape) -> Shape:
        if self.index.dtype.kind not in "iu":
            raise ShapeError("its index holds no whole numbers")
        if self.index.max() >= math.prod(shapes[0]):
            raise ShapeError(f"it picks element {self.index.max()} of {list(shapes[0])}")
        return self.index.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Node):
    kind = "add"


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Node):
    kind = "concat"
    axis: int = 0

    def output_shape(self, *shapes: Shape) -> Shape:
        if not all(0 <= self.axis < len(shape) for shape in shapes):
            raise ShapeError(f"its inputs have no axis {self.axis}")
        before, after = shapes[0][: self.axis], shapes[0][self.axis + 1 :]
        if any((shape[: self.axis], shape[self.axis + 1 :]) != (before, after) for shape in shapes):
            raise ShapeError(f"it cannot join {' and '.join(str(list(shape)) for shape in shapes)}")
        return (*before, sum(shape[self.axis] for shape in shapes), *after)


@dataclass(frozen=True, eq=False, kw_only=True)
class Delay(Node):
    """The input of `steps` steps ago, and 0 before that. Every cycle passes through one."""

    kind = "delay"
    shape: Shape
    steps: int = 1

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class OverTime(Node):
    """The input reduced over all steps. It appears in the last step, and is 0 before."""

    kind = "over-time"
    how: Literal["sum", "mean", "max", "last"]


@dataclass(frozen=True, eq=False, kw_only=True)
class ReLU(Node):
    kind = "relu"


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Node):
    """The softmax along one axis, or its logarithm."""

    kind = "softmax"
    axis: int = 0
    log: bool = False

    def output_shape(self, *shapes: Shape) -> Shape:
        if not 0 <= self.axis < len(shapes[0]):
            raise ShapeError(f"its input of {list(shapes[0])} has no axis {self.axis}")
        return shapes[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Neuron(Node):
    """The one neuron. In each step, with input x:

        i = current_decay × i + x
        v = decay × v + gain × i + leak
        a late reset, where v ended the last step above the threshold
        s = fire(v): v > threshold ("gt"), v >= threshold ("ge"), max(floor(v / threshold), 0) ("count")
        an immediate reset
        v = max(v, v_min)

    "value" sets v to v_reset and "subtract" takes off s × threshold. "late_subtract" and "late_zero" act
    after the next step's charge. "guarded_subtract" subtracts, but needs twice the threshold to fire
    where v ended the last step above it. A neuron that never fires ("none") emits v.

    `emits` makes the node a probe of another node with the same parameters: it gives v before the
    immediate reset ("charge") or after it ("membrane"), and is not counted again.
    """

    kind = "neuron"
    current_decay: Parameter = 0.0
    decay: Parameter = 1.0
    gain: Parameter = 1.0
    leak: Parameter = 0.0
    threshold: Parameter = 1.0
    v_reset: Parameter = 0.0
    v_start: Parameter = 0.0
    v_min: Parameter | None = None
    fire: Fire = "ge"
    reset: Reset = "value"
    emits: Literal["output", "charge", "membrane"] = "output"

    @property
    def spiking(self) -> bool:
        return self.fire != "none" and self.emits == "output"

    @property
    def family(self) -> str:
        if self.fire == "none":
            return "li"
        if np.any(self.current_decay):
            return "cuba-lif"
        if self.reset == "none" and not np.any(self.decay):
            return "threshold"
        return "if" if np.all(np.equal(self.decay, 1)) else "lif"


@dataclass(frozen=True, eq=False, kw_only=True)
class LoihiNeuron(Node):
    """Loihi's integer neuron, as Lava's fixed-point model runs it. trunc rounds toward zero:

    u = trunc(u × current_keep / 4096) + 64 × x, wrapped into 24 bits
    v = trunc(v × voltage_keep / 4096) + u + bias, saturated at 24 bits
    s = v > threshold, and then v = 0

    A readout `emits` v in place of its spikes.
    """

    kind = "loihi-neuron"
    current_keep: Parameter
    voltage_keep: Parameter
    threshold: Parameter
    bias: Parameter = 0.0
    emits: Literal["output", "membrane"] = "output"

    @property
    def spiking(self) -> bool:
        return self.emits == "output"

    @property
    def family(self) -> str:
        return "loihi-cuba" if np.any(self.current_keep) else "loihi-lif"


@dataclass(frozen=True, eq=False, kw_only=True)
class Conductance(Node):
    """A neuron whose inputs open conductances: the first excites, and a second inhibits. In each step:

    g_e = excitation_decay × g_e + first;  g_i = inhibition_decay × g_i + second;  g = leak + g_e + g_i
    v moves toward (leak × v_rest + g_e × v_excitation + g_i × v_inhibition) / g, by 1 − exp(−g × dt_over_c)
    wait = max(wait − 1, 0), and v = v_rest while it is above 0
    s = v >= threshold, and then v = v_rest and wait = refractory

    Inputs are never negative, so v stays between the reversal potentials. It starts at v_rest.
    """

    kind = "conductance"
    family: ClassVar[str] = "conductance"
    excitation_decay: float
    inhibition_decay: float
    leak: float
    dt_over_c: float
    refractory: float  # the fewest steps from one spike to the next
    v_rest: float = -65.0
    v_excitation: float = 0.0
    v_inhibition: float = -80.0
    threshold: float = -50.0
    emits: Literal["output", "charge"] = "output"

    @property
    def spiking(self) -> bool:
        return self.emits == "output"

    def output_shape(self, *shapes: Shape) -> Shape:
        if len(shapes) > 2 or len(shapes[0]) != 1 or not self.v_rest < self.threshold:
            raise ShapeError("it takes one or two flat inputs, and rests below its threshold")
        return super().output_shape(*shapes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoders(Node):
    """Time-difference encoders. Each reads two elements of an input of [1, pixels]. In each step:

    g = trace_decay × g;  i = current_decay × i + weight × g × the trigger's events
    g = 1 where the facilitator has an event, so that simultaneous events add nothing
    v = i + (v − i) × decay;  s = v >= 1, and then v = 0
    """

    kind = "tde"
    family: ClassVar[str] = "tde"
    emits: ClassVar[str] = "output"
    spiking: ClassVar[bool] = True
    facilitator: np.ndarray
    trigger: np.ndarray
    trace_decay: float
    current_decay: float
    decay: float
    weight: float

    @property
    def synapses(self) -> str:
        """The name of the row that counts its two inputs."""
        return f"{self.name}:inputs"

    def output_shape(self, *shapes: Shape) -> Shape:
        both = np.concatenate([self.facilitator, self.trigger])
        if (
            shapes[0][:-1] != (1,)
            or both.shape != (2 * len(self.trigger),)
            or not 0 <= both.min() <= both.max() < shapes[0][1]
        ):
            raise ShapeError(f"its pairs of pixels do not lie in {list(shapes[0])}")
        if (
            not all(0 <= x < 1 for x in (self.trace_decay, self.current_decay, self.decay))
            or self.weight <= 0
        ):
            raise ShapeError("its decays must lie from 0 up to 1, and its weight above 0")
        return self.trigger.shape


AnyNeuron = Neuron | LoihiNeuron | Conductance | Encoders
