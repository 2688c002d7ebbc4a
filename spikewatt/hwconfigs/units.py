"""Quantities with SI units, read from text and written as text."""

import math
import re
from decimal import Decimal

_SMALL = {
    "a": "1e-18",
    "f": "1e-15",
    "p": "1e-12",
    "n": "1e-9",
    "u": "1e-6",
    "µ": "1e-6",
    "μ": "1e-6",
    "m": "1e-3",
}
_LARGE = {"k": "1e3", "K": "1e3", "M": "1e6", "G": "1e9", "T": "1e12"}
_BINARY = {"Ki": str(2**10), "Mi": str(2**20), "Gi": str(2**30)}
# A unit takes only the prefixes that make sense for it, so that "232 MW" is caught as a slip for mW.
_PREFIXES = {
    "J": _SMALL,
    "s": _SMALL,
    "W": _SMALL | {"k": "1e3"},
    "B": _LARGE | _BINARY,
    "": _LARGE | _BINARY,
}
_EXAMPLES = {"J": "23.6 pJ", "s": "3.5 ns", "W": "232 mW", "B": "128 KiB", "": "4096"}
_QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(.*)")


def is_bare(text: object) -> bool:
    """Whether a quantity is written with no unit."""
    return str(text).strip()[-1:] in set("0123456789.")


def parse(text: object, unit: str, bare_range: tuple[float, float] = (0, math.inf)) -> float:
    """A number with no unit is in `unit` itself. Outside `bare_range`, its prefix must have been left out."""
    found = _QUANTITY.fullmatch(str(text).strip().replace("−", "-"))
    example = _EXAMPLES.get(unit, f"1 G{unit}")
    if not found or re.match(r"[,\d]", found[2]):
        raise ValueError(
            f"{str(text)[:40]!r} is no number. Write it like {example}, with a point and no commas"
        )
    written, prefixes = found[2].replace(" ", ""), _PREFIXES.get(unit, _LARGE) | {"": "1"}
    prefix, base = written[: len(written) - len(unit)], written[len(written) - len(unit) :]
    same = base == unit or (base.lower() == unit.lower() and not unit.startswith("B"))  # b is a bit
    if written and (not same or prefix not in prefixes):
        raise ValueError(f"{found[2][:40]!r} is the wrong unit. Write it like {example}")
    value = float(Decimal(found[1].replace("_", "")) * Decimal(prefixes[prefix if written else ""]))
    if not 0 <= value < 1e30:
        raise ValueError(f"{text} is {'negative' if value < 0 else 'too large'}. Write it like {example}")
    if value and not written and not bare_range[0] <= value < bare_range[1]:
        raise ValueError(f"{text} has no unit, and {value:g} {unit} cannot be meant. Write it like {example}")
    return value


def show(value: float | None, unit: str = "", digits: int = 3) -> str:
    if value is None or math.isnan(value):
        return "-"
    rounded = float(f"{value:.{digits}g}")
    power = min(max(math.floor(math.log10(abs(rounded)) / 3), -6 * bool(unit)), 5) if rounded else 0
    number = rounded / 1000.0**power
    whole = not unit and not power and float(value).is_integer()
    text = f"{number:.0f}" if whole or not number else f"{number:#.{digits}g}".rstrip(".")
    return f"{text} {'afpnµm kMGTP'[power + 6].strip()}{unit}".rstrip()
