"""Counts generated models against their own loops: `scripts/benchmark generated [MODELS [FIRST SEED]]`."""

import sys
from collections import Counter

from tests.generated_models import verdict


def main(models: int = 2000, first_seed: int = 0) -> None:
    verdicts: Counter[str] = Counter()
    for seed in range(first_seed, first_seed + models):
        outcome = verdict(seed)
        verdicts[outcome.partition(":")[0]] += 1
        if outcome != "right":
            print(f"seed {seed} {outcome}")
    tally = ", ".join(f"{verdicts[outcome]:,} {outcome}" for outcome in ("right", "refused", "wrong"))
    print(f"{models:,} models: {tally}")
    sys.exit(1 if verdicts["wrong"] else 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
