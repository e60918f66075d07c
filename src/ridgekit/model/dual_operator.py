"""X̃X̃' of wide sparse data as an operator, whose vectors are only as long as the rows."""

from functools import partial, reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from ridgekit.backend.arrays import Array, column_dots
from ridgekit.backend.sparse import row_range
from ridgekit.backend.threads import blocks, map_spans
from ridgekit.model.operator import Design
from ridgekit.numerics.conjugate_gradients import Iterated, Limits, conjugate_gradients
from ridgekit.numerics.low_rank import LowRank

# Smaller blocks of columns keep their products in cache, and take more calls.
_BLOCK_ENTRIES = 2**18
# More columns in the preconditioner make the steps fewer, and dearer.
_MOST_HEAVY = 256
# In units of a row's squares: the column past which the dual takes more steps than its short
# vectors save, and the alpha under which it cannot bound its error.
_MOST_SPREAD, _LEAST_ALPHA = 3e4, 1e-6


class DualDesign:
    """Holds the scaled columns of a sparse `Design` in blocks of about equal work."""

    def __init__(self, design: Design) -> None:
        self.design, columns = design, design.X.T.tocsr()
        columns.data = columns.data * design.root[columns.indices, 0]
        # Unpenalised and constant columns are projected out, and would leave only their rounding.
        columns.data *= np.repeat((design.squares > 0) / design.scale, np.diff(columns.indptr))
        self.squares = np.bincount(columns.indices, columns.data**2, design.n)
        count = 2 * (columns.nnz // (2 * _BLOCK_ENTRIES) + 1)
        ends = np.searchsorted(columns.indptr, np.linspace(0, columns.nnz, count + 1)).tolist()
        self.blocks = [row_range(columns, *pair) for pair in pairwise(ends)]
        has_intercept = design.free > (len(design.reduction.z) if design.reduction else 0)
        self.ones = design.root / design.centre.weight**0.5 * has_intercept
        # Dense, they take about as much memory as X.
        count = min(_MOST_HEAVY, 2 * columns.nnz // design.n, design.n // 4)
        self.heavy = columns[np.argsort(-design.squares)[: max(count, 1)]]

    @classmethod
    def of(cls, design: Design, alpha: float | None = None) -> DualDesign | None:
        """Return None where the primal is quicker. Only there can Jacobi undo unequal columns."""
        if isinstance(design.X, np.ndarray) or len(design.scale) < 2 * design.n:
            return None
        # A few columns in large units must not count in the size of a row.
        row = np.sort(design.squares)[: -(design.n // 4 + 1)].sum() / design.n
        alpha = row if alpha is None else alpha
        suits = alpha > _LEAST_ALPHA * row and design.squares.max() < _MOST_SPREAD * (alpha + row)
        return cls(design) if suits else None

    def dual(self, y: Array, alphas: Array, limits: Limits, rough: bool = False) -> Iterated:
        """The heaviest columns, such as common words, join the diagonal in the preconditioner."""
        least = alphas.min()
        squares = np.maximum(self.squares, 1e-3 * least)
        # For one target, reading a dense column costs as much as for several.
        heavy = self.heavy[: -(-self.heavy.shape[0] * min(len(alphas), 4) // 4)]
        rest = np.maximum(squares - np.bincount(heavy.indices, heavy.data**2, len(y)), 0)
        F = heavy.T.toarray()
        for part in blocks(range(F.shape[1]), 16):
            F[:, part] = self._centred(F[:, part])
        near = LowRank.of(F, rest[:, None] + least)
        ratios = (alphas + rest.mean()) / (least + rest.mean())
        precondition = partial(near.solve, c=ratios) if near else None
        return conjugate_gradients(self.normal, squares, y, alphas, limits, rough, precondition)

    def coefficients(self, dual: Array) -> Array:
        return self.design.transpose_times(self._centred(dual))

    def _centred(self, vectors: Array) -> Array:
        return self.design.project(
            vectors - self.ones * np.einsum("i,ij", self.ones[:, 0], vectors)
        )

    def normal(self, vectors: Array) -> Array:
        centred, parts = self._centred(vectors), self.blocks

        def work(span: range) -> Array:
            return reduce(iadd, (parts[i].T @ (parts[i] @ centred) for i in span))

        return self._centred(
            reduce(iadd, map_spans(work, len(parts), parts[0].nnz * vectors.shape[1]))
        )

    def solve(self, y: Array, alphas: Array, limits: Limits) -> Iterated:
        """Return the scaled coefficients. Their error is at most the residual over 2√alpha."""
        dual, left, counts = np.zeros_like(y), y, np.zeros(len(alphas), np.int32)
        tol = limits.tol
        for _ in range(2):
            step = self.dual(left, alphas, limits._replace(tol=tol))
            dual, counts = dual + step.solution, counts + step.iterations
            scaled = self.coefficients(dual)
            left = y - self.design.times(scaled) - alphas * dual
            sizes = np.maximum(4 * alphas * column_dots(scaled, scaled), 1e-300)
            errors = np.sqrt(column_dots(left, left) / sizes)
            if errors.max() <= limits.tol or step.error.max() > tol:
                break
            tol = limits.tol / errors.max() / 4
        return Iterated(scaled, counts, errors)
