"""Trains the gesture pair. The defaults are the published recipe.

Mean squared error between mean votes and one-hot labels; Adam with a cosine decay once an epoch; shuffled
batches, the short one dropped. The test set has no say in which epoch is kept.
"""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from spikewatt import configs, limits
from spikewatt.cluster import Workers
from spikewatt.data import class_orders, simulated, sources
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.data.sparse import Sparse, dense, digest
from spikewatt.errors import UserError, choice
from spikewatt.models import builtin, checkpoint, gesture
from spikewatt.studies import run_folders

MEMBERS = dict(zip(("snn", "ann"), builtin.ARCHITECTURES, strict=True))
Report = Callable[[str], None]


class Recipe(configs.Settings):
    seeds: configs.Several[Annotated[NonNegativeInt, Field(lt=2**32)]] = []
    channels: PositiveInt | None = None
    blocks: NonNegativeInt | None = None
    tau: Annotated[float, Field(ge=1)] = 2.0
    epochs: PositiveInt = 64
    batch: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-3
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0


def recipe(path: Path | None) -> Recipe:
    way_out = f"Write lines such as 'epochs: 64', with keys from {', '.join(Recipe.model_fields)}."
    return configs.read(path, 1, way_out).as_a(Recipe) if path else Recipe()


@dataclass(frozen=True)
class _Clips:
    """A labelled split, held sparse in memory."""

    frames: list[Sparse]
    labels: np.ndarray

    @classmethod
    def of(cls, samples: Samples) -> "_Clips":
        if samples.labels is None:
            raise UserError(f"{samples.name} has no class labels, and training needs them. Add them as 'y'.")
        if samples.form == "still" or not samples.shape:
            raise UserError(f"{samples.name} holds samples with no steps. Add --encode and --steps.")
        frames = [Sparse.of(pending()).merged() for pending in samples]
        if len({len(x) for x in frames}) > 1:
            raise UserError(
                f"The samples of {samples.name} differ in length. Bin them with --steps, or pad them."
            )
        return cls(frames, samples.labels[list(samples.indices)])

    def __getitem__(self, picks: np.ndarray) -> "_Clips":
        return _Clips([self.frames[index] for index in picks], self.labels[picks])

    def batches(self, order: np.ndarray, size: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for first in range(0, len(order), size):
            own = self[order[first : first + size]]
            x = np.stack([*map(dense, own.frames)], axis=1)
            yield torch.from_numpy(x).to(device), torch.from_numpy(own.labels).to(device)


def step(net: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> float:
    scores = net(x).mean(0)
    loss = functional.mse_loss(scores, functional.one_hot(y, scores.shape[1]).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


@dataclass(frozen=True)
class _Course:
    """What the members of every pair share."""

    recipe: Recipe
    card: checkpoint.Card
    train: _Clips
    held_out: _Clips | None
    test: _Clips | None
    device: torch.device

    @torch.no_grad()
    def accuracy(self, net: nn.Module, clips: _Clips) -> float:
        batches = clips.batches(np.arange(len(clips.frames)), self.recipe.batch, self.device)
        return sum(int((net.eval()(x).mean(0).argmax(1) == y).sum()) for x, y in batches) / len(clips.frames)

    def epoch(
        self, net: nn.Module, optimizer: torch.optim.Optimizer, seed: int, done: int
    ) -> dict[str, float]:
        """All that is random follows from the seed and the epoch, so resuming needs no generator's state."""
        recipe, rng = self.recipe, np.random.default_rng([seed, done])
        torch.manual_seed(int(rng.integers(2**63)))
        optimizer.param_groups[0]["lr"] = (
            recipe.learning_rate * (1 + math.cos(math.pi * done / recipe.epochs)) / 2
        )
        order = rng.permutation(count := len(self.train.frames))[: count - count % recipe.batch]
        losses = [
            step(net.train(), optimizer, *x) for x in self.train.batches(order, recipe.batch, self.device)
        ]
        if not math.isfinite(loss := sum(losses) / len(losses)):
            raise UserError(
                f"Training diverged in epoch {done + 1}. Lower --learning-rate, with another --out."
            )
        return {"epoch": done + 1, "loss": loss} | (
            {"validation_accuracy": self.accuracy(net, self.held_out)} if self.held_out else {}
        )

    def fit(self, arch: str, seed: int, path: Path, report: Report) -> None:
        torch.manual_seed(seed)  # both members start from the same weights
        net, unfinished = (
            builtin.build(arch, {}, **self.card.arch_args).to(self.device),
            path.with_suffix(".resume"),
        )
        optimizer, history, kept = torch.optim.Adam(net.parameters()), list[dict[str, float]](), {}
        if unfinished.exists():
            state = run_folders.read_state(unfinished)
            net.load_state_dict(state["net"])
            optimizer.load_state_dict(state["optimizer"])
            torch.set_num_threads(state["threads"])  # torch's sums depend on it
            history, kept = state["history"], state["kept"]
            report(f"{path}: resuming after epoch {len(history)}")
        while len(history) < self.recipe.epochs:
            history.append(self.epoch(net, optimizer, seed, len(history)))
            weights = checkpoint.weights_of(net)
            kept = weights if _best(history) is history[-1] else kept
            state = {"format": run_folders.FORMAT, "net": weights, "kept": kept, "history": history}
            checkpoint.store(
                unfinished, state | {"optimizer": optimizer.state_dict(), "threads": torch.get_num_threads()}
            )
            report(f"{path}: {_told(history[-1])}")
        net.load_state_dict(kept)
        result = _best(history) | ({"test_accuracy": self.accuracy(net, self.test)} if self.test else {})
        facts = result | {"epochs": len(history), "seed": seed, "samples": len(self.train.frames)}
        run_folders.write_json(path.with_suffix(".json"), {"kept": result, "history": history})
        checkpoint.save(path, replace(self.card, arch=arch, training=facts), kept)
        unfinished.unlink()
        report(f"{path}: kept the {'best on validation' if self.held_out else 'last'}, {_told(result)}")


def _best(history: list[dict[str, float]]) -> dict[str, float]:
    """The latest epoch with the top validation accuracy; with no validation set, the last."""
    return max(reversed(history), key=lambda own: own.get("validation_accuracy", 0))


def _told(facts: dict[str, float]) -> str:
    shares = (f", {key.replace('_', ' ')} {x:.1%}" for key, x in facts.items() if key.endswith("accuracy"))
    return f"epoch {facts['epoch']}, loss {facts['loss']:.5f}{''.join(shares)}"


@contextlib.contextmanager
def _repeatable(name: str | None, threads: int | None) -> Iterator[torch.device]:
    choice("--device", name, ("cpu", "cuda", None))
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("torch finds no GPU. Leave out --device.")
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    os.environ.setdefault(
        "CUBLAS_WORKSPACE_CONFIG", ":4096:8"
    )  # for sums in a fixed order, as torch's docs ask
    before = torch.get_num_threads()
    torch.set_num_threads(Workers(threads).slots if threads is not None else before)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            yield device
    finally:
        torch.set_num_threads(before)


def _held_out(clips: _Clips, share: float) -> tuple[_Clips, _Clips | None]:
    if not share:
        return clips, None
    from sklearn.model_selection import train_test_split

    try:
        parts = train_test_split(
            np.arange(len(clips.frames)), test_size=share, stratify=clips.labels, random_state=0
        )
    except ValueError:
        raise UserError(
            f"--validation {share} leaves a class out of one part. Change it, or give more data."
        ) from None
    return clips[parts[0]], clips[parts[1]]


def _load(data: Any, options: DataOptions, frame: tuple[int, ...] | None = None) -> Samples:
    samples = sources.load(data, options, frame)
    return class_orders.as_asked(samples, options.class_order) if options.class_order else samples


def _test_split(
    data: Any, options: DataOptions, samples: Samples, training: _Clips, report: Report
) -> _Clips | None:
    """The source's test split, if it has one, less any sample that is also among those for training."""
    if not samples.is_split:
        return None
    try:
        test_samples = _load(data, replace(options, split="test", limit=None), samples.shape)
        if test_samples.shape != samples.shape:
            raise UserError(f"The frames of {test_samples.name} differ in shape from those for training.")
        test = _Clips.of(test_samples)
    except UserError as error:
        report(f"The test split is left out. {error}")
        return None
    trained_on = {digest([frames]) for frames in training.frames}
    unseen = np.flatnonzero([digest([frames]) not in trained_on for frames in test.frames])
    if repeated := len(test.frames) - len(unseen):
        report(f"{repeated:,} of {len(test.frames):,} test samples are training samples, and are not tested.")
    return test[unseen] if len(unseen) else None


def _sizes(recipe: Recipe, samples: Samples, example: bool) -> dict[str, Any]:
    shape, blocks = (
        samples.shape,
        gesture.blocks_for(samples.shape) if recipe.blocks is None else recipe.blocks,
    )
    if blocks and (len(shape) != 3 or not min(shape[1:]) >> blocks):
        raise UserError(
            f"Frames of {list(shape)} have no room for {blocks} blocks, each halving them. Lower --blocks."
        )
    assert samples.labels is not None
    limits.check(
        f"Classes in {samples.name}",
        classes := int(samples.labels.max()) + 1,
        limits.CLASSES,
        "Number them from 0.",
    )
    sizes = {"channels": recipe.channels or (16 if example else 128), "blocks": blocks, "tau": recipe.tau}
    return sizes | {"shape": list(shape), "classes": max(classes, 2)}


def train(
    data: Any,
    options: DataOptions,
    recipe: Recipe,
    out: Path,
    device: str | None,
    threads: int | None,
    report: Report,
) -> list[Path]:
    """Train whatever is not done yet. Returns the checkpoints, pair by pair."""
    with _repeatable(device, threads) as where:
        data = data or simulated.NAME
        samples, name = _load(data, options), sources.known_name(data)
        clips = _Clips.of(samples)
        sizes, (part, held_out) = (
            _sizes(recipe, samples, name == simulated.NAME),
            _held_out(clips, recipe.validation),
        )
        if len(part.frames) < recipe.batch:
            raise UserError(
                f"{samples.name} gives {len(part.frames)} samples, and one batch takes {recipe.batch}. "
                "Lower --batch."
            )
        reading = {key: getattr(options, key) for key in ("steps", "bin", "frame_ms", "encode", "axes")}
        order = options.class_order or "numeric"
        card = checkpoint.Card("", sizes, name, **reading, digest=digest(clips.frames), class_order=order)
        settings = (
            recipe.model_dump(exclude={"seeds"})
            | sizes
            | reading
            | {"limit": options.limit, "seed": options.seed}
        )
        if order == "text":  # a run folder that names no order is numeric
            settings["class_order"] = order
        settings["data"] = (
            f"{len(samples)} samples ({card.digest}) with labels {digest([clips.labels[None]])}"
        )
        folders = {seed: out / f"seed{seed}" for seed in recipe.seeds} or {options.seed: out}
        paths = {
            folder / f"{x}.pt": (arch, seed)
            for seed, folder in folders.items()
            for x, arch in MEMBERS.items()
        }
        with run_folders.claimed(out, "train", settings, ("[sa]nn.*", "seed*/[sa]nn.*")):
            about = "; ".join([samples.name, *samples.notes_after_reading()])
            report(f"Training on {len(part.frames):,} samples of {about}")
            test = _test_split(data, options, samples, clips, report)
            course = _Course(recipe, card, part, held_out, test, where)
            for path, (arch, seed) in paths.items():
                report(f"{path}: done already") if path.exists() else course.fit(arch, seed, path, report)
    return list(paths)


def pairs_in(folder: Path) -> list[Path]:
    """The checkpoints of a training run, pair by pair."""
    seeds = sorted((x for x in folder.glob("seed*") if x.name[4:].isdecimal()), key=lambda x: int(x.name[4:]))
    paths = [own / f"{member}.pt" for own in seeds or [folder] for member in MEMBERS]
    if lacking := [path for path in paths if not path.exists()]:
        raise UserError(f"{lacking[0]} does not exist. Let `spikewatt train` finish, or name the models.")
    return paths
