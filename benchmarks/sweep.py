"""Every call that scikit-learn also offers, across shapes and options, worst ratio first.

Run `python -m benchmarks.sweep`, with words to choose some of the cases.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import kernel_ridge, linear_model
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import ridgekit as rk
from benchmarks import harness
from benchmarks.harness import Job, Race
from ridgekit.arrays import Array

SIZES = {"tiny": (150, 8), "medium": (7000, 60), "large": (250_000, 70)}
SHAPES = {"near-square": (900, 850), "wide": (350, 9000)}
GRID = np.logspace(-2, 5, 10)


@cache
def data(n: int, p: int) -> tuple[Array, Array]:
    """Correlated columns with means well away from zero, unlike those of the races."""
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1)) + rng.uniform(0, 10, p)
    return X, X @ rng.standard_normal(p) / p**0.5 + rng.standard_normal(n)


def _timestamped(X: Array) -> Array:
    return np.column_stack([1.7e9 + 1e6 * X[:, 0], X[:, 1:]])


STORAGE: dict[str, Callable[[Array], Any]] = {
    "frame": lambda X: pd.DataFrame(X).rename(columns=str),
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "integers": lambda X: (10 * X).astype(np.int32),
    "badly scaled": _timestamped,
    "sparse": lambda X: sparse.csr_array(X * (X % 1 < 0.03)),
}


def _fits(
    name: str, X: Any, y: Array, *arguments: Any, weights: Any = None, **options: Any
) -> tuple[Job, Job]:
    ours, theirs = (
        getattr(rk, name),
        getattr(kernel_ridge if "Kernel" in name else linear_model, name),
    )
    return lambda: ours(*arguments, **options).fit(X, y, weights), lambda: theirs(
        *arguments, **options
    ).fit(X, y, weights)


def _cases(X: Array, y: Array, full: bool) -> Iterator[tuple[str, Callable[[], tuple[Job, Job]]]]:
    """Yield each case's name, and a function that prepares our job and scikit-learn's."""
    weights, labels = (
        np.linspace(0.5, 2, len(y)),
        np.argsort(np.argsort(y)) * min(40, len(y) // 15) // len(y),
    )
    ridge, tuned = (
        partial(_fits, "Ridge"),
        lambda X, y, **options: _fits("RidgeCV", X, y, GRID, **options),
    )
    for name, fits in (("Ridge", ridge), ("RidgeCV", tuned)):
        yield name, partial(fits, X, y)
        yield f"{name} weights", partial(fits, X, y, weights=weights)
        for storage in STORAGE if full else ["badly scaled", "float32"]:
            yield (
                f"{name} {storage}",
                lambda fits=fits, storage=storage: fits(STORAGE[storage](X), y),
            )
    yield "RidgeCV defaults", partial(_fits, "RidgeCV", X, y)
    yield "RidgeCV time-ordered", partial(tuned, X, y, cv=TimeSeriesSplit(4))
    yield "RidgeCV scorer", partial(tuned, X, y, scoring="neg_mean_absolute_error")
    yield "Ridge positive", partial(ridge, X, y, positive=True)
    yield "RidgeClassifier many classes", partial(_fits, "RidgeClassifier", X, labels)
    scaled = make_pipeline(StandardScaler(), linear_model.Ridge())
    yield (
        "Ridge standardize",
        lambda: (lambda: rk.Ridge(standardize=True).fit(X, y), lambda: scaled.fit(X, y)),
    )
    if full:
        yield from _other_cases(X, y, labels)


def _other_cases(
    X: Array, y: Array, labels: Array
) -> Iterator[tuple[str, Callable[[], tuple[Job, Job]]]]:
    def predicts(rows: Array) -> tuple[Job, Job]:
        ours, theirs = (job() for job in _fits("Ridge", X, y))
        return partial(ours.predict, rows), partial(theirs.predict, rows)

    def on_one_thread(job: Job) -> Any:
        with threadpool_limits(1):
            return job()

    def searches() -> tuple[Job, Job]:
        ours, theirs = (
            GridSearchCV(m.Ridge(), {"alpha": GRID[:3]}, cv=3, n_jobs=2) for m in (rk, linear_model)
        )
        # The first search starts the workers, and each imports its library.
        return partial(ours.fit(X, y).fit, X, y), partial(theirs.fit(X, y).fit, X, y)

    def table() -> tuple[Job, Job]:
        frame, model = (
            STORAGE["frame"](X).assign(y=y),
            make_pipeline(StandardScaler(), linear_model.RidgeCV(GRID)),
        )
        return partial(rk.fit, frame, "y"), lambda: model.fit(frame.drop(columns="y"), frame.y)

    few = slice(0, 400 + len(X) // 100)
    yield "predict one row", partial(predicts, X[:1])
    yield "predict", lambda: predicts(np.tile(X, (4, 1)))
    yield (
        "RidgeCV 5-fold scorer",
        partial(_fits, "RidgeCV", X, y, GRID[:4], cv=5, scoring="neg_mean_absolute_error"),
    )
    yield "RidgeClassifierCV", partial(_fits, "RidgeClassifierCV", X, labels % 5, GRID)
    yield "KernelRidge", partial(_fits, "KernelRidge", X[few], y[few], kernel="rbf")
    yield "GridSearchCV n_jobs=2", searches
    yield "rk.fit frame", table
    yield (
        "ridge_regression",
        lambda: tuple(partial(m.ridge_regression, X, y, 1.0) for m in (rk, linear_model)),
    )
    yield (
        "ridge_path",
        lambda: (
            lambda: rk.ridge_path(X, y).coef(GRID),
            lambda: [linear_model.Ridge(a).fit(X, y) for a in GRID],
        ),
    )
    if len(X) > 10_000:
        yield (
            "Ridge one thread",
            lambda: tuple(partial(on_one_thread, job) for job in _fits("Ridge", X, y)),
        )


def main(words: list[str]) -> None:
    results = []
    for size, (n, p) in (SIZES | SHAPES).items():
        for case, prepare in _cases(*data(n, p), full=size in SIZES):
            name = f"{case}, {size} {n} × {p}"
            if not words or any(word in name for word in words):
                ours, theirs = prepare()
                race = Race(ours, {"peer": theirs}, 2, 0, gap=lambda *_: 0.0)
                seconds = harness.run(race, rounds=3, budget=0.6, rest=0.12).seconds
                results.append((seconds["peer"] / seconds["ridgekit"], name, seconds["ridgekit"]))
    print("| Case | ridgekit | Ratio to scikit-learn |\n|---|---|---|")
    for ratio, name, seconds in sorted(results):
        print(f"| {name} | {harness.duration(seconds)} | {ratio:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
