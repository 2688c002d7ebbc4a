"""The profile report as a page. The answer comes first, and then where it comes from."""

from collections.abc import Iterator, Sequence
from typing import Any

from spikewatt.counts import DATA
from spikewatt.hwconfigs.units import show
from spikewatt.profilers.report import FIGURES
from spikewatt.render.blocks import Block, Heading, Table, several
from spikewatt.render.figures import joules

Entry = dict[str, Any]
DETAILED = 2  # with more profiles than this, only the table across them is shown
_STOPS = 5


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.3g}%"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:,.0f}×" if ratio >= 999.5 else f"{ratio:.3g}×"


def total(energy: Entry) -> str:
    return "≥ " * (energy["floor"] and energy["total_j"] is not None) + joules(energy["total_j"])


def span(ends: Sequence[float] | None, unit: str) -> str:
    shown = list(dict.fromkeys(show(end, unit) for end in ends or ()))
    if len(shown) < 2:
        return "-"
    (low, low_unit), (_, high_unit) = (text.split() for text in shown)
    return f"{low if low_unit == high_unit else shown[0]}–{shown[1]}"


def bracketed_range(energy: Entry) -> str:
    ends = span(energy["range_j"], "J")
    return f" ({ends})" * (ends != "-")


def introduction(model: Entry) -> str:
    facts = [f"{model['parameters']:,} parameters"]
    if model["samples"]:
        length = (
            f"{model['steps']:,.1f} steps on average"
            if model["steps"] % 1
            else several(model["steps"], "step")
        )
        facts.append(f"{several(model['samples'], 'sample')} of {model['data']}, each billed for {length}")
        facts += [f"Accuracy {100 * model['accuracy']:.1f}%"] if model["accuracy"] is not None else []
        torch = f"Run on the torch executor, because of: {model['executor_reason']}"
        facts.append(torch if model["executor"] == "torch" else "Run on the event-driven simulator")
    facts += [note[0].upper() + note[1:] for note in model["notes"]]
    return ". ".join(facts) + "."


def answers(model: Entry) -> Table:
    spreads = model["spread_j"] or {}
    rows = [
        [name, joules(model[f"{name}_j"]), joules(spreads.get(name, {}).get("sd")), "", "", ""]
        for name in ("accounting", "simulated")
    ]
    for name, energy in model["energy"].items():
        if energy["total_j"] is None:
            rows.append([name, "no fit" if energy["fits"] is False else "unknown", "", "", "", ""])
        else:
            spread, latency = joules(energy["spread_j"]["sd"]), show(energy["latency_s"], "s")
            rows.append([name, total(energy), spread, span(energy["range_j"], "J"), latency, energy["grade"]])
    return Table(["", "energy", "SD", "range", "latency", "grade"], rows, (0, 5))


def fit(name: str, energy: Entry, detailed: bool) -> str:
    if energy["fits"] is False:
        more = f" (and {several(len(energy['reasons']) - 1, 'more reason')})" * (len(energy["reasons"]) > 1)
        return f"{name}: does not fit: {energy['reasons'][0]}{more}."
    parts = []
    if energy["fits"]:
        where = (
            f" on {several(energy['cores'], 'core')} of {several(energy['chips'], 'chip')}"
            if energy["cores"]
            else ""
        )
        parts.append(", ".join([f"fits{where}", *energy["conditions"]]))
    if energy["batch"] and energy["total_j"] is not None:
        parts.append(f"dense work at batch {energy['batch']}, which sparsity does not lessen")
    if energy["static_w"] and not energy["cores"] and not energy["batch"] and not energy["unknown"]:
        parts.append(f"it draws {show(energy['static_w'], 'W')}")
    if energy["real_time"]:
        parts.append("static power is paid for the length of the recording")
    if energy["unknown"]:
        parts.append(f"energy and latency are unknown, as {energy['unknown']}")
        parts += [f"it idles at {show(energy['static_w'], 'W')}"] if energy["static_w"] else []
    text = "; ".join(parts) + "." * bool(parts) + f" {energy['note']}" * (detailed and not energy["unknown"])
    return text and f"{name}: {text.strip()}"


