"""The profile report for a paper: a booktabs table, and a paragraph of method."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from spikewatt.hwconfigs.schema import Profile
from spikewatt.hwconfigs.units import show
from spikewatt.render import profile_page
from spikewatt.render.blocks import printable, sentences, several

Entry = dict[str, Any]
_COMMANDS = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "[": "{[}",  # after a row's end, these two would be its arguments
    "*": "{*}",
    "µ": r"\textmu{}",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "≥": r"$\geq$",
    "→": r"$\to$",
    "–": r"\textendash{}",
    "−": "$-$",
}
_ACCENTED = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿČčŁłŘřŠšŽž"  # known to every engine


def escaped(text: str) -> str:
    """A character that pdfLaTeX cannot set is spelt as its code point."""
    chars = (
        _COMMANDS.get(x, x if x.isascii() or x in _ACCENTED else f"{{[U+{ord(x):04X}]}}")
        for x in printable(text)
    )
    return re.sub("-(?=-)", "-{}", "".join(chars))  # two would make a dash


def _counted(model: Entry, key: str) -> str:
    values = [layer[key] for layer in model["layers"]]
    return "–" if not values or None in values else show(sum(values) / max(model["samples"], 1))


def _on_chip(energy: Entry) -> str:
    if energy["total_j"] is None:
        return "no fit" if energy["fits"] is False else "unknown"
    return profile_page.total(energy) + profile_page.bracketed_range(energy)


def _groups(models: Sequence[Entry]) -> Iterator[list[list[str]]]:
    counts = {
        "Dense MACs": "dense_macs",
        "ACs": "synops_ac",
        "MACs": "synops_mac",
        "Neuron updates": "neuron_updates",
        "Spikes": "spikes",
    }
    yield [["", *(x["name"] for x in models)]]
    yield [
        ["Accuracy", *("–" if x["accuracy"] is None else f"{x['accuracy']:.1%}" for x in models)],
        ["Time steps", *("–" if x["steps"] is None else f"{x['steps']:,.6g}" for x in models)],
        *([title, *(_counted(x, key) for x in models)] for title, key in counts.items()),
    ]
    yield [
        *(
            [f"Energy, {key}", *(show(x[f"{key}_j"], "J") for x in models)]
            for key in ("accounting", "simulated")
        ),
        *(
            [f"Energy on {chip}", *(_on_chip(x["energy"][chip]) for x in models)]
            for chip in models[0]["energy"]
        ),
    ]


def _run(model: Entry) -> str:
    if not model["samples"]:
        return f"from the structure alone, for {several(model['steps'] or 1, 'time step')} and with no data"
    where = (
        "by observing PyTorch's operations"
        if model["executor"] == "torch"
        else "in an event-driven simulation"
    )
    notes = "; ".join(
        note for note in model["notes"] if not note.startswith("takes ")
    )  # not how the code takes time
    return f"{where}, on {several(model['samples'], 'sample')} of {model['data']}" + f" ({notes})" * bool(
        notes
    )


def _sources(profile: Profile) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    for name, constant in profile.constants():
        found.setdefault(profile.source_of(constant), []).append(
            " ".join(name.split(".")[::-1]).replace("_", " ")
        )
    return (f"For {', '.join(names)}: {source}" for source, names in found.items())


def _method(report: Entry, profiles: Sequence[Profile]) -> Iterator[str]:
    for how, models in itertools.groupby(report["models"], _run):
        yield f"We counted the operations of {' and '.join(x['name'] for x in models)} with spikewatt, {how}"
    yield (
        "A synaptic operation is one non-zero input meeting one non-zero weight. "
        "It is an accumulate (AC) where the input is a "
        "spike, and a multiply-accumulate (MAC) otherwise. "
        "The accounting energy is dense MACs × input density × 0.9 pJ for a "
        "layer that reads spikes, and dense MACs × 4.6 pJ for any other (45 nm; Horowitz, ISSCC 2014). "
        "The simulated energy "
        "prices the counted ACs and MACs alike"
    )
    for profile in profiles:
        if priced := [
            x["energy"][profile.name]
            for x in report["models"]
            if x["energy"][profile.name]["total_j"] is not None
        ]:
            yield (
                f"The figure for {profile.name} prices those counts with constants whose weakest grade is "
                f"{priced[0]['grade']}"
            )
            yield from (profile.note, *_sources(profile))
    yield "All energies are estimates and no measurements, and take activity as even within a layer"


def written(report: Entry, profiles: Sequence[Profile]) -> str:
    groups = [
        "".join(f"    {' & '.join(map(escaped, row))} \\\\\n" for row in rows)
        for rows in _groups(report["models"])
    ]
    rule = "    \\midrule\n"
    return (
        "% Needs \\usepackage{booktabs}.\n\\begin{table}[t]\n  \\centering\n  \\small\n"
        "  \\caption{Operations and estimated energy per sample. "
        "Brackets span the sources of a chip's constants.}\n"
        f"  \\label{{tab:energy}}\n  \\begin{{tabular}}{{l{'r' * len(report['models'])}}}\n    "
        f"\\toprule\n{rule.join(groups)}"
        "    \\bottomrule\n  \\end{tabular}\n\\end{table}\n\n"
        f"\\paragraph{{Energy estimates.}} {escaped(sentences(_method(report, profiles)))}\n"
    )
