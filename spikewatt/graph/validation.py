"""What a graph must satisfy before a kernel sees it. Kernels follow raw pointers, and check nothing.

Every `Graph` passes through here as it is built, and the simulator builds its own from the one it is given.
"""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import fields
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import numpy as np

from spikewatt import limits
from spikewatt.errors import UserError
from spikewatt.graph import nodes as n

_WAY_OUT = "Check the model file."
_LOIHI_KEEP = 4096
# The fields that take only part of the numbers: the least and the most that each may hold.
_RANGES: dict[type[n.Node], dict[str, tuple[float, float]]] = {
    n.Conv: {"groups": (1, math.inf)},
    n.Delay: {"steps": (1, math.inf)},
    n.Gather: {"index": (-1, math.inf)},
    n.LoihiNeuron: {"current_keep": (0, _LOIHI_KEEP), "voltage_keep": (0, _LOIHI_KEEP)},
    n.Conductance: {
        "excitation_decay": (0, 1),
        "inhibition_decay": (0, 1),
        "leak": (0, math.inf),
        "dt_over_c": (0, math.inf),
        "refractory": (0, math.inf),
    },
}


def _refusal(node: n.Node, fault: str) -> UserError:
    return UserError(f"Layer {node.name!r} {fault}. {_WAY_OUT}")


def _has_type(value: Any, annotation: Any) -> bool:
    """Whether a field's value is what its annotation says. NumPy's numbers stand for Python's."""
    if annotation is float:
        return isinstance(value, numbers.Real) or (_has_type(value, np.ndarray) and value.ndim == 0)
    if annotation is np.ndarray:
        return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 0
    if annotation in (int, bool):
        return isinstance(value, int | np.integer | np.bool_)
    if annotation is n.Window:
        return isinstance(value, n.Window) and not _mistyped_field(value)
    if isinstance(annotation, type):
        return isinstance(value, annotation)
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return isinstance(value, str) and value in members
    if origin is UnionType:
        return any(_has_type(value, member) for member in members)
    sized = isinstance(value, tuple) and (members[-1] is ... or len(value) == len(members))
    return sized and all(_has_type(item, members[0]) for item in value)


def _mistyped_field(record: n.Node | n.Window) -> str | None:
    return next((x.name for x in fields(record) if not _has_type(getattr(record, x.name), x.type)), None)


def _check_fields(node: n.Node) -> None:
    if field := _mistyped_field(node):
        raise _refusal(node, f"cannot have {str(getattr(node, field))[:40]!r} as its {field}")
    for field, value in vars(node).items():
        if isinstance(value, np.ndarray | float | np.floating) and not np.isfinite(value).all():
            raise UserError(
                f"Layer {node.name!r} has NaN or infinity in its {field}. "
                "Use a checkpoint from before training diverged."
            )
    for field, (least, most) in _RANGES.get(type(node), {}).items():
        lowest, highest = np.min(getattr(node, field)), np.max(getattr(node, field))
        if lowest < least:
            raise _refusal(node, f"has {lowest:g} as its {field}, where the least is {least}")
        if highest > most:
            raise _refusal(node, f"has {highest:g} as its {field}, where the most is {most}")
    if isinstance(node, n.Delay):
        limits.check(f"Steps of delay in {node.name!r}", node.steps, limits.DELAY)
    if isinstance(node, n.Neuron) and node.fire == "count" and np.min(node.threshold) <= 0:
        raise _refusal(node, "counts its spikes in a threshold that is not above 0")


def _check_input_count(node: n.Node) -> None:
    if isinstance(node, n.Add | n.Concat | n.Conductance):
        fits = len(node.inputs) >= 1
    else:
        fits = len(node.inputs) == (0 if isinstance(node, n.Input) else 1)
    if not fits:
        raise _refusal(node, f"cannot read {len(node.inputs)} inputs")


def _check_windows(node: n.Conv | n.Pool, input_shape: n.Shape) -> None:
    for window, length in zip(node.windows, input_shape[1:], strict=True):
        extent = max(length + sum(window.padding), window.stride, window.dilation)
        limits.check(f"Positions along an axis of {node.name!r}", extent, limits.LAYER_SIZE)
        if isinstance(node, n.Pool):
            taps = window.outputs(length) * window.size
            limits.check(f"Taps along an axis of {node.name!r}", taps, limits.LAYER_SIZE)
            if not window.inside(length).any(axis=1).all():
                raise _refusal(node, "has a window that holds only padding")


def _shapes_read(node: n.Node, shapes: Mapping[str, n.Shape]) -> list[n.Shape]:
    _check_input_count(node)
    if missing := [name for name in node.inputs if name not in shapes]:
        raise _refusal(node, f"reads {missing[0]!r}, which the network lacks")
    return [shapes[name] for name in node.inputs]


def checked_shape(node: n.Node, shapes: Mapping[str, n.Shape]) -> n.Shape:
    """Check a node that follows those in `shapes`, and return its shape. A delay's input may come later."""
    limits.check("Layers in the network", len(shapes) + 1, limits.NODES)
    _check_fields(node)
    input_shapes = [] if isinstance(node, n.Delay) else _shapes_read(node, shapes)
    try:
        shape = tuple(int(size) for size in node.output_shape(*input_shapes))
    except n.ShapeError as error:
        raise _refusal(node, f"does not fit: {error}") from None
    if min(shape, default=0) < 1:
        raise _refusal(node, f"has the empty shape {list(shape)}")
    limits.check(f"Values in layer {node.name!r}", math.prod(shape), limits.LAYER_SIZE)
    if isinstance(node, n.Conv | n.Pool):
        _check_windows(node, input_shapes[0])
    return shape


def check_ends(nodes: Mapping[str, n.Node], shapes: Mapping[str, n.Shape], outputs: Sequence[str]) -> None:
    """Check what needs all of the nodes: the input of each delay, and the outputs."""
    for node in nodes.values():
        if isinstance(node, n.Delay) and (read := _shapes_read(node, shapes)[0]) != node.shape:
            raise _refusal(node, f"delays {list(node.shape)}, but it reads {list(read)}")
    if missing := [name for name in outputs if name not in nodes]:
        raise UserError(f"The network's output is {missing[0]!r}, which is none of its layers. {_WAY_OUT}")
