"""The architectures that `--arch` can name, and the example that ships."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spikewatt import limits

if TYPE_CHECKING:
    from torch import nn

ARCHITECTURES = ("dvsgesture-snn", "dvsgesture-ann")
EXAMPLES = {name: Path(__file__).parent / "example" / f"{name}.pt" for name in ("example-snn", "example-ann")}


def expanded(models: Sequence[Any]) -> list[Any]:
    """With "example" as the two models that it stands for."""
    return [x for own in models for x in (EXAMPLES if own == "example" and not Path(own).exists() else [own])]


def build(name: str, weights: Mapping[str, Any], **arguments: Any) -> "nn.Module":
    """A built-in network. Sizes that `arguments` leave out are read from the shapes in `weights`."""
    import torch

    from spikewatt.models.gesture import BLOCKS, GestureNet, NestedGestureNet

    prefix = "conv_fc." if any(key.startswith("conv_fc.") for key in weights) else ""
    first, dense = (
        weights.get(f"{prefix}{i}.weight", weights.get(f"{prefix}{i}.weight_orig")) for i in (0, 22)
    )
    if first is not None and first.ndim == 4 and len(first):
        arguments.setdefault("channels", len(first))
        if dense is not None and dense.ndim == 2:
            arguments.setdefault("size", max(1, math.isqrt(dense.shape[1] // len(first))) << BLOCKS)
    limits.check(f"Layers in {name}", 4 * arguments.get("blocks", BLOCKS), limits.NODES)
    with torch.device("meta"):
        size = sum(x.numel() for x in GestureNet(False, **arguments).parameters())
    limits.check(f"Bytes of weights in {name}", 4 * size, limits.MODEL_BYTES)
    net = GestureNet(name.endswith("snn"), **arguments)
    return NestedGestureNet(net) if prefix else net
