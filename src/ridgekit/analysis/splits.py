"""The folds that `rk.fit(cv=...)` asks for."""

import heapq
import numbers
import operator
from collections import Counter
from typing import Any

import numpy as np

from ridgekit.analysis.inputs import Inputs, rows_of
from ridgekit.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.linalg.rows import Rows
from ridgekit.stats.folds import Split, as_splits
from ridgekit.stats.streamed_folds import Cells, compress_cells, merge_cells, stack_cells
from ridgekit.tables.encoding import groups_of
from ridgekit.tables.table import Batch


def folds_of(inputs: Inputs, cv: Any) -> tuple[Rows, list[Split]]:
    """Return rows in memory that stand for the problem, and their splits."""
    rows, n = inputs.problem, inputs.problem.n
    if isinstance(cv, numbers.Integral) and not 2 <= int(cv) <= n:
        raise ValueError(f"cv must be between 2 and the number of rows, {n}, not {cv}.")
    if inputs.used is None:
        if not isinstance(cv, numbers.Integral):
            raise Undefined("For streamed data cv must be a number of folds, or pass stream=False.")
        return _compressed_folds(inputs, int(cv))
    assert isinstance(rows, Rows)
    if isinstance(cv, numbers.Integral):
        if inputs.groups is None:
            return rows, _splits(_contiguous(np.arange(n), n, int(cv)))
        return rows, _splits(_balanced(np.bincount(inputs.groups), int(cv))[inputs.groups])
    if hasattr(cv, "split") and not isinstance(cv, str):
        y = rows.y()[:, 0] if rows.k == 1 else rows.y()
        return rows, as_splits(
            cv.split(rows.X if rows.index is None else rows.X[rows.index], y, inputs.groups),
            np.ones(n, dtype=bool),
        )
    if isinstance(cv, str) or not hasattr(cv, "__iter__"):
        raise ValueError(
            f"cv must be a number of folds, a splitter or a list of splits, not {cv!r}."
        )
    return rows, as_splits(cv, inputs.used)


def _contiguous(positions: Array, n: int, count: int) -> Array:
    """Cut the rows into consecutive blocks, the first ones a row longer."""
    ends = np.cumsum(n // count + (np.arange(count) < n % count))
    return np.searchsorted(ends, positions, side="right")


def _balanced(sizes: Array, count: int) -> Array:
    """Give each group, largest first, to the fold with the fewest rows."""
    if len(sizes) < count:
        raise ValueError(f"cv={count} needs at least {count} groups, but there are {len(sizes)}.")
    folds, loads = np.zeros(len(sizes), dtype=np.intp), [(0, fold) for fold in range(count)]
    for group in np.argsort(-sizes, kind="stable").tolist():
        load, folds[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    return folds


def _splits(folds: Array) -> list[Split]:
    return [
        (np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in range(folds.max() + 1)
    ]


def _compressed_folds(inputs: Inputs, count: int) -> tuple[Rows, list[Split]]:
    """Compress each fold in one pass. Squared errors on compressed rows are exact."""
    table, plan, n = inputs.table, inputs.plan, inputs.problem.n
    assert table is not None and plan is not None
    fold_of: dict[str, int] = {}
    if name := plan.roles.groups:
        sizes = table.fold(lambda batch: Counter(groups_of(batch, name)), operator.add)
        fold_of = dict(zip(sizes, _balanced(np.array(list(sizes.values())), count), strict=True))

    def compress(batch: Batch) -> Cells:
        if name:
            folds = np.array([fold_of[group] for group in groups_of(batch, name)])
        else:
            folds = _contiguous(batch.start + np.arange(len(batch)), n, count)
        return compress_cells(rows_of(plan, batch), folds, count)

    rows, folds = stack_cells(inputs.problem, table.fold(compress, merge_cells))
    return rows, _splits(folds)
