"""Trains the gesture pair by the published recipe.

Mean squared error between mean votes and one-hot labels; Adam at 0.001 with a cosine decay once an
epoch; shuffled batches of 16, the short one dropped. The last epoch is kept, never the best on the test set.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from spikewatt.data import sources
from spikewatt.data.samples import DataOptions, Samples
from spikewatt.data.sparse import Sparse, dense
from spikewatt.errors import UserError
from spikewatt.models import builtin, checkpoint
from spikewatt.models.gesture import BLOCKS, CLASSES

BATCH, RATE = 16, 1e-3


class _Clips:
    """A labelled split, held sparse in memory."""

    def __init__(self, samples: Samples) -> None:
        size = samples.shape[-1] if samples.shape else 0
        if samples.shape != (2, size, size) or size < 1 << BLOCKS or samples.ragged:
            raise UserError(
                f"{samples.name} has frames of {list(samples.shape)}. The gesture pair trains on samples of "
                f"equal length, in square frames of [2, {1 << BLOCKS}, {1 << BLOCKS}] or larger."
            )
        if samples.labels is None or samples.labels.max() >= CLASSES:
            raise UserError(
                f"{samples.name} needs labels from 0 to {CLASSES - 1} for training. Add them as 'y'."
            )
        self.size, self.labels = size, torch.from_numpy(samples.labels[list(samples.indices)])
        self.frames = [Sparse.of(pending()).merged() for pending in samples]

    def batch(self, picks: torch.Tensor, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        x = np.stack([dense(self.frames[index]) for index in picks.tolist()], axis=1)
        return torch.from_numpy(x).to(device), self.labels[picks].to(device)


def _fit(
    net: torch.nn.Module, clips: _Clips, epochs: int, seed: int, device: torch.device
) -> Iterator[float]:
    """Yields each epoch's mean loss."""
    optimizer = torch.optim.Adam(net.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    order, batches = torch.Generator().manual_seed(seed), len(clips.frames) // BATCH
    for _ in range(epochs):
        total = 0.0
        for picks in torch.randperm(len(clips.frames), generator=order).split(BATCH)[:batches]:
            x, y = clips.batch(picks, device)
            loss = functional.mse_loss(net(x).mean(0), functional.one_hot(y, CLASSES).float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        schedule.step()
        yield total / batches


def train_pair(
    data: str, options: DataOptions, out: Path, channels: int, epochs: int, report: Callable[[str], None]
) -> list[Path]:
    """Train both members from the same initial weights and batches. Returns their checkpoints."""
    paths = [out / f"{arch.rpartition('-')[2]}.pt" for arch in builtin.ARCHITECTURES]
    if taken := [path for path in paths if path.exists()]:
        raise UserError(f"{taken[0]} exists already. Move it, or give another --out.")
    out.mkdir(parents=True, exist_ok=True)
    samples = sources.load(data, options)
    if len(samples) < BATCH:
        raise UserError(
            f"{samples.name} gives {len(samples)} samples, and one batch takes {BATCH}. Give more."
        )
    report(f"Reading {len(samples):,} samples of {samples.name} ({'; '.join(samples.notes)})")
    clips, device = _Clips(samples), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    for arch, path in zip(builtin.ARCHITECTURES, paths, strict=True):
        torch.manual_seed(options.seed)
        sizes = {"channels": channels, "size": clips.size}
        net = builtin.build(arch, {}, **sizes).to(device).train()
        for epoch, loss in enumerate(_fit(net, clips, epochs, options.seed, device), 1):
            report(f"{arch}: epoch {epoch} of {epochs}, loss {loss:.5f}")
        history = {"epochs": epochs, "seed": options.seed, "samples": len(samples), "loss": loss}
        name = sources.known_name(data)
        card = checkpoint.Card(arch, sizes, name, options.steps, options.bin, options.frame_ms, history)
        checkpoint.save(path, card, net)
    return paths
