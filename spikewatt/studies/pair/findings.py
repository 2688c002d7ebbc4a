"""The study's answers as tidy tables. docs/study.md lists their columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spikewatt.data.corruptions import CLEAN, HOLDS, Condition
from spikewatt.studies.pair import statistics
from spikewatt.studies.pair.contestants import Contest
from spikewatt.studies.pair.reliability import Results

Row = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    about: Row
    tables: dict[str, pd.DataFrame]


def _bounded(name: str, value: float, ends: Any) -> Row:
    return {name: value, f"{name}_lo": ends[0], f"{name}_hi": ends[1]}


class _Analysis:
    """Its arrays are [condition, member, pair, sample]."""

    def __init__(self, contest: Contest, results: Results) -> None:
        assert contest.samples.labels is not None
        self.contest, self.labels = contest, contest.samples.labels[list(contest.samples.indices)]
        seeds = [pair[0].seed for pair in contest.pairs]
        self.seeds = seeds if None not in seeds and len(set(seeds)) == len(seeds) else list(range(len(seeds)))
        pairs = range(len(seeds))

        def stacked(value: Any) -> np.ndarray:
            return np.array(
                [[[value(results[p, m, c], m, p) for p in pairs] for m in (0, 1)] for c in contest.conditions]
            )

        fitted = [
            [statistics.crossed_temperatures(results[p, m, CLEAN]["scores"], self.labels) for p in pairs]
            for m in (0, 1)
        ]
        self.temperatures = np.array(fitted)
        self.prediction = stacked(lambda x, *_: x["prediction"])
        self.right = (self.prediction == self.labels).astype(np.int8)
        self.sure = stacked(lambda x, *_: statistics.confidence(x["scores"]))
        self.sure[:, np.isnan(self.sure).any(axis=(0, 2, 3))] = np.nan  # a model emits rates, or does not
        self.scaled = stacked(lambda x, m, p: statistics.scaled_confidence(x["scores"], fitted[m][p]))
        self.prices = [key for key in results[0, 0, CLEAN] if key.endswith("_j")]
        self.joules = {key: stacked(lambda x, *_, key=key: x[key]) for key in self.prices}

    def bounds(self, values: np.ndarray) -> np.ndarray:
        """Intervals for [condition, ..., pair, sample]. The clean condition is the first."""
        parts = (values[:1], statistics.CLEAN_DRAWS), (values[1:], statistics.DRAWS)
        return np.concatenate([statistics.intervals(*part) for part in parts if len(part[0])])

    def places(self) -> Iterator[tuple[tuple[int, int, int], Row]]:
        for at in np.ndindex(self.right.shape[:3]):
            names = {"model": self.contest.names[at[1]], "seed": self.seeds[at[2]]}
            yield (at[0], at[1], at[2]), self.contest.conditions[at[0]].columns | names

    def samples(self) -> pd.DataFrame:
        own = {
            "prediction": self.prediction,
            "correct": self.right,
            "confidence": self.sure,
            "scaled_confidence": self.scaled,
        }
        given = {"sample": list(self.contest.samples.indices), "label": self.labels}
        parts = (
            keys | given | {key: x[at] for key, x in (own | self.joules).items()}
            for at, keys in self.places()
        )
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)

    def each_seed(self) -> pd.DataFrame:
        ends, rows = self.bounds(self.right[..., None, :]), []
        for at, keys in self.places():
            right, sure, scaled = self.right[at], self.sure[at], self.scaled[at]
            row = keys | _bounded("accuracy", right.mean(), ends[at])
            row |= {"confidence": sure.mean(), "ece": statistics.ece(sure, right)}
            row |= {"scaled_confidence": scaled.mean(), "scaled_ece": statistics.ece(scaled, right)}
            row |= {"temperature": self.temperatures[at[1:]].mean()}
            rows.append(row | {key: x[at].mean() for key, x in self.joules.items()})
        return pd.DataFrame(rows)

    def over_seeds(self, each: pd.DataFrame) -> pd.DataFrame:
        groups = each.drop(columns="seed").groupby(["corruption", "severity", "hold", "model"], sort=False)
        table = groups.mean().reset_index()
        table[["accuracy_lo", "accuracy_hi"]] = self.bounds(self.right).reshape(-1, 2)
        table["accuracy_sd"] = groups["accuracy"].std().to_numpy()
        changes = {
            "accuracy_change": self.right - self.right[:1]
        }  # from the clean samples, and paired with them
        for key, x in self.joules.items():
            clean = x[:1].mean(axis=(2, 3), keepdims=True)
            changes[f"{key[:-2]}_change"] = np.round((x - x[:1]) / np.where(clean > 0, clean, np.nan), 9)
        for key, x in changes.items():
            table[key] = x.mean(axis=(2, 3)).ravel()
            table[[f"{key}_lo", f"{key}_hi"]] = np.where(
                np.isnan(table[[key]]), np.nan, self.bounds(np.nan_to_num(x)).reshape(-1, 2)
            )
        return table

    def gaps(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The first model's accuracy minus the second's: for each seed, and over them."""
        gap, each, over = self.right[:, 0] - self.right[:, 1], [], []
        alone, together = self.bounds(gap[:, :, None]), self.bounds(gap)
        for at, condition in enumerate(self.contest.conditions):
            for pair, seed in enumerate(self.seeds):
                first, second = (int((gap[at, pair] == sign).sum()) for sign in (1, -1))
                row = (
                    condition.columns
                    | {"seed": seed}
                    | _bounded("gap", gap[at, pair].mean(), alone[at, pair])
                )
                each.append(
                    row
                    | {
                        "first_only": first,
                        "second_only": second,
                        "mcnemar_p": statistics.mcnemar(first, second),
                    }
                )
            by_t = statistics.t_interval(gap[at].mean(axis=1)) if len(self.seeds) > 1 else (np.nan, np.nan)
            over.append(
                condition.columns
                | _bounded("gap", gap[at].mean(), together[at])
                | {"t_lo": by_t[0], "t_hi": by_t[1]}
            )
        return pd.DataFrame(each), pd.DataFrame(over)

    def leak(self) -> pd.DataFrame:
        """What holding each noise for longest does to each model's accuracy."""
        conditions, rows = self.contest.conditions, []
        for held in (x for x in conditions if x.hold == HOLDS[-1]):
            change = (
                self.right[conditions.index(held)]
                - self.right[conditions.index(Condition("noise", held.level))]
            )
            own = zip(self.contest.names, change, statistics.intervals(change, statistics.DRAWS), strict=True)
            rows += [
                held.columns | {"model": name} | _bounded("change", x.mean(), ends) for name, x, ends in own
            ]
        return pd.DataFrame(rows)

    def reliability(self) -> pd.DataFrame:
        """Bins of confidence, with the seeds pooled."""
        rows = []
        for at, member in np.ndindex(self.right.shape[:2]):
            keys = self.contest.conditions[at].columns | {"model": self.contest.names[member]}
            for scaled, sure in ((False, self.sure[at, member]), (True, self.scaled[at, member])):
                if np.isnan(sure).any():
                    continue
                count, summed, hits = statistics.reliability(sure.ravel(), self.right[at, member].ravel())
                rows += [
                    keys
                    | {
                        "scaled": scaled,
                        "bin": own,
                        "samples": count[own],
                        "confidence": summed[own] / count[own],
                        "accuracy": hits[own] / count[own],
                    }
                    for own in np.flatnonzero(count)
                ]
        return pd.DataFrame(rows)


