"""What the graph cannot express runs as the user's own module. What cannot be counted is refused."""

import gc

import numpy as np
import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import functional, neuron
from spikingjelly.activation_based.model.spikformer import Spikformer
from torch import nn

import spikewatt
from spikewatt import UserError
from spikewatt.data.arrays import in_memory
from spikewatt.importers.opening import ModelOptions, open_model
from spikewatt.importers.torch.tracing import cells
from spikewatt.importers.torch.tracing.trace import Call
from tests.helpers import Net, graded, half, hooked_count, on_both, on_grid, on_torch, rows, spikes, total

X = spikes(4, 8, 10, rate=0.4)


class Step(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.ge(0).float()


def estimator(x):
    soft = torch.sigmoid(4 * x)
    return ((x >= 0).float() - soft).detach() + soft


def masked(x):
    out = torch.zeros_like(x)
    out[x >= 0] = 1.0
    return out


FIRINGS = [
    Step.apply,
    estimator,
    masked,
    lambda x: torch.where(x >= 0, 1.0, 0.0),
    lambda x: torch.heaviside(x, torch.ones(1)),
]


class Own(nn.Module):
    """SpikingJelly's default LIF, by hand."""

    def __init__(self, fire=Step.apply):
        super().__init__()
        self.fire, self.v = fire, 0.0

    def forward(self, x):
        self.v = self.v + (x - self.v) / 2
        out = self.fire(self.v - 1)
        self.v = self.v * (1 - (self.v >= 1).float())
        return out


def with_neurons(make):
    torch.manual_seed(0)
    return on_grid(nn.Sequential(nn.Linear(10, 20), make(), nn.Linear(20, 5), make()), 2)


@pytest.mark.parametrize("named", [(), "Own"])
@pytest.mark.parametrize("fire", FIRINGS)
def test_a_hand_written_neuron_counts_like_the_frameworks(fire, named):
    ours, theirs = (
        on_torch(with_neurons(lambda: Own(fire)), X, neuron=named),
        on_both(with_neurons(neuron.LIFNode), X),
    )
    keys = ("name", "dense_macs", "synops_ac", "synops_mac", "neuron_updates", "spikes")
    assert [[row[key] for key in keys] for row in rows(ours).values()] == [
        [row[key] for key in keys] for row in rows(theirs).values()
    ]
    assert (
        ours.counts[0].per_step("3", "spikes", 2).tolist()
        == theirs.counts[0].per_step("3", "spikes", 2).tolist()
    )
    assert "'1'" in ours.models[0]["executor_reason"] and total(ours, "spikes") > 0


def functional_loop(self, x):
    currents, v, u, outputs = torch.einsum("btc,dc->btd", x, self[0].weight) + self[0].bias, 0, 0, []
    for t in range(x.shape[1]):
        v = 0.5 * v + 0.5 * currents[:, t]
        hidden = Step.apply(v - 1)
        v = v * (1 - hidden)
        u = 0.5 * u + 0.5 * (hidden @ self[2].weight.t() + self[2].bias)
        outputs.append(Step.apply(u - 1))
        u = u * (1 - outputs[-1])
    return torch.stack(outputs, 1)


def test_neurons_written_in_forward_itself():
    ours = on_torch(Net(lambda self, x: functional_loop(self.parts, x), parts=with_neurons(nn.Identity)), X)
    theirs = on_both(with_neurons(neuron.LIFNode), X)
    for key in ("dense_macs", "synops_ac", "synops_mac", "neuron_updates", "spikes"):
        assert total(ours, key) == total(theirs, key)
    assert (
        ours.counts[0].per_step("parts.0", "unit_ops", 1).tolist()
        == theirs.counts[0].per_step("0", "unit_ops", 1).tolist()
    )
    assert ours.counts[0].predictions.tolist() == theirs.counts[0].predictions.tolist()


def test_a_hand_written_neuron_that_repeats_a_still_image():
    def forward(self, x):
        return sum(self.net(x) for _ in range(5))

    ours = on_torch(Net(forward, net=with_neurons(Own)), X[:, 0])
    theirs = on_both(with_neurons(neuron.LIFNode), X[:, 0], encode="direct", steps=5)
    assert ours.models[0]["steps"] == 5 and list(graded(ours).values()) == list(graded(theirs).values())


@pytest.mark.parametrize(
    "make",
    [neuron.QIFNode, neuron.KLIFNode, neuron.CUBALIFNode, lambda: snn.Alpha(0.9, 0.8, init_hidden=True)],
)
def test_a_frameworks_other_neurons(make):
    net = with_neurons(make)
    result = on_torch(net, X)
    assert graded(result) == hooked_count(
        net, lambda: [net(x) for x in torch.from_numpy(X).transpose(0, 1)], type(net[1])
    )
    assert (rows(result)["2"]["reads"], total(result, "neuron_updates")) == ("spikes", 4 * 8 * 25)


def test_a_subclass_with_its_own_dynamics_is_not_taken_for_its_parent():
    class Adapting(snn.Leaky):
        def fire(self, mem):
            return (mem > 2 * self.threshold).float()

    on_torch(with_neurons(lambda: Adapting(0.5, init_hidden=True)), X)
    assert cells.known(Adapting(0.5)) is None


def test_a_small_spikformer():
    net = Spikformer(T=4, img_size_h=32, img_size_w=32, num_classes=10, embed_dims=32, num_heads=2, depths=1)
    x = torch.rand(3, 3, 32, 32)
    for _ in range(30):  # so that batch norm has statistics
        net(x), functional.reset_net(net)
    for part in net.modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            part.bias.data.fill_(1)
    result = on_torch(net, x)

    def run():
        for image in x:
            net(image[None]), functional.reset_net(net)

    expected = hooked_count(net, run, neuron.BaseNode)
    assert {name: graded(result)[name] for name in expected} == expected
    products = [row for row in rows(result).values() if row["kind"] == "matmul"]
    assert sum(row["dense_macs"] for row in products) == 3 * 4 * 2 * (2 * 16 * 16 * 4)
    assert sum(row["synops_ac"] for row in products) > 0
    assert [row["name"] for row in rows(result).values() if row["synops_mac"]] == [next(iter(rows(result)))]
    assert result.models[0]["steps"] == 4 and result.models[0]["energy"]["loihi2"]["fits"] is False


def test_a_decaying_trace_of_spikes_is_a_number():
    def forward(self, x):
        trace, outputs = 0, []
        for step in x:
            trace = 0.5 * trace + self.lif(step)
            outputs.append(self.fc(trace))
        return torch.stack(outputs)

    result = on_torch(Net(forward, lif=neuron.IFNode(), fc=half(1, 2)), np.ones((1, 6, 1)))
    assert (
        rows(result)["fc"]["reads"] == "analog"
        and total(result, "synops_mac") + total(result, "synops_ac") == 12
    )


def test_random_draws_follow_the_sample_and_not_its_place():
    net = Net(lambda self, x: self.net((torch.rand_like(x) < x).float()), net=with_neurons(neuron.LIFNode))
    x, state = np.random.default_rng(0).random((6, 8, 10)), torch.get_rng_state()
    forward, backward = (
        on_torch(net, data).counts[0].per_sample("net.0", "unit_ops") for data in (x, x[::-1])
    )
    assert forward.tolist() == backward[::-1].tolist() and len(set(forward.tolist())) > 1
    assert torch.equal(state, torch.get_rng_state())


def test_a_transposed_convolution():
    result = on_torch(
        nn.Sequential(nn.ConvTranspose2d(1, 2, 3, stride=2, padding=1), neuron.IFNode()),
        np.ones((1, 3, 1, 2, 2)),
    )
    assert (total(result, "dense_macs"), total(result, "synops_ac")) == (3 * 4 * 18, 3 * 4 * 4 * 2)


def test_a_graph_that_behaves_otherwise_is_never_used(monkeypatch):
    net, known = with_neurons(neuron.LIFNode), cells.known
    right = spikewatt.profile(net, X)

    def mistaken(module):
        if cell := known(module):
            cell.parameters["decay"] = 0.25
        return cell

    monkeypatch.setattr(cells, "known", mistaken)
    result = on_torch(net, X)
    assert "spiked differently" in result.models[0]["executor_reason"] and graded(result) == graded(right)


def test_a_branch_on_values_stays_off_the_graph():
    net = Net(lambda self, x: self.net(x if x.sum() > 4 else x * 0), net=with_neurons(neuron.LIFNode))
    assert total(on_torch(net, X), "synops_ac") < total(spikewatt.profile(net.net, X), "synops_ac")


def scripted(x, w):
    return x @ w


@pytest.mark.parametrize(
    ("forward", "parts", "named"),
    [
        (lambda self, x: self.rnn(x)[0], {"rnn": nn.LSTM(10, 4)}, "lstm in 'rnn'"),
        (lambda self, x: self.a(x, x, x)[0], {"a": nn.MultiheadAttention(10, 2)}, "attention.* in 'a'"),
        (
            lambda self, x: nn.functional.scaled_dot_product_attention(x, x, x),
            {},
            "scaled_dot_product_attention",
        ),
        (lambda self, x: self.table(x.long()), {"table": nn.Embedding(2, 4)}, "embedding in 'table'"),
        (
            lambda self, x: self.fc(torch.from_numpy(x.numpy() * 2)),
            {"fc": half(10, 2)},
            "'fc' reads a tensor made out of sight",
        ),
        (lambda self, x: (x[..., None, :] * self.fc.weight).sum(-1), {"fc": half(10, 2)}, "weight matrix"),
        (lambda self, x: self.fc(x), {"fc": torch.jit.script(half(10, 2))}, "fc is TorchScript"),
        (
            lambda self, x: x + torch.jit.script(scripted)(x, self.w),
            {"w": nn.Parameter(torch.ones(10, 10))},
            "'w'",
        ),
        (lambda self, x: self.fc(x).cuda(), {"fc": half(10, 2)}, "Remove .cuda"),
        (lambda self, x: self.fc(x), {"fc": half(7, 2)}, r"\[T, 10\].*layer 'fc' fails"),
    ],
)
def test_what_cannot_be_counted_is_refused_by_name(forward, parts, named):
    with pytest.raises(UserError, match=named):
        spikewatt.profile(Net(forward, **parts), X)


def test_a_wrong_layout_is_refused_and_never_computed():
    with pytest.raises(UserError, match="all steps as one"):
        spikewatt.profile(with_neurons(neuron.LIFNode), X, layout="time-first")
    with pytest.raises(UserError, match="--encode"):
        spikewatt.profile(with_neurons(neuron.LIFNode), X[:, 0])


def test_a_neuron_that_is_parallel_in_time_asks_for_the_layout_or_takes_it():
    net = on_grid(nn.Sequential(nn.Linear(10, 20), neuron.PSN(8), nn.Linear(20, 5)))
    result = on_torch(net, X, layout="time-first")
    expected = hooked_count(net, lambda: net(torch.from_numpy(X).transpose(0, 1)), neuron.PSN)
    assert (total(result, "spikes"), rows(result)["2"]["synops_ac"]) == (expected["1"], expected["2"])


def test_state_that_cannot_be_reset_is_refused():
    used = with_neurons(Own)
    used(torch.from_numpy(X[0, :1]))
    with pytest.raises(UserError, match=r"'1\.v' holds state from an earlier run"):
        spikewatt.profile(used, X)
    outside = {"v": 0}

    def forward(self, x):
        outside["v"] = outside["v"] + self.fc(x)
        return (outside["v"] > 1).float()

    with pytest.raises(UserError, match="state from an earlier sample"):
        spikewatt.profile(Net(forward, fc=half(10, 2)), X)


def centred(self, x):
    return self.net(x - x.mean(0, keepdim=True) / 2)


def merged(self, x):
    steps, batch, _ = x.shape
    hidden = self.net[1](self.net[0](x.flatten(0, 1)).unflatten(0, (steps, batch)))
    heads = hidden.reshape(steps * batch * 2, 2, 5)
    return (heads @ heads.mT).reshape(steps, batch, -1).transpose(0, 1)


@pytest.mark.parametrize(
    ("forward", "make", "batched"),
    [
        (lambda self, x: self.net(x), Own, True),
        (lambda self, x: functional_loop(self.net, x), nn.Identity, True),
        (merged, lambda: neuron.LIFNode(step_mode="m"), True),
        (centred, Own, False),
    ],
)
def test_a_batch_counts_as_its_samples_do_alone(forward, make, batched):
    net, x = Net(forward, net=with_neurons(make)), spikes(7, 8, 10, rate=0.5)
    assert (open_model(net, ModelOptions()).job(in_memory(x)).executor.batch > 1) == batched
    together = on_torch(net, x).counts[0]
    for index in range(len(x)):
        alone = on_torch(net, x[index : index + 1]).counts[0]
        assert np.array_equal(alone.tables(0, 1), together.tables(index, index + 1))


def test_traces_do_not_wait_for_the_collector():
    def left(count):
        gc.collect()
        on_torch(with_neurons(neuron.IFNode), list(spikes(count, 1, 8, 10, rate=0.5)), executor="torch")
        return sum(type(x) is Call for x in gc.get_objects())

    gc.disable()
    try:
        assert left(2500) <= 1.2 * left(600)
    finally:
        gc.enable()


@pytest.mark.parametrize("make", [lambda: snn.Leaky(0.5, init_hidden=True), Own])
def test_a_model_of_still_images_is_not_run_on_each_step_of_a_sequence(make):
    def forward(self, x):
        for unit in self.net[1::2]:
            unit.reset_mem() if hasattr(unit, "reset_mem") else setattr(unit, "v", 0.0)
        return sum(self.net(x.reshape(-1, 10)) for _ in range(8))

    with pytest.raises(UserError, match="8 steps of their own"):
        spikewatt.profile(Net(forward, net=with_neurons(make)), X)


def test_a_layout_that_would_lose_a_hand_written_state_is_refused():
    with pytest.raises(UserError, match="would take all steps as one"):
        spikewatt.profile(with_neurons(Own), X, layout="time-first")


def test_spikes_past_single_precision_are_tallied_exactly():
    net = Net(lambda self, x: self.cells(x), cells=nn.Identity())
    assert (
        total(spikewatt.profile(net, np.array([[[2.0**24, 1, 1, 1]]]), neuron="cells"), "spikes") == 2**24 + 3
    )
