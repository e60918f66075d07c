"""Generated inputs for the races."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import sparse

from ridgekit.backend.arrays import Array


def regression(n: int, p: int, k: int | None = None, seed: int = 0) -> tuple[Array, Array]:
    """Return columns of unequal means and spreads, and targets that are half noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    X *= rng.uniform(0.5, 2, p)
    X += rng.uniform(-0.5, 0.5, p)
    shape = () if k is None else (k,)
    y = X @ (rng.standard_normal((p, *shape)) / p**0.5) + 3
    return X, y + rng.standard_normal(y.shape)


def skewed_counts(n: int, p: int, per_row: int) -> tuple[Array, Array]:
    """Return word counts whose columns' frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, p + 1)
    columns = rng.choice(p, n * per_row, p=shares / shares.sum()).astype(np.int32)
    X = sparse.csr_array(
        (np.ones(len(columns)), columns, np.arange(n + 1, dtype=np.int32) * per_row), (n, p)
    )
    X.sum_duplicates()
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n)


def write_csv(file: Path, n: int, p: int) -> None:
    """Write columns x0, x1, ... and y, to six decimals, without holding them all."""
    rng, names = np.random.default_rng(0), [*(f"x{j}" for j in range(p)), "y"]
    coef = rng.standard_normal(p) / p**0.5
    with csv.CSVWriter(file, pa.schema(dict.fromkeys(names, pa.float64()))) as writer:
        for start in range(0, n, 100_000):
            X = rng.standard_normal((p, min(n - start, 100_000)))
            columns = np.vstack([X, coef @ X + rng.standard_normal(X.shape[1])]).round(6)
            writer.write(pa.table(list(columns), names=names))


def documents(n: int, p: int, classes: int, seed: int = 0) -> tuple[Array, Array]:
    """Return word counts and labels. A fifth of the words follow the class's own Zipf's law."""
    rng = np.random.default_rng(seed)
    labels, lengths = rng.integers(0, classes, n), rng.lognormal(5, 0.7, n).astype(int) + 5
    rows, shares = np.repeat(np.arange(n), lengths), 1 / np.arange(3, p + 3)
    words = rng.choice(p, len(rows), p=shares / shares.sum())
    topics = np.array([rng.permutation(p) for _ in range(classes)])
    words = np.where(rng.random(len(rows)) < 0.2, topics[labels[rows], words], words)
    places = rows.astype(np.int32), words.astype(np.int32)
    return sparse.csr_array((np.ones(len(rows)), places), (n, p)), labels
