"""The profile report to share: the answer, then its figures and tables, then every assumption."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from spikewatt.hwconfigs.schema import Profile
from spikewatt.hwconfigs.units import show
from spikewatt.render import hardware_page, profile_page
from spikewatt.render import profile_figures as drawn
from spikewatt.render.blocks import Answer, Block, Figure, Heading
from spikewatt.render.figures import joules

Entry = dict[str, Any]
_DETAILED = 3  # chips that get figures of their own


def _priced(model: Entry) -> list[str]:
    return [name for name, x in model["energy"].items() if x["total_j"] is not None]


def _answer(model: Entry) -> Answer:
    if not model["samples"]:
        return Answer(f"{model['name']} was given no data, so its activity and its energy are unknown.")
    costs = []
    for name in _priced(model)[:_DETAILED]:
        own = model["energy"][name]
        costs.append(f"{profile_page.total(own)} on {name}{profile_page.bracketed_range(own)}")
    unfit = [name for name, x in model["energy"].items() if x["fits"] is False]
    return Answer(
        f"{model['name']}: "
        + f"an estimated {', '.join(costs)} for each sample. " * bool(costs)
        + f"The papers' accounting gives {joules(model['accounting_j'])}, "
        f"and its real operations at the same prices {joules(model['simulated_j'])}."
        + (
            f" Accuracy is {model['accuracy']:.1%} on {model['data']}."
            if model["accuracy"] is not None
            else ""
        )
        + f" It does not fit {', '.join(unfit)}." * bool(unfit)
    )


def _height(rows: int) -> float:
    return max(1.0 + 0.17 * rows, 1.8)


def _model(model: Entry) -> Iterator[Block]:
    chips = _priced(model)[:_DETAILED]
    yield Heading(model["name"])
    yield profile_page.introduction(model)
    if model["accounting_j"] is not None:
        yield Heading("Energy by layer", 2)
        for chip in (None, *chips):
            if layers := drawn.costliest(model, chip):
                caption = f"On {chip}." if chip else "By the papers' accounting, and as simulated."
                caption += f" The {len(layers)} costliest layers." * (len(layers) == drawn.MOST_LAYERS)
                yield Figure("layers", caption, partial(drawn.by_layer, model, chip), _height(len(layers)))
        yield profile_page.layer_energy(model, chips)
    if chips:
        yield Heading("From the papers' accounting to the chip", 2)
        for chip in chips:
            steps = [(name, own[0], whole) for name, own, whole in profile_page.gap_steps(model, [chip])]
            yield Figure(
                "gap",
                f"The gap on {chip}, in steps that add up exactly.",
                partial(drawn.waterfall, steps),
                _height(len(steps)),
            )
    if model["samples"]:
        yield Heading("The chips compared", 2)
        if chips:
            caption = "Each bar spans the sources of a profile's constants. A triangle is a lower bound."
            yield Figure("chips", caption, partial(drawn.chips, model), _height(len(_priced(model)) + 2))
        yield profile_page.answers(model)
    yield Heading("Fit", 2)
    yield from filter(None, (profile_page.fit(name, x, False) for name, x in model["energy"].items()))
    if model["layers"]:
        yield Heading(profile_page.activity_title(model), 2)
        if (course := model["activity"]) and course["firing_rate"] and len(course["steps"]) > 1:
            caption = "Firing over time" + f", in the {drawn.MOST_LINES} busiest layers" * (
                len(course["firing_rate"]) > drawn.MOST_LINES
            )
            yield Figure("activity", f"{caption}.", partial(drawn.activity, model))
        yield profile_page.activity(model)


def _accuracy(models: Sequence[Entry]) -> Iterator[Block]:
    scored = [model for model in models if model["accuracy"] is not None]
    chips = list(dict.fromkeys(chip for model in scored for chip in _priced(model)))[:_DETAILED]
    yield Heading("Accuracy against energy")
    for chip in chips:
        own = [model for model in scored if chip in _priced(model)]
        yield Figure(
            "accuracy",
            f"On {chip}, if every sample stopped early. The mark is the whole sample.",
            partial(drawn.stopping, own, chip),
        )
    if not chips:
        yield "This needs labels, and a chip that gives an energy."


def page(report: Entry, profiles: Sequence[Profile]) -> list[Block]:
    models = report["models"]
    blocks: list[Block] = [*map(_answer, models), *(x for model in models for x in _model(model))]
    blocks += [*_accuracy(models), *profile_page.comparisons(report), Heading("Assumptions")]
    blocks.append(profile_page.method(report))
    for profile in profiles:
        heading, *rest = hardware_page.details(profile)
        assert isinstance(heading, Heading)
        blocks += [Heading(heading.text, 2), *rest]
    return blocks


def title(report: Entry) -> str:
    names = [model["name"] for model in report["models"]]
    return f"The energy of {' and '.join(names) if len(names) < 3 else show(len(names)) + ' networks'}"
