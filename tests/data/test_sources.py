"""Arrays, data sets and loaders."""

import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
import torch
from spikingjelly.activation_based import neuron
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

import spikewatt
from spikewatt import UserError
from spikewatt.data import simulated, sources
from spikewatt.data.samples import DataOptions
from spikewatt.data.sparse import dense
from tests.helpers import half, on_grid, spikes, total

X, Y = spikes(10, 4, 3), np.arange(10) % 2


def load(data, **options):
    return sources.load(data, DataOptions(**options))


def stacked(samples):
    return np.stack([dense(pending()) for pending in samples])


def test_every_form_of_the_same_frames(tmp_path):
    np.savez(tmp_path / "a.npz", x=X.astype(np.uint8), y=Y)
    np.savez_compressed(tmp_path / "b.npz", X=np.asfortranarray(X), Y=np.eye(2)[Y])
    np.save(tmp_path / "c.npy", X.astype(">f8"))
    dataset = TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    (tmp_path / "own.py").write_text(
        f"import numpy\ndef data(split):\n    return dict(test=r'{tmp_path / 'a.npz'}')[split]"
    )

    def time_first(items):
        return torch.stack([x for x, _ in items], 1), torch.stack([y for _, y in items])

    loaders = (
        DataLoader(dataset, 4, shuffle=True, drop_last=True),
        DataLoader(dataset, 4, collate_fn=time_first),
    )
    batches = iter(list(DataLoader(dataset, 3)))
    for data in (
        tmp_path / "a.npz",
        tmp_path / "b.npz",
        (X, Y),
        dataset,
        *loaders,
        batches,
        f"{tmp_path / 'own.py'}:data",
    ):
        samples = load(data)
        assert (
            np.array_equal(stacked(samples), X) and samples.labels.tolist() == Y.tolist() and samples.spikes
        )
    assert np.array_equal(stacked(load(tmp_path / "c.npy")), X)


def test_a_loaders_padding_is_not_billed():
    items = [(torch.ones(length, 3), 0) for length in (2, 5, 3)]

    def padded(batch):
        return pad_sequence([x for x, _ in batch], batch_first=True), torch.tensor([y for _, y in batch])

    class Clips(torch.utils.data.Dataset):
        __len__, __getitem__ = items.__len__, items.__getitem__

    result = spikewatt.profile(
        nn.Sequential(half(3, 2), neuron.IFNode()), DataLoader(Clips(), 3, collate_fn=padded)
    )
    assert total(result, "neuron_updates") == 20 and result.models[0]["steps"] == pytest.approx(10 / 3)


def test_the_last_sample_decides_the_class_too():
    x = X.copy()
    x[-1, -1, -1] = 2
    assert total(spikewatt.profile(nn.Sequential(half(3, 2)), x), "synops_mac") == 2 * np.count_nonzero(x)
    assert not load(x, limit=2).spikes and not load(TensorDataset(torch.from_numpy(x)), limit=2).spikes


def test_a_limit_draws_from_all_classes_by_its_seed():
    y = np.repeat([0, 1], 50)
    first, again, other = (
        load((np.zeros((100, 1, 1)), y), limit=10, seed=seed).indices for seed in (0, 0, 1)
    )
    assert first == again != other and set(y[first]) == {0, 1}


def test_bad_arrays(tmp_path):
    net, broken = nn.Sequential(half(3, 2), neuron.IFNode()), X.copy()
    broken[7, 0, 0] = np.nan
    np.savez(tmp_path / "objects.npz", x=np.array([{}, {}]))
    np.savez(tmp_path / "keys.npz", images=X, labels=Y)
    np.save(tmp_path / "cut.npy", X)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:200])
    cases = [
        (broken, "Sample 7 .* NaN"),
        ((X, Y[:3]), "labels"),
        (X[:0], "no samples"),
        (X[0, 0], r"\[N, T, ...\]"),
    ]
    cases += [
        (tmp_path / "objects.npz", "pickled"),
        (tmp_path / "keys.npz", "under 'x'"),
        (tmp_path / "cut.npy", "cut short"),
    ]
    for data, cause in cases:
        with pytest.raises(UserError, match=cause):
            spikewatt.profile(net, data)


