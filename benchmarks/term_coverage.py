"""Coverage and false positives in models with curves and categories, some of which are idle.

Run `python -m benchmarks.term_coverage`, with words to choose the designs whose names hold one.
"""

import sys
import warnings
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd

import ridgekit as rk
from benchmarks.coverage import NEW_ROWS, REPEATS, Design, draw_rows
from ridgekit.backend.arrays import Array

# `p` counts the numbers that share a penalty, and `signal` scales the curve and the levels.
DESIGNS = {
    "tall": Design(300, 4, levels=12),
    "few rows": Design(70, 2, levels=6),
    "weak signal": Design(300, 4, signal=0.1, levels=12),
    "many levels": Design(300, 4, levels=60),
    "wide": Design(80, 100, levels=6),
    "weights": Design(300, 4, levels=12, noise="weights"),
    "heavy tails": Design(300, 4, levels=12, noise="heavy"),
    "noise set by a column": Design(300, 4, levels=12, noise="by column"),
    "noise set by a category": Design(300, 4, levels=12, noise="by level"),
    "groups of 6": Design(300, 4, levels=12, group=6),
    "groups of 25": Design(300, 4, levels=12, group=25),
    "AR(1) 0.4": Design(300, 4, levels=12, serial=0.4),
    "AR(1) 0.8": Design(400, 4, levels=12, serial=0.8),
    "sorted by the target": Design(300, 4, levels=12, is_sorted=True),
}
IDLE = {"idle curve": "s(idle)", "idle category": "soil", "idle numbers": "shared"}


def _levels(values: Array, count: int) -> Array:
    """Cut values into levels from common to rare, so that they depend on each other as rows do."""
    ends = np.cumsum(np.geomspace(1, 0.15, count))
    return np.searchsorted(ends / ends[-1], (values.argsort().argsort() + 0.5) / len(values))


def one_fit(design: Design, rng: np.random.Generator) -> tuple[str, dict[str, Array]]:
    n, size, count = design.n, design.signal**0.5, design.levels
    x, idle, first, second, noise = draw_rows(design, 5, rng).T
    site, soil = _levels(first[:n], count), _levels(second[:n], 8)
    effects = size * rng.normal(0, 0.7, count)
    effects[::4] = 0
    effects[effects != 0] -= effects[effects != 0].mean()
    table = pd.DataFrame(draw_rows(design, design.p, rng)[:n]).add_prefix("z")
    table = table.assign(x=x[:n], idle=idle[:n], site=site, soil=soil)
    mean, noise = size * np.sin(1.5 * x[:n]) + effects[site], noise[:n]
    options: dict[str, Any] = {"groups": np.arange(n) // design.group if design.group else None}
    scale = {
        "weights": rng.uniform(0.2, 3, n) ** -0.5,
        "heavy": rng.chisquare(4, n) ** -0.5 * 2**0.5,
        "by column": np.abs(idle[:n]),
        "by level": 0.5 + soil / 4,
    }.get(design.noise, 1.0)
    options["weights"] = scale**-2 if design.noise == "weights" else None
    table["y"] = mean + scale * noise
    train = table.sort_values("y") if design.is_sorted else table
    fit = rk.fit(train, formula="y ~ s(x) + s(idle) + C(site) + C(soil) + .", **options)

    frame, p_values = fit.to_frame(), fit.terms().p_value
    truth = pd.Series({f"site={i}": one for i, one in enumerate(effects)})
    truth = truth.reindex(frame.filter(regex=r"^(site|soil|z\d)", axis=0).index, fill_value=0.0)
    frame, largest = frame.loc[truth.index], truth.abs().nlargest(3).index
    covered = (frame.lower <= truth) & (truth <= frame.upper)
    result = {"all": covered, "largest": covered[largest]}
    result["false positives"] = frame.p_value[truth == 0] < 0.05
    result |= {name: p_values[term] < 0.05 for name, term in IDLE.items()}
    result["found"] = p_values[["s(x)", "site"]] < 0.05
    curve, level = fit.effect("x"), fit.effect("idle")
    shape = np.sin(1.5 * curve.value) - np.average(np.sin(1.5 * x[:n]), weights=options["weights"])
    result["curve"] = (curve.lower <= size * shape) & (size * shape <= curve.upper)
    result["flat curve"] = (level.lower <= 0) & (level.upper >= 0)
    contrast = fit.contrast({"site=1": 1, "site=2": -1})
    result["contrast"] = contrast.lower <= effects[1] - effects[2] <= contrast.upper
    lower, upper = fit.predict_interval(table[:NEW_ROWS], of="mean").T
    result["mean"] = (lower <= mean[:NEW_ROWS]) & (mean[:NEW_ROWS] <= upper)
    return fit.errors()[0].kind, result


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore", rk.RidgeWarning)
    for name, design in DESIGNS.items():
        if words and not any(word in name for word in words):
            continue
        rng, results, kinds = np.random.default_rng(0), defaultdict(list), Counter[str]()
        for _ in range(REPEATS):
            kind, result = one_fit(design, rng)
            kinds[kind] += 1
            for column, values in result.items():
                results[column].append(np.mean(values))
        if name == next(iter(DESIGNS)):
            print("| Design | Errors |", " | ".join(map(str.capitalize, results)), "|")
            print("|" + "---|" * (2 + len(results)))
        ((kind, count),) = kinds.most_common(1)
        cells = [f"{name}, {design.n} rows", f"{kind} {count / REPEATS:.0%}"]
        cells += [f"{100 * np.mean(values):.1f}" for values in results.values()]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
