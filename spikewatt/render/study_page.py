"""The study's report. Every sentence is chosen by an interval: one that holds zero is no difference."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from spikewatt.render import study_figures as drawn
from spikewatt.render.blocks import Answer, Block, Figure, Heading, Table, decimal, sentences, several
from spikewatt.render.figures import joules
from spikewatt.studies.pair import statistics
from spikewatt.studies.pair.findings import Findings

Row = Any


def _sign(row: Row, key: str) -> int:
    return int(row[f"{key}_lo"] > 0) - int(row[f"{key}_hi"] < 0)


def _points(row: Row, key: str, signed: bool = True) -> str:
    form = "+.1f" if signed else ".1f"
    value, low, high = (
        format(100 * row[key + end] + 0.0, form).replace("-", "−") for end in ("", "_lo", "_hi")
    )
    return f"{value} [{low}, {high}]"


def _title(row: Row) -> str:
    held = f", held for {row.hold}" * (row.hold > 1)
    return (
        "clean"
        if row.corruption == "clean"
        else f"{row.corruption.replace('persistent', 'noise')} {row.severity:g}{held}"
    )


def verdict(gap: Row, names: Sequence[str]) -> str:
    return {0: "no difference", 1: f"{names[0]} is better", -1: f"{names[1]} is better"}[_sign(gap, "gap")]


class _Page:
    def __init__(self, findings: Findings) -> None:
        self.about, self.tables = findings.about, findings.tables
        self.names = [model["name"] for model in self.about["models"]]
        self.table, self.gaps = self.tables["conditions"], self.tables["gaps"]
        self.kinds = [kind for kind in drawn.AXES if (self.gaps.corruption == kind).any()]
        self.prices = [price for price in self.about["prices"] if self.table[f"{price}_j"].notna().any()]

    def models_at(self, gap: Row) -> list[Row]:
        same = (
            self.table[["corruption", "severity", "hold"]] == gap[["corruption", "severity", "hold"]]
        ).all(axis=1)
        return [row for _, row in self.table[same].iterrows()]

    def rows(self, *kinds: str) -> list[Row]:
        return [row for _, row in self.gaps[self.gaps.corruption.isin(kinds)].iterrows()]

    def leads(self) -> str:
        rows, parts = self.rows(*self.kinds), []
        for sign, name in zip((1, -1), self.names, strict=True):
            if own := [_title(row) for row in rows if _sign(row, "gap") == sign]:
                parts.append(f"{name} is better under {len(own)} ({', '.join(own)})")
        same = sum(not _sign(row, "gap") for row in rows)
        return (
            f"Of {len(rows)} corruptions, "
            f"{'; '.join(parts + [f'there is no difference under {same}'] * bool(same))}."
        )

    def bills(self) -> str:
        worst, parts = self.rows("noise")[-1], []
        for name, row in zip(self.names, self.models_at(worst), strict=True):
            changes = [
                (
                    f"{row[f'{price}_change']:+.1%}".replace("-", "−")
                    if _sign(row, f"{price}_change")
                    else "no difference"
                )
                + (" by the accounting" if price == "accounting" else f" on {price}")
                for price in self.prices
                if price != "simulated" and not math.isnan(row[f"{price}_change"])
            ]
            parts.append(f"for {name}, {', '.join(changes[:4]) or 'unknown'}")
        return f"Energy per sample under {_title(worst)}, beside clean data: {'; '.join(parts)}."

    def summary(self) -> Iterator[Block]:
        about, clean = self.about, self.rows("clean")[0]
        first, second = self.models_at(clean)
        yield Answer(
            f"On clean data {self.names[0]} scores {100 * first.accuracy:.1f}% and {self.names[1]} "
            f"{100 * second.accuracy:.1f}%. The gap is {_points(clean, 'gap')} points: "
            f"{verdict(clean, self.names)}."
        )
        yield Answer(self.leads())
        if "noise" in self.kinds:
            yield Answer(self.bills())
        seeds = f"{several(len(about['seeds']), 'seed')} of each model"
        yield sentences(
            [f"{several(about['samples'], 'sample')} of {about['data']}, and {seeds}", *about["notes"]]
        )
        shown = [price for price in self.prices if price != "simulated"][:3]
        rows = [
            [
                name,
                _points(x, "accuracy", False),
                decimal(x.ece, ".3f"),
                *(joules(x[f"{price}_j"]) for price in shown),
            ]
            for name, x in zip(self.names, (first, second), strict=True)
        ]
        yield Table(["clean", "accuracy, %", "ECE", *shown], rows)

    def seeds(self) -> Iterator[Block]:
        each, gaps = (
            self.tables[key].query("corruption == 'clean'") for key in ("conditions_by_seed", "gaps_by_seed")
        )
        rows = [
            [
                str(gap.seed),
                *(_points(x, "accuracy", False) for _, x in each[each.seed == gap.seed].iterrows()),
                _points(gap, "gap"),
                f"{gap.first_only}, {gap.second_only}",
                f"{gap.mcnemar_p:.3g}",
            ]
            for _, gap in gaps.iterrows()
        ]
        yield Heading("Clean accuracy by seed")
        yield Table(["seed", *self.names, "gap", "only one is right", "McNemar's p"], rows)
        if len(rows) > 1:
            clean = self.rows("clean")[0]
            spreads = " and ".join(f"{100 * x.accuracy_sd:.1f}" for x in self.models_at(clean))
            yield (
                f"Over seeds, the standard deviations are {spreads} points, and the gap's t-interval is "
                f"[{100 * clean.t_lo:+.1f}, {100 * clean.t_hi:+.1f}]. "
                f"McNemar's p is below 0.05 for {(gaps.mcnemar_p < 0.05).sum()} of {len(rows)}."
            )

    def compared(self, gaps: Sequence[Row]) -> Table:
        rows = [
            [
                _title(gap),
                *(_points(x, "accuracy", False) for x in self.models_at(gap)),
                _points(gap, "gap"),
                verdict(gap, self.names),
            ]
            for gap in gaps
        ]
        return Table(["accuracy, %", *self.names, "gap", ""], rows, (0, 4))

    def corruptions(self) -> Iterator[Block]:
        yield Heading("Accuracy under corruption")
        for kind in self.kinds:
            caption = f"Accuracy under {kind}, with 95% intervals."
            yield Figure(f"accuracy-{kind}", caption, partial(drawn.accuracy, self.table, self.names, kind))
        yield self.compared(self.rows("clean", *self.kinds))
        for model, row in zip(self.about["models"], self.models_at(self.rows("tshuffle")[-1]), strict=True):
            if model["control"] is not None:
                yield (
                    f"The shuffle control passed: {model['name']} has no state, "
                    f"and its scores moved by at most {model['control']:.1g}."
                )
            else:
                effect = (
                    "so the order of frames matters to it"
                    if _sign(row, "accuracy_change")
                    else "which is no difference"
                )
                yield (
                    f"Under {_title(row)}, the accuracy of {model['name']} changes by "
                    f"{_points(row, 'accuracy_change')} points, {effect}."
                )

    def persistence(self) -> Iterator[Block]:
        held, leak = drawn.held(self.gaps), self.tables["leak"]
        yield Heading("Persistent noise")
        yield (
            "If a neuron's leak is what filters noise, "
            "then noise that stays for several frames should hurt a "
            "spiking model more than fresh noise does, and make no difference to a stateless one."
        )
        effects = {-1: "it hurts more", 0: "no difference", 1: "it hurts less"}
        rows = [
            [_title(x), x.model, _points(x, "change"), effects[_sign(x, "change")]]
            for _, x in leak.iterrows()
        ]
        yield Table(["beside fresh noise", "model", "change in accuracy, points", ""], rows, (0, 1, 3))
        caption = f"Accuracy of {self.names[0]} minus that of {self.names[1]}, with 95% intervals."
        yield Figure("persistent-noise", caption, partial(drawn.persistence, self.gaps))
        yield self.compared([row for _, row in held.iterrows()])

    def calibration(self) -> Iterator[Block]:
        bins = self.tables["reliability"].query("corruption == 'clean'")
        yield Heading("Calibration")
        for name, row in zip(self.names, self.models_at(self.rows("clean")[0]), strict=True):
            if math.isnan(row.ece):
                yield (
                    f"The scores of {name} can be negative. They are no rates, "
                    "and give a confidence only once scaled."
                )
        for scaled, words in ((False, "from normalised rates"), (True, "after temperature scaling")):
            caption = f"Reliability on clean data, {words}. A disc's area is its bin's share of the samples."
            yield Figure(
                f"reliability{'-scaled' * scaled}",
                caption,
                partial(drawn.reliability, bins, self.names, scaled),
            )
        for kind in (kind for kind in self.kinds if kind in ("drop", "noise")):
            caption = f"ECE under {kind}, before and after scaling with the temperatures of clean data."
            yield Figure(f"ece-{kind}", caption, partial(drawn.calibration, self.table, self.names, kind))
        rows = [
            [
                _title(x),
                x.model,
                decimal(x.confidence - x.accuracy, "+.3f"),
                decimal(x.ece, ".3f"),
                decimal(x.scaled_ece, ".3f"),
                f"{x.temperature:.3g}",
            ]
            for gap in (self.rows(kind)[-1] for kind in ("clean", *self.kinds))
            for x in self.models_at(gap)
        ]
        yield Table(["", "model", "confidence − accuracy", "ECE", "ECE, scaled", "temperature"], rows, (0, 1))

    def energy(self) -> Iterator[Block]:
        yield Heading("Energy under corruption (estimates)")
        yield (
            "The accounting bills every input of a layer that reads numbers, as dense hardware does. "
            "The simulated "
            "figure, and a chip that runs on events, skip zeros, for a stateless model too."
        )
        if unpriced := [price for price in self.about["prices"] if self.table[f"{price}_j"].isna().any()]:
            yield (
                "There is no figure where a model does not fit, or a chip publishes no energies: "
                f"{', '.join(unpriced)}."
            )
        shown = [price for price in self.prices if price != "simulated"]
        for kind in self.kinds:
            caption = f"Energy per sample under {kind}."
            yield Figure(
                f"energy-{kind}", caption, partial(drawn.energy, self.table, self.names, shown, kind), 2.7
            )
        for member, name in enumerate(self.names):
            own = [self.models_at(gap)[member] for gap in self.rows("clean", *self.kinds)]
            yield Table(
                [name, *self.prices],
                [[_title(x), *(joules(x[f"{price}_j"]) for price in self.prices)] for x in own],
            )

    def method(self) -> Iterator[Block]:
        yield Heading("Method")
        for model in self.about["models"]:
            where = (
                f"the torch executor, because of: {model['executor_reason']}"
                if model["executor_reason"]
                else "the event-driven simulator"
            )
            yield (
                f"{model['name']} ({', '.join(model['files'])}) has {model['parameters']:,} parameters, "
                f"and ran on {where}."
            )
        yield (
            f"Both models get the same damaged frames, drawn with seed {self.about['seed']}. "
            "Brackets are 95% percentile "
            f"bootstrap intervals, from {statistics.CLEAN_DRAWS:,} draws on clean data and "
            f"{statistics.DRAWS:,} otherwise. Each draw "
            "resamples the seeds, and one set of samples for both models. "
            "They are not corrected for the number of "
            f"comparisons. The gap is {self.names[0]} minus {self.names[1]}. "
            "Confidence is the largest score over the sum of "
            f"the scores, and ECE uses {statistics.BINS} equal bins. "
            "Each half of the samples is scaled with the temperature "
            "fitted on the other. The design is that of the study TayyabManan/do-spikes-fail-differently."
        )


def summary(findings: Findings) -> list[Block]:
    return list(_Page(findings).summary())


def page(findings: Findings) -> list[Block]:
    own = _Page(findings)
    noise = own.persistence() if "noise" in own.kinds else ()
    return [
        *own.summary(),
        *own.seeds(),
        *own.corruptions(),
        *noise,
        *own.calibration(),
        *own.energy(),
        *own.method(),
    ]