def test_a_frame_file_streams_in_flat_memory(tmp_path):
    net, peaks = on_grid(nn.Sequential(nn.Linear(4096, 4), neuron.IFNode())), []
    for count in (20, 100, 1000):
        np.savez(
            tmp_path / "x.npz",
            x=np.broadcast_to(spikes(8, 4096, rate=0.01).astype(np.uint8), (count, 8, 4096)),
        )
        tracemalloc.start()
        spikewatt.profile(net, tmp_path / "x.npz", threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 0.1 * (tmp_path / "x.npz").stat().st_size


def test_mnist_and_its_encodings(shared):
    plain = load(shared / "mnist")
    assert len(plain) == 10_000 and plain.labels[:5].tolist() == [7, 2, 1, 0, 4] and plain.first().max() == 1
    assert len(load(shared / "mnist", split="train")) == 60_000
    rate = load(shared / "mnist/t10k-images-idx3-ubyte.gz", encode="rate", steps=2000)
    assert rate.spikes and np.abs(rate.first().mean(axis=0) - plain.first()[0]).max() < 0.06
    net = nn.Sequential(half(784, 10), neuron.IFNode())  # it takes flat images
    result = spikewatt.profile(net, shared / "mnist", encode="direct", steps=3, limit=5)
    assert total(result, "synops_mac") == 3 * 10 * np.count_nonzero(stacked(load(shared / "mnist", limit=5)))


def test_nmnist_as_a_zip_and_a_folder_and_half_of_it(shared, tmp_path):
    zipfile.ZipFile(shared / "nmnist/nmnist_small.zip").extractall(tmp_path)
    packed, unpacked = load(shared / "nmnist/nmnist_small.zip", steps=3), load(tmp_path, steps=3)
    assert np.bincount(packed.labels).tolist() == [8, 14, 8, 11, 14, 7, 10, 15, 2, 11]
    assert (
        np.array_equal(stacked(packed), stacked(unpacked))
        and len(load(tmp_path, steps=3, split="train")) == 1000
    )
    assert stacked(packed).sum() * 5 == sum(path.stat().st_size for path in tmp_path.glob("Test/*/*.bin"))
    with pytest.raises(UserError, match="--steps T or --frame-ms"):
        load(tmp_path)
    eights = list(tmp_path.glob("Test/8/*"))
    eights[0].write_bytes(b"")
    with pytest.raises(UserError, match=f"{eights[0].name} is empty"):
        load(tmp_path, steps=3)
    for path in eights:
        path.unlink()
    with pytest.raises(UserError, match="8 holds no samples"):
        load(tmp_path, steps=3)


def test_a_missing_data_set_says_where_to_get_and_put_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SPIKEWATT_DATA", str(tmp_path))
    with pytest.raises(UserError, match=f"garrickorchard.* in {tmp_path / 'nmnist'}"):
        load("N-MNIST", steps=3)
    (tmp_path / "nmnist").mkdir()
    (tmp_path / "nmnist/Test.zip").touch()
    with pytest.raises(UserError, match=r"Test\.zip is empty.*whole copy there"):
        load("nmnist", steps=3)


def test_shd(tmp_path):
    """Built to the layout that the Heidelberg data sets document."""
    with h5py.File(tmp_path / "shd_test.h5", "w") as file:
        times = file.create_dataset("spikes/times", (2,), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (2,), h5py.vlen_dtype(np.uint16))
        times[0], units[0], times[1], units[1] = [0, 0.125, 0.125, 0.75], [699, 5, 5, 0], [0.25], [1]
        file["labels"] = np.array([19, 3], np.uint16)
    samples = load(tmp_path, frame_ms=250)
    first, second = (dense(pending()) for pending in samples)
    assert (first.shape, second.shape, samples.labels.tolist()) == ((4, 700), (1, 700), [19, 3])
    assert (first[0, 5], first[0, 699], first[3, 0], first.sum()) == (2, 1, 1, 4)


def test_the_simulated_camera_reports_each_threshold_crossing():
    pictures = [np.array([[level, -level, 0.0]]) for level in (0, 0.5, 0.9)]
    events = simulated.film(pictures, 1000, np.random.default_rng(0), noise_hz=0, contrast=0.2, mismatch=0)
    assert events.t[events.x == 0].tolist() == pytest.approx([400, 800, 1250, 1750], abs=1)
    assert events.p.tolist() == (events.x == 0).tolist() and len(events) == 8
