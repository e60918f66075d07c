"""Training sets that share the work of reading the rows."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg.cross_products import CrossProducts, cross_products
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum

_MOST_SUBSETS = 24


def with_shared_products(rows: Rows, subsets: Sequence[Array]) -> Iterator[Rows]:
    """Yield `rows.take(subset)` for each subset, with its cross-products already merged.

    Consecutive subsets cut the rows into cells, such as the k folds. Each cell is read once.
    """
    start = 0
    while start < len(subsets):
        cells, count = _cells(rows, subsets[start : start + _MOST_SUBSETS])
        if count < 2:
            yield rows.take(subsets[start])
        else:
            labels = range(int(cells.max()) + 1)
            parts = [cross_products(rows.take(np.flatnonzero(cells == label))) for label in labels]
            if rows.cache.get("cross_products") is None and not rows.is_wide:
                rows.cache["cross_products"] = reduce(CrossProducts.merge, parts)
            for subset in subsets[start : start + count]:
                taken = rows.take(subset)
                members = (parts[label] for label in np.flatnonzero(np.bincount(cells[subset])))
                taken.cache["cross_products"] = reduce(CrossProducts.merge, members)
                yield taken
        start += max(count, 1)


def _cells(rows: Rows, subsets: Sequence[Array]) -> tuple[Array, int]:
    """Label the rows by which of the first `count` subsets hold them, while cells stay few."""
    cells = np.zeros(rows.n, dtype=np.intp)
    for count, subset in enumerate(subsets):
        member = np.bincount(subset, minlength=rows.n)
        if member.max() > 1 or len(subset) <= rows.p + 1:
            return cells, count
        finer = 2 * cells + member
        labels = np.cumsum(np.bincount(finer) > 0) - 1
        if labels[-1] > count + 2:
            return cells, count
        cells = labels[finer]
    return cells, len(subsets)


def rotated(rows: Rows, spectrum: Spectrum) -> Rows:
    """Replace wide rows by their coordinates along V: fewer columns, and the same predictions."""
    assert spectrum.left is not None
    X = spectrum.left.U * spectrum.d / rows.root_weights()[:, None]
    return Rows(X, rows.y(), rows.weights, fit_intercept=rows.fit_intercept)
