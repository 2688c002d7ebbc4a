"""Puts a state dict into a module, if it fits whole."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from spikewatt.errors import UserError

Weights = dict[str, Tensor]
_STATE = (
    "v",
    "v_seq",
    "mem",
    "syn",
    "spk",
    "spike",
    "membrane",
    "reset",
    "i",
    "z",
    "v_mem",
    "total_ops",
    "total_params",
)
_OPTIONAL = ("num_batches_tracked", "graded_spikes_factor", "reset_mechanism_val")  # older versions lack them


def _last(key: str) -> str:
    return key.rpartition(".")[2]


def unprefixed(weights: Weights) -> Iterator[Weights]:
    """As saved, and then without each prefix that all keys share, as wrappers add them."""
    weights = {key.replace("_orig_mod.", ""): x for key, x in weights.items()}
    yield weights
    while len({key.partition(".")[0] for key in weights}) == 1 and all("." in key for key in weights):
        yield (weights := {key.partition(".")[2]: x for key, x in weights.items()})


def _matched(weights: Weights, wanted: Weights) -> tuple[Weights, list[str], list[str]]:
    """The weights under the module's names, the saved state that is dropped, and what does not fit."""
    weights = dict(weights)
    for key in [key.removesuffix("_orig") for key in weights if key.endswith("_orig")]:
        if (
            key in wanted
            and f"{key}_mask" in weights
            and weights[f"{key}_mask"].shape == weights[f"{key}_orig"].shape
        ):
            weights[key] = weights.pop(f"{key}_orig") * weights.pop(f"{key}_mask")
    shapes = {key: None if nn.parameter.is_lazy(x) else x.shape for key, x in wanted.items()}
    state = [
        key
        for key, x in weights.items()
        if _last(key) in _STATE
        and shapes.get(key) != x.shape
        and not isinstance(wanted.get(key), nn.Parameter)
    ]
    weights = {key: x for key, x in weights.items() if key not in state}
    faults = []
    for key, shape in shapes.items():
        if key in weights and shape not in (None, weights[key].shape):
            theirs, ours = list(weights[key].shape), list(shape or ())
            faults.append(f"{key!r} is {theirs} in the file and {ours} in the architecture")
        elif key in weights and _last(key) == "reset_mechanism_val" and weights[key] != wanted[key]:
            faults.append(f"{key!r} is another reset rule in the file than in the architecture")
        elif key not in weights and key not in state and _last(key) not in _OPTIONAL:
            faults.append(f"the file lacks {key!r} of {list(shape or ())}")
    faults += [
        f"the architecture lacks {key!r} of {list(x.shape)}"
        for key, x in weights.items()
        if key not in wanted
    ]
    return weights, state, faults


def faults(module: nn.Module, weights: Weights) -> tuple[Weights, list[str], list[str]]:
    wanted = module.state_dict(keep_vars=True)
    return min((_matched(own, wanted) for own in unprefixed(weights)), key=lambda found: len(found[2]))


def load(module: nn.Module, weights: Weights, path: Path) -> list[str]:
    """Returns notes."""
    own, state, wrong = faults(module, weights)
    if wrong:
        others = f", and {len(wrong) - 1} other keys differ" * (len(wrong) > 1)
        raise UserError(
            f"{path} does not fit the architecture: {wrong[0]}{others}. Check --arch and --arch-arg."
        )
    with torch.no_grad():
        module.load_state_dict(own, strict=False)
    return [f"saved neuron state dropped ({', '.join(state[:3])}{', ...' * (len(state) > 3)})"] * bool(state)
