"""How a model takes time and batches is read from evidence. Each value comes from the model's own loop."""

import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import layer, neuron
from torch import nn
from torch.nn import functional as F

import spikewatt
from spikewatt import UserError
from tests import generated_models
from tests.helpers import Net, half, on_both, on_grid, rows, spikes, total


def notes(result):
    return "; ".join(result.models[0]["notes"])


def cores(result):
    return result.models[0]["energy"]["loihi2"]["cores"]


def lif(drives, axis=0):
    v, fired = 0, []
    for drive in drives.unbind(axis):
        v = 0.5 * v + drive
        fired.append((v > 0.7).float())
        v = v * (1 - fired[-1])
    return torch.stack(fired, axis)


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_generated_models_are_counted_rightly(first):
    verdicts = {seed: generated_models.verdict(seed) for seed in range(first, first + 50)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict != "right"} == {}


@pytest.mark.parametrize("seed", [1011, 1680, 1932, 2075, 2749, 4968])
def test_generated_models_with_a_fixed_batch_cancelled_terms_or_late_input(seed):
    assert generated_models.verdict(seed) == "right"


@pytest.mark.parametrize("layout", [None, "time-first"])
def test_delays_as_a_padded_convolution(layout):
    def forward(self, x):
        return self.cells(self.taps(F.pad(x.movedim(0, 2), (8, 4))).movedim(2, 0))

    net = on_grid(Net(forward, taps=nn.Conv1d(10, 16, 9, bias=False), cells=neuron.LIFNode(step_mode="m")), 3)
    x = spikes(1, 100, 10, rate=0.2)
    result = spikewatt.profile(net, x, layout=layout)
    fired = net(torch.tensor(x).transpose(0, 1)).sum((1, 2))
    assert result.counts[0].per_step("cells", "spikes", 0).tolist() == fired.tolist() and fired.any()
    assert (total(result, "dense_macs"), total(result, "neuron_updates")) == (104 * 16 * 90, 104 * 16)
    assert "run 104 steps on a sample of 100" in notes(result) and cores(result) == 1


@pytest.mark.parametrize("layout", [None, "batch-first"])
def test_a_neuron_that_fires_before_it_updates(layout):
    def hidden(self, x):
        current = volts = torch.zeros(len(x), 32)
        fired = []
        for drive in self.first(x.flatten(2)).unbind(1):
            fired.append((volts > 1).float())
            volts = (0.5 * volts + current) * (1 - fired[-1])
            current = 0.75 * current + drive
        return torch.stack(fired, 1)

    net = Net(lambda self, x: self.last(hidden(self, x)), first=nn.Linear(72, 32), last=half(32, 10))
    x = spikes(2, 50, 2, 6, 6)
    result, fired = spikewatt.profile(on_grid(net), x, layout=layout), hidden(net, torch.tensor(x)).sum()
    assert (total(result, "spikes"), total(result, "neuron_updates")) == (fired, 2 * 50 * 32) and fired > 0
    assert list(rows(result)) == ["first", "first.spikes", "last"]


def test_inner_steps_that_restart():
    def forward(self, bins):
        estimates = []
        for one in bins:
            volts = self.cells.reset_mem()
            for _ in range(5):
                fired, volts = self.cells(self.first(one.sum(0)), volts)
            estimates.append(self.last(fired))
        return torch.stack(estimates)

    net, x = Net(forward, first=nn.Linear(12, 16), cells=snn.Leaky(0.9), last=half(16, 2)), spikes(1, 24, 12)
    with pytest.raises(UserError, match="--layout time-first or static"):
        spikewatt.profile(net, x)
    result = spikewatt.profile(net, x, layout="time-first")
    assert (total(result, "dense_macs"), total(result, "neuron_updates")) == (
        24 * (5 * 192 + 32),
        24 * 5 * 16,
    )
    assert cores(result) == 2


def test_neurons_are_billed_for_the_steps_that_they_run():
    net = nn.Sequential(half(10, 4), neuron.IFNode())
    fewer = spikewatt.profile(
        Net(lambda self, x: sum(self.net(x[t]) for t in range(5)), net=net), spikes(3, 8, 10)
    )
    assert (fewer.models[0]["steps"], total(fewer, "neuron_updates")) == (5, 3 * 5 * 4)
    more = spikewatt.profile(
        Net(lambda self, x: sum(self.net(x) for _ in range(3)), net=net), spikes(3, 8, 10)
    )
    assert (more.models[0]["steps"], total(more, "neuron_updates")) == (24, 3 * 24 * 4)
    assert cores(fewer) == cores(more) == 1


