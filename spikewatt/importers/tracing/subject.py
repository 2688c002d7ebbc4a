"""A user's module under observation: it runs one sample, and gives the trace."""

import contextlib
import sys
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewatt.counts import Layer
from spikewatt.errors import UserError
from spikewatt.importers.tracing import cells, neuron_calls
from spikewatt.importers.tracing.fresh import Fresh
from spikewatt.importers.tracing.recorder import Recorder, Refusal
from spikewatt.importers.tracing.tally import Counter
from spikewatt.importers.tracing.trace import Trace


class Subject(Fresh):
    def __init__(self, module: nn.Module, neurons: Sequence[str] = ()) -> None:
        super().__init__(module)
        self.neurons = neurons
        classes = {kind.__name__ for part in self.module.modules() for kind in type(part).__mro__}
        if missing := [name for name in neurons if name not in classes]:
            raise UserError(f"--neuron {missing[0]}: the model has no module of that class. Check the name.")
        self._names = {id(x): name for name, x in self.module.named_parameters()}
        self._counter, self._keep = Counter(), False
        self._recorder = Recorder(self._names, self._counter)
        self._ran: dict[str, nn.Module] = {}
        self._snntorch = [x for x in self.module.modules() if type(x).__module__.startswith("snntorch")]
        for name, part in self.module.named_modules():
            part.forward = self._wrapped(name, part)
        self.keep_state()

    @property
    def shares_state(self) -> bool:
        """snnTorch lists its neurons in one place for the whole process."""
        return bool(self._snntorch)

    def _wrapped(self, name: str, part: nn.Module) -> Any:
        forward, cell, emits = part.forward, cells.known(part), cells.opaque(part, self.neurons)
        label = name or type(part).__name__
        row = cell and Layer(label, cell.node(lambda x: torch.as_tensor(x).detach().numpy()).family, 0)

        def call(*args: Any, **kwargs: Any) -> Any:
            recorder = self._recorder
            if torch._C._is_torch_function_all_disabled():  # within a known neuron
                return forward(*args, **kwargs)
            recorder.scopes.append((name, part, sys._getframe()))
            self._ran[name] = part
            try:
                if cell and row and recorder.inside is None:
                    return neuron_calls.known(recorder, cell, row, self._keep, forward, args, kwargs)
                if emits and recorder.inside is None:
                    return neuron_calls.opaque(recorder, part, emits, label, forward, args, kwargs)
                return forward(*args, **kwargs)
            except Exception as error:
                vars(error).setdefault("layer", name)
                raise
            finally:
                recorder.scopes.pop()

        return call

    @contextlib.contextmanager
    def _apart(self, x: np.ndarray, seed: int | None) -> Iterator[None]:
        """Keeps the rest of the process as it was. Random draws follow from the sample itself."""
        with contextlib.ExitStack() as stack:
            if seed is not None:
                stack.enter_context(torch.random.fork_rng(devices=[]))
                torch.default_generator.manual_seed(zlib.crc32(x.data, seed))
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            if self._snntorch:
                base = sys.modules["snntorch"].SpikingNeuron
                stack.callback(setattr, base, "instances", base.instances)
                base.instances = [part for part in self._snntorch if isinstance(part, base)]
            yield

    def record(
        self, frames: np.ndarray, layout: str, spikes: bool, seed: int | None = 0, keep: bool = False
    ) -> Trace:
        """Run samples of [B, T, ...]. What the module raises passes through, with its `layer` added."""
        recorder = self._recorder = Recorder(self._names, self._counter)
        self._keep, self._ran, frames = keep, {}, np.array(frames, np.float32, order="C")
        given = [
            recorder.give(part.clone(), spikes) for part in self.shaped(torch.from_numpy(frames), layout)
        ]
        with torch.no_grad(), self._apart(frames, seed):
            self.restore()
            results = self.drive(given, recorder)
            outputs = [
                out for result in results for out in _outputs(result)[: 1 if layout == "step" else None]
            ]
            for out in outputs:
                recorder.require_seen(out, "The output")
                if not (tag := recorder.tag(out)):
                    raise Refusal("The model's output does not depend on its input. Return the result first.")
                recorder.trace.outputs.append(tag.value)
                recorder.trace.results.append(out.detach().float().numpy())
        self._require_weights_seen()
        if name := self.left_over():
            raise Refusal(
                f"{name!r} holds state from an earlier run. Give a fresh model, or its module a reset()."
            )
        return recorder.trace

    def _require_weights_seen(self) -> None:
        neurons = {chain[0].scope for chain in self._recorder.trace.chains}
        for name, part in self._ran.items():
            for x in part._parameters.values() if name not in neurons else ():
                if x is not None and x.ndim > 1 and len(x) > 1 and id(x) not in self._recorder.touched:
                    raise Refusal(
                        f"No torch operation used the weights {self._names[id(x)]!r}, so their work "
                        "cannot be counted. Apply them with torch, unscripted, or delete them."
                    )


def _outputs(result: Any) -> list[Tensor]:
    """The first member of a tuple. A list may be the steps of one output, which the timeline decides."""
    while isinstance(result, tuple | list | dict) and result:
        if isinstance(result, list) and all(isinstance(x, Tensor) for x in result):
            return result
        result = next(iter(result.values() if isinstance(result, dict) else result))
    if not isinstance(result, Tensor):
        raise Refusal(
            f"The model returns {type(result).__name__}. Make it return a tensor, or a tuple led by one."
        )
    return [result]
