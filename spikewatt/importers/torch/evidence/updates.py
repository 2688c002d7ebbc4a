"""Finds hand-written neurons: step functions, and the state that links each to the one before.

Each step function claims the values that it reads, back to the nearest weights. This is its *cone*. A cone
that runs into an earlier one continues the same neuron. That is a later update of it if it adds new input,
or reads the earlier spikes as a reset does. Otherwise it is the same update, looked at a second time.
"""

from collections import deque
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from spikewatt.importers.torch.evidence import levels
from spikewatt.importers.torch.evidence.dataflow import Dataflow, Role
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Call, ModulePath, Value

_RECENT = 4  # step functions that are remembered for a function of several
_ALONE, _WITH_CONSTANT, _WITH_SIGNAL = range(3)  # what a value is combined with on its way to a step function
Place = tuple[str, str, int]  # a step function's module, operation and size, which runs of any length share


@dataclass(eq=False)
class Update:
    """One step of a layer of neurons: a membrane, and the step functions that look at it."""

    steps: list[Call]
    sources: frozenset[str]
    claimed: list[Value]
    has_membrane: bool  # False if it reads only constants and spikes
    driven: bool  # it adds new input
    is_constant: bool  # no input has reached it yet
    previous: "Update | None" = None
    next: "Update | None" = None
    twin: "Update | None" = None  # which it is part of, unless a later update takes up its own state
    state_holder: ModulePath | None = None  # the module that resets it, or keeps its state in a longer run

    @property
    def size(self) -> int:
        return self.steps[0].outputs[0].size

    @property
    def keeps_state(self) -> bool:
        return self.state_holder is not None

    @property
    def linked(self) -> bool:
        return self.previous is not None or self.next is not None


@dataclass
class _Cone:
    claimed: dict[Value, int] = field(default_factory=dict)  # with the distance from the step function
    contacts: dict[Update, int] = field(default_factory=dict)  # with the distance from theirs
    touched: list[Value] = field(default_factory=list)
    resets: set[Update] = field(default_factory=set)  # whose spikes it reads
    new_sources: set[str] = field(default_factory=set)
    has_membrane: bool = False
    driven: bool = False
    combines: bool = False  # it has an operation on two tensors


def shared_path(first: ModulePath, second: ModulePath) -> ModulePath:
    length = 0
    while length < min(len(first), len(second)) and first[length] == second[length]:
        length += 1
    return first[:length]


def place_of(step: Call, runs: int = 1) -> Place:
    return step.scope, step.op, step.outputs[0].size // runs


