"""Sparse designs, and whole processes that start from a file."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import linear_model

import ridgekit as rk
from benchmarks.data import skewed_counts, write_csv
from benchmarks.harness import Race

_PEER_SCRIPT = """
import json, sys, numpy, pandas
from sklearn.linear_model import RidgeCV
frame = pandas.read_csv(sys.argv[1])
model = RidgeCV(numpy.logspace(-1, 6, 50)).fit(frame.drop(columns="y"), frame.y)
print(json.dumps({"coef": dict(enumerate(model.coef_.tolist()))}))
"""
_POLARS_SCRIPT = """
import json, sys, polars
from sklearn.linear_model import Ridge
frame = polars.read_csv(sys.argv[1])
model = Ridge().fit(frame.drop("y").to_numpy(), frame["y"].to_numpy())
print(json.dumps({"coef": dict(enumerate(model.coef_.tolist()))}))
"""


def sparse_one_alpha() -> Race:
    X, y = skewed_counts(500_000, 50_000, 20)
    # This tolerance is what brings scikit-learn's error to about 1e-7.
    peer = linear_model.Ridge(1.0, tol=1e-10)
    return Race(
        lambda: rk.Ridge(1.0).fit(X, y).coef_,
        {"scikit-learn": lambda: peer.fit(X, y).coef_},
        40,
        12 * X.nnz,
    )


def sparse_leave_one_out() -> Race:
    X, y = skewed_counts(100_000, 1000, 10)
    alphas = np.logspace(-2, 4, 20)
    return Race(
        lambda: rk.RidgeCV(alphas).fit(X, y).coef_,
        {"scikit-learn": lambda: linear_model.RidgeCV(alphas).fit(X, y).coef_},
        20,
        12 * X.nnz,
    )


def whole_process(rows: int, peer: str, script: str, target: float) -> Race:
    folder = tempfile.TemporaryDirectory()
    write_csv(Path(folder.name, "data.csv"), rows, 50)

    def coef(*command: str) -> list[float]:
        output = subprocess.run(
            [sys.executable, *command], cwd=folder.name, capture_output=True, check=True
        )
        return list(json.loads(output.stdout)["coef"].values())

    return Race(
        lambda: coef("-m", "ridgekit", "fit", "data.csv", "--target", "y", "--json"),
        {peer: lambda: coef("-c", script, "data.csv")},
        target,
        0,
        # The two choose slightly different penalties, on different scales.
        tolerance=1e-3,
    )


RACES = {
    "sparse one-alpha 500000x50000": sparse_one_alpha,
    "sparse leave-one-out 100000x1000": sparse_leave_one_out,
    "whole-process 1000000x50": partial(whole_process, 10**6, "pandas, RidgeCV", _PEER_SCRIPT, 2.5),
    "long file 3400000x50": partial(whole_process, 3_400_000, "polars, Ridge", _POLARS_SCRIPT, 1.5),
}
