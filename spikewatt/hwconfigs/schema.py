"""What a hardware profile may hold. docs/hardware.md explains each key."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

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
    value: float
    range: tuple[float, float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"value": given}

    @field_validator("value", "range", mode="before")
    @classmethod
    def _quantities(cls, given: Any) -> Any:
        values = [units.parse(text, cls.unit) for text in (given if isinstance(given, list) else [given])]
        if cls.divides and 0 in values:
            raise ValueError("0 is no rate. Give a number above 0")
        return values if isinstance(given, list) else values[0]

    def at(self, bound: int) -> float:
        """The value for the low (-1), central (0) or high (1) estimate."""
        ends = (self.value, *(self.range or ()))
        return (self.value, max(ends), min(ends))[-bound if self.divides else bound]


class Joules(Constant):
    unit = "J"


class Seconds(Constant):
    unit = "s"


class Watts(Constant):
    unit = "W"


class Hertz(Constant):
    unit = "Hz"


class MacRate(Constant):
    unit, divides = "MAC/s", True


class Bandwidth(Constant):
    unit, divides = "B/s", True


def _whole(number: float) -> int:
    if number < 1 or number % 1:
        raise ValueError(f"{number:g} is no whole number from 1 up")
    return int(number)


Count = Annotated[int, BeforeValidator(lambda text: _whole(units.parse(text, "")))]
Bytes = Annotated[float, BeforeValidator(partial(units.parse, unit="B")), AfterValidator(_whole)]
NeuronKind = Literal[
    "if", "lif", "cuba-lif", "li", "loihi-lif", "loihi-cuba", "threshold", "conductance", "tde"
]
LayerKind = Literal["conv", "linear", "one-to-one", "max-pool", "sum-pool"]


class Base(Section):
    name: str
    title: str = ""
    note: str = ""
    sources: dict[str, str] = {}

    def constants(self) -> Iterator[tuple[str, Constant]]:
        for key, section in self:
            if isinstance(section, Section):
                yield from ((f"{key}.{name}", x) for name, x in section if isinstance(x, Constant))

    def source_of(self, item: Sourced) -> str:
        return self.sources.get(item.source.lower().replace("-", "_"), item.source)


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
    neuron_kinds: list[NeuronKind] | None = None  # None: programmable
    layer_kinds: list[LayerKind] = list(get_args(LayerKind))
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
    barrier: Seconds | None = None
    tick: Seconds | None = None
    clock: Hertz | None = None


class ChipPower(Section):
    static: Watts | None = None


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
    unit: Watts


class Units(Base):
    model: Literal["units"]
    kind: str
    power: UnitPower


Profile = Arithmetic | Lemaire | Cores | LayerCores | Dense | Units
MODELS: dict[str, type[Profile]] = {
    get_args(kind.model_fields["model"].annotation)[0]: kind for kind in get_args(Profile)
}
