"""Every call that scikit-learn also offers, across shapes and options, worst ratio first.

Run `python -m benchmarks.sweep`, with words to choose some of the cases. `--seed` draws other
shapes, so that the code cannot have been tuned to them.
"""

import argparse
import sys

import numpy as np

from benchmarks import harness
from benchmarks.calls import Data, cases
from benchmarks.harness import duration

# On these three sizes every call is timed. On the other shapes, those for which shape matters.
SIZES = {"tiny": (150, 8), "medium": (7000, 60), "large": (250_000, 70)}
SHAPES = {
    "small wide": (60, 400),
    "wide": (350, 9000),
    "near-square": (900, 850),
    "broad": (6000, 500),
}
_NEAR_BARE = 1.25


def shapes(seed: int) -> dict[str, tuple[int, int]]:
    rng, result = np.random.default_rng(seed), {}
    for name, (n, p) in (SIZES | SHAPES).items():
        rows, columns = rng.uniform(0.7, 1.4, 2)
        result[name] = round(n * rows), round(p * (rows if name == "near-square" else columns))
    return result


def arguments(description: str | None, seed: int | None = 0) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=seed)
    return parser.parse_args()


def main() -> None:
    given, rows, wrong, met = arguments(__doc__), [], [], 0
    for size, (n, p) in shapes(given.seed).items():
        for case, prepare in cases(Data(n, p), full=size in SIZES):
            name = f"{case}, {size} {n:,} × {p:,}"
            if any(word in name for word in given.words):
                race = prepare()
                result = harness.run(race, rounds=3, budget=0.6, rest=0.12)
                ours, theirs, bare = map(result.seconds.get, ("ridgekit", "peer", "bare"))
                at_limit = bool(bare) and bare / _NEAR_BARE <= ours <= theirs <= _NEAR_BARE * bare
                met += theirs >= 2 * ours or at_limit
                rows.append((theirs / ours, name, duration(ours), duration(bare) if bare else ""))
                wrong += [name] * (not result.gaps["peer"] <= race.tolerance)
    print("| Case | ridgekit | Bare BLAS | Ratio to scikit-learn |\n|---|---|---|---|")
    for ratio, name, ours, bare in sorted(rows):
        print(f"| {name} | {ours} | {bare} | {ratio:.2f} |")
    slower = sum(row[0] < 1 for row in rows)
    print(f"\nOf {len(rows)} calls, {met} meet the target and {slower} are slower.")
    if wrong:
        sys.exit("These answers disagree:\n  " + "\n  ".join(wrong))


if __name__ == "__main__":
    main()
