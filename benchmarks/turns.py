"""The three readouts on simulated turns, as the tables of reports/egomotion/turns.md."""

import numpy as np

from spikewatt.data import drives
from spikewatt.studies.egomotion import job, scoring


def steady(rate):
    return f"steady, {rate:g} rad/s", lambda t: rate + 0 * t, 3.0


def reversing(rate, hertz):
    return (
        f"±{rate:g} rad/s at {hertz:g} Hz",
        lambda t: rate * np.sin(2 * np.pi * hertz * t),
        0.5 + max(4, 1 / hertz),
    )


TURNS = [
    reversing(0.5, 0.25),  # the frozen gain is fitted on the first, in the first texture
    *map(steady, (0.05, -0.1, 0.3, -1)),
    *(
        reversing(*own)
        for own in (
            (1, 0.5),
            (0.5, 0.5),
            (0.25, 0.5),
            (0.1, 0.5),
            (0.05, 0.5),
            (0.1, 0.2),
            (0.1, 0.1),
            (0.05, 0.1),
        )
    ),
]
TEXTURES = sorted(drives.TEXTURES, key=lambda name: name != "medium")


def clip(title, rate, seconds, texture, speed=0.0):
    """The seed is none of those that the method was fitted on."""
    return job.run(
        job.simulated(drives.Drive(rate, seconds, texture, speed, seed=1), f"{title}/{texture}"), "full", []
    )


def main():
    moving = [(f"{TURNS[0][0]}, forward at {speed} m/s", *TURNS[0][1:], speed) for speed in (1, 5)]
    turns = [(*own, 0) for own in TURNS] + moving
    runs = [
        clip(title, rate, seconds, texture, speed)
        for title, rate, seconds, speed in turns
        for texture in TEXTURES
    ]
    scores = {(x["recording"], x["readout"]): x for x in reversed(job.findings(runs)["scores"])}
    print("# Simulated turns\n")
    print(
        "A 240 × 100 camera with f = 224 px, "
        "10% threshold mismatch and 0.5 noise events per pixel and second."
    )
    print(
        f"Each cell gives the textures {', '.join(TEXTURES)}. "
        f"The first {scoring.SETTLE_S} s of a clip are not scored."
    )
    print(
        "The frozen gain is fitted on the first half of the first clip. "
        "The paper's readout is stretched to each clip's"
    )
    print("true maximum, which hands it the answer on a steady turn.")
    for key, title, form in (
        ("relative_rmse", "RMSE, as a share of the signal's RMS", ".1%"),
        ("gain", "Gain", ".2f"),
    ):
        print(f"\n## {title}\n\n| Turn | Ours | The paper's | Frozen gain |\n|:--|--:|--:|--:|")
        for name, *_ in turns:
            cells = (
                ", ".join(format(scores[f"{name}/{x}", own][key], form) for x in TEXTURES)
                for own in ("ours", "paper", "frozen")
            )
            print(f"| {name} | {' | '.join(cells)} |")
    print(
        "\n## All turns with no forward motion, pooled\n\n| Texture | Events per second | Ours: RMSE | Ours: "
        "gain | Frozen: RMSE | Frozen: gain |"
    )
    print("|:--|--:|--:|--:|--:|--:|")
    for at, texture in enumerate(TEXTURES):
        own = runs[at : len(TURNS) * len(TEXTURES) : len(TEXTURES)]
        truth, *guesses = (
            np.concatenate([run.columns[key][run.scored] for run in own])
            for key in ("truth", "ours", "frozen")
        )
        cells = (
            f"{x['relative_rmse']:.1%} | {x['gain']:.3f}"
            for x in (scoring.errors(guess, truth, 0.05) for guess in guesses)
        )
        print(
            f"| {texture} | "
            f"{sum(x.facts['events'] for x in own) / sum(x.facts['seconds'] for x in own):,.0f} | "
            f"{' | '.join(cells)} |"
        )


if __name__ == "__main__":
    main()