def activity_title(model: Entry) -> str:
    return (
        f"Activity per {'sample' if model['steps'] else 'step'} (density of a layer's input; "
        "a neuron's firing rate)"
    )


def activity(model: Entry) -> Table:
    count, layers = max(model["samples"], 1), model["layers"]

    def counted(value: int | None) -> str:
        return show(value / count) if value else "-" if value is None else ""

    def rate(layer: Entry) -> str:
        return (
            "analog"
            if layer["reads"] == "analog"
            else percent(layer["density" if layer["reads"] else "firing_rate"])
        )

    rows = [[x["name"], x["kind"], rate(x), *(counted(x[key]) for key in FIGURES)] for x in layers]
    totals = [counted(None if layers[0][key] is None else sum(x[key] for x in layers)) for key in FIGURES]
    return Table(
        ["layer", "kind", "density", "dense MACs", "ACs", "MACs", "updates", "spikes"],
        rows,
        (0, 1),
        ["total", "", "", *totals],
    )


def layer_energy(model: Entry, chips: Sequence[str]) -> Table:
    def billed(layer: Entry) -> str:
        source = layer["analog_from"] if layer["analog_from"] == DATA else repr(layer["analog_from"])
        return {"spikes": "ACs", "analog": f"MACs: numbers from {source}"}.get(layer["reads"], "")

    rows = []
    for x in model["layers"]:
        share = percent(x["accounting_j"] / model["accounting_j"] if model["accounting_j"] else None)
        own = [joules(x["accounting_j"]), share, joules(x["simulated_j"])] if x["reads"] else ["", "", ""]
        if x["reads"] or chips:
            rows.append([x["name"], *own, *(joules(x["dynamic_j"][chip]) for chip in chips), billed(x)])
    on_chips = [joules(model["energy"][chip]["dynamic_j"]) for chip in chips]
    whole = ["total", joules(model["accounting_j"]), "", joules(model["simulated_j"]), *on_chips, ""]
    return Table(
        ["layer", "accounting", "share", "simulated", *chips, "billed as"], rows, (0, 4 + len(chips)), whole
    )


def gap_steps(model: Entry, chips: Sequence[str]) -> Iterator[tuple[str, list[float], bool]]:
    """Each step's name, its joules on each chip, and whether it is a level rather than a change."""
    gaps = [model["energy"][chip]["gap_j"] for chip in chips]
    yield "accounting", [model["accounting_j"]] * len(chips), True
    for step in gaps[0]:
        if step == "operations the chip adds":
            yield "simulated", [model["simulated_j"]] * len(chips), True
        if any(abs(gap[step]) > 1e-9 * model["simulated_j"] for gap in gaps):
            yield step, [gap[step] for gap in gaps], False
    yield "on the chip", [model["energy"][chip]["total_j"] for chip in chips], True


def _gap(model: Entry, chips: Sequence[str]) -> Iterator[Block]:
    rows = [
        ["  " * (not whole) + name, *("+" * (x > 0 and not whole) + joules(x) for x in own)]
        for name, own, whole in gap_steps(model, chips)
    ]
    yield Heading("From the papers' accounting to the chip", 2)
    yield Table(
        ["", *chips], rows[:-1], total=["on the chip", *(total(model["energy"][chip]) for chip in chips)]
    )


def _stopping(model: Entry, chips: Sequence[str]) -> Iterator[Block]:
    curve = model["accuracy_by_step"]
    stops = sorted({-(-len(curve) >> halvings) for halvings in range(_STOPS)})
    spent = [model["energy"][chip]["cumulative_j"] for chip in chips]
    rows = [
        [f"{stop:,}", f"{100 * curve[stop - 1]:.1f}%", *(joules(x[stop - 1]) for x in spent)]
        for stop in stops
    ]
    yield Heading("Stopping early", 2)
    yield Table(["steps", "accuracy", *chips], rows, ())


