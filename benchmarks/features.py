"""Time what scikit-learn does not offer, on the sweep's shapes.

Run `python -m benchmarks.features`. It takes the sweep's words and `--seed`.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ridgekit as rk
from benchmarks import harness, sweep
from benchmarks.calls import GRID, STORAGE, Data
from benchmarks.harness import Job, Race

SHAPES = ("tiny", "medium", "large", "wide")


def _in_batches(data: Data) -> Any:
    model = rk.RidgeCV(criterion="reml")
    for X, y in zip(np.array_split(data.X, 20), np.array_split(data.y, 20), strict=True):
        model.partial_fit(X, y)
    return model.coef_


def _jobs(data: Data, folder: Path) -> dict[str, Job]:
    X, y, (n, p) = data.X, data.y, data.X.shape
    groups, bands = np.arange(n) // 10, np.arange(p) % 3
    frame = STORAGE["frame"](X).assign(y=y, level=[f"site {g % 12}" for g in groups])
    path, fit, grouped = rk.ridge_path(X, y), rk.fit(X, y), rk.fit(X, y, groups=groups)

    # A level for every 20 rows, up to 2,000 of them.
    firms = np.arange(n) % min(n // 20, 2000)
    panel = frame.iloc[:, :5].assign(y=y, firm=[f"firm {g}" for g in firms])

    def errors(kind: str, source: rk.Fit = fit) -> Job:
        # A copy has not computed them yet.
        return lambda: replace(source).to_frame(kind)

    def estimator(make: Callable[..., Any], *arguments: Any, **options: Any) -> Job:
        return lambda: make(*arguments, **options).fit(X, y)

    return {
        "`RidgeCV()`": estimator(rk.RidgeCV),
        "by REML": estimator(rk.RidgeCV, criterion="reml"),
        "by 5 folds": estimator(rk.RidgeCV, cv=5),
        "with an unpenalised column": estimator(rk.RidgeCV, penalty=np.arange(p) > 0),
        "by `partial_fit`, 20 batches": partial(_in_batches, data),
        "with `store_covariance`, and `return_std`": lambda: (
            rk.RidgeCV(store_covariance=True).fit(X, y).predict(data.new_X, return_std=True)
        ),
        "`BandedRidgeCV`, 3 bands": estimator(rk.BandedRidgeCV, bands),
        "`path.select()`": path.select,
        "`path.loo_residuals`, 10 α": partial(path.loo_residuals, GRID),
        "`path.bias_variance`, 10 α": partial(path.bias_variance, GRID),
        "`rk.fit` of a frame with a category": partial(rk.fit, frame, "y"),
        "`rk.fit` of an array, and `summary()`": lambda: str(rk.fit(X, y).summary()),
        "`rk.fit` with groups": partial(rk.fit, X, y, groups=groups),
        "debiased errors": errors("debiased"),
        "HC3 errors": errors("hc3"),
        "robust errors": errors("robust"),
        "serial errors": errors("hac"),
        "errors clustered in tens": errors("cluster", grouped),
        "`rk.fit` and errors, clustered by up to 2,000 levels": lambda: rk.fit(
            panel, "y", groups=firms
        ).to_frame(),
        "`diagnostics()`": fit.diagnostics,
        "intervals for 2,000 rows": partial(fit.predict_interval, data.new_X),
        "jackknife+ for 200 rows": partial(
            fit.predict_interval, data.new_X[:200], 0.9, "jackknife+"
        ),
        "`save` and `rk.load`": lambda: (fit.save(folder / "model"), rk.load(folder / "model")),
        "`report`": partial(fit.report, folder / "report.html"),
    }


def main() -> None:
    given, table = sweep.arguments(__doc__), dict[str, list[str]]()
    shapes = [sweep.shapes(given.seed)[name] for name in SHAPES]
    with tempfile.TemporaryDirectory() as folder:
        for shape in shapes:
            for name, job in _jobs(Data(*shape), Path(folder)).items():
                if any(word in name for word in given.words):
                    result = harness.run(Race(job, {}, 0, 0), rounds=3, budget=1.5, rest=0.12)
                    table.setdefault(name, []).append(harness.duration(result.seconds["ridgekit"]))
    print("| Call |", " | ".join(f"{n:,} × {p:,}" for n, p in shapes), "|")
    print("|---" * (1 + len(shapes)) + "|")
    for name, times in table.items():
        print(f"| {name} |", " | ".join(times), "|")


if __name__ == "__main__":
    main()
