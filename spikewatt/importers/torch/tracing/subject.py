"""A user's module under observation."""

import contextlib
import dataclasses
import sys
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewatt import seeding
from spikewatt.errors import UserError, brief
from spikewatt.importers.torch.tracing import cells, neuron_calls
from spikewatt.importers.torch.tracing.module_copy import ModuleCopy, named_modules, named_parameters
from spikewatt.importers.torch.tracing.observer import Observer
from spikewatt.importers.torch.tracing.recorder import Recorder
from spikewatt.importers.torch.tracing.trace import Refusal, Returned, Trace

Keys = tuple[str, ...]


@dataclass(frozen=True)
class Overrules:
    """The classes and layers whose output the user says is spikes, and those whose output is numbers."""

    neurons: Sequence[str] = ()
    analog: Sequence[str] = ()


class ModelFailed(Exception):
    """The module's own code raised. `trace` is what it had done by then."""

    def __init__(self, error: Exception, trace: Trace) -> None:
        layer = getattr(error, "spikewatt_layer", "")
        place = f"layer {layer!r}" if layer else "forward"
        super().__init__(f"{place} fails ({brief(error)})")
        self.error, self.trace = error, trace


def returned_tensors(result: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Tensor]]:
    """Each tensor in what `forward` returned, with the keys and indices that lead to it."""
    if isinstance(result, Tensor):
        yield keys, result
        return
    if dataclasses.is_dataclass(result) and not isinstance(result, Mapping):
        result = vars(result)
    if isinstance(result, Mapping | tuple | list):
        for key, part in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from returned_tensors(part, (*keys, str(key)))


def _is_named(name: str, part: nn.Module, words: Sequence[str]) -> list[str]:
    """Those of the user's words that name a module, or one of its classes."""
    classes = [kind.__name__ for kind in type(part).__mro__]
    return [word for word in words if word == name or word in classes]


