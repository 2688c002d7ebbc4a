"""The two ways of numbering classes: by their numbers, or as text, which gives 0, 1, 10, 2 and so on.

torchvision's DatasetFolder sorts its folders as text, and SpikingJelly's data sets are built on it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikewatt import limits
from spikewatt.data.samples import ClassOrder, ClassOrders, Samples
from spikewatt.errors import UserError

_CACHE_ORDERS: dict[str, ClassOrder] = {"SpikingJelly": "text", "Tonic": "numeric"}
_IN_WORDS = {"numeric": "classes in numeric order", "text": "classes numbered as text (0, 1, 10, 2, …)"}


def with_classes(
    samples: Samples, class_of_each: Sequence[str], every_class: Iterable[str], cache_of: str = ""
) -> Samples:
    """Label the samples by the names of their classes: by number if all are numbers, or else as text."""
    as_text = sorted({*every_class, *class_of_each})
    text = np.searchsorted(as_text, class_of_each)
    if not all(name.isdecimal() for name in as_text):
        return replace(samples, labels=text, orders=ClassOrders(None, text))
    numeric = np.array([int(name) for name in class_of_each])
    numbers = [int(name) for name in as_text]
    differ = numbers != sorted(numbers) and not np.array_equal(numeric, text)
    return replace(samples, labels=numeric, orders=ClassOrders(numeric, text, differ, cache_of))


def with_numbered_classes(samples: Samples, classes: int = 0) -> Samples:
    """Allow either order for labels that number the classes from 0, of which there are at least so many."""
    if samples.labels is None:
        return samples
    classes = max(classes, int(samples.labels.max()) + 1)
    limits.check(f"Classes in {samples.name}", classes, limits.CLASSES, "Number them from 0.")
    return with_classes(samples, list(map(str, samples.labels)), map(str, range(classes)))


def _in_order(samples: Samples, order: ClassOrder, reason: str) -> Samples:
    orders = samples.orders
    if orders is None or orders.numeric is None:
        return samples
    relabelled = replace(samples, labels=orders.text if order == "text" else orders.numeric)
    return relabelled.noting(f"{_IN_WORDS[order]}, {reason}") if orders.differ else relabelled


def as_asked(samples: Samples, order: ClassOrder) -> Samples:
    """Apply --class-order, or refuse it where it can have no effect."""
    if samples.orders is None and order == "text":
        raise UserError(
            f"--class-order is for numbered class folders and data sets, and {samples.name} has its own "
            "labels, or none. Leave it out."
        )
    if samples.orders and samples.orders.numeric is None and order == "numeric":
        raise UserError(f"The class folders of {samples.name} are not numbers. Leave out --class-order.")
    return _in_order(samples, order, "by --class-order")


def for_model(samples: Samples, asked: ClassOrder | None, card: Any) -> Samples:
    """Number the classes as a model does: as our checkpoint's `card` records, as asked, or as a cache has."""
    if card:
        recorded = card.class_order
        if asked not in (None, recorded):
            samples = samples.noting(f"its checkpoint's class order, {recorded}, wins over --class-order")
        return _in_order(samples, recorded, "as the checkpoint records")
    if asked:
        return as_asked(samples, asked)
    orders = samples.orders
    if orders is None or not orders.differ:
        return _in_order(samples, "numeric", "")
    if orders.cache_of:
        return _in_order(samples, _CACHE_ORDERS[orders.cache_of], f"as {orders.cache_of} loads this cache")
    raise UserError(
        f"The classes of {samples.name} can be numbered in two orders, and the model does not say which it "
        "learnt. Give --class-order text (0, 1, 10, 2, …) if it was trained on SpikingJelly's or "
        "torchvision's class folders, or else --class-order numeric."
    )