def found(contest: Contest, results: Results, control: bool) -> Findings:
    analysis, shuffles = (
        _Analysis(contest, results),
        [x for x in contest.conditions if x.corruption == "tshuffle"],
    )
    each, (gaps_each, gaps) = analysis.each_seed(), analysis.gaps()
    models = []
    for member, own in enumerate(zip(*contest.pairs, strict=True)):
        moves = (
            results[pair, member, x]["scores"] - results[pair, member, CLEAN]["scores"]
            for pair in range(len(own))
            for x in shuffles
        )
        about, layers = own[0].first.about, own[0].first.layers.values()
        models.append(
            {
                "name": own[0].name,
                "files": [x.path for x in own],
                "parameters": about.parameters,
                "executor": about.executor,
                "executor_reason": about.reason or None,
                "spiking": any(layer.stateful for layer in layers),
                "control": max(float(np.abs(x).max()) for x in moves)
                if control and own[0].stateless
                else None,
            }
        )
    facts: Row = {
        "models": models,
        "seeds": analysis.seeds,
        "data": contest.samples.name,
        "samples": len(contest.samples),
    }
    facts |= {
        "notes": contest.notes,
        "prices": [key[:-2] for key in analysis.prices],
        "seed": contest.seed,
    }
    tables = {
        "samples": analysis.samples(),
        "conditions": analysis.over_seeds(each),
        "conditions_by_seed": each,
    }
    return Findings(
        facts,
        tables
        | {
            "gaps": gaps,
            "gaps_by_seed": gaps_each,
            "leak": analysis.leak(),
            "reliability": analysis.reliability(),
        },
    )