class Subject(ModuleCopy):
    def __init__(self, module: nn.Module, overrules: Overrules) -> None:
        super().__init__(module)
        self.overrules = overrules
        parts = named_modules(self.module)
        self.module_names = {
            word: [name for name, part in parts if _is_named(name, part, [word])]
            for word in (*overrules.neurons, *overrules.analog)
        }
        self.cells: dict[str, cells.Cell] = {}
        self.boosts: dict[str, Callable[[Tensor], Tensor]] = {}  # they change a known neuron's input
        self._parameter_names = {id(x): name for name, x in named_parameters(self.module)}
        self._generators = seeding.generators_of(part for _, part in parts)
        self._snntorch = [part for _, part in parts if type(part).__module__.startswith("snntorch")]
        self._observer, self._ran = Observer(), dict[str, nn.Module]()
        all_names = defaultdict(list)
        for name, part in nn.Module.named_modules(self.module, remove_duplicate=False):
            all_names[id(part)].append(name)
        for _, part in parts:
            self._observe(part, all_names[id(part)])
        self.take_snapshot()

    @property
    def shares_state(self) -> bool:
        """snnTorch lists its neurons in one place for the whole process."""
        return bool(self._snntorch)

    def _observe(self, part: nn.Module, names: list[str]) -> None:
        """Make a module tell the observer when it runs."""
        label = names[0] or type(part).__name__
        cell = cells.known(part)
        opaque = cells.opaque(part, label, bool(_is_named(names[0], part, self.overrules.neurons)))
        if cell:
            self.cells[label] = cell
        if cell or opaque or named_parameters(part):
            names = names[:1]
        vars(part)["forward"] = self._wrapped(part, part.forward, names, cell, opaque)
        if opaque and opaque.takes == "time last" and callable(dynamics := getattr(part, "dynamics", None)):
            readout = replace(opaque, emits="state")  # SLAYER's readouts call this in place of forward
            vars(part)["dynamics"] = self._wrapped(part, dynamics, names, None, readout)

    def _wrapped(
        self,
        part: nn.Module,
        forward: Callable[..., Any],
        names: list[str],
        cell: cells.Cell | None,
        opaque: cells.OpaqueNeuron | None,
    ) -> Callable[..., Any]:
        label = names[0] or type(part).__name__

        def observed_forward(*args: Any, **kwargs: Any) -> Any:
            observer = self._observer
            if torch._C._is_torch_function_all_disabled():  # within a known neuron
                return forward(*args, **kwargs)
            path = observer.running[-1][0]
            name = _name_under(path[-1], names)
            observer.running.append(((*path, name) if name else path, part))
            self._ran[name] = part
            try:
                if cell and observer.inside is None:
                    if label in self.boosts and args:
                        args = (self.boosts[label](args[0]), *args[1:])
                    return neuron_calls.known(observer, cell, label, forward, args, kwargs)
                if opaque and observer.inside is None:
                    return neuron_calls.opaque(observer, part, opaque, forward, args, kwargs)
                return forward(*args, **kwargs)
            except Exception as error:
                vars(error).setdefault("spikewatt_layer", name)
                raise
            finally:
                observer.running.pop()

        return observed_forward

    @contextlib.contextmanager
    def _apart(self, frames: np.ndarray, seed: int | None) -> Iterator[seeding.Draws | None]:
        """Keep the rest of the process as it was. Random draws follow from the first sample itself."""
        with contextlib.ExitStack() as stack:
            draws = None
            if seed is not None:
                sample_seed = zlib.crc32(frames[0].data, seed % 2**32)
                draws = stack.enter_context(seeding.seeded(sample_seed, self._generators))
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            if self._snntorch:
                base = sys.modules["snntorch"].SpikingNeuron
                stack.callback(setattr, base, "instances", base.instances)
                base.instances = [part for part in self._snntorch if isinstance(part, base)]
            stack.enter_context(torch.no_grad())
            self.restore()
            yield draws

    def run(
        self, frames: np.ndarray, layout: str, seed: int | None, observer: Any
    ) -> tuple[list[tuple[Keys, Tensor]], bool]:
        """Run samples of [B, T, ...]. Returns the tensors that came out, and whether anything was drawn.

        The observer's `give` is told of each input. Without a seed, no generator is touched or watched.
        """
        self._observer, self._ran = observer, {}
        frames = np.array(frames, np.float32, order="C")
        inputs = [observer.give(x.clone()) for x in self.shaped(torch.from_numpy(frames), layout)]
        with self._apart(frames, seed) as draws:
            results = self.drive(inputs, observer)
            returned = [pair for result in results for pair in returned_tensors(result)]
            return returned, draws is not None and draws.happened()

    def record(self, frames: np.ndarray, layout: str, seed: int | None) -> Trace:
        """Run samples of [B, T, ...], and return what the module did."""
        recorder = Recorder(self._parameter_names, {id(tensor) for tensor in self.held()})
        trace = recorder.trace
        try:
            returned, drew = self.run(frames, layout, seed, recorder)
        except (UserError, MemoryError):
            raise
        except Exception as error:
            raise ModelFailed(error, trace) from error
        if self.undo_reinitialising():
            return self.record(frames, layout, seed)
        if not returned:
            raise Refusal(
                "The model returns no tensor. Make it return one, or a tuple or dictionary of them."
            )
        trace.length = recorder.position + 1
        trace.returned = [Returned(keys, recorder.value_of(tensor)) for keys, tensor in returned]
        if drew and not trace.random:  # Python's or NumPy's, which may have chosen a path
            trace.random = trace.may_branch = True
        if not any(output.value.varies for output in trace.returned):
            recorder.require_seen(trace.returned[0].value, "The output")
        self._require_weights_seen(recorder)
        if name := self.left_over():
            raise Refusal(
                f"{name!r} holds state from an earlier run. Give a fresh model, or its module a reset()."
            )
        return trace

    def _require_weights_seen(self, recorder: Recorder) -> None:
        neurons = {chain[0].scope for chain in recorder.trace.chains}
        for name, part in self._ran.items():
            for x in part._parameters.values() if name not in neurons else ():
                if x is not None and x.ndim > 1 and len(x) > 1 and id(x) not in recorder.used_parameters:
                    raise Refusal(
                        f"No torch operation used the weights {self._parameter_names[id(x)]!r}, so their "
                        "work cannot be counted. Apply them with torch, unscripted, or delete them."
                    )


def _name_under(caller: str, names: list[str]) -> str:
    """A function that several layers share, such as a surrogate, is named after the one that calls it."""
    if len(names) == 1:
        return names[0]
    return next((name for name in names if name.rpartition(".")[0] == caller), names[0])
