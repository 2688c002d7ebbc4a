"""What a hardware profile may hold. docs/hardware.md explains each key."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, PrivateAttr, field_validator, model_validator

from spikewatt import configs
from spikewatt.configs import Settings as Section
from spikewatt.configs import lower
from spikewatt.hwconfigs import units

FORMAT = 1
Grade = Literal["measured", "vendor", "pre-silicon", "fitted", "derived", "assumed"]  # strongest first
GRADES: tuple[str, ...] = get_args(Grade)


class Sourced(Section):
    grade: Annotated[Grade, BeforeValidator(lower)] = "assumed"
    source: str = "not given"  # a key of `sources`, or words


class Constant(Sourced):
    unit: ClassVar[str]
    divides: ClassVar[bool] = False  # more of it means less energy and time
    bare_range: ClassVar[tuple[float, float]]  # what a number with no unit can mean
    value: float
    range: tuple[float, float] | None = None
    _widened: bool = PrivateAttr(False)

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"value": given}

    @classmethod
    def _quantity(cls, text: Any) -> float:
        value = units.parse(text, cls.unit, cls.bare_range)
        if cls.divides and not value:
            raise ValueError("0 is no rate. Give a number above 0")
        return value

    @field_validator("value", mode="before")
    @classmethod
    def _value(cls, text: Any) -> float:
        return cls._quantity(text)

    @field_validator("range", mode="before")
    @classmethod
    def _ends(cls, texts: Any) -> list[float]:
        configs.refuse_decimal_commas(texts)
        if not isinstance(texts, list | tuple) or len(texts) != 2:
            raise ValueError("it should be two ends. Write it as [LOW, HIGH], each with its unit")
        first, second = map(cls._quantity, texts)
        if first > second and units.is_bare(texts[0]) and not units.is_bare(texts[1]):
            raise ValueError(f"{texts[0]} has no unit, and lies above {texts[1]}. Give each end its unit")
        return sorted((first, second))

    @model_validator(mode="after")
    def _around_its_value(self) -> Self:
        """A value that a user has edited past its range stands."""
        if not self.range or self.range[0] <= self.value <= self.range[1]:
            return self
        ends = self.value, *self.range
        wider = self.model_copy(update={"range": (min(ends), max(ends))})
        wider._widened = True
        return wider

    def at(self, bound: int) -> float:
        """The value for the low (-1), central (0) or high (1) estimate."""
        low, high = self.range or (self.value, self.value)
        return (self.value, high, low)[-bound if self.divides else bound]


class Joules(Constant):
    """Of one operation."""

    unit, bare_range = "J", (0, 1e-6)


class Seconds(Constant):
    """Of one operation."""

    unit, bare_range = "s", (0, 1e-3)


class StepSeconds(Constant):
    unit, bare_range = "s", (0, 0.1)


class Watts(Constant):
    """Of a board, up to a GPU."""

    unit, bare_range = "W", (0, 1e4)


class ChipWatts(Constant):
    """Of one neuromorphic chip at rest."""

    unit, bare_range = "W", (0, 10)


class UnitWatts(Constant):
    """Of one neuron's circuit."""

    unit, bare_range = "W", (0, 1e-2)


class Hertz(Constant):
    unit, bare_range = "Hz", (1e4, math.inf)


class MacRate(Constant):
    unit, divides, bare_range = "MAC/s", True, (1e5, math.inf)


class Bandwidth(Constant):
    unit, divides, bare_range = "B/s", True, (1e5, math.inf)


def _whole(number: float) -> int:
    if number < 1 or number % 1:
        raise ValueError(f"{number:g} is no whole number from 1 up")
    return int(number)


def _count(text: Any) -> int:
    return _whole(units.parse(configs.refuse_thousands_point(text), ""))


def _bytes(text: Any) -> int:
    return _whole(units.parse(text, "B", (1024, math.inf)))


def _lower_each(words: Any) -> Any:
    return [*map(lower, words)] if isinstance(words, list) else words


_IN_ANY_CASE = BeforeValidator(_lower_each)
Count = Annotated[int, BeforeValidator(_count)]
Bytes = Annotated[float, BeforeValidator(_bytes)]
NeuronKind = Literal[
    "if", "lif", "cuba-lif", "li", "loihi-lif", "loihi-cuba", "threshold", "conductance", "tde"
]
LayerKind = Literal["conv", "linear", "one-to-one", "max-pool", "sum-pool"]