class Updates:
    """The updates that the step functions `steps` make. Any other step function counts as arithmetic."""

    def __init__(self, flow: Dataflow, steps: Set[Call]) -> None:
        self.flow = flow
        self.of_step: dict[Call, Update] = {}
        self.carried: set[Value] = set()  # membranes that a later update takes up
        self._claims: dict[Value, tuple[Update, int]] = {}
        self._recent: dict[Value, tuple[Call, ...]] = {}  # of values that hold only steps and constants
        self._spikes_of: dict[Value, Update] = {}  # of those that are a function of one update's spikes
        self._blank_states: set[Value] = set()
        self._plain: set[Value] = set()  # functions of one source, with nothing added
        self._last_weights = -1
        for call in flow.computing():
            if flow.roles[call] is Role.WEIGHTS:
                self._last_weights = call.order
            is_step = call in steps and not self._only_looks(call)
            if is_step:
                self._place(call)
            self._classify(call, is_step)
        self._find_unread_resets()
        for update in dict.fromkeys(self.of_step.values()):
            if update.twin is not None and not update.next and not self._is_apart(update):
                self._join(self.of_step[update.twin.steps[0]], update.steps, update.claimed)

    def all(self) -> list[Update]:
        return list(dict.fromkeys(self.of_step.values()))

    def chains(self) -> list[list[Update]]:
        """Each neuron's updates, from its start to its end or restart."""
        chains = [[update] for update in self.all() if update.previous is None]
        for chain in chains:
            while chain[-1].next is not None:
                chain.append(chain[-1].next)
        return chains

    def claimer(self, value: Value) -> Update | None:
        claim = self._claims.get(value)
        return claim and self.of_step[claim[0].steps[0]]

    def is_discrete(self, origin: Value) -> bool:
        """Whether it is a function of step functions and constants alone."""
        return origin in self._recent

    def _only_looks(self, step: Call) -> bool:
        """Whether a step function reads nothing but one update's spikes, as `spikes != 0` does."""
        return self._fired_by(step) is not None

    def _fired_by(self, call: Call) -> Update | None:
        """The update whose spikes are all that a call reads, without adding them to any state."""
        origins = [origin for operand in call.operands for origin in self.flow.origins(operand)]
        others = [origin for origin in origins if origin not in self._spikes_of]
        starts_a_sum = call.op == "add" and (any(x.size > 1 for x in others) or 0 in call.args)
        if starts_a_sum or any(self.flow.varies(origin) or origin in self._recent for origin in others):
            return None
        updates = {self.of_step[self._spikes_of[x].steps[0]] for x in origins if x in self._spikes_of}
        updates = {update.twin or update for update in updates}
        return updates.pop() if len(updates) == 1 and self.flow.roles[call] is Role.POINTWISE else None

    def _is_blank_state(self, origin: Value) -> bool:
        """Whether a constant is a membrane that no input has reached yet."""
        claim = self._claims.get(origin)
        is_claimed = claim is not None and claim[0].is_constant and origin.size == claim[0].size
        return origin in self._blank_states or (is_claimed and not origin.parameter)

    def _classify(self, call: Call, is_step: bool) -> None:
        if self.flow.roles[call] in (Role.WEIGHTS, Role.NEURON):
            self._plain.update(call.outputs)
            return
        output = call.outputs[0]
        origins = [origin for operand in call.operands for origin in self.flow.origins(operand)]
        recent = {step for origin in origins for step in self._recent.get(origin, ())}
        others = [origin for origin in origins if origin not in self._recent]
        if is_step:
            self._recent[output], self._spikes_of[output] = (call,), self.of_step[call]
        elif not self.flow.varies(output) and any(map(self._is_blank_state, others)):
            self._blank_states.add(output)
        elif recent and not any(map(self.flow.varies, others)):
            newest = tuple(sorted(recent, key=lambda step: step.order)[-_RECENT:])
            self._recent.update((value, newest) for value in call.outputs)
            if update := self._fired_by(call):
                self._spikes_of[output] = update
        elif len(call.inputs) == 1 and self._is_drive(self.flow.parts(call.inputs[0])[0]):
            self._plain.update(call.outputs)

    def _is_drive(self, part: Value) -> bool:
        return part in self._plain or self.flow.is_slice(part) or self.flow.is_source(part)

    def _explore(self, step: Call) -> _Cone:
        flow, cone = self.flow, _Cone()
        waiting = deque((part, 0, _ALONE) for operand in step.operands for part in flow.parts(operand))
        while waiting:
            part, distance, joined = waiting.popleft()
            is_weights = part.matrix or (part.call is None and not part.varies and part.size == 1)
            if part in cone.claimed or is_weights:
                continue
            origin = flow.origins(part)[-1]
            discrete, fired = origin in self._recent, origin in self._spikes_of
            if fired:
                cone.resets.add(self.of_step[self._spikes_of[origin].steps[0]])
            is_membrane = flow.varies(part) and not discrete
            cone.has_membrane |= is_membrane
            needed = _WITH_SIGNAL if part in self._claims else _WITH_CONSTANT
            cone.driven |= (
                joined >= needed and not fired and self._is_drive(part) and bool(flow.sources(part))
            )
            if part in self._claims:
                self._touch(cone, part, is_membrane)
                continue
            cone.claimed[part] = distance
            if fired:
                cone.combines |= origin.call is not None and len(origin.call.operands) > 1
            elif flow.is_slice(part) or flow.is_source(part):
                cone.new_sources |= flow.sources(part)
                if part is not origin and origin not in self._claims:
                    waiting.append((origin, distance + 1, joined))
            elif part.call is not None:
                combines = sum(x.varies or x.size == part.size for x in part.call.operands) > 1
                cone.combines |= combines
                joined = max(joined, _WITH_SIGNAL if len(part.call.inputs) > 1 else int(combines))
                for operand in part.call.operands:
                    waiting.extend((x, distance + 1, joined) for x in flow.parts(operand))
        return cone

    def _touch(self, cone: _Cone, part: Value, is_membrane: bool) -> None:
        claimer, distance = self._claims[part]
        if is_membrane or not claimer.has_membrane:
            cone.contacts[claimer] = min(distance, cone.contacts.get(claimer, distance))
            cone.touched.append(part)

    def _are_neighbours(self, update: Update, step: Call) -> bool:
        """Whether two step functions could belong to one neuron, by their size and their modules."""
        first = update.steps[0].path
        common = shared_path(first, step.path)
        nested = common in (first, step.path)
        return update.size == step.outputs[0].size and (nested or self.flow.has_no_weights(common))

    def _predecessor(self, step: Call, cone: _Cone) -> Update | None:
        """The update whose state this step function's cone takes up, if it is a later update at all."""
        resets = cone.resets | {update.twin for update in cone.resets if update.twin is not None}
        candidates = []
        for update in cone.contacts.keys() | resets:
            if update.next is not None or not self._are_neighbours(update, step):
                continue
            touches, reset = update in cone.contacts, update in resets
            same_op = any(earlier.op == step.op for earlier in update.steps)
            unrelated = cone.new_sources and cone.new_sources.isdisjoint(update.sources)
            if update.has_membrane and unrelated and not (touches and reset):
                continue
            if not update.has_membrane:
                follows = (
                    same_op
                    and (cone.combines or cone.driven)
                    and (reset or update.is_constant or cone.driven)
                )
            elif touches:
                follows = cone.driven or (reset and same_op)
            else:
                follows = same_op and step.op in ops.ROUNDINGS and cone.driven
            if follows:
                distance = cone.contacts.get(update, 0)
                rank = (not (touches and update.has_membrane), not reset, distance, -update.steps[0].order)
                candidates.append((rank, update))
        return min(candidates, key=lambda pair: pair[0])[1] if candidates else None

    def _twin(self, step: Call, cone: _Cone) -> Update | None:
        """The update whose membrane this step function only looks at again."""
        twins = [update for update in cone.contacts if self._are_neighbours(update, step)]
        twins = [x for x in twins if cone.has_membrane == x.has_membrane]
        if not self.flow.varies(step.outputs[0]):  # layers may share one blank state
            twins = [update for update in twins if update.steps[-1].order > self._last_weights]
        if cone.driven or not twins:
            return None
        return min(twins, key=lambda update: (cone.contacts[update], -update.steps[0].order))

    def _place(self, step: Call) -> None:
        cone = self._explore(step)
        previous = self._predecessor(step, cone)
        twin = None if previous else self._twin(step, cone)
        if twin is not None and twin.previous is not None:
            update = twin
            self._join(twin, [step], list(cone.claimed))
        else:
            sources = frozenset().union(*map(self.flow.sources, step.operands))
            constant = not self.flow.varies(step.outputs[0])
            update = Update([step], sources, list(cone.claimed), cone.has_membrane, cone.driven, constant)
            update.twin = twin
            self.of_step[step] = update
        if previous is not None:
            update.previous, previous.next = previous, update
            self.carried.update(cone.touched)
        self._claims.update((part, (update, distance)) for part, distance in cone.claimed.items())

    def _join(self, update: Update, steps: list[Call], claimed: list[Value]) -> None:
        update.steps += steps
        update.claimed += claimed
        if steps[0] in self.of_step:
            update.state_holder = update.state_holder or self.of_step[steps[0]].state_holder
        self.of_step.update(dict.fromkeys(steps, update))

    def _is_apart(self, update: Update) -> bool:
        """Two neurons that share their input, in a run of one step, each reset a membrane of their own."""
        twin = update.twin
        return (
            twin is not None
            and update.keeps_state
            and twin.keeps_state
            and update.steps[0].op == twin.steps[0].op
        )

    def _find_unread_resets(self) -> None:
        """A last step resets its membrane too, and nothing reads the result. A gate would be read."""
        for call in self.flow.computing():
            if self.flow.roles[call] is not Role.POINTWISE or self.flow.is_read(call.outputs[0]):
                continue
            origins = [self.flow.origins(operand)[-1] for operand in call.operands if operand.size]
            spikes = [self._recent[origin][-1] for origin in origins if origin in self._recent]
            others = [x for x in origins if x not in self._recent and (x.varies or x.call is not None)]
            for step in spikes:
                update = self.of_step[step]
                if any(x.size == update.size and (x.varies or update.is_constant) for x in others):
                    update.state_holder = shared_path(step.path, call.path)


