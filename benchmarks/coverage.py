"""How often the default intervals cover, and how often a true zero gets p < 0.05.

Run `python -m benchmarks.coverage`, with words to choose the designs whose names hold one.
"""

import sys
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal

import ridgekit as rk
from ridgekit.backend.arrays import Array

REPEATS, NEW_ROWS, LARGEST = 500, 120, 3


@dataclass(frozen=True)
class Design:
    """The noise variance is 1, and a quarter of the coefficients are zero.

    Attributes:
        correlation: Between neighbouring columns.
        signal: The variance of the signal, if the columns were independent.
        strong: If set, two coefficients are ± this, and the others are zero.
        noise: "equal", "weights", "by column", "funnel" or "heavy".
        group: The rows in a group. Half of the noise, and of each column, belongs to the group.
        serial: The AR(1) coefficient of the columns and the noise.
        levels: Those of a category, from common to rare.
        rare: Whether the first column is an indicator of a few consecutive rows.
        free: The number of unpenalised columns.
    """

    n: int
    p: int
    correlation: float = 0.0
    signal: float = 1.0
    strong: float = 0.0
    noise: str = "equal"
    group: int = 0
    serial: float = 0.0
    levels: int = 0
    free: int = 0
    rare: bool = False
    is_sorted: bool = False


DESIGNS = {
    "tall": Design(200, 10),
    "correlated": Design(100, 40, 0.9, 2.0),
    "square": Design(50, 49, signal=3.0),
    "wide": Design(50, 150, 0.3, 3.0),
    "two strong effects": Design(100, 40, 0.9, strong=2.0),
    "two strong effects, square": Design(60, 60, strong=2.0),
    "two strong effects, wide": Design(50, 150, strong=2.0),
    "weak signal": Design(100, 20, signal=0.1),
    "pure noise": Design(100, 20, signal=0.0),
    "weights": Design(100, 20, 0.5, noise="weights"),
    "weights, wide": Design(50, 150, 0.3, 3.0, noise="weights"),
    "free columns": Design(100, 40, 0.7, 2.0, free=3),
    "free columns, wide": Design(50, 150, 0.3, 3.0, free=3),
    "category": Design(200, 5, levels=12),
    "category, free columns, weights": Design(200, 5, levels=12, free=2, noise="weights"),
    "category, wide": Design(60, 100, signal=3.0, levels=4),
    "heavy tails": Design(200, 10, noise="heavy"),
    "noise set by a column": Design(200, 10, noise="by column"),
    "noise set by a column, square": Design(80, 70, noise="by column"),
    "noise set by a column, category": Design(300, 5, noise="by column", levels=12),
    "noise set by the mean": Design(200, 10, noise="funnel"),
    "groups of 6": Design(240, 10, group=6),
    "groups of 30": Design(240, 5, group=30),
    "groups of 4, wide": Design(80, 150, signal=3.0, group=4),
    "groups of 4, square": Design(80, 70, signal=3.0, group=4),
    "groups of 4, many columns": Design(160, 60, signal=3.0, group=4),
    "groups of 6, category": Design(240, 5, group=6, levels=12),
    "groups of 6, rare indicator": Design(240, 4, group=6, rare=True),
    "AR(1) 0.3": Design(200, 8, serial=0.3),
    "AR(1) 0.8": Design(400, 8, serial=0.8),
    "AR(1) 0.8, short": Design(100, 8, serial=0.8),
    "AR(1) 0.8, many columns": Design(200, 60, serial=0.8),
    "AR(1) 0.8, wide": Design(100, 150, signal=3.0, serial=0.8),
    "AR(1) 0.8, category": Design(400, 5, serial=0.8, levels=12),
    "AR(1) 0.6, rare indicator": Design(240, 4, serial=0.6, rare=True),
    "sorted by the target": Design(200, 10, is_sorted=True),
}