class Base(Section):
    name: str
    title: str = ""
    note: str = ""
    sources: configs.Named[str] = {}

    @model_validator(mode="after")
    def _noting_wider_ranges(self) -> Self:
        notes = [
            f"The range of {name} is widened to hold its value of {units.show(x.value, x.unit)}."
            for name, x in self.constants()
            if x._widened
        ]
        return self.model_copy(update={"note": " ".join([self.note, *notes]).strip()}) if notes else self

    def constants(self) -> Iterator[tuple[str, Constant]]:
        for key, section in self:
            if isinstance(section, Section):
                yield from ((f"{key}.{name}", x) for name, x in section if isinstance(x, Constant))

    def source_of(self, item: Sourced) -> str:
        return self.sources.get(configs.normal_key(item.source), item.source)


class ArithmeticEnergy(Section):
    ac: Joules
    mac: Joules


class Arithmetic(Base):
    model: Literal["arithmetic"]
    energy: ArithmeticEnergy


class LemaireEnergy(Section):
    add: Joules
    multiply: Joules
    access_8kib: Joules
    access_32kib: Joules
    access_1mib: Joules


class Lemaire(Base):
    model: Literal["lemaire"]
    energy: LemaireEnergy


class Kinds(Sourced):
    neuron_kinds: Annotated[list[NeuronKind] | None, _IN_ANY_CASE] = None  # None: programmable
    layer_kinds: Annotated[list[LayerKind], _IN_ANY_CASE] = list(get_args(LayerKind))
    weight_bits: Count | None = None


class CoreEnergy(Section):
    synop: Joules
    graded_synop: Joules | None = None  # without it, spikes are binary
    memory: Joules | None = None
    neuron_update: Joules | None = None
    spike: Joules | None = None
    message: Joules | None = None
    cycle: Joules | None = None


class CoreTime(Section):
    synop: Seconds | None = None
    neuron_update: Seconds | None = None
    spike: Seconds | None = None
    barrier: StepSeconds | None = None
    tick: StepSeconds | None = None
    clock: Hertz | None = None


class ChipPower(Section):
    static: ChipWatts | None = None


class CoreLimits(Kinds):
    cores: Count
    tiles: bool = False
    neurons_per_core: Count
    axons_per_core: Count | None = None
    synapse_memory: Bytes | None = None
    bits_per_synapse: Count | None = None
    shares_kernels: bool = False
    skips_zero_weights: bool = True
    fan_out: Count | None = None
    inputs: Count | None = None
    outputs: Count | None = None
    hidden: Count | None = None


class Cores(Base):
    model: Literal["cores"]
    energy: CoreEnergy | None = None
    time: CoreTime = CoreTime()
    power: ChipPower = ChipPower()
    limits: CoreLimits


class CoreGroup(Section):
    count: Count
    kernel_entries: Count
    neuron_entries: Count


class LayerCoreLimits(Kinds):
    cores: list[CoreGroup]
    input_extent: Count
    output_extent: Count
    channels: Count
    kernel: Count
    strides: list[Count]
    padding: Count
    pooling: list[Count]
    destinations: Count


class LayerCores(Base):
    model: Literal["layer-cores"]
    power: ChipPower = ChipPower()
    limits: LayerCoreLimits


class DenseSpeed(Section):
    macs: MacRate
    memory: Bandwidth | None = None


class DensePower(Section):
    busy: Watts
    idle: Watts | None = None


class DenseLimits(Sourced):
    bits: Count
    batch: Count = 1
    memory: Bytes
    weight_memory: Bytes | None = None  # without it, weights share `memory`


class Dense(Base):
    model: Literal["dense"]
    peak: bool = False  # the speeds are peaks, so that the estimate is a floor
    speed: DenseSpeed
    power: DensePower
    limits: DenseLimits


class UnitPower(Section):
    unit: UnitWatts


class Units(Base):
    model: Literal["units"]
    kind: Annotated[str, BeforeValidator(lower)]
    power: UnitPower


Profile = Arithmetic | Lemaire | Cores | LayerCores | Dense | Units
MODELS: dict[str, type[Profile]] = {
    get_args(kind.model_fields["model"].annotation)[0]: kind for kind in get_args(Profile)
}