def _is_computed(value: Value) -> bool:
    """Whether a constant may be a membrane that has been updated before any input reached it."""
    return value.call is not None and bool(value.call.operands) and not value.parameter


def _fires_from_state(rounding: Call, updates: Updates) -> bool:
    """Whether a rounding counts the spikes of a membrane that lives on, as `floor(v / threshold)` does.

    A membrane that is itself rounded lives on only through its rounding, and makes no spikes by that.
    """
    flow, update = updates.flow, updates.of_step[rounding]
    if update.keeps_state:
        return True
    value = rounding.outputs[0]
    while value.call is not None and not flow.is_source(value):
        operands = value.call.inputs or [x for x in value.call.operands if _is_computed(x)]
        if not operands or (value.call.op in ops.SUMS and len(operands) > 1):
            break
        value = flow.parts(operands[0])[-1]
        if value in updates.carried:
            return True
    return update.linked and _is_subtracted(rounding.outputs[0], update, updates)


def _is_subtracted(spikes: Value, update: Update, updates: Updates, depth: int = 4) -> bool:
    for reader in updates.flow.readers.get(spikes, ()):
        output = reader.outputs[0]
        if updates.is_discrete(output):
            if depth and _is_subtracted(output, update, updates, depth - 1):
                return True
        elif reader.op == "sub" and updates.claimer(updates.flow.parts(reader.operands[0])[-1]) is update:
            return True
    return False


def _arithmetic_roundings(updates: Updates, stateful_places: Mapping[Place, ModulePath]) -> set[Call]:
    """The roundings that only quantise numbers: they have no state, and many levels."""
    arithmetic = set()
    for chain in updates.chains():
        roundings = [step for update in chain for step in update.steps if step.op in ops.ROUNDINGS]
        firing = {step.op for step in roundings if _fires_from_state(step, updates)}
        for step in roundings:
            has_state = step.op in firing or place_of(step) in stateful_places
            if not has_state and not levels.has_few_levels(step, updates.flow):
                arithmetic.add(step)
    return arithmetic


def find(flow: Dataflow, stateful_places: Mapping[Place, ModulePath]) -> Updates:
    """The updates of a trace. `stateful_places` has each holder of state that a longer run has shown."""
    steps = {call for call in flow.computing() if call.op in ops.STEPS and call.operands}
    updates = Updates(flow, steps)
    if arithmetic := _arithmetic_roundings(updates, stateful_places):
        updates = Updates(flow, steps - arithmetic)
    for step, update in updates.of_step.items():
        update.state_holder = stateful_places.get(place_of(step), update.state_holder)
    return updates
