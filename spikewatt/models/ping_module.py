"""The PING network as a torch module that trains. Its passes through time are in ping_kernels.py."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikewatt.data.sparse import Frames, Sparse
from spikewatt.engine.kernels.lanes import LANES
from spikewatt.engine.tables import conductance_parameters
from spikewatt.models import ping
from spikewatt.models import ping_kernels as kernels
from spikewatt.models.bank import Spec

MOST_CLASSES = LANES - 1  # the outputs' last lane counts E's spikes
_TOGETHER = 64  # samples that a thread takes; no sum depends on the number of threads


def _packed(samples: Sequence[Sparse]) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.cumsum([0, *(len(x.cells) for x in samples)])
    starts = np.stack([x.starts + offset for x, offset in zip(samples, offsets, strict=False)])
    return starts, np.concatenate([x.cells for x in samples]).astype(np.int32)


class _Cells(torch.autograd.Function):
    """Input spikes → what E sends to the outputs in each step."""

    @staticmethod
    def forward(context: Any, net: "PingNet", samples: Sequence[Sparse], *weights: Tensor) -> Tensor:
        cells = np.stack([conductance_parameters(net.spec.cell(name)) for name in ping.CELLS])
        w = kernels.Weights(*(x.detach().contiguous().numpy() for x in weights))
        parts = [_packed(samples[first : first + _TOGETHER]) for first in range(0, len(samples), _TOGETHER)]
        drives, kept = zip(*net.each(lambda part: kernels.forward(cells, w, *part), parts), strict=True)
        context.net, context.given = (
            net,
            [(cells, w, *part, own) for part, own in zip(parts, kept, strict=True)],
        )
        return torch.from_numpy(np.concatenate(drives))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        spec, parts = (
            context.net.spec,
            zip(context.given, gradients[0].contiguous().split(_TOGETHER), strict=True),
        )
        found = context.net.each(
            lambda x: kernels.backward(*x[0], x[1].numpy(), spec.damping, spec.train_loop), parts
        )
        return None, None, *(torch.from_numpy(sum(own)) for own in zip(*found, strict=True))


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, drive: Tensor, spec: Spec) -> Tensor:
        cell, counts = spec.readout(), spec.readout_mode == "spike-count"
        charge = kernels.charges(drive.detach().numpy(), cell.decay, cell.gain)
        context.given = charge, cell.decay, cell.gain, counts
        return (torch.from_numpy(charge) >= 1).float().sum(1) if counts else torch.from_numpy(charge).mean(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        charge, *rest = context.given
        return torch.from_numpy(
            kernels.through_charges(charge, gradients[0].contiguous().numpy(), *rest)
        ), None


class PingNet(nn.Module):
    """A batch of input spikes → logits, and each sample's mean E rate in Hz."""

    def __init__(self, spec: Spec, seed: int, inputs: int = 784, classes: int = 10, threads: int = 1) -> None:
        super().__init__()
        rng, e, i = np.random.default_rng(seed), spec.excitatory, spec.inhibitory

        def drawn(mean: float, sd: float, *shape: int) -> np.ndarray:
            return np.maximum(rng.normal(mean, sd, shape), 0)

        def parameter(values: np.ndarray, trains: bool = True) -> nn.Parameter:
            return nn.Parameter(torch.from_numpy(values).float(), trains)

        self.spec, self.threads, wired = spec, threads, rng.random((inputs, e)) < spec.input_density
        given = drawn(spec.input_weight, spec.input_weight / 10, inputs, e)
        self.input = parameter(given * wired / spec.input_density / inputs)
        self.output = parameter(drawn(spec.output_mean, spec.output_sd, e, classes))
        self.e_to_i = parameter(drawn(spec.loop, spec.loop / 10, e, i) / e, spec.train_loop)
        self.i_to_e = parameter(drawn(2 * spec.loop, spec.loop / 5, i, e) / i, spec.train_loop)

    def each(self, function: Any, parts: Any) -> list[Any]:
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(function, parts))

    def published(self) -> dict[str, Tensor]:
        """Its weights as the published files hold them."""
        own = {
            ping.INPUT: self.input,
            ping.OUTPUT: self.output,
            ping.E_TO_I: self.e_to_i,
            ping.I_TO_E: self.i_to_e,
        }
        unused = {"W_ee.1": self.spec.excitatory, "W_ii.1": self.spec.inhibitory}
        return {key: x.detach().clone() for key, x in own.items()} | {
            key: torch.zeros(x, x) for key, x in unused.items()
        }

    def forward(self, samples: Sequence[Frames]) -> tuple[Tensor, Tensor]:
        (e, classes), listed = self.output.shape, [Sparse.of(x) for x in samples]
        if any(x.shape != self.input.shape[:1] or (x.values != 1).any() for x in listed):
            raise ValueError(f"each sample must be spikes of [steps, {len(self.input)}]")
        output = torch.cat([self.output, torch.zeros(e, MOST_CLASSES - classes), torch.ones(e, 1)], 1)
        i = self.spec.inhibitory * bool(
            self.e_to_i.any() or self.i_to_e.any()
        )  # a loop at zero gets no gradient
        drive = _Cells.apply(self, listed, self.input, self.e_to_i[:, :i], self.i_to_e[:i], output)
        seconds = drive.shape[1] * self.spec.dt / 1000
        return _Scores.apply(drive, self.spec)[:, :classes], drive[..., -1].sum(1) / e / seconds

    def loss(self, samples: Sequence[Frames], labels: Tensor) -> Tensor:
        logits, rates = self(samples)
        excess = (rates - (self.spec.ceiling_hz or torch.inf)).clamp(min=0)
        return (
            nn.functional.cross_entropy(logits, labels) + self.spec.ceiling_strength * excess.square().mean()
        )

    def step(
        self, optimizer: torch.optim.Optimizer, samples: Sequence[Frames], labels: Tensor
    ) -> float | None:
        """One batch. It is skipped, and gives None, where its loss or its gradient is not finite."""
        optimizer.zero_grad()
        (loss := self.loss(samples, labels)).backward()
        if not (nn.utils.clip_grad_norm_(self.parameters(), self.spec.clip) + loss).isfinite():
            return None
        optimizer.step()
        for weight in self.parameters():
            weight.data.clamp_(min=0)  # Dale's law: the sign comes from the reversal potential
        return loss.item()
