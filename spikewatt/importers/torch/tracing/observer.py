"""What the recorder and the counter share: each sees every torch operation of a run, in order."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spikewatt.importers.torch.tracing.operations import identify
from spikewatt.importers.torch.tracing.trace import ModulePath

_MAX_POOLS = (torch.nn.functional.max_pool2d, torch.max_pool2d)


class Observer(TorchFunctionMode):
    """Numbers the operations that make tensors. Runs that take one path give each the same position."""

    def __init__(self) -> None:
        super().__init__()
        self.position = -1
        self.running: list[tuple[ModulePath, nn.Module | None]] = [(("",), None)]
        self.inside: nn.Module | None = None  # a neuron whose dynamics are not ours, while it runs

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run a function of our own as if it were one of torch's operations."""
        return self.__torch_function__(function, (), args)

    def advance(self, function: Any, result: Any) -> bool:
        """Give an operation the next position if it made a tensor or wrote into one, and say if so."""
        first = result[0] if isinstance(result, tuple | list) and result else result
        counts = isinstance(first, Tensor) or (result is None and identify(function)[1])
        self.position += counts
        return counts


def execute(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operation. A 2-D max-pool finds the same maxima several times faster with channels last."""
    if function in _MAX_POOLS and args and args[0].ndim == 4:
        channels_last = args[0].contiguous(memory_format=torch.channels_last)
        return function(channels_last, *args[1:], **kwargs).contiguous()
    return function(*args, **kwargs)
