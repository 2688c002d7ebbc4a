"""Tensors that share memory. A write through one of them changes what the others hold."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_SHARES_WITH = "_spikewatt_base"  # on a detached tensor, which torch does not count as a view


@dataclass(frozen=True)
class Region:
    """Where a tensor lies in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Region":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @property
    def end(self) -> int:
        spans = (stride * (size - 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + sum(spans) + 1

    def may_overlap(self, other: "Region") -> bool:
        return self.offset < other.end and other.offset < self.end

    def laid_out(self, tensor: Tensor) -> Tensor:
        """A tensor of this shape with these strides, copied only if it has others."""
        if tensor.stride() == self.strides:
            return tensor
        return torch.empty_strided(self.shape, self.strides, dtype=tensor.dtype).copy_(tensor)


def base_of(tensor: Tensor) -> Tensor | None:
    """The tensor whose memory this one shares; None if the memory is its own."""
    parent = tensor._base if tensor._base is not None else getattr(tensor, _SHARES_WITH, None)
    if parent is None:
        return None
    grandparent = base_of(parent)
    return parent if grandparent is None else grandparent


def share(alias: Tensor, source: Tensor) -> None:
    """Note that `alias` is `source`, detached."""
    if alias is not source:
        setattr(alias, _SHARES_WITH, source)


def viewer(base: Region, view: Region) -> Callable[[Tensor], Tensor]:
    """A function that takes this view of any tensor with the base's shape."""

    def take(whole: Tensor) -> Tensor:
        whole = base.laid_out(whole)
        return whole.as_strided(view.shape, view.strides, whole.storage_offset() + view.offset - base.offset)

    return take


def writer(base: Region, view: Region) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that writes a part into this view of any tensor with the base's shape."""

    def write(whole: Tensor, part: Tensor) -> Tensor:
        whole = base.laid_out(whole)
        viewer(base, view)(whole).copy_(part)
        return whole

    return write
