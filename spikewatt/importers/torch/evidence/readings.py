"""One way of giving a model its data, tried on one sample, and graded by the evidence for it."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from spikewatt.data.samples import Samples
from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.time_axis import TimeAxis

LAYOUTS = ("time-first", "batch-first", "step", "folded", "time-last")  # in the order of preference
WORDS = {
    "time-first": "takes [T, B, ...]",
    "batch-first": "takes [B, T, ...]",
    "step": "takes one step at a time",
    "folded": "takes [T·B, ...]",
    "time-last": "takes [B, ..., T]",
    "static": "takes a still image",
}


class Grade(IntEnum):
    RUNS = 0  # which is no evidence
    USES_AXIS = 1  # the model loops over the axis or mixes it, with no state along it
    CARRIES_STATE = 2
    STEP_FOR_STEP = 3  # and it does so one update for each step


class Contradiction(Exception):
    """The model runs this way, but what its neurons then do shows that it is not meant."""


@dataclass(frozen=True, eq=False)
class Reading:
    layout: str
    samples: Samples
    frames: np.ndarray  # [B, T, ...], as traced
    network: Network
    grade: Grade
    time: TimeAxis  # for a still image, the evidence about its first axis

    @property
    def is_only_mixed(self) -> bool:
        """Whether the model takes the whole axis in at once, as it would an image's channels."""
        return self.grade is Grade.USES_AXIS and not (self.time.loops or self.time.keeps_axis)


def graded(time: TimeAxis, given: bool) -> Grade:
    """`given` says that the user named the layout, so that only what is beyond doubt contradicts it."""
    if time.steps == 1:
        return Grade.RUNS
    if time.step_for_step:
        return Grade.STEP_FOR_STEP
    if time.carries_state:
        return Grade.CARRIES_STATE
    own_loop = time.layout != "step" and time.loops
    stuck = time.side_by_side()
    if stuck and (stuck.declared or not (given or own_loop) or len(stuck.values) == 1):
        fault = "all steps as one" if stuck.axis is None else "another axis for time"
        raise Contradiction(f"{_neuron(stuck.name)} would take {fault}")
    if time.layout == "step" and time.own_steps > 1 and not given:
        raise Contradiction(
            f"its neurons would run {time.own_steps} steps of their own on each step of the data; "
            "if that is meant, give --layout step"
        )
    if time.layout == "step" and time.own_steps == 1 and not given:
        raise Contradiction("its neurons would keep no state from one step to the next")
    if (own_loop or time.layout == "step") and time.mixes_in_layers:
        return Grade.CARRIES_STATE  # in a window, or through weights
    if time.layout != "step" and (own_loop or time.mixes):
        return Grade.USES_AXIS
    return Grade.RUNS


def _neuron(name: str) -> str:
    return f"its neuron {name!r}" if name else "its neurons"


def stretched(x: np.ndarray, steps: int) -> np.ndarray:
    """A sample of [T, ...], repeated or cut to so many steps."""
    return x[np.arange(steps) % len(x)]


def work(network: Network) -> tuple[list[tuple[str, int]], int]:
    """How many values each layer of weights makes from the sample, and how many all neurons do."""
    outputs: dict[str, int] = {}
    for call in network.weights:
        if call.inputs:
            outputs[call.weights_name] = outputs.get(call.weights_name, 0) + call.outputs[0].size
    emitted = sum(emission.value.size for strand in network.strands for emission in strand.emissions)
    return sorted(outputs.items()), emitted


def output_size(network: Network) -> int:
    return sum(returned.value.size for returned in network.trace.returned)
