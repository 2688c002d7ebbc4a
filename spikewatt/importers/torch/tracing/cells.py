"""The frameworks' neurons, each as our one neuron. A class is known by its name, so nothing is imported."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from spikewatt.graph import nodes as n
from spikewatt.models.gesture import LIF

_SPIKINGJELLY = "spikingjelly.activation_based.neuron"
_SLAYER = "lava.lib.dl.slayer.neuron"
_NORSE_CELLS = ("LIFCell", "LIFRecurrentCell", "LIF", "LIFRecurrent", "LIFBoxCell", "IAFCell", "IAF")
_NORSE_INTEGRATORS = ("LICell", "LI", "LILinearCell", "LIBoxCell")
_SNNTORCH_STATES = {
    "Leaky": ("mem",),
    "Lapicque": ("mem",),
    "Synaptic": ("syn", "mem"),
    "RLeaky": ("spk", "mem"),
    "RSynaptic": ("spk", "syn", "mem"),
}
State = dict[str, Any]  # "v", "i", "z" (the last spikes) and "v_seq", where the neuron has them


@dataclass(frozen=True)
class Cell:
    parameters: dict[str, Any]  # fields of a Neuron; numbers may be tensors
    before: Callable[[tuple[Any, ...], dict[str, Any]], State] = lambda *_: {}  # from a call's arguments
    after: Callable[[Any], State] = lambda _: {}  # from its result
    sequence: bool = False  # it takes [T, B, ...] in one call
    membrane: Literal["membrane", "charge"] = "membrane"  # what its state holds
    dt: float | None = None
    factor: Any = 1.0  # scales its spikes
    weights: dict[str, Any] = field(default_factory=dict)  # its own, on the "input" and as "feedback"

    @property
    def fires(self) -> bool:
        return self.parameters.get("fire") != "none"

    def node(self, number: Callable[[Any], n.Parameter] | None = None) -> n.Neuron:
        """The neuron as a node. `number` converts each parameter; by default, to an array of its shape."""
        number = number or (lambda x: torch.as_tensor(x).detach().numpy())
        fields: dict[str, Any] = {
            key: x if isinstance(x, str) else number(x) for key, x in self.parameters.items()
        }
        return n.Neuron(**fields)


@dataclass(frozen=True)
class OpaqueNeuron:
    """A neuron module whose dynamics are not ours: one that the user names, or another of a framework's."""

    name: str
    kind: str  # its class
    emits: Literal["spikes", "messages", "state"]
    takes: Literal["step", "sequence", "time last", None]  # in one call, where its framework says


def _has_replaced_methods(module: nn.Module, kind: type, framework: str) -> bool:
    """Whether a method was replaced on the instance, or patched into one of the framework's classes."""
    for ancestor in kind.__mro__:
        if not ancestor.__module__.startswith(framework):
            continue
        for key, member in vars(ancestor).items():
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function):
                patched = not function.__module__.startswith((framework, "torch", "abc", "typing"))
                if patched or key in vars(module):
                    return True
    return False


def _is_heaviside(surrogate: Callable[[Tensor], Any], at_zero: float) -> bool:
    """Whether a surrogate gives 0 below the threshold and 1 above it, however far, as our neuron does."""
    sizes = torch.logspace(-6, 4, 61)
    probe = torch.cat([-sizes, torch.zeros(1), sizes])
    try:
        return torch.allclose(surrogate(probe.clone()).float(), probe.heaviside(torch.tensor(at_zero)))
    except Exception:
        return False


def _ours(module: nn.Module, package: str) -> type | None:
    """The framework's class that the module is, if nothing but settings was added or changed."""
    for kind in type(module).__mro__:
        if kind.__module__.startswith(package):
            return None if _has_replaced_methods(module, kind, package.partition(".")[0]) else kind
        methods = [
            key for key, x in vars(kind).items() if inspect.isfunction(x) or isinstance(x, staticmethod)
        ]
        if set(methods) - {"__init__", "extra_repr", "__repr__"}:
            break
    return None


def _spikingjelly(m: Any, name: str) -> Cell | None:
    if name not in ("IFNode", "LIFNode", "ParametricLIFNode") or not _is_heaviside(m.surrogate_function, 1.0):
        return None
    rest, rate = 0.0 if m.v_reset is None else m.v_reset, 0.0
    if name != "IFNode":
        rate = 1 / m.tau if name == "LIFNode" else m.w.sigmoid()
    parameters = {
        "decay": 1 - rate,
        "gain": rate if getattr(m, "decay_input", False) else 1.0,
        "leak": rest * rate,
    }
    parameters |= {"threshold": m.v_threshold, "v_reset": rest, "v_start": m._memories_rv["v"], "fire": "ge"}
    parameters["reset"] = "subtract" if m.v_reset is None else "value"

    def after(_: Any) -> State:
        return {"v": m.v, "v_seq": getattr(m, "v_seq", None) if m.step_mode == "m" else None}

    return Cell(parameters, lambda *_: {"v": m.v}, after, sequence=m.step_mode == "m")


