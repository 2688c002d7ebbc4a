"""Trains the bank's models an epoch at a time, here or on a cluster. Only this machine writes files."""

import copy
import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from spikewatt.cluster import Workers
from spikewatt.counts import Counts
from spikewatt.data import encoding, sources
from spikewatt.data.samples import DataOptions, Samples, by_index
from spikewatt.data.sparse import digest
from spikewatt.engine.running import Job, Runner
from spikewatt.errors import UserError
from spikewatt.files import write
from spikewatt.graph.network import Graph
from spikewatt.importers import ping_files
from spikewatt.importers.torch.counting.executor import one_thread
from spikewatt.models import checkpoint
from spikewatt.models.bank import Member, Spec
from spikewatt.models.ping_module import MOST_CLASSES, PingNet
from spikewatt.studies import run_folders
from spikewatt.studies.bank import folders

ENCODINGS = (20260415, 20260416, 20260417)  # validation averages over these
_MNIST = "13db84334478"  # the digest of its training set
State = dict[str, Any]


@dataclass(frozen=True)
class Images:
    name: str
    pixels: np.ndarray  # [images, pixels], in 255ths
    labels: np.ndarray

    @classmethod
    def load(cls, data: Any) -> "Images":
        samples = sources.load(data or "mnist", DataOptions("train")).as_stills()
        if samples.form != "still" or samples.labels is None or not 0 < samples.labels.max() < MOST_CLASSES:
            raise UserError(
                f"The bank trains on still images in 2 to {MOST_CLASSES} classes. "
                "Give MNIST's folder as --data."
            )
        pixels = np.empty((len(samples), math.prod(samples.shape)), np.uint8)
        for index, pending in enumerate(samples):
            pixels[index] = np.rint(255 * encoding.chances(samples, index, pending())).ravel()
        return cls(samples.name, pixels, samples.labels)

    def digest(self) -> str:
        return digest(
            [self.pixels[:, ::7].sum(axis=1)[None], self.pixels.sum(axis=0)[None], self.labels[None]]
        )

    def split(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The published draw, and its training and validation parts."""
        if count > len(self.labels):
            raise UserError(
                f"{self.name} has {len(self.labels):,} images, and {count:,} are wanted. Add --set images=N."
            )
        pool = (
            np.arange(count)
            if count == len(self.labels)
            else np.random.RandomState(42).choice(len(self.labels), count, False)
        )
        try:
            return tuple(train_test_split(pool, test_size=0.1, random_state=42, stratify=self.labels[pool]))
        except ValueError:
            raise UserError(f"{count} images leave a class out of validation. Raise images.") from None

    def image(self, index: int) -> np.ndarray:
        return self.pixels[index] / np.float32(255)

    def validation(self, spec: Spec, seed: int) -> Samples:
        stills = Samples(
            self.name,
            self.pixels.shape[1:],
            np.sort(self.split(spec.images)[1]).tolist(),
            by_index(lambda x: self.image(x)[None]),
            self.labels,
            form="still",
        )
        return spec.encoded(stills, self.pixels.shape[1], seed)


def rates(counts: Counts, spec: Spec) -> dict[str, float]:
    def mean(name: str) -> float:
        return float(counts.per_sample(name, "spikes").mean()) / counts.layers[name].outputs / spec.seconds

    return {f"{name.lower()}_hz": mean(name) if name in counts.layers else 0.0 for name in "EI"}


def _validated(graph: Graph, images: Images, spec: Spec, threads: int) -> dict[str, float]:
    runner, found = Runner(Job.of(graph, images.validation(spec, ENCODINGS[0])), pool=Workers(threads)), []
    for seed in ENCODINGS:
        scores: dict[int, np.ndarray] = {}
        counts = runner.run(images.validation(spec, seed), scores=scores)
        logits = np.array([scores[at] for at in range(len(counts))]) * (
            spec.steps if spec.readout_mode == "spike-count" else 1
        )
        surprise = -special.log_softmax(logits, axis=1)[np.arange(len(counts)), counts.labels].mean()
        found.append({"cross_entropy": surprise, "accuracy": counts.accuracy, **rates(counts, spec)})
    return {key: float(np.mean([own[key] for own in found])) for key in found[0]}


def _network(images: Images, member: Member, threads: int = 1) -> PingNet:
    return PingNet(member.spec, member.seed, images.pixels.shape[1], int(images.labels.max()) + 1, threads)


def epoch(
    images: Images,
    member: Member,
    before: State | None,
    done: int,
    threads: int,
    stop: threading.Event | None,
) -> tuple[State, dict[str, float]]:
    """The same arguments give the same weights, wherever and however often it runs."""
    spec, start, rng = member.spec, time.perf_counter(), np.random.default_rng([member.seed, done])
    net = _network(images, member, threads)
    optimizer = torch.optim.AdamW(
        [x for x in net.parameters() if x.requires_grad], spec.learning_rate, weight_decay=0
    )
    if before:
        net.load_state_dict(before["net"])
        optimizer.load_state_dict(copy.deepcopy(before["optimizer"]))
    order, losses = rng.permutation(images.split(spec.images)[0]), []
    with one_thread(), threadpool_limits(1):
        for first in range(0, len(order), spec.batch):
            if stop and stop.is_set():
                raise InterruptedError
            picks = order[first : first + spec.batch]
            spikes = [spec.spikes(images.image(index), member.seed, done) for index in picks]
            losses.append(net.step(optimizer, spikes, torch.from_numpy(images.labels[picks])))
    if not (kept := [loss for loss in losses if loss is not None]):
        raise UserError(f"Every batch of {member.name} diverged in epoch {done + 1}. Raise its damping.")
    record = {"epoch": done + 1, "loss": float(np.mean(kept)), "skipped": len(losses) - len(kept)}
    record |= _validated(ping_files.graph(net.published(), spec, member.name), images, spec, threads)
    record |= {"seconds": time.perf_counter() - start, "threads": threads}
    return {"net": net.state_dict(), "optimizer": optimizer.state_dict()}, record


def selected(history: Sequence[dict[str, float]]) -> dict[str, float]:
    return min(history, key=lambda x: (x["cross_entropy"], -x["accuracy"], x["epoch"]))


def train(
    members: Sequence[Member], data: Any, out: Path, pool: Workers, report: Callable[[str], None]
) -> None:
    images, known = Images.load(data), {}
    name = images.digest()
    for member in members:
        images.split(member.spec.images)
        known[member.name] = folders.settings(member) | {"data": name}
        folders.require_same(out / member.name, known[member.name])
    waiting = [member for member in members if folders.status(out / member.name)[0] != "done"]
    report(
        f"{len(members) - len(waiting)} of {len(members)} models are done already. "
        f"The preset is {members[0].preset}."
    )
    shared, threads = (
        pool.share(replace, images),
        1 if pool.remote else max(pool.slots // max(len(waiting), 1), 1),
    )

    def fit(member: Member, stop: threading.Event) -> None:
        folder = out / member.name
        with run_folders.claimed(folder, "bank train", known[member.name], ("*.pth", "*.json")):
            state: State = {"format": run_folders.FORMAT, "history": [], "now": None}
            if (unfinished := folder / "resume").exists():
                state = run_folders.read_state(unfinished)
            while len(history := state["history"]) < member.spec.epochs:
                state["now"], record = pool.call(
                    epoch, shared, member, state["now"], len(history), threads, None if pool.remote else stop
                )
                history.append(record)
                state["selected"] = state["now"]["net"] if selected(history) is record else state["selected"]
                checkpoint.store(unfinished, state)
                run_folders.write_json(
                    folder / folders.HISTORY, {"history": history, "selected": selected(history)}
                )
                report(
                    f"{member.name} ({member.preset}): epoch {record['epoch']} of {member.spec.epochs}, "
                    "validation "
                    f"{record['accuracy']:.1%}, E {record['e_hz']:.1f} Hz, I {record['i_hz']:.1f} Hz"
                )
            _finish(
                folder,
                member,
                images,
                state,
                "mnist" * (name == _MNIST),
            )
            unfinished.unlink()

    pool.map(fit, waiting)


def _finish(folder: Path, member: Member, images: Images, state: State, dataset: str) -> None:
    """The final weights come last, since they mark a model as done."""
    net, facts = _network(images, member), {"spikewatt_format": ping_files.FORMAT, "dataset": dataset}
    run_folders.write_json(
        folder / folders.HISTORY, {"history": state["history"], "selected": selected(state["history"])}
    )
    write(folder / ping_files.CONFIG, json.dumps(facts | folders.settings(member), indent=1))
    for name, weights in ((ping_files.SELECTED, state["selected"]), (ping_files.FINAL, state["now"]["net"])):
        net.load_state_dict(weights)
        checkpoint.store(folder / name, net.published())
