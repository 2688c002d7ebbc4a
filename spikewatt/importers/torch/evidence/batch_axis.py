"""What a trace shows about its batch: which sample each element belongs to, and whether samples mix."""

from collections.abc import Iterable, Sequence

import torch

from spikewatt.importers.torch.evidence.network import Network
from spikewatt.importers.torch.evidence.reach import Reach, numbered
from spikewatt.importers.torch.tracing import operations as ops
from spikewatt.importers.torch.tracing.trace import Trace, Value, tensors_in

_LARGEST_BATCH = 4096


class BatchAxis:
    """For data of `shape` [B, T, ...]. `samples` numbers each element's sample from 1, and a constant 0."""

    def __init__(self, network: Network, layout: str, shape: Sequence[int]) -> None:
        self.network, self.size, flow = network, shape[0], network.flow
        self.samples = Reach(flow, numbered(shape, layout, 0), time=False)
        self._backwards = Reach(flow, numbered(shape, layout, 0, backwards=True), time=False)

    def mixes(self, values: Iterable[Value]) -> bool:
        """Whether any element of these values depends on several samples."""
        for value in values:
            both = torch.as_tensor(self.samples[value]) + torch.as_tensor(self._backwards[value])
            if (both > self.size + 1).any():
                return True
        return False

    def layers_mix(self) -> bool:
        network = self.network
        emitted = (emission.value for strand in network.strands for emission in strand.emissions)
        return self.mixes([*(call.outputs[0] for call in network.weights), *emitted])


def broadcast_sizes(trace: Trace) -> list[int]:
    """In a run of one sample: the lengths to which a constant stretches an axis of length 1.

    A state that was made for a fixed batch does that, and the run then does the work of a whole batch.
    """
    sizes = []
    for call in trace.calls:
        if len(call.inputs) == 1 and (ops.is_pointwise(call.op) or call.op in (ops.NEURON, "expand")):
            before, after = call.inputs[0].size, call.outputs[0].size
            if before and after > before and after // before in call.outputs[0].shape:
                sizes.append(after // before)
    return list(dict.fromkeys(size for size in sizes if size <= _LARGEST_BATCH))


def mentioned_sizes(trace: Trace) -> list[int]:
    """In a run that failed: the leading lengths of the tensors that it made or asked for."""
    last = trace.last_attempted
    sizes = tensors_in(last.args, int)[:2] if last is not None and last.op in ops.RESHAPES else []
    sizes += [
        length for value in (last.operands if last else ()) for length in value.shape[:1] if not value.learned
    ]
    for call in trace.calls:
        if not call.operands or call.op in ("view", "reshape"):
            sizes += call.outputs[0].shape[:2]
    return list(dict.fromkeys(size for size in sizes if 1 < size <= _LARGEST_BATCH))
