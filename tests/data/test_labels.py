"""Classes and their order. The models here are perfect, so any accuracy below 100% is a misread label."""

import json

import h5py
import numpy as np
import pytest
import torch
from spikingjelly.activation_based import neuron
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import spikewatt
from spikewatt import UserError
from spikewatt.data import sources
from spikewatt.data.samples import DataOptions
from tests.data.test_events import aedat31
from tests.networks import NeuroBenchGesture

AS_TEXT = [0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 2]  # the label of each of 11 classes, in the order 0, 1, 10, 2, ...


def perfect(answers, inputs=None):
    """It gives `answers[k]` for a sample that lights input k."""
    layer = nn.Linear(inputs or len(answers), max(answers) + 1, bias=False)
    layer.weight.data.zero_()[answers, range(len(answers))] = 1
    return nn.Sequential(nn.Flatten(2), layer, neuron.IFNode(step_mode="m"))


def lit(number, inputs):
    return np.tile(np.eye(inputs, dtype="f")[number], (4, 1))


def write_classes(folder, names, file="a.npz", inputs=None, without=()):
    for number, name in enumerate(names):
        if name not in without:
            (folder / str(name)).mkdir(parents=True)
            np.savez(folder / str(name) / file, frames=lit(number, inputs or len(names)))
    return folder


def accuracy(model, data, **options):
    return spikewatt.profile(model, data, **options).models[0]["accuracy"]


@pytest.mark.parametrize(
    ("cache", "file"),
    [("frames_number_4_split_by_number", "0.npz"), ("duration_1000", "0.npz"), ("mine", "user24_led_0.npz")],
)
def test_a_foreign_model_on_spikingjellys_cache_gets_its_order(tmp_path, cache, file):
    test = write_classes(tmp_path / cache / "test", range(11), file)
    folders = sorted(path.name for path in test.iterdir())  # as torchvision's DatasetFolder numbers them
    assert [folders.index(str(number)) for number in range(11)] == AS_TEXT
    for data in (tmp_path, tmp_path / cache, test):
        assert accuracy(perfect(AS_TEXT), data) == 1
    assert "as SpikingJelly loads" in spikewatt.profile(perfect(AS_TEXT), test).models[0]["notes"][0]
    assert accuracy(perfect(range(11)), test, class_order="numeric") == 1


def test_a_part_of_the_gesture_cache_keeps_the_numbers_of_the_whole(tmp_path):
    write_classes(tmp_path, range(11), "user24_led_0.npz", without=(0, 5, 10))
    assert accuracy(perfect(AS_TEXT), tmp_path) == 1


def write_ibm(folder):
    (folder / "trials_to_test.txt").write_text("user24_led.aedat\n")
    (folder / "user24_led.aedat").write_bytes(aedat31([(10 * k, k, 0, 0) for k in range(11)]))
    spans = "".join(f"{k + 1},{10 * k},{10 * k + 5}\n" for k in range(11))
    (folder / "user24_led_labels.csv").write_text(f"class,startTime_usec,endTime_usec\n{spans}")
    return 2 * 128 * 128, {"steps": 2}


def write_shd(folder):
    with h5py.File(folder / "shd_test.h5", "w") as file:
        times = file.create_dataset("spikes/times", (11,), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (11,), h5py.vlen_dtype(np.uint16))
        for k in range(11):
            times[k], units[k] = [0, 0.5], [k, k]
        file["labels"] = np.arange(11)
    return 700, {"steps": 2}


def write_own_folders(folder):
    write_classes(folder, range(11))
    return 11, {}


def write_shd_cache(folder):
    """SpikingJelly 2 numbers it as text, and 0.0.0.0.14 by value."""
    write_classes(folder / "duration_10/test", range(11), inputs=700)
    return 700, {}


@pytest.mark.parametrize("write", [write_ibm, write_shd, write_own_folders, write_shd_cache])
def test_where_two_orders_differ_and_nothing_decides_the_user_is_asked(tmp_path, write):
    inputs, options = write(tmp_path)
    with pytest.raises(UserError, match="Give --class-order text"):
        accuracy(perfect(AS_TEXT, inputs), tmp_path, limit=1, **options)
    assert accuracy(perfect(AS_TEXT, inputs), tmp_path, class_order="text", **options) == 1
    assert accuracy(perfect(AS_TEXT, inputs), tmp_path, class_order="text", limit=3, **options) == 1
    assert accuracy(perfect(range(11), inputs), tmp_path, class_order="numeric", **options) == 1


def test_tonics_copy_is_numeric(tmp_path):
    (folder := tmp_path / "ibmGestureTest/user24_led").mkdir(parents=True)
    for k in range(11):
        np.save(folder / f"{k}.npy", np.array([[k, 0, 0, 0.0], [k, 0, 0, 1.0]]))
    assert accuracy(perfect(range(11), 2 * 128 * 128), tmp_path, steps=2) == 1


