"""From whatever MODEL names to a graph or a torch module. Torch is loaded only for the second."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from spikewatt import callables
from spikewatt.data.samples import DataOptions
from spikewatt.errors import UserError, blame, brief, choice
from spikewatt.files import require
from spikewatt.graph.network import Graph
from spikewatt.graph.nodes import LoihiNeuron
from spikewatt.importers import own_networks, ping_files
from spikewatt.importers.model import Model, ModelOptions
from spikewatt.models import builtin

_CHANGES = {
    "clock_driven": "Import spikingjelly.activation_based in place of clock_driven.",
    "backend": "Remove its backend= argument, which SpikingJelly 2 no longer takes.",
    "cupy": "Remove CuPy from it: the model runs on the CPU here.",
    "cuda": "Remove .cuda() and device= from it: the model runs on the CPU here.",
    "required positional": "Give its arguments with --arch-arg KEY=VALUE.",
}


def _describes_itself(path: Path, options: ModelOptions) -> None:
    given = {
        "--arch": options.arch,
        "--arch-arg": options.arch_args,
        "--layout": options.layout,
        "--neuron": options.neurons,
        "--analog": options.analogs,
        "--output": options.output is not None,
        "--executor": options.executor == "torch",
    }
    for flag in (flag for flag, value in given.items() if value):
        raise UserError(f"{path} describes itself, and {flag} is for torch models. Leave it out.")


def _needs_no_architecture(name: object, options: ModelOptions, arch_is_used: bool = False) -> None:
    if options.arch_args or (options.arch is not None and not arch_is_used):
        flag = "--arch-arg" if options.arch_args else "--arch"
        raise UserError(f"{name} is a whole model already, so {flag} would change nothing. Leave it out.")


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
            return lava_dl.model(path.stem, tree, options)
    raise UserError(f"{path} is HDF5, but neither NIR nor Lava-DL. If it is the data, give it with --data.")


def _from_code(code: Any, arguments: Mapping[str, Any]) -> Any:
    """Call a class or a function. A module that is built already is copied, so that it keeps its weights."""
    from torch import nn

    from spikewatt.importers.torch.tracing.module_copy import copied

    if not isinstance(code, nn.Module):
        return code(**arguments)
    if arguments:
        raise UserError("--arch names a module that is built already. Leave out --arch-arg.")
    return copied(code)


def _assumed_neurons(arch: Any, arguments: Mapping[str, Any], content: Any, path: Path) -> list[str]:
    """A note on the neurons of a built-in architecture, unless the file's own settings tell of others."""
    from spikewatt.importers import checkpoints

    assumed = (
        builtin.assumptions(arch, arguments)
        if isinstance(arch, str) and arch in builtin.ARCHITECTURES
        else {}
    )
    if not assumed:
        return []
    neurons = builtin.describe_neurons(assumed)
    if clash := builtin.contradiction(checkpoints.settings_in(content), assumed):
        key, value, meaning = clash
        way_out = (
            f"Give --arch-arg tau={value}" if meaning == "tau" else "Give your own --arch FILE.py:callable"
        )
        raise UserError(f"{path} was trained with {key}={value}, and {arch} has {neurons}. {way_out}.")
    return [f"{arch} assumes {neurons}"]


def _built(arch: Any, arguments: Mapping[str, Any], weights: dict[str, Any]) -> Any:
    from torch import nn

    from spikewatt.importers.weights import unprefixed

    if isinstance(arch, str) and not callables.names_code(arch):
        choice("--arch", arch, (*builtin.ARCHITECTURES, "FILE.py:callable", "module:callable"))
    try:
        if isinstance(arch, str) and arch in builtin.ARCHITECTURES:
            own = next(
                (x for x in unprefixed(weights) if not any(key.startswith("module.") for key in x)), weights
            )
            module = builtin.build(arch, own, **arguments)
        else:
            module = _from_code(callables.load(arch) if isinstance(arch, str) else arch, arguments)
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
        for key in (key for key, value in arguments.items() if card.arch_args.get(key) != value):
            raise UserError(f"{path} records its own architecture. Leave out --arch-arg {key}.")
        arch, arguments = card.arch, card.arch_args
    saved, notes = checkpoints.model_in(content, path)
    if not isinstance(saved, dict):
        _needs_no_architecture(path, options, arch_is_used=named)
        return Model(path.stem, saved, options, notes)
    if ping_files.holds_one(saved):
        _describes_itself(path, options)
        return own_networks.from_bank(path, saved, options)
    if arch is None:
        raise _needs_arch(path, saved)
    module = _built(arch, arguments, saved)
    notes += weights.load(module, saved, path)
    if card:
        assumed = builtin.assumptions(arch, arguments)
        notes += [builtin.describe_neurons(assumed)] if assumed else []
    else:
        notes += _assumed_neurons(arch, arguments, content, path)
    return Model(path.stem, module, options, notes, card)


def open_model(given: Any, options: ModelOptions) -> Model:
    if type(given).__module__ == "spikewatt.models.ping_module":
        return own_networks.from_ping_module(given, options)
    if isinstance(given, Graph) or hasattr(given, "named_modules"):
        _needs_no_architecture(type(given).__name__, options)
        return Model(type(given).__name__, given, options)
    if not isinstance(given, str | Path):
        raise UserError(
            f"The model is a {type(given).__name__}. Give a torch module, or the path of a model file."
        )
    path = Path(given).expanduser()
    if not path.exists() and given in own_networks.ENCODERS:
        _describes_itself(path, options)
        return own_networks.encoders(str(given), options)
    if not path.exists() and given in builtin.ARCHITECTURES:
        if options.arch not in (None, given):
            raise UserError(f"{given} is an architecture itself. Leave out --arch, or give a checkpoint.")
        notes = ["untrained", *_assumed_neurons(given, options.arch_args, {}, path)]
        return Model(str(given), _built(given, options.arch_args, {}), options, notes, trained=False)
    path = path if path.exists() else builtin.EXAMPLES.get(str(given), path)
    path = path / ping_files.SELECTED if (path / ping_files.SELECTED).is_file() else path
    require(path, "Give a checkpoint, a NIR file, a Lava-DL network, or 'example'.")
    with path.open("rb") as file:
        if file.read(4) == b"\x89HDF" or path.suffix.lower() == ".onnx":
            return _from_graph_file(path, options)
    return _from_checkpoint(path, options)


def require_file_options_used(models: Sequence[Model], options: ModelOptions) -> None:
    """--dt and --fire-on-ties are each for one kind of file, which at least one model must be."""
    graphs = [model for model in models if isinstance(model.network, Graph)]
    if options.dt is not None and not any(model.dt == options.dt for model in graphs):
        raise UserError(
            "--dt is the step of a NIR file, or of an export to NIR, and there is none. Leave it out."
        )
    nodes = (node for model in graphs for node in model.network.nodes.values())
    if options.fire_on_ties and not any(isinstance(node, LoihiNeuron) for node in nodes):
        raise UserError("--fire-on-ties is for Lava-DL networks, and no model is one. Leave it out.")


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
