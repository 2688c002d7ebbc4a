"""A private copy of a user's module, which starts every run from the same fresh state."""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spikewatt.errors import UserError, blame
from spikewatt.importers.torch.tracing.recorder import depends_on_a_sample, untag
from spikewatt.importers.torch.tracing.trace import mapped

_RESETS = ("reset", "reset_mem", "reset_states", "reset_state")
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"_buffers"}


def named_modules(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Rockpool gives `modules` and `parameters` other meanings, so torch's own methods are used."""
    return list(nn.Module.named_modules(module))


def named_parameters(module: nn.Module) -> list[tuple[str, nn.Parameter]]:
    return list(nn.Module.named_parameters(module))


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


def _deep_copy(module: nn.Module) -> nn.Module:
    """A module with a copying method of its own is copied attribute by attribute, as sinabs' loses some."""
    custom = [part for _, part in named_modules(module) if hasattr(type(part), "__deepcopy__")]
    copies: dict[int, Any] = {id(part): object.__new__(type(part)) for part in custom}
    for part in custom:
        vars(copies[id(part)]).update(copy.deepcopy(vars(part), copies))
    return copy.deepcopy(module, copies)


def copied(module: nn.Module) -> nn.Module:
    """A copy on the CPU, in eval mode, and in at least single precision."""
    with (
        blame("The model cannot be copied", "Keep open files and locks out of its attributes."),
        _Detaching(),
    ):
        private = _deep_copy(module)
    private.cpu()
    private.eval()
    if any(x.dtype in (torch.float16, torch.bfloat16) for _, x in named_parameters(private)):
        private.float()
    return private


def _held_tensors(part: nn.Module) -> dict[str, Tensor]:
    """A module's own buffers, and the tensors that it keeps as plain attributes."""
    return {key: x for key, x in (vars(part) | part._buffers).items() if isinstance(x, Tensor)}


@dataclass
class _Displaced:
    """A tensor that a reset changed. Whether it was state shows only once the module has run."""

    part: nn.Module
    key: str
    before: Tensor


@torch.no_grad()
def _reset(module: nn.Module) -> list[_Displaced]:
    """Call every reset method, and undo whatever they do to parameters and to the layers themselves."""
    parts = [part for _, part in named_modules(module)]
    resets = [
        getattr(part, name)
        for part in parts
        for name in _RESETS
        if inspect.isfunction(getattr(type(part), name, None))
    ]
    if not resets:
        return []
    members = [(part, dict(part._modules), dict(part._parameters)) for part in parts]
    weights = [(x, x.clone()) for _, x in named_parameters(module) if not nn.parameter.is_lazy(x)]
    held = [
        _Displaced(part, key, x.clone())
        for part in parts
        for key, x in _held_tensors(part).items()
        if not nn.parameter.is_lazy(x)
    ]
    for reset in resets:
        with contextlib.suppress(TypeError, AttributeError):  # one that takes arguments is something else
            reset()
    for part, modules, parameters in members:
        part._modules.update(modules)
        part._parameters.update(parameters)
    for parameter, numbers in weights:
        parameter.data = numbers

    def changed(entry: _Displaced) -> bool:
        now = _held_tensors(entry.part).get(entry.key)
        return now is not None and now.shape == entry.before.shape and not torch.equal(now, entry.before)

    return list(filter(changed, held))


class _Snapshot:
    """One module's attributes, to come back to."""

    def __init__(self, part: nn.Module) -> None:
        self.part, self.attributes = part, dict(vars(part))
        held = {key: x for key, x in vars(part).items() if key not in _BOOKKEEPING}
        self.containers = _copied_containers({key: x for key, x in held.items() if type(x) in (list, dict)})
        self.others = {key: x for key, x in held.items() if type(x).__name__ in ("deque", "OrderedDict")}
        self.others = {key: copy.copy(x) for key, x in self.others.items()}
        self.tensors: list[tuple[Tensor, Tensor]] = []
        self.versions: dict[int, int] = {}
        mapped(held, Tensor, self._keep)

    def _keep(self, tensor: Tensor) -> None:
        if not isinstance(tensor, nn.Parameter) and not nn.parameter.is_lazy(tensor):
            self.tensors.append((tensor, tensor.detach().clone()))
            self.versions[id(tensor)] = tensor._version

    def was_written(self, tensor: Tensor) -> bool:
        """Whether a tensor is new since the snapshot, or has been written into."""
        return self.versions.get(id(tensor)) != tensor._version or depends_on_a_sample(tensor)

    def restore(self) -> None:
        attributes = vars(self.part)
        attributes.clear()
        attributes.update(self.attributes)
        attributes.update(_copied_containers(self.containers))
        attributes.update({key: copy.copy(x) for key, x in self.others.items()})
        for tensor, numbers in self.tensors:
            # A write through `.data` leaves the version as it is.
            if self.was_written(tensor) or not torch.equal(tensor, numbers):
                tensor.data = numbers.clone()
                self.versions[id(tensor)] = tensor._version
            untag(tensor)


def _copied_containers(containers: dict[str, Any]) -> dict[str, Any]:
    """New lists and dictionaries, with the same tensors in them."""
    return mapped(containers, Tensor, lambda tensor: tensor)


class ModuleCopy:
    def __init__(self, module: nn.Module, device: str = "cpu") -> None:
        self.original = _unwrapped(module)
        for name, part in named_modules(self.original):
            if isinstance(part, torch.jit.ScriptModule):
                what = name or "The model"
                raise UserError(f"{what} is TorchScript, which hides its operations. Give it unscripted.")
        self.module = copied(self.original)
        self._displaced = _reset(self.module)
        if device != "cpu":
            self.module.to(device)
        floats = (x.dtype for _, x in named_parameters(self.module) if x.is_floating_point())
        self._dtype = next(floats, torch.float32)
        self._takes_state = "state" in inspect.signature(self.module.forward).parameters
        self.take_snapshot()

    def take_snapshot(self) -> None:
        """Take the module as it is now for the state to come back to."""
        parts = named_modules(self.module)
        self._snapshots = {id(part): _Snapshot(part) for _, part in parts}
        self._uneven = [
            (f"{name}.{key}".lstrip("."), part, key)
            for name, part in parts
            for key, x in _held_tensors(part).items()
            if not nn.parameter.is_lazy(x) and x.numel() and bool((x != x.flatten()[0]).any())
        ]

    def held(self) -> Iterator[Tensor]:
        """Every tensor that the module holds, but for its parameters."""
        for snapshot in self._snapshots.values():
            yield from (tensor for tensor, _ in snapshot.tensors)

    def restore(self) -> None:
        for snapshot in self._snapshots.values():
            snapshot.restore()

    @property
    def awaits_first_run(self) -> bool:
        return bool(self._displaced)

    def undo_reinitialising(self) -> bool:
        """After a run, put back what a reset changed and the run did not: that was no state, but statistics.

        Returns whether there was any, in which case the run was made with the wrong numbers.
        """
        statistics = []
        for entry in self._displaced:
            now = _held_tensors(entry.part).get(entry.key)
            if now is not None and not self._snapshots[id(entry.part)].was_written(now):
                statistics.append((now, entry.before))
        self._displaced = []
        if statistics:
            self.restore()
            for tensor, before in statistics:
                tensor.data = before
            self.take_snapshot()
        return bool(statistics)

    def left_over(self) -> str:
        """After a recorded run: an attribute that turned out to be state, and did not start out blank."""
        stale = (name for name, part, key in self._uneven if depends_on_a_sample(getattr(part, key, None)))
        return next(stale, "")

    def shaped(self, x: Tensor, layout: str) -> list[Tensor]:
        """Samples of [B, T, ...] as the argument of each call of `forward`."""
        return [part.contiguous() for part in arranged(x.to(self._dtype), layout)]

    def drive(self, inputs: Sequence[Tensor], observer: Any = None) -> list[Any]:
        """Call the module on each input, and return its results."""
        results, state = [], dict[str, Any]()
        for x in inputs:
            with observer or contextlib.nullcontext():
                results.append(self.module(x, **state))
            if self._takes_state and isinstance(results[-1], tuple) and len(results[-1]) == 2:  # as in Norse
                state = {"state": results[-1][1]}
        return results


def arranged(x: Tensor, layout: str) -> list[Tensor]:
    """Views of [B, T, ...] as a layout gives it to `forward`: one for each call."""
    if layout == "step":
        return list(x.unbind(1))
    if layout in ("folded", "static"):
        return [x.flatten(0, 1)]
    return [x.movedim(1, {"time-first": 0, "batch-first": 1, "time-last": -1}[layout])]