def draw_rows(design: Design, width: int, rng: np.random.Generator) -> Array:
    """Draw columns of unit variance, with the design's dependence among the rows."""
    count = design.n + NEW_ROWS
    values = rng.standard_normal((count + 50, width))
    values = signal.lfilter([(1 - design.serial**2) ** 0.5], [1, -design.serial], values, 0)[50:]
    if design.group:
        values = values + rng.standard_normal((count, width))[np.arange(count) // design.group]
        values /= 2**0.5
    return values


def sample(design: Design, rng: np.random.Generator) -> tuple[pd.DataFrame, Array, dict[str, Any]]:
    """Return training rows and then new ones, the true coefficients, and options for the fit."""
    p, places = design.p, np.arange(design.p)
    X = (
        draw_rows(design, p, rng)
        @ np.linalg.cholesky(design.correlation ** abs(places - places[:, None])).T
    )
    truth = rng.standard_normal(p) * (places % 4 > 0) * np.sqrt(design.signal / (0.75 * p))
    if design.strong:
        truth = design.strong * ((places == 1) - 1.0 * (places == p // 2))
    if design.rare:
        X[:, 0] = np.isin(np.arange(len(X)), np.arange(102, 110))
    table, mean = pd.DataFrame(X).add_prefix("x"), X @ truth
    options: dict[str, Any] = {"unpenalized": list(table.columns[: design.free])}
    if count := design.levels:
        shares, effects = np.geomspace(1, 0.03, count), rng.normal(0, 0.7, count)
        level = rng.choice(count, len(X), p=shares / shares.sum())
        level[rng.choice(design.n, count, replace=False)] = np.arange(count)
        effects[::4] = 0
        effects[effects != 0] -= effects[effects != 0].mean()
        table["level"], mean = [f"site {i:02}" for i in level], mean + effects[level]
        truth = np.append(truth, effects)
    noise = draw_rows(design, 1, rng)[:, 0]
    if design.noise == "weights":
        table["w"], options["weights"] = rng.uniform(0.2, 3, len(X)), "w"
        noise /= np.sqrt(table.w)
    noise *= {
        "by column": np.abs(X[:, 0]),
        "funnel": np.exp(mean / 2),
        "heavy": rng.chisquare(4, len(X)) ** -0.5 * 2**0.5,
    }.get(design.noise, 1.0)
    table["y"] = mean + noise
    if design.group:
        table["g"], options["groups"] = np.arange(len(X)) // design.group, "g"
    return table, truth, options


def one_fit(design: Design, rng: np.random.Generator) -> tuple[str, dict[str, Array]]:
    table, truth, options = sample(design, rng)
    train, new = table[: design.n], table[design.n :]
    fit = rk.fit(train.sort_values("y") if design.is_sorted else train, "y", **options)
    frame = fit.to_frame().iloc[1:]
    covered = ((frame.lower <= truth) & (truth <= frame.upper)).to_numpy()
    found = (frame.p_value < 0.05).to_numpy()
    largest = np.argsort(-np.abs(truth))[: min(LARGEST, np.count_nonzero(truth))]
    result = {"all": covered, "largest": covered[largest], "false positives": found[truth == 0]}
    result["found"] = found[largest]
    for method in ("normal", "jackknife+"):
        lower, upper = fit.predict_interval(new, method=method, weights=new.get("w")).T
        result[method] = (lower <= new.y) & (new.y <= upper)
    return fit.errors()[0].kind, result


def main(words: list[str]) -> None:
    warnings.simplefilter("ignore", rk.RidgeWarning)
    columns = ["all", "largest", "worst", "false positives", "found", "normal", "jackknife+"]
    print(
        "| Design | Errors |",
        " | ".join(map(str.capitalize, columns)),
        "|\n|" + "---|" * (2 + len(columns)),
    )
    for name, design in DESIGNS.items():
        if words and not any(word in name for word in words):
            continue
        rng, results, kinds = np.random.default_rng(0), defaultdict(list), Counter[str]()
        for _ in range(REPEATS):
            kind, result = one_fit(design, rng)
            kinds[kind] += 1
            for column, values in result.items():
                results[column].append(values)
        rates = {c: f"{100 * np.mean(v):.1f}" if np.size(v) else "" for c, v in results.items()}
        rates["worst"] = f"{100 * np.mean(results['all'], axis=0).min():.0f}"
        ((kind, count),) = kinds.most_common(1)
        cells = [
            f"{name}, {design.n} × {design.p + design.levels}",
            f"{kind} {count / REPEATS:.0%}",
        ]
        print("|", " | ".join(cells + [rates[column] for column in columns]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
