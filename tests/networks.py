"""Published networks, written as their users would. The benchmarks use them too."""

import itertools

import snntorch as snn
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn


class SEWBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first, self.second = self.unit(inputs, outputs, 3, stride), self.unit(outputs, outputs, 3, 1)
        self.shortcut = self.unit(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    @staticmethod
    def unit(inputs, outputs, size, stride):
        convolution = layer.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, layer.BatchNorm2d(outputs), neuron.IFNode())

    def forward(self, x):
        return self.second(self.first(x)) + self.shortcut(x)


class SEWResNet18(nn.Module):
    """Fang et al. 2021. With `steps` it repeats a still image; without, it takes its input as it comes."""

    def __init__(self, width=64, classes=1000, steps=4):
        super().__init__()
        sizes = [width, *(width << stage for stage in range(4) for _ in range(2))]
        blocks = [SEWBlock(a, b, b // a) for a, b in itertools.pairwise(sizes)]
        self.stem = nn.Sequential(SEWBlock.unit(3, width, 7, 2), layer.MaxPool2d(3, 2, 1))
        self.blocks, self.steps = nn.Sequential(*blocks), steps
        self.head = nn.Sequential(
            layer.AdaptiveAvgPool2d(1), layer.Flatten(), layer.Linear(sizes[-1], classes)
        )
        functional.set_step_mode(self, "m")

    def forward(self, x):
        if not self.steps:
            return self.head(self.blocks(self.stem(x)))
        return self.head(self.blocks(self.stem(x.unsqueeze(0).repeat(self.steps, 1, 1, 1, 1)))).mean(0)


class NeuroBenchGesture(nn.Module):
    """One step of NeuroBench's DVS128Gesture baseline. Its checkpoint holds the decays and thresholds."""

    def __init__(self):
        super().__init__()
        for number, (inputs, outputs) in enumerate([(2, 16), (16, 32), (32, 64)], 1):
            self.add_module(f"conv{number}", nn.Conv2d(inputs, outputs, 5, padding="same"))
            self.add_module(f"lif{number}", snn.Leaky(beta=0.5, init_hidden=True))
        self.linear1, self.lif4 = nn.Linear(1024, 11), snn.Leaky(beta=0.5, init_hidden=True, output=True)

    def forward(self, x):
        for conv, lif in ((self.conv1, self.lif1), (self.conv2, self.lif2), (self.conv3, self.lif3)):
            x = lif(nn.functional.max_pool2d(conv(x), 2))
        return self.lif4(self.linear1(torch.flatten(x, 1)))


class StridedGesture(nn.Module):
    """A 32-channel variant of DVSGestureNet, with strided convolutions in place of pooling."""

    def __init__(self):
        super().__init__()
        stages = []
        for stage in range(5):
            for inputs, size, stride, padding in ((32 if stage else 2, 3, 1, 1), (32, 2, 2, 0)):
                convolution = nn.Conv2d(inputs, 32, size, stride, padding, bias=False)
                stages += [
                    layer.SeqToANNContainer(convolution, nn.BatchNorm2d(32)),
                    neuron.IFNode(step_mode="m"),
                ]
        self.conv = nn.Sequential(*stages)
        self.fc = nn.Sequential(nn.Flatten(2))
        for sizes in ((512, 128), (128, 110)):
            dense = layer.SeqToANNContainer(nn.Linear(*sizes, bias=False))
            self.fc.extend([nn.Dropout(), dense, neuron.IFNode(step_mode="m")])
        self.vote = layer.VotingLayer(10, step_mode="m")

    def forward(self, x):
        return self.vote(self.fc(self.conv(x))).mean(0)


def recurrent_net():
    """One step of the usual network for SHD: 700-256-20."""
    hidden = snn.RLeaky(beta=0.9, linear_features=256, init_hidden=True)
    return nn.Sequential(
        nn.Linear(700, 256), hidden, nn.Linear(256, 20), snn.Leaky(0.9, init_hidden=True, output=True)
    )
