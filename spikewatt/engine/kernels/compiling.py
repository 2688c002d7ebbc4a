"""How kernels are compiled and cached."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba as nb
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = nb.njit(**_OPTIONS)
inlined = nb.njit(forceinline=True, **_OPTIONS)  # constant arguments then fold away
uncounted = nb.njit(_nrt=False, **_OPTIONS)  # it takes arrays but makes none, and so counts no references
_SOURCES = hashlib.sha256(b"".join(x.read_bytes() for x in sorted(Path(__file__).parent.glob("*.py"))))
COMPILING = "Compiling spikewatt's kernels. This is done once, and takes up to half a minute."


class _Cache(FunctionCache):
    """Numba's own first imports all that it could compile, and SciPy's BLAS, on every run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: Any) -> Any:
    """For Python to call. It is cached beside the package, or in the user's folder, or else not at all."""
    function.__qualname__ += (
        f"_{_SOURCES.hexdigest()[:8]}"  # Numba's cache watches one file, and this the rest
    )
    dispatcher: Any = nb.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # no folder can be written
        dispatcher.enable_caching()
        if nb.version_info.short == (0, 68):  # whose source `_Cache` was checked against
            dispatcher._cache = _Cache(function)
    return dispatcher


class _Notice(event.Listener):
    told = False

    def on_start(self, started: Any) -> None:
        if not self.told and started.data["dispatcher"].py_func.__module__.startswith("spikewatt."):
            self.told = True
            print(COMPILING, file=sys.stderr, flush=True)

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _Notice())