def test_nobody_is_asked_where_the_orders_agree(tmp_path):
    assert accuracy(perfect(range(10)), write_classes(tmp_path / "ten", range(10))) == 1
    padded = write_classes(tmp_path / "padded", [f"{k:02}" for k in range(12)])
    assert accuracy(perfect(range(12)), padded) == 1


def test_an_order_that_can_have_no_effect_is_refused(tmp_path):
    with pytest.raises(UserError, match="has its own labels"):
        accuracy(perfect([0, 1]), (np.stack([lit(0, 2), lit(1, 2)]), [0, 1]), class_order="text")
    with pytest.raises(UserError, match="are not numbers"):
        accuracy(perfect([0, 1]), write_classes(tmp_path, ["cat", "dog"]), class_order="numeric")


@pytest.mark.parametrize("lacking", [["bird"], ["apple", "bird", "dog"]])
def test_classes_are_numbered_over_all_splits(tmp_path, lacking):
    names = "apple", "bird", "cat", "dog"
    write_classes(tmp_path / "train", names, without=["apple"])
    write_classes(tmp_path / "val", names, without=["bird"])
    write_classes(tmp_path / "test", names, without=lacking)
    assert accuracy(perfect(range(4)), tmp_path) == accuracy(perfect(range(4)), tmp_path / "test") == 1
    assert accuracy(perfect(range(4)), tmp_path, split="train") == 1


def test_a_dataset_shows_its_highest_label_whatever_the_limit_draws():
    y = torch.arange(1, 11).repeat_interleave(20)
    samples = sources.load(TensorDataset(torch.full((200, 2, 3), 0.5), y), DataOptions(limit=8))
    assert samples.labels[samples.indices].max() < 10 and samples.labels.max() == 10


@pytest.mark.parametrize("limit", [None, 8])
def test_labels_from_1_give_no_accuracy_whatever_the_limit_draws(limit):
    y = np.repeat(np.arange(10), 20)
    x = np.stack([lit(k, 10) for k in y])
    for data in ((x, y + 1), TensorDataset(torch.from_numpy(x), torch.from_numpy(y + 1))):
        model = spikewatt.profile(perfect(range(10)), data, limit=limit).models[0]
        assert model["accuracy"] is None and "no accuracy: 10 outputs, and labels up to 10" in model["notes"]
    assert accuracy(perfect(range(10)), (x, y), limit=limit) == 1


def test_a_batch_with_as_many_samples_as_steps():
    x, y = np.stack([lit(k, 6) for k in range(6)]), np.arange(6)
    square, short = (x[:4], y[:4]), (x[4:], y[4:])
    time_first = [(frames.swapaxes(0, 1), labels) for frames, labels in (square, short)]
    for batches in ([square, short], time_first, time_first[::-1]):
        assert accuracy(perfect(range(6)), batches) == 1
    with pytest.raises(UserError, match="whether samples or steps come first"):
        accuracy(perfect(range(6)), time_first[:1])

    class Streamed(IterableDataset):
        def __iter__(self):
            return zip(*square, strict=True)

    assert accuracy(perfect(range(6)), DataLoader(Streamed(), 4)) == 1  # torch collates samples first


@pytest.mark.parametrize("shape", [(6,), (6, 2), (6, 4, 2)])
def test_regression_targets_are_accepted_from_every_source(tmp_path, shape):
    x, y = np.stack([lit(k, 6) for k in range(6)]), np.random.default_rng(0).standard_normal(shape)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    dataset = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    batches = [(x[:3], y[:3]), (x[3:], y[3:])]
    in_dictionaries = [(frames, {"speed": targets}) for frames, targets in batches]
    plain = spikewatt.profile(perfect(range(6)), x).models[0]
    for data in (
        (x, y),
        tmp_path / "a.npz",
        lambda: (x, y),
        DataLoader(dataset, 2),
        batches,
        in_dictionaries,
    ):
        model = spikewatt.profile(perfect(range(6)), data).models[0]
        assert model["accuracy"] is None and "its targets are no classes" in model["notes"]
        assert model["layers"] == plain["layers"]


class QuarterSize(NeuroBenchGesture):
    """NeuroBench divides x and y by 4, which sums each 4 × 4 pixels."""

    def forward(self, x):
        return super().forward(16 * nn.functional.avg_pool2d(x, 4))


def test_neurobenchs_gesture_network_answers_ten_of_ten(cli, shared):
    arguments = shared / "networks/neurobench_gesture/dvs_gesture_snn.pt", "--arch", f"{__file__}:QuarterSize"
    data = "--data", shared / "dvs_gesture/ten_recordings", "--frame-ms", 40
    model = json.loads(cli("profile", *arguments, *data, "--format", "json"))["models"][0]
    assert (model["samples"], model["accuracy"]) == (10, 1)
    assert model["layers"][0]["name"] == "conv1" and model["steps"] == 37
