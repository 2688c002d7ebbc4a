"""Weights and neuron parameters, rearranged into the tables that the kernels read."""

import math
from typing import Any

import numpy as np
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from spikewatt import limits
from spikewatt.engine.forms import Bits, Buffer, Grid, Product, Sum, View, aligned, round_up
from spikewatt.engine.kernels import conductance
from spikewatt.engine.kernels import neurons as k
from spikewatt.engine.kernels.encoders import FADED
from spikewatt.engine.kernels.lanes import LANES
from spikewatt.engine.kernels.synapses import REGISTER_LANES
from spikewatt.graph import nodes as n

WIDEST = (
    192 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 96
)  # floats that stay in registers
BUSY = 2  # events in a column, from which summing them in registers pays
BLOCK_OF_WEIGHTS = 160_000  # floats: they should stay in the second-level cache
PLANE_OF_SUMS = 16_384  # floats
ROW_OF_SUMS = 4352  # floats: with its membranes, such a row about fills a 32 KB cache


def on_grid(value: n.Parameter, shape: n.Shape, grid: Grid) -> np.ndarray:
    """A parameter as [channels or 1, 1, 1], or as the whole grid where a channel's values differ."""
    if np.ndim(value) == 0:
        return np.full((1, 1, 1), value, np.float64)
    whole = np.broadcast_to(value, shape).reshape(grid)
    return (whole[:, :1, :1] if (whole == whole[:, :1, :1]).all() else whole).astype(np.float64)


