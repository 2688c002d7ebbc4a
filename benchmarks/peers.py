"""The peers' counters, driven as their own docs drive them."""

import snntorch as snn
import torch
from spikingjelly.activation_based import functional, op_counter
from torch import nn


class Driven(nn.Module):
    """Takes [B, T, ...], from a fresh state. `mode` is "s" (one step at a time), "m" or "still"."""

    def __init__(self, net, mode):
        super().__init__()
        self.net, self.mode = net.eval(), mode
        if mode != "still":
            functional.set_step_mode(net, mode)

    def forward(self, x):
        functional.reset_net(self.net) if not self.snntorch() else [
            part.reset_mem() for part in self.snntorch()
        ]
        if self.mode == "still":
            return self.net(x)
        if self.mode == "m":
            return self.net(x.transpose(0, 1).contiguous()).sum(0)
        outputs = [self.net(step) for step in x.transpose(0, 1).contiguous()]
        return sum(out[0] if isinstance(out, tuple) else out for out in outputs)

    def snntorch(self):
        return [part for part in self.net.modules() if isinstance(part, snn.SpikingNeuron)]


@torch.no_grad()
def spikingjelly_operations(net, x, batch, mode="s"):
    driven, counter = Driven(net, mode), op_counter.SynOpCounter()
    for part in x.split(batch):
        with op_counter.DispatchCounterMode([counter]):
            driven(part.float())
    return counter.get_total()


@torch.no_grad()
def neurobench_operations(net, x, batch, mode="s"):
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.workload import SynapticOperations
    from neurobench.models import TorchModel

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.zeros(len(x))), batch)
    prepare = [lambda data: (data[0].float(), data[1])]
    benchmark = Benchmark(TorchModel(Driven(net, mode)), loader, prepare, [], [[], [SynapticOperations]])
    return benchmark.run(quiet=True)["SynapticOperations"]