@pytest.mark.parametrize("layout", [None, "time-last"])
@pytest.mark.parametrize("stored_last", [False, True])
def test_time_last(stored_last, layout):
    net = on_grid(Net(lambda self, x: lif(self.conv(x), -1), conv=nn.Conv1d(20, 5, 1)))
    x = spikes(12, 20, 30)
    fired = net(torch.tensor(x))
    data = x if stored_last else x.swapaxes(1, 2), fired.sum(-1).argmax(1).numpy()
    result = spikewatt.profile(net, data, layout=layout)
    assert (result.models[0]["accuracy"], result.models[0]["steps"]) == (1, 30)
    assert ("read as [N, ..., T]" in notes(result)) == stored_last
    assert result.counts[0].per_step("conv.spikes", "spikes", 3).tolist() == fired[3].sum(0).tolist()
    assert result.counts[0].per_step("conv", "events", 3).tolist() == x[3].sum(0).tolist()


def test_an_array_that_fits_both_ways_has_time_first():
    net, x = on_grid(Net(lambda self, x: lif(self.conv(x), -1), conv=nn.Conv1d(9, 5, 1))), spikes(3, 9, 9)
    assert total(spikewatt.profile(net, x), "spikes") == net(torch.tensor(x).transpose(1, 2)).sum()


@pytest.mark.parametrize("executor", [None, "torch"])
@pytest.mark.parametrize("steps", [30, 120])
def test_a_layer_over_a_sliding_window_is_placed_once(steps, executor):
    def forward(self, x):
        window, out = torch.zeros(1, 12), []
        for now in x:
            window = torch.cat([window, now])[-10:]
            out.append(self.mlp(window.sum(0)[None]) if len(window) == 10 else torch.zeros(1, 2))
        return torch.stack(out)

    net = Net(forward, mlp=nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 2)))
    result = spikewatt.profile(net, spikes(2, steps, 12), executor=executor)
    assert (cores(result), total(result, "dense_macs")) == (2, 2 * (steps - 8) * 112)
    assert "mixes the samples of a batch, so it ran at batch 1" in notes(result)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.fc(self.fc(self.fc(x).relu()).relu()),
        lambda self, x: self.lif(self.fc(x) + self.fc(x.flip(-1))),
        lambda self, x: self.other(self.fc(self.lif(self.fc(x)))),
    ],
)
def test_both_executors_place_shared_weights_alike(forward):
    net, x = (
        on_grid(Net(forward, fc=nn.Linear(600, 600), lif=neuron.IFNode(), other=neuron.IFNode())),
        spikes(1, 4, 600),
    )
    simulated, observed = (
        spikewatt.profile(net, x, executor=name, layout="step") for name in ("events", "torch")
    )
    assert cores(simulated) == cores(observed)
    assert simulated.models[0]["energy"]["loihi2"]["parts_j"]["neurons"] == pytest.approx(
        observed.models[0]["energy"]["loihi2"]["parts_j"]["neurons"], rel=1e-9, abs=0
    )


@pytest.mark.parametrize("layout", [None, "step"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (28, 28), (784,)])
def test_stills_are_no_recordings(shape, layout):
    net, x = nn.Sequential(layer.Flatten(), layer.Linear(784, 10), neuron.LIFNode()), spikes(4, *shape)
    with pytest.raises(UserError, match=r"holds still images\. Add --encode"):
        spikewatt.profile(net, x, layout=layout)
    assert spikewatt.profile(net, x, encode="direct", steps=6, layout=layout).models[0]["steps"] == 6


def test_a_recording_of_one_step_can_be_said_to_be_one():
    net = nn.Sequential(layer.Flatten(), layer.Linear(784, 10), neuron.LIFNode())
    assert total(spikewatt.profile(net, spikes(4, 1, 28, 28), steps=1), "neuron_updates") == 40


