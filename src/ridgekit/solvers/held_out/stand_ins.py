"""Splits of any data. Rows that are not in memory are compressed, which keeps squared errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.base import Data
from ridgekit.data.partitions import merge_present
from ridgekit.data.rows import Rows
from ridgekit.data.splits import Split, splits_of
from ridgekit.exceptions import Undefined
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.compress import Compressed

Cells = list[Compressed | None]
# Each cell is held as p + 2 rows, so more cells allow finer splits and take more memory.
_MOST_CELLS = 200


class Splits(NamedTuple):
    """Pairs of training and test positions: in the data, or in the rows that `stand_in` for it."""

    pairs: list[Split]
    stand_in: Rows | None = None

    @classmethod
    def of_labels(cls, data: Data, fold_of: Callable[[Rows], Array], count: int) -> Splits:
        """`fold_of` gives each row of a part its fold, from 0 to `count`."""
        if isinstance(data, Rows):
            return cls(splits_of(fold_of(data)))
        rows, folds = _compressed(data, fold_of, count)
        return cls(splits_of(folds), rows)

    @classmethod
    def of_pairs(cls, data: Data, pairs: list[Split], used: Array) -> Splits:
        """The pairs count the rows marked as `used`. Those that go together make one cell."""
        if data.in_memory:
            return cls(pairs)
        if (cells := _cells(data.n, pairs)) is None:
            raise Undefined(
                f"On a cluster, cv must cut the rows into at most {_MOST_CELLS} sets, with no "
                "row repeated, as k-fold and time-ordered splits do."
            )
        by_row = np.zeros(len(used), dtype=np.uint8)
        by_row[used] = cells
        return cls._of_cells(data, pairs, cells, lambda part: by_row[part.names(np.arange(part.n))])

    @classmethod
    def _of_cells(
        cls, data: Data, pairs: list[Split], cells: Array, cell_of: Callable[[Rows], Array]
    ) -> Splits:
        rows, labels = _compressed(data, cell_of, int(cells.max()) + 1)
        found = ([np.flatnonzero(np.isin(labels, cells[some])) for some in pair] for pair in pairs)
        return cls([(train, test) for train, test in found if test.size], rows)

    def for_moments(self, data: Data) -> Splits:
        """Compress rows that are dear to compute, so that no fold reads them again."""
        if not data.is_computed or len(self.pairs) > min(_MOST_CELLS, data.n // (4 * data.p)):
            return self
        cells = _cells(data.n, self.pairs)
        return self if cells is None else self._of_cells(data, self.pairs, cells, lambda _: cells)

    @classmethod
    def of_single_rows(cls, data: Data) -> Splits | None:
        """Return those of leave-one-out, if the rows are at hand. None stands for the others."""
        if not data.in_memory or data.n < 2:
            return None
        return cls([(None, test) for test in np.arange(data.n)[:, None]])

    def solver(self, whole: AutoSolver) -> AutoSolver:
        """Return the solver of the rows that the pairs refer to."""
        return whole.on(self.stand_in or whole.data)


def _cells(n: int, pairs: list[Split]) -> Array | None:
    """Label alike the rows that always go together. Return None if that takes too many labels."""
    cells = np.zeros(n, dtype=np.intp)
    for subset in (subset for split in pairs for subset in split):
        finer = 2 * cells
        finer[subset] += 1
        cells = (np.cumsum(np.bincount(finer) > 0) - 1)[finer]
        if cells.max() >= _MOST_CELLS or np.bincount(subset).max() > 1:
            return None
    return cells


def _compressed(data: Data, cell_of: Callable[[Rows], Array], count: int) -> tuple[Rows, Array]:
    """Compress the rows of each cell apart. Return them as one set, with the cell of each."""

    def compress(rows: Rows) -> Cells:
        cells = cell_of(rows)
        members = (np.flatnonzero(cells == cell) for cell in range(count))
        return [Compressed.of(rows.take(some)) if some.size else None for some in members]

    def merge(a: Cells, b: Cells) -> Cells:
        return list(map(partial(merge_present, Compressed.merge), a, b, strict=True))

    present = {i: cell for i, cell in enumerate(data.map_reduce(compress, merge)) if cell}
    first = next(iter(present.values()))
    origin = first.x_origin * data.fit_intercept, first.y_origin * data.fit_intercept
    parts = [cell.about(*origin).rows() for cell in present.values()]
    labels = np.repeat(list(present), [part.n for part in parts])
    return replace(Rows.stack(parts), fit_intercept=data.fit_intercept), labels
