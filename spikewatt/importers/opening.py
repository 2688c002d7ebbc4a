"""From whatever MODEL names to a graph or a torch module. Torch is loaded only for the second."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spikewatt import callables
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.engine.running import Job
from spikewatt.errors import UserError, blame, brief, choice
from spikewatt.files import require
from spikewatt.graph import nodes as n
from spikewatt.graph.network import Graph
from spikewatt.graph.quantising import quantised
from spikewatt.importers import graphs, ping_files
from spikewatt.models import builtin

_CHANGES = {
    "clock_driven": "Import spikingjelly.activation_based in place of clock_driven.",
    "backend": "Remove its backend= argument, which SpikingJelly 2 no longer takes.",
    "cupy": "Remove CuPy from it: the model runs on the CPU here.",
    "cuda": "Remove .cuda() and device= from it: the model runs on the CPU here.",
    "required positional": "Give its arguments with --arch-arg KEY=VALUE.",
}


@dataclass(frozen=True)
class ModelOptions:
    arch: Any = None  # a name, FILE.py:callable, or a callable
    arch_args: Mapping[str, Any] = field(default_factory=dict)
    trust: bool = False
    layout: str | None = None
    readout: str = "sum"
    neuron: str | type | Sequence[str | type] = ()
    dt: float | None = None
    executor: str | None = None
    fire_on_ties: bool = False
    bits: int | None = None

    @property
    def neurons(self) -> list[str]:
        classes = [self.neuron] if isinstance(self.neuron, str | type) else self.neuron
        return [own if isinstance(own, str) else own.__name__ for own in classes]

    def __post_init__(self) -> None:
        choice("--layout", self.layout, ("time-first", "batch-first", "step", "static", None))
        choice("--readout", self.readout, ("sum", "max", "last"))
        choice("--executor", self.executor, ("events", "torch", None))
        if self.dt is not None and not 0 < self.dt < math.inf:
            raise UserError(f"--dt is {self.dt}. Give the time step in seconds, above 0.")


OPTIONS = (*ModelOptions.__dataclass_fields__, *DataOptions.__dataclass_fields__)


@dataclass(frozen=True)
class Model:
    name: str
    network: Any  # a Graph or a torch module
    options: ModelOptions
    notes: Sequence[str] = ()
    card: Any = None  # of our own checkpoints
    trained: bool = True
    dt: float | None = None  # of a NIR file or a bank model
    dynamics: Any = None  # of a bank model, which has its own way of encoding images

    @property
    def frame(self) -> tuple[int, ...] | None:
        """The shape of one step of input, where the model states it."""
        if isinstance(self.network, Graph):
            return self.network.inputs[0].shape
        return self.network.input_shape if type(self.network).__module__.startswith("spikewatt") else None

    @property
    def parameters(self) -> int:
        if not isinstance(self.network, Graph):
            return sum(
                x.numel() for x in self.network.parameters() if type(x).__name__ != "UninitializedParameter"
            )
        synapses = [node for node in self.network.nodes.values() if isinstance(node, n.Synapses)]
        return sum(node.weight.size + (0 if node.bias is None else node.bias.size) for node in synapses)

    def require_weights(self) -> None:
        if not self.trained:
            raise UserError(
                f"{self.name} is an architecture with no weights. Give a checkpoint, with --arch {self.name}."
            )

    def data_options(self, given: DataOptions) -> DataOptions:
        """Our own checkpoints know how their data was binned or encoded."""
        if self.dynamics and given.encode:
            if given.encode != "rate" or given.steps not in (None, self.dynamics.steps):
                raise UserError(
                    f"{self.name} encodes images as it was trained to. Leave out --encode and --steps."
                )
            return replace(given, encode=None, steps=None)
        if not self.card or given.steps or given.frame_ms:
            return given
        own = {key: getattr(given, key) or getattr(self.card, key) for key in ("bin", "encode")}
        return replace(given, steps=self.card.steps, frame_ms=self.card.frame_ms, **own)

    def encoded(self, samples: Samples, seed: int) -> Samples:
        return (
            self.dynamics.encoded(samples, self.network.inputs[0].shape[0], seed)
            if self.dynamics
            else samples
        )

    def job(self, samples: Samples, seed: int = 0) -> Job:
        job, bits = self._float_job(samples, seed), self.options.bits
        if bits is None:
            return job
        if job.graph is None:
            raise UserError(f"{self.name} cannot be quantised, because of: {job.reason}. Leave out --bits.")
        notes = [*job.notes, f"quantised to Loihi's integers, with weights of {bits} bits"]
        return graphs.prepare(quantised(job.graph, bits), job.samples, notes)

    def _float_job(self, samples: Samples, seed: int) -> Job:
        if isinstance(self.network, Graph):
            return graphs.prepare(self.network, samples, self.notes)
        from spikewatt.importers import modules

        own = self.options
        job = modules.prepare(self.network, samples, own.layout, own.neurons, seed, own.executor)
        return replace(job, notes=[*self.notes, *job.notes])


def _describes_itself(path: Path, options: ModelOptions) -> None:
    if options.arch or options.layout or options.neurons or options.executor == "torch":
        raise UserError(
            f"{path} describes itself. --arch, --layout, --neuron and --executor are for torch models."
        )


def _from_bank(path: Path, weights: Mapping[str, Any], options: ModelOptions) -> Model:
    from spikewatt.models.checkpoint import Card

    _describes_itself(path, options)
    found = ping_files.config(beside := path.with_name(ping_files.CONFIG))
    own, seed = ping_files.dynamics(beside, found), found.get("seed")
    card = Card(
        "",
        {},
        "mnist" * (found.get("dataset") == "mnist"),
        training={"seed": seed} if isinstance(seed, int) else {},
    )
    name = path.resolve().parent.name + f" ({path.stem})" * (path.name != ping_files.SELECTED)
    return Model(
        name,
        ping_files.graph(weights, own, path),
        options,
        ping_files.notes(found),
        card,
        dt=own.dt / 1000,
        dynamics=own,
    )


def _from_graph_file(path: Path, options: ModelOptions) -> Model:
    _describes_itself(path, options)
    if path.suffix.lower() == ".onnx":
        from spikewatt.importers import onnx_graphs

        with blame(f"{path} is not a sound ONNX file", "Export it again."):
            graph, notes = onnx_graphs.convert(path)
        return Model(path.stem, graph, options, notes)
    from spikewatt.importers import hdf5, lava_dl, nir_graphs

    with blame(f"{path} is not a sound NIR or Lava-DL network", "Export it again."):
        tree = hdf5.read(path)
        if "node" in tree:
            graph, notes, dt = nir_graphs.convert(tree["node"], options.dt)
            return Model(path.stem, graph, options, notes, dt=dt)
        if "layer" in tree:
            graph, notes = lava_dl.convert(tree, options.fire_on_ties)
            return Model(path.stem, graph, options, notes)
    raise UserError(f"{path} is HDF5, but neither NIR nor Lava-DL. If it is the data, give it with --data.")


def _built(arch: Any, arguments: Mapping[str, Any], weights: dict[str, Any]) -> Any:
    from torch import nn

    from spikewatt.importers.weights import unprefixed

    if isinstance(arch, str) and not callables.names_code(arch):
        choice("--arch", arch, (*builtin.ARCHITECTURES, "FILE.py:callable", "module:callable"))
    try:
        if arch in builtin.ARCHITECTURES:
            own = next(
                (x for x in unprefixed(weights) if not any(key.startswith("module.") for key in x)), weights
            )
            module = builtin.build(arch, own, **arguments)
        else:
            module = (callables.load(arch) if isinstance(arch, str) else arch)(**arguments)
    except Exception as error:
        cause = error.__cause__ or error
        change = next((change for word, change in _CHANGES.items() if word in str(cause).lower()), None)
        if isinstance(error, UserError) and (cause is error or not change):
            raise
        way_out = change or "Check --arch-arg, or run with --debug for the traceback."
        raise UserError(f"The architecture {arch} cannot be built ({brief(cause)}). {way_out}") from error
    if not isinstance(module, nn.Module):
        raise UserError(f"{arch} gives a {type(module).__name__}. Make it return the torch module.")
    return module


def _needs_arch(path: Path, saved: dict[str, Any]) -> UserError:
    from spikewatt.importers import weights

    fitting = [
        name for name in builtin.ARCHITECTURES if not weights.faults(_built(name, {}, saved), saved)[2]
    ]
    hint = (
        f"Its keys fit --arch {' and --arch '.join(fitting)}" if fitting else "Give --arch FILE.py:callable"
    )
    return UserError(f"{path} holds weights, which do not say what the neurons are. {hint}.")


def _from_checkpoint(path: Path, options: ModelOptions) -> Model:
    from spikewatt.importers import checkpoints, weights
    from spikewatt.models.checkpoint import card_of

    arch, arguments = options.arch, options.arch_args
    named = options.trust and isinstance(arch, str) and callables.names_code(arch)
    content = checkpoints.read(path, options.trust, [callables.load(arch).__module__] if named else [])
    if card := card_of(content, path):
        if arch not in (None, card.arch):
            raise UserError(f"{path} says that it is a {card.arch}. Leave out --arch.")
        arch, arguments = card.arch, card.arch_args
    saved, notes = checkpoints.model_in(content, path)
    if not isinstance(saved, dict):
        return Model(path.stem, saved, options, notes)
    if ping_files.holds_one(saved):
        return _from_bank(path, saved, options)
    if arch is None:
        raise _needs_arch(path, saved)
    module = _built(arch, arguments, saved)
    return Model(path.stem, module, options, notes + weights.load(module, saved, path), card)


def open_model(given: Any, options: ModelOptions) -> Model:
    if type(given).__module__ == "spikewatt.models.ping_module":
        graph = ping_files.graph(given.published(), given.spec, "The model")
        return Model("PingNet", graph, options, dt=given.spec.dt / 1000, dynamics=given.spec)
    if isinstance(given, Graph) or hasattr(given, "named_modules"):
        return Model(type(given).__name__, given, options)
    if not isinstance(given, str | Path):
        raise UserError(
            f"The model is a {type(given).__name__}. Give a torch module, or the path of a model file."
        )
    path = Path(given).expanduser()
    if not path.exists() and given in builtin.ARCHITECTURES:
        return Model(str(given), _built(given, options.arch_args, {}), options, ["untrained"], trained=False)
    path = path if path.exists() else builtin.EXAMPLES.get(str(given), path)
    path = path / ping_files.SELECTED if (path / ping_files.SELECTED).is_file() else path
    require(path, "Give a checkpoint, a NIR file, a Lava-DL network, or 'example'.")
    with path.open("rb") as file:
        if file.read(4) == b"\x89HDF" or path.suffix.lower() == ".onnx":
            return _from_graph_file(path, options)
    return _from_checkpoint(path, options)


def split_options(options: Mapping[str, Any]) -> tuple[ModelOptions, DataOptions]:
    """Keywords, sorted into those of the model and those of the data."""
    for_data = {key: value for key, value in options.items() if key in DataOptions.__dataclass_fields__}
    for_model = {key: value for key, value in options.items() if key not in for_data and value is not None}
    return ModelOptions(**for_model), DataOptions(**for_data)


def open_models(given: Sequence[Any], options: ModelOptions) -> Callable[[int], Model]:
    """Opens the model at an index. `options.arch` is one for all models, or a list with one for each."""
    archs = list(options.arch) if isinstance(options.arch, list | tuple) else [options.arch]
    if len(archs) not in (1, len(given)):
        raise UserError(
            f"There are {len(given)} models and {len(archs)} --arch. Give it once, or once for each."
        )
    return lambda at: open_model(given[at], replace(options, arch=archs[at % len(archs)]))
