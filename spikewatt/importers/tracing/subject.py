"""A private copy of a user's module, which runs one sample at a time from a fresh state."""

import contextlib
import copy
import inspect
import sys
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spikewatt.counts import Layer
from spikewatt.errors import UserError, blame
from spikewatt.importers.tracing import cells, neuron_calls
from spikewatt.importers.tracing.plumbing import CONSTANT, KEY
from spikewatt.importers.tracing.recorder import Recorder, Refusal
from spikewatt.importers.tracing.tally import Counter
from spikewatt.importers.tracing.trace import Trace, mapped

_RESETS = ("reset", "reset_mem", "reset_states", "reset_state")
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"_buffers"}


class _Detaching(TorchFunctionMode):
    """State left from a run with gradients cannot be copied as it is."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__deepcopy__:
            return args[0].detach().cpu().clone()
        return function(*args, **(kwargs or {}))


def _unwrapped(module: nn.Module) -> nn.Module:
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif type(module).__name__ == "OptimizedModule":
            module = module._modules["_orig_mod"] or module
        else:
            return module


def _fresh_copy(module: nn.Module) -> nn.Module:
    with (
        blame("The model cannot be copied", "Keep open files and locks out of its attributes."),
        _Detaching(),
    ):
        own = copy.deepcopy(module)
    own.cpu().eval()
    if any(x.dtype in (torch.float16, torch.bfloat16) for x in own.parameters()):
        own.float()
    with torch.no_grad():
        for part, original in zip(own.modules(), module.modules(), strict=True):
            resets = [
                getattr(part, name) for name in _RESETS if inspect.isfunction(getattr(type(part), name, None))
            ]
            for reset in resets:
                with contextlib.suppress(
                    TypeError, AttributeError
                ):  # one that takes arguments is something else
                    reset()
            if resets:  # and so is one that draws new weights
                for new, old in zip(part.parameters(), original.parameters(), strict=True):
                    new.copy_(old)
    return own


class Subject:
    def __init__(self, module: nn.Module, neurons: Sequence[str] = ()) -> None:
        self.original, self.neurons = _unwrapped(module), neurons
        for name, part in self.original.named_modules():
            if isinstance(part, torch.jit.ScriptModule):
                raise UserError(
                    f"{name or 'The model'} is TorchScript, which hides its operations. Give it unscripted."
                )
        self.module = _fresh_copy(self.original)
        classes = {kind.__name__ for part in self.module.modules() for kind in type(part).__mro__}
        if missing := [name for name in neurons if name not in classes]:
            raise UserError(f"--neuron {missing[0]}: the model has no module of that class. Check the name.")
        self.dtype = next((x.dtype for x in self.module.parameters() if x.is_floating_point()), torch.float32)
        self._names = {id(x): name for name, x in self.module.named_parameters()}
        self._counter, self._keep = Counter(), False
        self._recorder = Recorder(self._names, self._counter)
        self._ran: dict[str, nn.Module] = {}
        self._snntorch = [x for x in self.module.modules() if type(x).__module__.startswith("snntorch")]
        for name, part in self.module.named_modules():
            part.forward = self._wrapped(name, part)
        self._saved = [self._save(part) for part in self.module.modules()]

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

        call.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
        return call

    def _save(self, part: nn.Module) -> tuple[nn.Module, dict[str, Any], dict[str, Any], list[Any]]:
        tensors: list[Any] = []

        def note(tensor: Tensor) -> Tensor:
            setattr(tensor, KEY, CONSTANT)
            if not isinstance(tensor, nn.Parameter):
                tensors.append([tensor, tensor._version, tensor.detach().clone()])
            return tensor

        held = {key: x for key, x in vars(part).items() if key not in _BOOKKEEPING}
        mapped([held, dict(part._parameters)], Tensor, note)
        return part, dict(vars(part)), {key: x for key, x in held.items() if type(x) in (list, dict)}, tensors

    def _restore(self) -> None:
        for part, attributes, containers, tensors in self._saved:
            vars(part).clear()
            vars(part).update(attributes)
            vars(part).update(mapped(containers, Tensor, lambda tensor: tensor))
            for entry in tensors:
                tensor, version, values = entry
                if tensor._version != version or getattr(tensor, KEY, None) is not CONSTANT:
                    tensor.data = values.clone()
                    setattr(tensor, KEY, CONSTANT)
                    entry[1] = tensor._version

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
        """Run one sample of [T, ...]. What the module raises passes through, with its `layer` added."""
        recorder = self._recorder = Recorder(self._names, self._counter)
        self._keep, self._ran, frames = keep, {}, np.array(frames, np.float32, order="C")
        x = torch.from_numpy(frames).to(self.dtype)
        shaped = {"time-first": x[:, None], "batch-first": x[None], "step": x[:, None]}.get(layout, x)
        given = [recorder.give(part.clone(), spikes) for part in (shaped if layout == "step" else [shaped])]
        takes_state = "state" in inspect.signature(self.module.forward).parameters
        with torch.no_grad(), self._apart(frames, seed):
            self._restore()
            outputs, state = [], dict[str, Any]()
            for part in given:
                with recorder:
                    result = self.module(part, **state)
                if takes_state and isinstance(result, tuple) and len(result) == 2:  # as in Norse
                    state = {"state": result[1]}
                outputs += _outputs(result)[: 1 if layout == "step" else None]
            for out in outputs:
                recorder.require_seen(out, "The output")
                if not (tag := recorder.tag(out)):
                    raise Refusal("The model's output does not depend on its input. Return the result first.")
                recorder.trace.outputs.append(tag.value)
                recorder.trace.results.append(out.detach().float().numpy())
        self._require_weights_seen()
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
