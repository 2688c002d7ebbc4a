"""What one run of a module did: calls, and the values that passed between them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spikewatt.counts import Layer
from spikewatt.data.sparse import Sparse


class Inexpressible(Exception):
    """The graph cannot hold the network. The message names the operation, for the report."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor that descends from the sample. The timeline fills in where it stands in time."""

    shape: tuple[int, ...]
    call: "Call | None" = None  # None for the sample itself
    index: int = 0  # among the call's outputs
    run: object = None  # what recorded it
    stride: int = 0  # if it holds all steps: element i belongs to step i // stride % steps
    step: int = -1  # the latest step that it depends on; -1 for a still image
    lost: bool = False  # it holds several steps, in no such order

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False, slots=True)
class Call:
    """Its arguments hold a Value in place of each tensor that descends from the sample."""

    op: str
    scope: str  # the name of the module that made it
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    function: Any = None
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    # A call that is counted has a row, and counts for equal stretches of its first output.
    row: Layer | None = None
    tally: np.ndarray | None = None
    site: Any = None  # tells apart the places in the code where a module makes spikes
    age: int = 0  # for how many steps its input has been building up

    # A known neuron's calls form chains, each passing its state on to the next.
    cell: Any = None
    chain: "list[Call] | None" = None
    first_step: int = 0
    steps: int = 0  # of a whole sequence; 0 for a single step
    emitted: Sparse | None = None

    def arg(self, place: int, name: str, default: Any = None) -> Any:
        return self.args[place] if place < len(self.args) else self.kwargs.get(name, default)

    @property
    def where(self) -> str:
        return f"{self.op} in {self.scope!r}" if self.scope else f"{self.op} in forward"


@dataclass(eq=False)
class Trace:
    data: list[Value] = field(default_factory=list)  # the sample, whole or step by step
    calls: list[Call] = field(default_factory=list)
    chains: list[list[Call]] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)  # one, or one for each step
    results: list[np.ndarray] = field(default_factory=list)  # their numbers
    problem: str = ""  # what keeps the network off the graph, if the recorder saw it
    random: bool = False
    reads_values: bool = False  # so that it may take another path for another sample
    steps: int = 1

    def values(self) -> Iterator[Value]:
        yield from self.data
        for call in self.calls:
            yield from call.outputs

    def close(self) -> None:
        """Break its cycles. Until they were collected, they would split up the memory that tensors reuse."""
        for call in self.calls:
            call.outputs, call.inputs, call.args, call.kwargs = [], [], (), {}
            call.chain = call.tally = call.emitted = None
        self.calls, self.chains, self.results = [], [], []


def chain_steps(chain: list[Call]) -> int:
    return chain[-1].first_step + (chain[-1].steps or 1)


def mapped(item: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Arguments with each instance of `kind` changed, however they nest."""
    if isinstance(item, kind):
        return change(item)
    if type(item) in (tuple, list):
        return type(item)([mapped(part, kind, change) for part in item])
    if type(item) is dict:
        return {key: mapped(part, kind, change) for key, part in item.items()}
    return item