def _snntorch(m: Any, name: str) -> Cell | None:
    factor, late = m.graded_spikes_factor, getattr(m, "reset_delay", True)
    if name not in _SNNTORCH_STATES or m.inhibition or m.state_quant or (name == "RSynaptic" and not late):
        return None
    how = getattr(m.state_function, "__name__", "").removeprefix("_base_")
    if how not in ("sub", "zero", "int") or not _is_heaviside(m.spike_grad, 0.0):
        return None
    resets = {"sub": "late_subtract", "zero": "value" if name == "Leaky" else "late_zero", "int": "none"}
    reset = (resets if late else resets | {"sub": "guarded_subtract", "zero": "value"})[how]
    parameters = {"decay": m.beta.clamp(0, 1), "threshold": m.threshold, "fire": "gt", "reset": reset}
    if name == "Lapicque":
        parameters |= {"decay": 1 - m.time_step / (m.R * m.C), "gain": m.time_step / m.C}
    if name.endswith("Synaptic"):
        parameters["current_decay"] = m.alpha.clamp(0, 1)
    ours = {"mem": "v", "syn": "i", "spk": "z"}

    def state(args: Sequence[Any], kwargs: dict[str, Any]) -> State:
        given = dict(zip(_SNNTORCH_STATES[name], args[1:], strict=False)) | kwargs
        return {
            ours[key]: getattr(m, key) if given.get(key) is None else given[key]
            for key in _SNNTORCH_STATES[name]
        }

    weights = {"feedback": ("recurrent", m.recurrent)} if name.startswith("R") else {}
    membrane: Any = "charge" if late and reset == "value" else "membrane"
    return Cell(parameters, state, lambda _: state((), {}), membrane=membrane, factor=factor, weights=weights)


def _norse(m: Any, name: str) -> Cell | None:
    if name not in _NORSE_CELLS + _NORSE_INTEGRATORS:
        return None
    p, parameters = m.p, dict[str, Any](fire="none", reset="none")
    if name in _NORSE_CELLS:
        reset = getattr(getattr(p, "reset_method", None), "__name__", "reset_value").removeprefix("reset_")
        if reset not in ("value", "subtract") or p.method == "adjoint":
            return None
        parameters = {
            "fire": "gt",
            "reset": reset,
            "threshold": p.v_th,
            "v_reset": p.v_reset,
            "v_start": p.v_reset,
        }
    if hasattr(p, "tau_mem_inv"):
        rate = m.dt * p.tau_mem_inv
        parameters |= {"decay": 1 - rate, "gain": rate, "leak": rate * p.v_leak, "v_start": p.v_leak}
    if hasattr(p, "tau_syn_inv"):
        parameters["current_decay"] = 1 - m.dt * p.tau_syn_inv
    roles = {"input": "input_weights", "feedback": "recurrent_weights"}
    weights = {role: (key, getattr(m, key)) for role, key in roles.items() if hasattr(m, key)}

    def fields(state: Any) -> State:
        return {key: getattr(state, key) for key in "viz" if hasattr(state, key)}

    def before(args: Sequence[Any], kwargs: dict[str, Any]) -> State:
        return fields(args[1] if len(args) > 1 else kwargs.get("state"))

    return Cell(
        parameters,
        before,
        lambda result: fields(result[1]),
        not name.endswith("Cell"),
        dt=m.dt,
        weights=weights,
    )


@torch.no_grad()
def known(module: nn.Module) -> Cell | None:
    if type(module) is LIF:
        return Cell(
            {"decay": 1 - 1 / module.tau, "gain": 1 / module.tau, "threshold": LIF.threshold}, sequence=True
        )
    if kind := _ours(module, _SPIKINGJELLY):
        return _spikingjelly(module, kind.__name__)
    if (kind := _ours(module, "snntorch._neurons")) and hasattr(module, "graded_spikes_factor"):
        return _snntorch(module, kind.__name__)
    kind = _ours(module, "norse.torch.module")
    return _norse(module, kind.__name__) if kind else None


def _steps_in_a_call(module: nn.Module, framework_class: type) -> Literal["step", "sequence", None]:
    if framework_class.__module__.startswith("norse"):
        return "step" if framework_class.__name__.endswith("Cell") else "sequence"
    mode = getattr(module, "step_mode", None)
    return "step" if mode == "s" else "sequence" if mode == "m" else None


def opaque(module: nn.Module, name: str, named_by_user: bool) -> OpaqueNeuron | None:
    """Describe a module that is a neuron by the user's word, or by its framework's classes."""
    classes = type(module).__mro__
    for kind in classes:
        home = kind.__module__
        norse = home.startswith("norse.torch.module.snn")
        snntorch = home.startswith("snntorch._neurons") and kind.__name__ == "SpikingNeuron"
        if norse or snntorch or home.startswith(_SPIKINGJELLY):
            stock = next(x for x in classes if x.__module__.startswith(home.partition(".")[0]))
            silent = "NonSpiking" in stock.__name__ or stock.__name__ == "LIAFNode"
            silent |= norse and stock.__name__ in _NORSE_INTEGRATORS
            silent |= stock.__name__ in ("StateLeaky", "LinearLeaky") and not module.output
            emits: Any = "state" if silent and not named_by_user else "spikes"
            return OpaqueNeuron(name, classes[0].__name__, emits, _steps_in_a_call(module, stock))
        if home.startswith(_SLAYER) and kind.__name__ == "Neuron":
            family = home.rpartition(".")[2]
            graded = family == "sigma_delta" or getattr(module, "graded_spike", False)
            return OpaqueNeuron(name, family, "messages" if graded else "spikes", "time last")
    return OpaqueNeuron(name, classes[0].__name__, "spikes", None) if named_by_user else None


def spikes_in(result: Any) -> Tensor | None:
    while isinstance(result, tuple | list) and result:
        result = result[0]
    return result if isinstance(result, Tensor) else None