def _model(model: Entry) -> Iterator[Block]:
    detailed = len(model["energy"]) <= DETAILED
    chips = [name for name, energy in model["energy"].items() if energy["total_j"] is not None and detailed]
    yield Heading(model["name"])
    yield introduction(model)
    if model["samples"]:
        yield Heading("Energy per sample (estimates)", 2)
        yield answers(model)
    yield from filter(None, (fit(name, energy, detailed) for name, energy in model["energy"].items()))
    if model["layers"]:
        yield Heading(activity_title(model), 2)
        yield activity(model)
    if model["accounting_j"] is not None:
        yield Heading("Energy per sample by layer" + " (on a chip: dynamic energy)" * bool(chips), 2)
        yield layer_energy(model, chips)
    if chips:
        yield from _gap(model, chips)
    if chips and len(model["accuracy_by_step"] or ()) > 1:
        yield from _stopping(model, chips)


def _comparison(report: Entry) -> Iterator[Block]:
    models, ratios = report["models"], report["ratios"]
    rows = []
    for key in ratios[0]["ratio"]:
        own = [total(x["energy"][key]) if key in x["energy"] else joules(x.get(f"{key}_j")) for x in models]
        if set(own) != {"-"}:
            rows.append([key, *own, *(_times(ratio["ratio"].get(key)) for ratio in ratios)])
    if all(model["accuracy"] is not None for model in models):
        rows.append(
            ["accuracy", *(f"{100 * model['accuracy']:.1f}%" for model in models), *[""] * len(ratios)]
        )
    letters = [chr(ord("A") + at % 26) for at in range(len(models))]
    yield Heading("Comparison")
    yield (
        "; ".join(f"{letter} is {model['name']}" for letter, model in zip(letters, models, strict=True)) + "."
    )
    yield Table(["per sample", *letters, *(f"{letter} / A" for letter in letters[1:])], rows)


def _pair(pair: Entry, rate: float) -> Iterator[Block]:
    rows = []
    for name, twin in pair["twin_j"].items():
        own = pair["snn_j"][name.rpartition(" ")[2]]
        rows.append([name, joules(twin), joules(own), _times(twin / own if own else None)])
    yield Heading(f"Fair baselines: {pair['twin']} as the twin, on 45 nm arithmetic alone", 2)
    yield Table(["the twin runs", "twin", "SNN, simulated", "twin / SNN"], rows)
    if pair["break_even"]:
        rows = [
            [
                name,
                even["verdict"] + f" {percent(even['rate'])}" * (even["rate"] is not None),
                even["against"],
            ]
            for name, even in pair["break_even"].items()
        ]
        yield Heading(f"Break-even firing rate ({pair['snn']} fires at {percent(rate)})", 2)
        yield Table(["on", "the SNN", "against"], rows, (0, 1, 2))


def comparisons(report: Entry) -> Iterator[Block]:
    if any(ratio is not None for own in report["ratios"] for ratio in own["ratio"].values()):
        yield from _comparison(report)
    if report["pair"]:
        yield from _pair(
            report["pair"], next(x["firing_rate"] for x in report["models"] if x["firing_rate"] is not None)
        )


def method(report: Entry) -> str:
    accounting = (
        "Accounting is the papers' formula: dense MACs × input density × 0.9 pJ for a layer that reads "
        "spikes, and dense MACs × 4.6 pJ for any other (Horowitz 2014, 45 nm)."
    )
    if not report["models"][0]["samples"]:
        return f"{accounting} No data was run. For real counts, chip energy and latency, give --data."
    return (
        f"{accounting} Simulated is the real ACs and MACs at those prices. SD is over samples, and the range "
        "over the sources of a profile's constants; the grade is that of the weakest. Activity is taken as "
        "even within a layer."
    )


def page(report: Entry) -> list[Block]:
    blocks = [block for model in report["models"] for block in _model(model)]
    return [*blocks, *comparisons(report), f"{method(report)} For sources: spikewatt hw NAME."]
