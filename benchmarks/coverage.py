"""How often each interval covers, and how often a true zero gets p < 0.05.

Run `python -m benchmarks.coverage`.
"""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np

import ridgekit as rk
from ridgekit.arrays import Array

REPEATS, NEW_ROWS = 500, 100


class Design(NamedTuple):
    """A quarter of the coefficients are zero, and the noise variance is 1."""

    n: int
    p: int
    correlation: float
    signal_variance: float


DESIGNS = {
    "tall": Design(200, 10, 0.0, 1.0),
    "correlated": Design(100, 40, 0.9, 2.0),
    "square": Design(50, 49, 0.0, 3.0),
    "wide": Design(50, 150, 0.3, 3.0),
    "weak signal": Design(100, 20, 0.0, 0.1),
    "pure noise": Design(100, 20, 0.0, 0.0),
}


def _inside(values: Array, lower: Array, upper: Array) -> float:
    return float(np.mean((lower <= values) & (values <= upper)))


def one_fit(design: Design, rng: np.random.Generator) -> dict[str, float]:
    n, p, correlation, signal = design
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    X = rng.standard_normal((n + NEW_ROWS, p)) @ np.linalg.cholesky(correlation**lags).T
    truth = rng.standard_normal(p) * (np.arange(p) % 4 > 0) * np.sqrt(signal / (0.75 * p))
    y = X @ truth + rng.standard_normal(len(X))
    fit = rk.fit(X[:n], y[:n], groups=np.arange(n) // 2)
    result = {
        method: _inside(y[n:], *fit.predict_interval(X[n:], method=method).T)
        for method in ("normal", "jackknife+")
    }
    result["no signal"] = fit.alpha == np.inf
    frame = fit.to_frame().iloc[1:]
    result["false positives"] = np.mean(frame.p_value[truth == 0] < 0.05)
    if fit.alpha < np.inf:
        largest = frame.iloc[top := np.argsort(-np.abs(truth))[:3]]
        result["3 largest"] = _inside(truth[top], largest.lower, largest.upper)
        for errors in ("posterior", "sampling", "hc3", "cluster"):
            frame = fit.to_frame(errors).iloc[1:]
            result[errors] = _inside(truth, frame.lower, frame.upper)
    return result


def main() -> None:
    warnings.simplefilter("ignore", rk.RidgeWarning)
    columns = [
        "normal",
        "jackknife+",
        "posterior",
        "3 largest",
        "sampling",
        "hc3",
        "cluster",
        "false positives",
        "no signal",
    ]
    print("| design |", " | ".join(columns), "|\n|" + "---|" * (1 + len(columns)))
    for name, design in DESIGNS.items():
        rng, results = np.random.default_rng(0), defaultdict(list)
        for _ in range(REPEATS):
            for column, value in one_fit(design, rng).items():
                results[column].append(value)
        cells = (f"{100 * np.mean(results[column]):.1f}" for column in columns)
        print(f"| {name}, {design.n} × {design.p} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
