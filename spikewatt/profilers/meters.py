"""Real energy meters: NVML for an NVIDIA GPU, and Linux's RAPL counters for a CPU."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from spikewatt.errors import UserError, blame, brief

POWERCAP = Path("/sys/class/powercap")
POLL_S = 0.05


@dataclass(frozen=True)
class Meter:
    name: str
    device: str
    joules: Callable[[], float]  # since it was last asked
    polled: bool = True  # whether it must be asked all along: it wraps around, or gives only the power


class NoMeter(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"There is no energy meter to read: {cause}. For an estimate, use spikewatt profile."
        )


def rapl() -> Meter:
    """All CPU packages. Their counters are in µJ, and start again at `max_energy_range_uj`."""
    try:
        zones = [
            x for x in sorted(POWERCAP.glob("intel-rapl:*")) if (x / "name").read_text().startswith("package")
        ]
        ranges = [int((zone / "max_energy_range_uj").read_text()) for zone in zones]
        last = [int((zone / "energy_uj").read_text()) for zone in zones]
    except PermissionError as error:
        raise NoMeter(f"only root may read {error.filename}, until it is made readable") from None
    if not zones:
        raise NoMeter(
            "this machine shows no RAPL counters, which need Linux and are rare in a virtual machine"
        )

    def joules() -> float:
        before, last[:] = last[:], [int((zone / "energy_uj").read_text()) for zone in zones]
        return sum((now - then) % size for now, then, size in zip(last, before, ranges, strict=True)) / 1e6

    return Meter("RAPL", "the CPU packages", joules)


def nvml(uuid: str) -> Meter:
    """The whole board. Volta and later count energy in mJ; older GPUs give their power in mW.

    The counter has 64 bits and never wraps, so a window reads it at its two ends only.
    """
    try:
        import pynvml
    except ImportError:
        raise NoMeter("NVML needs: pip install 'spikewatt[gpu]'") from None
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        try:
            last, counts = float(pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)), True
        except pynvml.NVMLError_NotSupported:
            pynvml.nvmlDeviceGetPowerUsage(handle)
            last, counts = time.perf_counter(), False
        name = pynvml.nvmlDeviceGetName(handle)
    except pynvml.NVMLError as error:
        raise NoMeter(f"NVML says {brief(error)!r}") from None

    def joules() -> float:
        nonlocal last
        before = last
        with blame("NVML stopped answering", "Run again."):
            if counts:
                last = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
                return (last - before) / 1000
            last = time.perf_counter()
            return (last - before) * pynvml.nvmlDeviceGetPowerUsage(handle) / 1000

    return Meter("NVML", name, joules, polled=not counts)


def window(meter: Meter, work: Callable[[], object]) -> tuple[float, float]:
    """The joules and seconds that `work` takes."""
    stop = threading.Event()

    def poll() -> float:
        total = 0.0
        while meter.polled and not stop.wait(POLL_S):
            total += meter.joules()
        return total

    with ThreadPoolExecutor(1) as reader:
        meter.joules()
        start = time.perf_counter()
        meanwhile = reader.submit(poll)
        try:
            work()
        finally:
            stop.set()
        joules = meanwhile.result() + meter.joules()  # a reading that failed raises here
        seconds = time.perf_counter() - start
    if joules <= 0:
        raise NoMeter(f"{meter.name} did not move in {seconds:.1f} s")
    return joules, seconds
