"""Whole `rk.fit` calls from a frame, against the fitting call alone in R.

There are no races unless `Rscript` is on the path, with mgcv and lme4. The last also needs lme4's
InstEval data, which it has R write out.
"""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ridgekit as rk
from benchmarks.harness import Race, Timed, relative_gap

# The first call, on a few rows, loads what the timed one needs. Left to itself, bam would place
# its knots among the rounded values, and fit another model.
_SCRIPT = """
suppressMessages(library({library})); d <- read.csv(commandArgs(TRUE)[1])
knots <- lapply(d, function(x) quantile(unique(x), 0:9 / 9))
fit <- function(d) {call}
invisible(suppressMessages(fit(d[1:3000, ])))
seconds <- system.time(m <- fit(d))[3]
cat(seconds, fitted(m)[1:1000])
"""


def _r(script: str, *arguments: object) -> str:
    command = ["Rscript", "-e", script.strip().replace("\n", ";"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _race(table: pd.DataFrame, formula: str, library: str, call: str, target: float) -> Race:
    def theirs() -> Timed:
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(file := Path(folder, "table.csv"), index=False)
            seconds, *fitted = _r(_SCRIPT.format(library=library, call=call), file).split()
        return Timed(float(seconds), np.array(fitted, float))

    def gap(fit: rk.Fit, fitted: np.ndarray) -> float:
        return relative_gap(fit.predict(table[:1000]), fitted)

    # bam rounds each column to a grid, and stops its search early.
    tolerance, size = 5e-3 if library == "mgcv" else 1e-4, int(table.memory_usage().sum())
    ours = partial(rk.fit, table, formula=formula)
    return Race(ours, {library: theirs}, target, size, tolerance=tolerance, gap=gap)


def curves(n: int, target: float) -> Race:
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.uniform(-2, 2, (n, 5)), rng.standard_normal((n, 5))])
    table = pd.DataFrame(X).add_prefix("x")
    table["y"] = 3 + np.sin(X * np.linspace(0, 2.5, 10)).sum(axis=1) + rng.standard_normal(n)
    ours, theirs = (" + ".join(f"s(x{j}{more})" for j in range(10)) for more in ("", ", bs='cr'"))
    return _race(
        table,
        f"y ~ {ours}",
        "mgcv",
        f"bam(y ~ {theirs}, data=d, discrete=TRUE, knots=knots[1:10])",
        target,
    )


def insteval() -> Race:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.csv")
        _r("write.csv(lme4::InstEval, commandArgs(TRUE)[1], row.names=FALSE)", file)
        table = pd.read_csv(file)[["s", "d", "dept", "y"]]
    call = "lmer(y ~ (1 | s) + (1 | d) + (1 | dept), d)"
    return _race(table, "y ~ C(s) + C(d) + C(dept)", "lme4", call, 4)


def _has_r() -> bool:
    check = "cat(requireNamespace('mgcv') && requireNamespace('lme4'))"
    return bool(shutil.which("Rscript")) and _r(check) == "TRUE"


RACES = (
    {
        "terms: ten curves, 200,000 rows": partial(curves, 200_000, 5),
        "terms: ten curves, 5,000 rows": partial(curves, 5000, 3),
        "terms: InstEval": insteval,
    }
    if _has_r()
    else {}
)
