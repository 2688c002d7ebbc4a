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
DEFAULT_TAU = 2.0
# The names under which training scripts save their neurons' settings, without underscores.
_SETTINGS = {
    **dict.fromkeys(("tau", "taum", "taumem", "inittau", "liftau"), "tau"),
    **dict.fromkeys(("threshold", "vthreshold", "vth", "vthr", "vthresh", "thresh"), "threshold"),
    **dict.fromkeys(("vreset", "vrest"), "reset"),
    **dict.fromkeys(("neuron", "neurontype", "spikingneuron", "node", "nodetype"), "family"),
    **dict.fromkeys(("decayinput", "hardreset"), "usually true"),
    **dict.fromkeys(("softreset", "useplif", "plif"), "usually false"),
}
_OTHER_FAMILIES = (
    "if",
    "plif",
    "parametriclif",
    "qif",
    "eif",
    "klif",
    "alif",
    "cubalif",
    "psn",
    "izhikevich",
)


def expanded(models: Sequence[Any]) -> list[Any]:
    """With "example" as the two models that it stands for."""
    return [x for own in models for x in (EXAMPLES if own == "example" and not Path(own).exists() else [own])]


def assumptions(name: str, arguments: Mapping[str, Any]) -> dict[str, float]:
    """The neuron parameters of a built-in architecture, which its weights do not show."""
    if not name.endswith("snn"):
        return {}
    return {"tau": arguments.get("tau", DEFAULT_TAU), "threshold": 1.0, "reset": 0.0}


def describe_neurons(assumed: Mapping[str, float]) -> str:
    return "LIF neurons with τ = {tau:g}, a threshold of {threshold:g} and a reset to {reset:g}".format(
        **assumed
    )


def contradiction(settings: Mapping[str, Any], assumed: Mapping[str, float]) -> tuple[str, Any, str] | None:
    """One of a training script's saved settings that differs from what is assumed, and what it stands for."""
    for key, value in settings.items() if assumed else ():
        meaning = _SETTINGS.get(key.lower().replace("_", "").replace("-", ""), "")
        if meaning in assumed:
            # SpikingJelly's v_reset=None means a reset by subtraction.
            is_stated = isinstance(value, int | float) or (value is None and key == "v_reset")
            if is_stated and not isinstance(value, bool) and value != assumed[meaning]:
                return key, value, meaning
        elif meaning == "family" and isinstance(value, str):
            if value.lower().removesuffix("node") in _OTHER_FAMILIES:
                return key, value, meaning
        elif meaning and isinstance(value, bool) and value != (meaning == "usually true"):
            return key, value, meaning
    return None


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
