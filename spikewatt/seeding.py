"""Makes the random draws of users' code follow from a seed, whichever library makes them."""

import contextlib
import random
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

_DEPTH, _LONGEST_LIST = 4, 64  # how far the search for generators goes


def _is_generator(item: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(item, torch.Generator):
        return True
    usual = isinstance(item, np.random.Generator | np.random.RandomState | random.Random)
    return usual and not isinstance(item, random.SystemRandom)


def _is_library(item: Any) -> bool:
    home = str(getattr(item, "__module__", ""))
    return home.partition(".")[0] in ("torch", "numpy", "builtins", "spikewatt", "spikingjelly")


def _parts(item: Any) -> Iterable[Any]:
    """What an object holds, or what a function or a class can reach."""
    if isinstance(item, dict | list | tuple):
        parts = item.values() if isinstance(item, dict) else item
        return parts if len(item) <= _LONGEST_LIST else ()
    if isinstance(item, staticmethod | types.MethodType):
        return [item.__func__]
    if isinstance(item, types.FunctionType | type) and _is_library(item):
        return ()
    if isinstance(item, types.FunctionType):
        named = [item.__globals__.get(name) for name in item.__code__.co_names]
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            named += [cell.cell_contents for cell in item.__closure__ or ()]
        return named
    if isinstance(item, types.ModuleType) or not hasattr(item, "__dict__"):
        return ()
    return [*vars(item).values(), *([] if isinstance(item, type) else [type(item)])]


def generators_of(owners: Iterable[Any]) -> list[Any]:
    """The random generators that some objects hold, or that their code names."""
    generators, visited = [], set[int]()
    level = list(owners)
    for _ in range(_DEPTH + 1):
        fresh = {id(item): item for item in level if id(item) not in visited}
        visited.update(fresh)
        generators += [item for item in fresh.values() if _is_generator(item)]
        level = [part for item in fresh.values() for part in _parts(item)]
    return generators


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)


def _fingerprint(state: Any) -> Any:
    """A generator's state, in a form that can be compared."""
    if isinstance(state, dict):
        return _fingerprint(tuple(state.values()))
    if isinstance(state, tuple):
        return tuple(part if isinstance(part, int) else _fingerprint(part) for part in state)
    return np.asarray(state).tobytes()


class Draws:
    """Tells whether any generator has been used since it was seeded."""

    def __init__(self, generators: Sequence[Any]) -> None:
        self._generators = generators
        self._seeded = self._states()
        self.new_generators = 0

    def _states(self) -> list[Any]:
        return [_fingerprint(_state_of(generator)) for generator in self._generators]

    def happened(self) -> bool:
        return self.new_generators > 0 or self._states() != self._seeded


@contextlib.contextmanager
def seeded(seed: int, own_generators: Sequence[Any] = ()) -> Iterator[Draws]:
    """Seed Python's, NumPy's and torch's generators and `own_generators`, and put them back afterwards.

    A NumPy generator that is made meanwhile without a seed gets one too.
    """
    generators = [random, np.random, *own_generators]
    if "torch" in sys.modules:
        generators.append(sys.modules["torch"].default_generator)
    states = [_state_of(generator) for generator in generators]
    for generator in generators:
        number = own_generators.index(generator) + 1 if generator in own_generators else 0
        _reseed(generator, (seed + number) % 2**32)
    draws, default_rng, base_seed = Draws(generators), np.random.default_rng, seed

    def seeded_rng(seed: Any = None) -> np.random.Generator:
        if seed is None:
            draws.new_generators += 1
            seed = (base_seed, draws.new_generators)
        return default_rng(seed)

    np.random.default_rng = seeded_rng
    try:
        yield draws
    finally:
        np.random.default_rng = default_rng
        for generator, state in zip(generators, states, strict=True):
            _set_state(generator, state)
