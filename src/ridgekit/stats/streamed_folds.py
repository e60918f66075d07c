"""Folds of rows that are not in memory. Squared errors on compressed rows are exact."""

from dataclasses import replace
from functools import partial

import numpy as np

from ridgekit.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.linalg.compress import Compressed
from ridgekit.linalg.partitions import merge_present
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.rows import Rows
from ridgekit.stats.folds import Split

Cells = list[Compressed | None]
MOST_CELLS = 200


def compress_cells(rows: Rows, cells: Array, count: int) -> Cells:
    """Compress the rows of each cell, such as a fold, apart."""
    members = (np.flatnonzero(cells == cell) for cell in range(count))
    return [Compressed.of(rows.take(some)) if some.size else None for some in members]


def merge_cells(a: Cells, b: Cells) -> Cells:
    return list(map(partial(merge_present, Compressed.merge), a, b))


def stack_cells(problem: Problem, cells: Cells) -> tuple[Rows, Array]:
    """Return the compressed rows as one problem, and the cell of each."""
    present = {number: cell for number, cell in enumerate(cells) if cell is not None}
    first, shifted = next(iter(present.values())), int(problem.fit_intercept)
    parts = [
        cell.about(first.x_origin * shifted, first.y_origin * shifted).rows()
        for cell in present.values()
    ]
    return replace(Rows.stack(parts), **problem.options()), np.repeat(
        list(present), [part.n for part in parts]
    )


def compressed_splits(
    problem: Problem, splits: list[Split], used: Array
) -> tuple[Rows, list[Split]]:
    """Stand in for splits of the `used` rows, by cells of rows that are in or out together."""
    cells = np.zeros(problem.n, dtype=np.intp)
    for subset in (subset for split in splits for subset in split):
        finer = 2 * cells
        finer[subset] += 1
        cells = (np.cumsum(np.bincount(finer) > 0) - 1)[finer]
        if cells.max() >= MOST_CELLS or np.bincount(subset).max() > 1:
            raise Undefined(
                f"On a cluster, cv must cut the rows into at most {MOST_CELLS} sets, with no row "
                "repeated, as k-fold and time-ordered splits do."
            )
    count, by_row = int(cells.max()) + 1, np.zeros(len(used), dtype=np.uint8)
    by_row[used] = cells
    done = problem.fold(
        lambda part: compress_cells(part, by_row[part.names(np.arange(part.n))], count), merge_cells
    )
    rows, labels = stack_cells(problem, done)
    pairs = [
        [np.flatnonzero(np.isin(labels, np.unique(cells[subset]))) for subset in split]
        for split in splits
    ]
    return rows, [(train, test) for train, test in pairs if test.size]
