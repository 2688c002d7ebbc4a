"""A private copy of a user's module, which starts every run from the same fresh state."""

import contextlib
import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spikewatt.errors import UserError, blame
from spikewatt.importers.tracing.plumbing import CONSTANT, KEY, tag_of
from spikewatt.importers.tracing.trace import mapped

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


class Fresh:
    def __init__(self, module: nn.Module, device: str = "cpu") -> None:
        self.original = _unwrapped(module)
        for name, part in self.original.named_modules():
            if isinstance(part, torch.jit.ScriptModule):
                what = name or "The model"
                raise UserError(f"{what} is TorchScript, which hides its operations. Give it unscripted.")
        self.module = _fresh_copy(self.original).to(device)
        self._dtype = next(
            (x.dtype for x in self.module.parameters() if x.is_floating_point()), torch.float32
        )
        self._takes_state = "state" in inspect.signature(self.module.forward).parameters
        self.keep_state()

    def keep_state(self) -> None:
        """Take the module as it is now for the state to come back to."""
        self._saved = [self._save(part) for part in self.module.modules()]
        self._uneven = [
            (f"{name}.{key}".lstrip("."), part, key)
            for name, part in self.module.named_modules()
            for key, x in (vars(part) | part._buffers).items()
            if isinstance(x, Tensor) and x.numel() and bool((x != x.flatten()[0]).any())
        ]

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

    def restore(self) -> None:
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

    def left_over(self) -> str:
        """After a traced run: an attribute that turned out to be state, and did not start out blank."""
        return next((name for name, part, key in self._uneven if tag_of(getattr(part, key, None))), "")

    def shaped(self, x: Tensor, layout: str) -> list[Tensor]:
        """[B, T, ...] as the argument of each call."""
        x = x.to(self._dtype)
        if layout in ("time-first", "step"):
            x = x.transpose(0, 1).contiguous()
        return list(x) if layout == "step" else [x.flatten(0, 1) if layout in ("folded", "static") else x]

    def drive(self, given: Sequence[Tensor], watching: Any = None) -> list[Any]:
        results, state = [], dict[str, Any]()
        for x in given:
            with watching or contextlib.nullcontext():
                results.append(self.module(x, **state))
            if self._takes_state and isinstance(results[-1], tuple) and len(results[-1]) == 2:  # as in Norse
                state = {"state": results[-1][1]}
        return results
