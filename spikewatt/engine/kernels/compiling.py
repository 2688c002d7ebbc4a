"""How kernels are compiled and cached."""

import hashlib
import pickle
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba as nb
from numba.core import event, serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = nb.njit(**_OPTIONS)
inlined = nb.njit(forceinline=True, **_OPTIONS)  # constant arguments then fold away
uncounted = nb.njit(_nrt=False, **_OPTIONS)  # it takes arrays but makes none, and so counts no references
_SOURCES = hashlib.sha256(b"".join(x.read_bytes() for x in sorted(Path(__file__).parent.glob("*.py"))))
COMPILING = "Compiling spikewatt's kernels. This is done once, and takes up to half a minute."


class _Checksummed(CompileResultCacheImpl):
    """Machine code with a damaged byte would load, and then crash or miscount."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(result))
        return zlib.crc32(content), content

    def rebuild(self, context: Any, stored: tuple[int, bytes]) -> Any:
        checksum, content = stored
        if zlib.crc32(content) != checksum:
            raise ValueError("the cached kernel is damaged")
        return super().rebuild(context, pickle.loads(content))


class _Cache(FunctionCache):
    """A cache that is damaged is emptied and filled again. One that cannot be written only costs time."""

    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            if nb.version_info.short != (0, 68):  # whose source the shortcut was checked against
                return super().load_overload(signature, context)
            # Numba's own first imports all that it could compile, and SciPy's BLAS, on every run.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # unpickling damaged bytes can raise anything
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def compiled(function: Any) -> Any:
    """For Python to call. It is cached beside the package, or in the user's folder, or else not at all."""
    function.__qualname__ += (
        f"_{_SOURCES.hexdigest()[:8]}"  # Numba's cache watches one file, and this the rest
    )
    dispatcher: Any = nb.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # no folder can be written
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