def test_an_images_channels_are_not_time():
    net = nn.Sequential(
        nn.Conv2d(3, 3, 3, groups=3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), half(3, 2)
    )
    assert "still image" in notes(spikewatt.profile(net, np.random.default_rng(0).random((2, 3, 8, 8))))


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_a_first_step_that_differs(steps):
    def cells(drives):
        fired = []
        for drive in drives:
            volts = 0.5 * volts * (1 - fired[-1]) + drive if fired else drive  # noqa: F821
            fired.append((volts > 0.3).float())
        return torch.stack(fired)

    def forward(self, image):
        x = cells(self.a(image.repeat(steps, 1, 1, 1)).unflatten(0, (steps, -1)))
        return cells(self.b(x.flatten(0, 1)).unflatten(0, (steps, -1))).mean((0, 3, 4))

    net = Net(forward, a=nn.Conv2d(3, 16, 3, padding=1), b=nn.Conv2d(16, 16, 3, padding=1))
    result = spikewatt.profile(net, np.random.default_rng(0).standard_normal((1, 3, 32, 32)))
    assert (result.models[0]["steps"], total(result, "neuron_updates"), cores(result)) == (
        steps,
        32_768 * steps,
        4,
    )


@pytest.mark.parametrize("steps", [6, 8])
@pytest.mark.parametrize(
    ("forward", "note"),
    [
        (lambda self, x: lif(self.fc(x.reshape(4, -1, 10)), 1), "batches of 4"),
        (lambda self, x: lif(self.fc(x) + torch.zeros(3, 1, 5), 1), "batches of 3"),
        (lambda self, x: lif(self.fc(x).squeeze().permute(1, 0, 2)), "batches of 2"),
    ],
)
def test_a_model_that_needs_its_own_batch(forward, note, steps):
    net, x = on_grid(Net(forward, fc=nn.Linear(10, 5))), spikes(7, steps, 10)
    result = spikewatt.profile(net, x)
    assert (
        result.counts[0].per_sample("fc.spikes", "spikes").tolist()
        == lif(net.fc(torch.tensor(x)), 1).sum((1, 2)).tolist()
    )
    assert total(result, "dense_macs") == 7 * steps * 50 and note in notes(result)


def test_a_model_that_only_runs_by_mixing_its_samples_is_refused():
    net = nn.Sequential(half(10, 5), nn.BatchNorm1d(5, track_running_stats=False), neuron.IFNode())
    with pytest.raises(UserError, match="fails on one sample and mixes those of a batch"):
        spikewatt.profile(net, spikes(4, 8, 10), layout="step")


def test_samples_of_any_length_count_alike():
    net = on_grid(Net(lambda self, x: self.out(lif(self.fc(x))), fc=nn.Linear(10, 5), out=nn.Linear(5, 2)))
    samples = [torch.tensor(spikes(length, 10, seed=length)) for length in (1, 9, 2, 9, 4)]
    counts = spikewatt.profile(net, [(x, torch.tensor(0)) for x in samples]).counts[0]
    assert counts.per_sample("fc.spikes", "spikes").tolist() == [lif(net.fc(x)).sum() for x in samples]
    assert counts.figures("fc.spikes")["neuron_updates"].tolist() == [5, 45, 10, 45, 20]


def test_a_layout_that_a_known_neuron_contradicts_is_refused():
    net = nn.Sequential(half(10, 5), neuron.IFNode(step_mode="m"))
    with pytest.raises(UserError, match="'1' would take another axis for time"):
        spikewatt.profile(net, spikes(2, 8, 10), layout="batch-first")
    assert on_both(net, spikes(2, 8, 10), layout="time-first").models[0]["steps"] == 8


def test_a_failure_is_reported_with_its_own_cause():
    def late(self, image):
        self.conv(image.expand(4, -1, -1, -1, -1).flatten(0, 1))
        raise NotImplementedError("this neuron's backend is not available")

    with pytest.raises(UserError, match="backend is not available") as refusal:
        spikewatt.profile(Net(late, conv=nn.Conv2d(3, 4, 3)), spikes(2, 3, 16, 16))
    assert "--encode" not in str(refusal.value)

    def only_over_time(self, x):
        fired = lif(self.fc(x), 1)
        return fired if x.shape[1] == 1 else fired.view(7, 11)

    with pytest.raises(UserError, match=r"\[7, 11\]"):
        spikewatt.profile(Net(only_over_time, fc=half(10, 5)), spikes(2, 8, 10))
    with pytest.raises(UserError, match="embedding in '0' cannot be counted"):
        spikewatt.profile(nn.Sequential(nn.Embedding(50, 8), half(8, 2)), np.arange(24).reshape(2, 12))
