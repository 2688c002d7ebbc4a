"""One look for every figure: a column of a paper, in colours that colour-blind readers can tell apart."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

from spikewatt.hwconfigs.units import show
from spikewatt.render.blocks import Figure, printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # Okabe and Ito's
MARKERS, GREY = "os^DvPX", "#888888"
_STYLE: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # users' names stay text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "spikewatt",
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}
_UNDATED: dict[str, Any] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}


def drawn(figure: Figure, forms: Sequence[str]) -> dict[str, bytes]:
    import matplotlib
    import matplotlib.figure

    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore"),
    ):  # of glyphs that the font lacks
        canvas = matplotlib.figure.Figure((7 if figure.wide else 3.4, figure.inches), layout="constrained")
        figure.draw(canvas.add_subplot())
        found = {form: io.BytesIO() for form in forms}
        for form, file in found.items():
            canvas.savefig(file, format=form, metadata=_UNDATED.get(form))
            canvas.set_layout_engine("none")
    return {form: file.getvalue() for form, file in found.items()}


def short(name: str, most: int = 26) -> str:
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 3]}…{name[most // 3 - most + 1 :]}"


def line(axes: Any, number: int, x: Any, y: Any, band: Sequence[Any] = (), **style: Any) -> Any:
    """The `number`-th series, with its interval as a band."""
    own = {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]} | style
    if len(band):
        axes.fill_between(x, *band, color=own["color"], alpha=0.15, linewidth=0)
    return axes.plot(x, y, **own)[0]


def legend(axes: Any, handles: Sequence[Any], names: Sequence[str], columns: int = 2) -> None:
    """Above the plot, where it hides nothing."""
    axes.figure.legend(handles, [*map(short, names)], loc="outside upper center", ncols=columns)


def in_units(axis: Any, unit: str) -> None:
    """Ticks with SI prefixes. Call it after setting the scale."""
    from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

    axis.set_major_formatter(EngFormatter(unit))
    axis.set_minor_formatter(NullFormatter())
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log" and high > 8 * low:
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,), numticks=6 if high > 200 * low else 12)
        )
    else:
        axis.set_major_locator(MaxNLocator(4))


def joules(value: float | None) -> str:
    return show(value, "J")
