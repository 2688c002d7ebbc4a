"""What one run of a module did: its calls, and the values that passed between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from spikewatt.errors import UserError

if TYPE_CHECKING:
    from spikewatt.importers.torch.tracing.cells import Cell, OpaqueNeuron

_PLAIN = frozenset([int, float, bool, str, slice, type(None)])  # arguments that hold no tensor
ModulePath = tuple[str, ...]  # the names of the modules that are running, from the model ("") inwards


class Inexpressible(Exception):
    """The graph cannot hold the network. The message names the operation, for the report."""


class Refusal(UserError):
    """The run did something that cannot be counted."""


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """One version of a tensor. Only a constant keeps its numbers; the others depend on the sample."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    run: object  # what recorded it
    call: "Call | None" = None  # None for the sample, and for what the module holds
    index: int = 0  # among the call's outputs
    constant: Tensor | None = None
    parameter: str = ""  # the name of the parameter that it is, or is a view of
    learned: bool = False  # it is a constant that descends from a parameter
    matrix: str = (
        ""  # the name of the matrix of weights that it is, or that it was made from without the sample
    )
    seen: bool = True  # False if it was made where no operation is observed
    size: int = field(init=False)

    # Where it stands in time, which to_graph/timeline.py fills in.
    stride: int = 0  # if it holds all steps: element i belongs to step i // stride % steps
    step: int = -1  # the latest step that it depends on; -1 for a still image
    lost: bool = False  # it holds several steps, in no such order

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)

    @property
    def varies(self) -> bool:
        return self.constant is None

    @property
    def blank(self) -> bool:
        """Whether it is a constant of zeros."""
        return self.constant is not None and not self.constant.any()


@dataclass(eq=False, slots=True, repr=False)
class Call:
    """One operation. Its arguments hold a Value in place of each tensor."""

    op: str
    path: ModulePath
    function: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    operands: list[Value] = field(default_factory=list)  # the Values among the arguments, in order
    outputs: list[Value] = field(default_factory=list)
    in_place: bool = False
    order: int = 0  # its place among the trace's calls
    position: int | None = None  # among all that the run did; None if the recorder made the call up
    weights_name: str = ""  # of a layer of weights
    neuron: "KnownUpdate | None" = None
    opaque: "OpaqueNeuron | None" = None

    @property
    def scope(self) -> str:
        """The name of the module that made the call."""
        return self.path[-1]

    @property
    def inputs(self) -> list[Value]:
        """The operands that depend on the sample."""
        return [value for value in self.operands if value.varies]

    @property
    def time_axis(self) -> int | None:
        """Of a neuron whose framework says that it takes a whole sequence."""
        if self.neuron is not None:
            return 0 if self.neuron.cell.sequence else None
        takes = self.opaque.takes if self.opaque else None
        return 0 if takes == "sequence" else len(self.outputs[0].shape) - 1 if takes == "time last" else None

    @property
    def where(self) -> str:
        return f"{self.op} in {self.scope!r}" if self.scope else f"{self.op} in forward"

    def operand(self, place: int, name: str, default: Any = None) -> Any:
        """The argument at `place`, or under `name`."""
        return self.args[place] if place < len(self.args) else self.kwargs.get(name, default)

    def arg(self, place: int, name: str, default: Any = None) -> Any:
        """The same, with a constant as its tensor."""
        argument = self.operand(place, name, default)
        return argument.constant if isinstance(argument, Value) and not argument.varies else argument

    def replayed(self, tensor_for: Callable[[Value], Any]) -> list[Tensor]:
        """Run the operation again on other tensors, and return its outputs."""
        args, kwargs = mapped((self.args, self.kwargs), Value, tensor_for)
        result = self.function(*args, **kwargs)
        return tensors_in([args[0] if self.in_place else result])


@dataclass(eq=False)
class KnownUpdate:
    """What one call of a known neuron did. The calls of a chain pass their state on, each to the next."""

    cell: "Cell"
    name: str
    chain: list[Call]
    first_step: int
    steps: int  # of a whole sequence; 0 for a single step
    emits: list[str]  # what each of the call's outputs is: "output", "current", "membrane" or "charge"


@dataclass(frozen=True)
class Returned:
    """A tensor that `forward` returned, under its keys and indices, as in ("logits",) or ("1", "0")."""

    keys: tuple[str, ...]
    value: Value


@dataclass(eq=False)
class Trace:
    data: list[Value] = field(default_factory=list)  # the sample, whole or step by step
    calls: list[Call] = field(default_factory=list)
    chains: list[list[Call]] = field(default_factory=list)  # of known neurons
    returned: list[Returned] = field(default_factory=list)  # by all calls of forward
    last_attempted: Call | None = None  # if the run failed, most likely this one
    length: int = 0  # the number of positions
    problem: str = ""  # what keeps the network off the graph, if the recorder saw it
    random: bool = False
    may_branch: bool = False  # Python read a value, so another sample may take another path

    def values(self) -> Iterator[Value]:
        yield from self.data
        for call in self.calls:
            yield from call.outputs


def chain_steps(chain: Sequence[Call]) -> int:
    """For how many steps a known neuron has run."""
    last = chain[-1].neuron
    assert last is not None
    return last.first_step + (last.steps or 1)


def tensors_in(items: Any, kind: type = Tensor) -> list[Any]:
    """The tensors among some arguments, however they nest."""
    tensors = []
    for item in items:
        if isinstance(item, kind):
            tensors.append(item)
        elif isinstance(item, tuple | list):
            tensors += tensors_in(item, kind)
    return tensors


def mapped(item: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Arguments with each instance of `kind` changed, however they nest."""
    container = type(item)
    if container is tuple or container is list:
        return container([part if type(part) in _PLAIN else mapped(part, kind, change) for part in item])
    if container is dict:
        return {key: mapped(part, kind, change) for key, part in item.items()} if item else {}
    return change(item) if isinstance(item, kind) else item
