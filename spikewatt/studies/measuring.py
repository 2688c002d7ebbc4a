"""Runs a model under a real energy meter, beside the estimate for the same samples."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikewatt.data import arrays
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense
from spikewatt.engine import running
from spikewatt.errors import UserError, blame, choice
from spikewatt.graph.network import Graph
from spikewatt.hwconfigs import catalog
from spikewatt.importers.opening import Model
from spikewatt.profilers import meters, report
from spikewatt.profilers.pricing import ChipOptions
from spikewatt.studies import profiling

SAMPLES = 64  # they are held in memory, so that reading them is not measured


def _meter(model: Model, device: str | None) -> tuple[meters.Meter, str]:
    choice("--device", device, ("cpu", "cuda", None))
    if isinstance(model.network, Graph) and device == "cuda":
        raise UserError(f"{model.name} is no torch model, so it runs on the CPU. Leave out --device.")
    if device != "cpu" and not isinstance(model.network, Graph):
        import torch

        if torch.cuda.is_available():
            return meters.nvml(f"GPU-{torch.cuda.get_device_properties().uuid}"), "cuda"
        if device:
            raise meters.NoMeter("torch finds no GPU")
    return meters.rapl(), "cpu"


def _one_pass(model: Model, job: running.Job, device: str, batch: int) -> Callable[[], object]:
    """Runs every sample once, and returns when the device has finished."""
    frames = [pending() for pending in job.samples]
    if isinstance(model.network, Graph):
        return lambda: list(job.executor.run_all(frames))
    import torch

    from spikewatt.importers.torch.tracing.module_copy import ModuleCopy

    net, calls = ModuleCopy(model.network, device), []
    for first in range(0, len(frames), batch):
        stack = np.stack(
            [dense(x)[: 1 if job.layout == "static" else None] for x in frames[first : first + batch]]
        )
        calls.append(net.shaped(torch.from_numpy(stack.astype(np.float32)).to(device), job.layout))

    @torch.no_grad()
    def once() -> None:
        for given in calls:
            net.restore()
            net.drive(given)
        if device == "cuda":
            torch.cuda.synchronize()

    return once


def measure(
    model: Model,
    data: Any,
    options: DataOptions,
    hw: Sequence[str],
    device: str | None,
    batch: int,
    seconds: float,
) -> dict[str, Any]:
    if not 0 < seconds <= 3600 or batch < 1:
        raise UserError("--seconds runs from above 0 to 3600, and --batch from 1 up. Give such numbers.")
    meter, device = _meter(model, device)
    own = [name for name in catalog.names() if name in meter.device.lower().split()]
    profiles = catalog.load(hw or own or ["horowitz45"])
    samples = profiling.samples_for(
        model, data, replace(options, limit=options.limit or max(SAMPLES, batch)), {}
    )
    if samples is None or not model.trained:
        raise UserError("Measuring needs a trained model and its data. Give a checkpoint and --data.")
    job = model.job(arrays.settled(samples), options.seed)
    if batch > 1 and (batch > len(samples) or samples.ragged or not job.layout):
        raise UserError(
            f"A batch of {batch} needs a torch model and as many samples of one length. Use --batch 1."
        )
    job = replace(
        job, samples=replace(job.samples, indices=job.samples.indices[: len(samples) // batch * batch])
    )
    counts = profiling.described(running.Runner(job, model.options.readout).run(), model, job)
    estimate = report.build([counts], profiles, ChipOptions(batch=batch))["models"][0]

    with blame(f"{model.name} does not run on {device}", "Try another --device, or a smaller --batch."):
        (once := _one_pass(model, job, device, batch))()  # the first pass loads kernels and wakes the device
    idle_j, idle_s = meters.window(meter, lambda: time.sleep(seconds))
    passes, end = itertools.count(), time.perf_counter() + seconds

    def busy() -> None:
        while not next(passes) or time.perf_counter() < end:
            once()

    joules, elapsed = meters.window(meter, busy)
    runs, above = (next(passes) - 1) * len(counts), joules - idle_j / idle_s * elapsed
    if above <= 0:
        raise UserError(
            "The run drew no more than the idle machine. Stop other work, or raise --seconds or --batch."
        )
    measured = {"meter": meter.name, "device": meter.device, "batch": batch, "runs": runs, "seconds": elapsed}
    measured |= {"runs_on": "torch" if job.layout else "the simulator", "idle_w": idle_j / idle_s}
    measured |= {"dynamic_j": above / runs, "total_j": joules / runs, "latency_s": elapsed / runs * batch}
    return {"format": report.FORMAT, "measured": measured, "estimate": estimate}
