"""Where work runs: on this machine's threads, or on a Dask cluster. No other module knows about Dask."""

import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, TypeVar

from spikewatt import callables
from spikewatt.errors import UserError, blame, brief

Result = TypeVar("Result")
CONNECT_S = 3  # to reach the scheduler
ANSWER_S = 60  # for it to answer a question
PATIENCE_S = 600  # to wait where it has no worker


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """This machine. `slots` calls may be under way at once."""

    remote = False

    def __init__(self, slots: int | None = None) -> None:
        if slots is not None and slots < 1:
            raise UserError(f"--threads is {slots}. Give a number from 1 up.")
        self.slots = slots or cores()

    def share(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """Stands for `make(*arguments)` in a call. It is sent once, and made where it is used."""
        return make(*arguments)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def crew(self, work: Callable[[threading.Event], None], most: int) -> None:
        """Run `work` in each slot. The event tells the others to stop once one has failed."""
        stop, count = threading.Event(), min(self.slots, most)

        def guarded() -> None:
            try:
                work(stop)
            except BaseException:
                first = not stop.is_set()
                stop.set()
                if first:  # later failures only follow from it
                    raise

        pool = ThreadPoolExecutor(max(count - 1, 1))
        try:
            others = [pool.submit(guarded) for _ in range(count - 1)]
            guarded()
            for other in others:
                other.result()
        finally:
            stop.set()
            pool.shutdown(wait=not self.remote)  # closing the client ends those that wait for the cluster

    def map(self, function: Callable[[Any, threading.Event], Result], items: Sequence[Any]) -> list[Result]:
        """`function(item, stop)` for each item, in as many threads as there are slots. It may `call`."""
        waiting, results = iter(list(enumerate(items))), dict[int, Result]()

        def work(stop: threading.Event) -> None:
            while not stop.is_set() and (taken := next(waiting, None)):
                results[taken[0]] = function(taken[1], stop)

        self.crew(work, len(items))
        return [results[at] for at in range(len(items))]


class _Shared:
    """Pickled as its recipe alone, so that each worker process makes the value once."""

    def __init__(self, recipe: bytes) -> None:
        self.recipe, self.made, self.lock = recipe, list[Any](), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shared, (self.recipe,)

    def value(self) -> Any:
        import cloudpickle

        with self.lock:
            if not self.made:
                make, arguments = cloudpickle.loads(self.recipe)  # from our own client
                self.made.append(make(*arguments))
        return self.made[0]


def _unpacked(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*(x.value() if isinstance(x, _Shared) else x for x in arguments))


def _lost(address: str) -> UserError:
    return UserError(f"The cluster at {address} was lost. Check its scheduler, and run again.")


def _threads(client: Any, address: str) -> int:
    """How many the cluster's workers have together. Raises if the scheduler is lost."""
    from asyncio import CancelledError

    try:
        return sum(client.nthreads(callback_timeout=ANSWER_S).values())
    except (Exception, CancelledError) as error:
        raise _lost(address) from error


class _Dask(Workers):
    remote = True

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        super().__init__(2 * max(_threads(client, address), 1))  # one call runs while the next travels

    def share(self, make: Callable[..., Any], *arguments: Any) -> Any:
        import cloudpickle

        for module in callables.own_modules():  # workers need not have the user's files
            cloudpickle.register_pickle_by_value(module)
        with blame("The model cannot be sent to the cluster", "Leave out --cluster."):
            recipe = cloudpickle.dumps((make, arguments))
        return self._submit(
            _Shared, recipe
        )  # a task, unlike scattered data, outlives the workers that hold it

    def _submit(self, *call: Any) -> Any:
        return self._client.submit(*call, key=f"spikewatt-{uuid.uuid4().hex}")

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        try:
            future = self._submit(_unpacked, function, *arguments)
            while True:
                try:
                    return future.result(PATIENCE_S)
                except TimeoutError:
                    if not _threads(self._client, self._address):
                        raise UserError(
                            f"{self._address} has no workers left. Start some, and run again."
                        ) from None
        except KilledWorker:
            raise UserError(
                f"The workers of {self._address} keep dying on one task. Give each more memory, "
                "and run again."
            ) from None
        except (FutureCancelledError, OSError) as error:
            raise _lost(self._address) from error


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, CONNECT_S)
    except TimeoutError:
        raise UserError(f"{address} has no workers. Start one with: dask worker {address}") from None
    versions = client.run(version, "spikewatt", on_error="return", callback_timeout=ANSWER_S)
    for worker, theirs in versions.items():
        if theirs != version("spikewatt"):
            raise UserError(f"The worker {worker} lacks spikewatt {version('spikewatt')}. Install it there.")


@contextmanager
def workers(threads: int | None = None, address: str | None = None) -> Iterator[Workers]:
    here = Workers(threads)
    if address is None:
        yield here
        return
    try:
        from asyncio import CancelledError

        import distributed
    except ImportError:
        raise UserError("--cluster needs Dask. Install spikewatt with its 'cluster' extra.") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except Exception as error:
        raise UserError(
            f"No Dask scheduler answers at {address} ({brief(error)}). "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from error
    try:
        _check_workers(client, address)
        yield _Dask(client, address)
    except (Exception, CancelledError):
        _threads(client, address)  # a lost scheduler shows as any of many errors, so ask it
        raise
    finally:
        with suppress(OSError):  # a lost scheduler takes no leave
            client.close()