def block_width(given: Sum) -> int:
    """The most channels that a layer can take at once."""
    grid, fan_in = given.grid, sum(product.weight[0].size for product in given.products)
    most = min(grid.padded, ROW_OF_SUMS // grid.columns, max(BLOCK_OF_WEIGHTS // max(fan_in, 1), 64))
    fits = range(LANES, max(LANES, most) + 1, LANES)
    return max(width for width in fits if grid.padded % width == 0)


def taps_inside(window: n.Window, length: int) -> np.ndarray:
    """[output, tap]: the input that it reads, or -1 for padding."""
    return np.where(window.inside(length), window.taps(length), -1)


def _taps_by_phase(window: n.Window, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Under a stride, a column meets only some taps: those of its phase.

    Returns them as [phase, tap], by rising output column and filled up with -1; each input column's phase;
    and the first output column that it reaches.
    """
    padded = np.arange(length) + window.padding[0]
    remainders, phases = np.unique(padded % window.stride, return_inverse=True)
    # Among any `tap_step` neighbouring taps, no two share a phase.
    last_taps = np.arange(max(window.size - window.tap_step, 0), window.size)
    last_remainders = last_taps * window.dilation % window.stride
    _, met_phases, their_taps = np.intersect1d(remainders, last_remainders, return_indices=True)
    highest = np.full(len(remainders), -1)
    highest[met_phases] = last_taps[their_taps]
    most = max(highest.max(), 0) // window.tap_step + 1
    taps = np.maximum(highest[:, None] - np.arange(most) * window.tap_step, -1)
    return taps, phases, (padded - np.maximum(highest, 0)[phases] * window.dilation) // window.stride


def _landings(sources: np.ndarray, rows: int) -> np.ndarray:
    """`sources` turned around: each input row's output and kernel rows, filled up with a spare output row."""
    outputs, kernel_rows = np.nonzero(sources >= 0)
    order = np.argsort(sources[outputs, kernel_rows], kind="stable")
    own = sources[outputs, kernel_rows][order]
    places = np.arange(len(own)) - np.searchsorted(own, own)
    landings = np.tile([len(sources), 0], (rows, places.max(initial=0) + 1, 1))
    landings[own, places] = np.stack([outputs, kernel_rows], axis=1)[order]
    return landings


def feed(product: Product, grid: Grid, width: int) -> tuple[dict[str, Any], int, int]:
    """The fields of a FEED, and the range of output columns that it writes."""
    weight, (down, across), source = product.weight, product.windows, product.events
    taps, phases, first = _taps_by_phase(across, source.grid.columns)
    met, most = (taps >= 0).sum(axis=1), taps.shape[1]
    blocks, group_in, group_out = grid.padded // width, weight.shape[1], len(weight) // product.groups
    outputs = np.minimum(np.arange(blocks)[:, None] * width + [0, width - 1], len(weight) - 1)
    lowest, highest = (outputs // group_out * group_in).T
    span = int((highest - lowest).max()) + group_in

    table = aligned((blocks, down.size, len(taps), span, most, width), np.float32)
    gain = np.broadcast_to(product.gain, len(weight))
    for block, (low, high) in enumerate(outputs):
        for group in range(low // group_out, high // group_out + 1):
            start, stop = max(low, group * group_out), min(high + 1, (group + 1) * group_out)
            inputs = slice(group * group_in - lowest[block], (group + 1) * group_in - lowest[block])
            part = weight[start:stop, :, :, taps]  # [output, input, kernel row, phase, tap]
            part[..., taps < 0] = 0
            place = table[block, :, :, inputs, :, start - low : stop - low]
            np.multiply(part.transpose(2, 3, 1, 4, 0), gain[start:stop], out=place)

    step = across.dilation // math.gcd(across.dilation, across.stride)  # between the columns of two taps
    sources = taps_inside(down, source.grid.rows)
    fields = {
        **source.fields,
        "weights": table,
        "kernel_rows": down.size,
        "kernel_row_size": table[0, 0].size,
        "sources": sources,
        "columns": np.stack([first * width, phases * table[0, 0, 0].size, met[phases] * width], axis=1),
        "lowest": lowest,
        "span": span,
        "runs": 1 if step == 1 else most,
        "run": most * width if step == 1 else width,
        "gap": step * width,
    }
    lanes = max(
        (lanes for lanes in REGISTER_LANES if lanes <= WIDEST and most * width % lanes == 0), default=0
    )
    plain = lanes and product.groups == step == 1
    fields |= {"busy": math.ceil(BUSY * source.grid.columns) if plain else 2**62, "lanes": lanes}
    quiet = source.grid.rows * source.grid.columns * (product.groups == step == 1)
    landings = _landings(sources, source.grid.rows) * [1, table[0, 0].size]
    fields |= {
        "quiet": quiet,
        "landings": landings,
        "landing_count": landings.shape[1],
    }
    return fields, int(first.min()), int(first.max()) + (most - 1) * step + 1


def marks(bits: Bits, width: int, left: int, right: int, parameters: dict[str, Any]) -> dict[str, Any]:
    """The fields by which a resting plane finds the neurons of each vector of its sums."""
    if not parameters["rests"]:
        return dict.fromkeys(("marks", "inside", "words", "spots"), 0)
    (_, rows, columns), vectors = bits.grid, width // LANES
    count = round_up((rows + 1) * (left + right) * vectors, 64)
    rest, vector = np.divmod(np.arange(count), vectors)
    y, x = np.divmod(rest, left + right)
    spots = (
        (y * columns + x) * parameters["parameter_stride"] + vector * LANES * k.PER_CHANNEL,
        (y * columns + x) * width + vector * LANES,
        y * bits.per_row + x * bits.per_column + vector,
    )
    return {
        "marks": View(Buffer(np.uint8, fixed=left * vectors + count), left * vectors),
        "inside": np.packbits((y < rows) & (x < columns), bitorder="little").view(np.int64),
        "words": count // 64,
        "spots": np.stack(spots, axis=1),
    }


def _sums_by_kind(per_tap: np.ndarray, window: n.Window, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Sum the first axis of `per_tap` over each distinct set of taps that a position meets.

    Also returns each position's kind, which is its place among those sums.
    """
    first, count = window.taps_met(length)
    _, examples, kinds = np.unique(first * (window.size + 1) + count, return_index=True, return_inverse=True)
    first, count = first[examples], count[examples]
    step = min(window.tap_step, window.size)
    before = np.zeros((round_up(window.size, step) + step, *per_tap.shape[1:]), np.int64)
    before[step : step + window.size] = per_tap
    before = before.reshape(-1, step, *per_tap.shape[1:]).cumsum(axis=0).reshape(before.shape)
    return before[first + count * step] - before[first], kinds


def fans(product: Product) -> dict[str, Any]:
    """How many weights an event meets, by its channel and by its place near a border or within a stride."""
    weight, grid = product.weight, product.events.grid
    nonzero = np.count_nonzero(weight.reshape(product.groups, -1, *weight.shape[1:]), axis=1)
    every = np.full((1, *weight.shape[2:]), len(weight) // product.groups)
    per_tap = np.concatenate([every, nonzero.reshape(grid.channels, *weight.shape[2:])])
    by_column, column_kind = _sums_by_kind(per_tap.transpose(2, 1, 0), product.windows[1], grid.columns)
    table, row_kind = _sums_by_kind(by_column.swapaxes(0, 1), product.windows[0], grid.rows)
    return _fan_fields(table, row_kind, column_kind)


def own_fans(weight: np.ndarray) -> dict[str, Any]:
    """The same for one weight per element of a grid."""
    table = np.concatenate([np.ones_like(weight[:1]), weight != 0]).transpose(1, 2, 0)
    return _fan_fields(table, np.arange(len(table)), np.arange(table.shape[1]))


def pair_fans(node: n.Encoders, pixels: int) -> dict[str, Any]:
    """The same for encoders. A pixel's kind is the number of synapses that it reaches."""
    reached = np.bincount(np.concatenate([node.facilitator, node.trigger]), minlength=pixels)
    return _fan_fields(np.arange(reached.max() + 1).repeat(2).reshape(1, -1, 2), np.zeros(1, int), reached)


def encoders(node: n.Encoders, pixels: int) -> dict[str, Any]:
    order = np.argsort(node.trigger, kind="stable")
    reach = 2 + math.ceil(max(math.log(FADED / node.weight) / math.log(node.trace_decay or 1e-30), 0))
    limits.check(
        f"Steps that the trace of {node.name!r} lasts", reach, limits.LAYER_SIZE, "Use a longer step."
    )
    return {
        "pixels": pixels,
        "firsts": np.searchsorted(node.trigger[order], np.arange(pixels + 1)),
        "triggered": np.stack([order, node.facilitator[order]], axis=1),
        "currents": node.weight * node.trace_decay ** np.arange(reach),
        "reach": reach,
        "decays": np.array([node.current_decay, node.decay]),
    }


def _fan_fields(table: np.ndarray, row_kind: np.ndarray, column_kind: np.ndarray) -> dict[str, Any]:
    offsets = {"row_fans": row_kind * table[0].size, "column_fans": column_kind * table.shape[2]}
    return {
        "fans": table,
        **offsets,
        "busy": 16 * len(row_kind) * len(column_kind),
        "pruned": bool((table != table[..., :1]).any()),
    }


def conductance_parameters(node: n.Conductance) -> np.ndarray:
    return np.array([getattr(node, name) for name in conductance.PARAMETERS], np.float32).repeat(LANES)


def _neuron(node: n.Neuron, p: dict[str, np.ndarray], given: Sum) -> tuple[int, dict[str, Any]]:
    threshold, fires = p["threshold"], node.fire != "none"
    reset = node.reset if fires else "none"
    subtracts = reset.endswith("subtract")
    traits = k.STATE | k.LATE * reset.startswith("late") | k.GUARD * reset.startswith("guarded")
    traits |= k.COUNT * (node.fire == "count") | k.FLOOR * (node.v_min is not None)
    traits |= k.CHARGE if node.emits == "charge" else k.MEMBRANE * (not node.spiking)
    if node.fire == "ge":  # reaching the threshold is passing the float just below it
        p["threshold"] = np.nextafter(threshold.astype(np.float32), np.float32(-np.inf))
    elif not fires:
        p["threshold"] = np.full((1, 1, 1), np.inf)
    p["keep"] = np.full((1, 1, 1), subtracts or reset == "none")
    p["offset"] = -threshold if subtracts else p["v_reset"] * (reset == "value")
    if np.any(node.current_decay):
        return traits | k.CURRENT, p | {"bias": given.bias}
    return traits, p | {"leak": p["leak"] + p["gain"] * given.bias}


def _rests(p: dict[str, Any]) -> bool:
    """No leak, no bias, and a reset that always lands below the threshold."""
    still = np.all(p["decay"] == 1) and not np.any(p["leak"]) and not np.any(p["keep"])
    return bool(still and np.all(p["offset"] < p["threshold"]))


def parameters(node: n.Node | None, shape: n.Shape, given: Sum) -> dict[str, Any]:
    """A LAYER's traits and parameters. Without a neuron or a ReLU, it passes the sum on as it is."""
    grid = given.grid
    numbers = (
        {name: x for name, x in vars(node).items() if not isinstance(x, str | tuple | None)} if node else {}
    )
    own = {name: on_grid(x, shape, grid) for name, x in numbers.items()}
    values: dict[str, Any]
    if isinstance(node, n.Neuron):
        traits, values = _neuron(node, own, given)
    elif isinstance(node, n.LoihiNeuron):
        traits = k.STATE | k.CURRENT | k.LOIHI | k.MEMBRANE * (not node.spiking)
        values = {"current_decay": own["current_keep"], "decay": own["voltage_keep"], "leak": own["bias"]}
        values |= {"threshold": own["threshold"], "bias": given.bias}
    else:
        traits = k.FLOOR | k.MEMBRANE
        values = {"gain": given.gain, "leak": given.bias, "v_min": 0.0 if node else -np.inf}
    used = [values.get(name, 0.0) for name in k.PARAMETERS]
    _, rows, columns = np.broadcast_shapes(*map(np.shape, used), (1, 1, 1))
    table = np.zeros((len(used), grid.padded, rows, columns), np.float32)
    table[k.PARAMETERS.index("threshold")] = np.inf  # padding never fires
    for place, value in zip(table, used, strict=True):
        place[: grid.channels] = value
    varies = rows * columns > 1
    return {
        "traits": traits | k.VARIES * varies,
        "rests": traits == k.STATE and not given.addends and _rests(values),
        "parameters": table.reshape(len(used), -1, LANES, rows, columns).transpose(3, 4, 1, 0, 2),
        "parameter_stride": len(used) * grid.padded * varies,
    }
