"""Runs the matched-pair study: every model under every condition, each kept as it is done."""

import io
from dataclasses import asdict
from pathlib import Path

import numpy as np

from spikewatt.data.corruptions import CLEAN, Condition
from spikewatt.data.sparse import digest
from spikewatt.errors import UserError, blame
from spikewatt.files import write
from spikewatt.studies import profiling, run_folders
from spikewatt.studies.pair.contestants import Answers, Contest, Contestant

CONTROL = 1e-5  # how far a stateless model's scores may move under a shuffle, beside scores of 1
OUTPUTS = ("answers", "report.html", "*.csv", "figures")
Results = dict[tuple[int, int, Condition], Answers]  # by pair, member and condition


def _settings(contest: Contest) -> dict[str, object]:
    labels = contest.samples.labels
    assert labels is not None
    data = f"{len(contest.samples)} samples ({contest.digest}) with labels {digest([labels[None]])}"
    settings = {"data": data, "seed": contest.seed, "input": "spikes" if contest.samples.spikes else "analog"}
    settings |= {
        "hw": [x.name for x in contest.profiles],
        **asdict(contest.chip),
        "models": 2 * len(contest.pairs),
    }
    for profile in contest.profiles:
        settings[f"the profile {profile.name}"] = digest(
            [np.frombuffer(profile.model_dump_json(exclude_defaults=True).encode(), np.uint8)[None]]
        )
    for number, model in enumerate((x for pair in contest.pairs for x in pair), 1):
        settings[f"model {number}"] = f"weights {model.digest}, read by {model.runner.readout}"
        if model.classes is not None:
            settings[f"the class order of model {number}"] = model.classes.tolist()
    return settings


def _control(model: Contestant, condition: Condition, clean: Answers, shuffled: Answers) -> None:
    moved = float(np.abs(clean["scores"] - shuffled["scores"]).max())
    if moved > CONTROL * max(1.0, np.abs(clean["scores"]).max()):
        raise UserError(
            f"The shuffle control failed: {model.path} has no neuron with a state, yet its scores moved by "
            f"{moved:.2g} under {condition.name}. Look for state or randomness in it; if it is meant to use "
            "the order of frames, add --no-control."
        )


def run(
    contest: Contest, out: Path, control: bool, progress: profiling.Progress = profiling.quiet
) -> Results:
    if contest.samples.labels is None or len(contest.samples) < 2:
        raise UserError(
            f"The study needs two or more labelled samples, which {contest.samples.name} does not give. "
            "Add labels as 'y'."
        )
    results: Results = {}
    order = sorted(
        contest.conditions, key=lambda x: (x != CLEAN, x.corruption != "tshuffle")
    )  # the control is early
    tasks = [(pair, member, x) for x in order for pair in range(len(contest.pairs)) for member in (0, 1)]
    with (
        run_folders.claimed(out, "study", _settings(contest), OUTPUTS),
        progress("study", len(tasks) * len(contest.samples)) as done,
    ):
        for pair, member, condition in tasks:
            model, path = (
                contest.pairs[pair][member],
                out / "answers" / f"{pair}{'ab'[member]}-{condition.name}.npz",
            )
            if path.exists():
                with blame(f"{path} is damaged", "Delete it, and run again."), np.load(path) as kept:
                    found = dict(kept)
                done(len(contest.samples))
            else:
                found, buffer = contest.answers(model, condition, done=done), io.BytesIO()
                np.savez(buffer, allow_pickle=False, **found)
                write(path, buffer.getvalue())
            results[pair, member, condition] = found
            if control and model.stateless and condition.corruption == "tshuffle":
                _control(model, condition, results[pair, member, CLEAN], found)
    return results
