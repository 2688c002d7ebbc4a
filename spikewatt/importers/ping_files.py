"""A bank model, ours or a published one: a bare dictionary of weights, with a config.json beside it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spikewatt import configs, limits
from spikewatt.errors import UserError, blame
from spikewatt.files import check_format, require
from spikewatt.graph.network import Graph
from spikewatt.models import ping

FORMAT = 1
CONFIG, SELECTED, FINAL = "config.json", "weights.pth", "weights_final.pth"
_WEIGHTS, _UNUSED = (ping.INPUT, ping.OUTPUT, ping.E_TO_I, ping.I_TO_E), ("W_ee.1", "W_ii.1")
_ALIASES = {"dt_ms": "dt", "tau_gaba": "tau_gaba_ms", "tau_ampa": "tau_ampa_ms", "input_rate": "input_rates"}
_LACKING = ("signed_readout", "readout_bias", "train_leak", "adaptive_threshold", "state_clamp")
_USED = {*ping.Dynamics.model_fields, *_ALIASES, *_LACKING}


def holds_one(weights: Mapping[str, Any]) -> bool:
    return ping.INPUT in weights


def _number(text: str) -> float:
    """Some writers give every number a point, a seed too."""
    number = float(text)
    return int(number) if number.is_integer() else number


def config(path: Path) -> dict[str, Any]:
    """The file's entries, with each key in one spelling. A published one has many that we do not use."""

    def entries(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for key, value in pairs:
            name = configs.normal_key(key)
            if value in (None, []):
                continue
            if name in _USED and name in settings and settings[name] != value:
                raise UserError(f"{path} gives {name!r} twice, with different values. Keep one.")
            settings[name] = configs.lower(value) if name == "dataset" else value
        return settings

    require(path, "The weights do not say their time step: put the model's config.json beside them.")
    limits.check(f"Bytes in {path}", path.stat().st_size, limits.TEXT_BYTES)
    with blame(f"{path} is not a JSON object", "Correct it, or restore the model's own."):
        settings = json.loads(path.read_bytes(), object_pairs_hook=entries, parse_float=_number)
        check_format(path, settings.get("spikewatt_format", FORMAT), FORMAT)
    return {_ALIASES[key]: x for key, x in settings.items() if key in _ALIASES} | settings


def dynamics(path: Path, found: dict[str, Any]) -> ping.Dynamics:
    for key in ("dt", "tau_gaba_ms"):
        if key not in found:
            raise UserError(
                f"{path} does not give {key}, which differs between the bank's models. Add it, in ms."
            )
    if others := [key for key in _LACKING if found.get(key)]:
        raise UserError(f"{path} sets {others[0]}, which the bank's networks do not have. Give one of those.")
    own = {key: x for key, x in found.items() if key in ping.Dynamics.model_fields}
    return configs.Document(path, own, {}).as_a(ping.Dynamics)


def graph(weights: Mapping[str, Any], own: ping.Dynamics, where: object) -> Graph:
    arrays = {key: x.detach().float().numpy() for key, x in weights.items()}
    if odd := sorted((set(_WEIGHTS) ^ set(arrays)) - set(_UNUSED)):
        raise UserError(
            f"{where} {'has' if odd[0] in arrays else 'lacks'} {odd[0]!r}. "
            "Give a network with the bank's one hidden layer."
        )
    for key, x in arrays.items():
        if x.ndim != 2 or np.any(x != 0 if key in _UNUSED else x < 0):
            rule = "zeros" if key in _UNUSED else "weights from 0 up, by Dale's law"
            raise UserError(f"{key!r} in {where} is not a matrix of {rule}. Give one of the bank's networks.")
    return ping.graph(arrays, own)


def notes(found: dict[str, Any]) -> list[str]:
    told = (
        [f"trained with the {str(found['preset']).upper()} preset, and so no published result"]
        if found.get("preset", "published") != "published"
        else []
    )
    lacking = [key for key in ping.Dynamics.model_fields if key not in found]
    return told + [f"{', '.join(lacking)} as in the published bank"] * bool(lacking)
