"""The scaled, centred design as an operator, for problems too large to factorise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.memory import require_memory
from ridgekit.backend.sparse import row_range
from ridgekit.backend.threads import map_spans
from ridgekit.data.centre import Centre, CentredProduct, origins, with_pilot
from ridgekit.data.rows import Rows
from ridgekit.model.penalty import Penalty
from ridgekit.model.spectrum import Reduction
from ridgekit.numerics.conjugate_gradients import Iterated, Limits, conjugate_gradients
from ridgekit.numerics.projection import Projection
from ridgekit.numerics.tolerances import LARGEST, RANK_TOLERANCE


class Design:
    """Products with X̃ and its transpose. The unpenalised columns are projected out of it.

    Attributes:
        squares: (p,), the diagonal of X̃'X̃ before that projection.
        y: (n, k), the targets: centred, weighted and projected.
        free, reduction: As in `Spectrum`.
    """

    @np.errstate(all="ignore")
    def __init__(self, rows: Rows, penalty: Penalty) -> None:
        rows, pilot = with_pilot(rows)
        x_origin, y_origin = origins(rows, pilot)
        self.X = rows.about(x_origin)
        self.n, self._weighted = rows.n, rows.weights is not None
        self._width = (self.X.nnz if rows.is_sparse else self.X.size) // rows.n + 1
        self._parts: dict[range, Any] = {}
        weights, self.root = rows.row_weights(), rows.root_weights()[:, None]
        Y, weight = np.subtract(rows.y(), y_origin, dtype=np.float64), float(weights.sum())
        moments: Array = sum(map_spans(partial(self._moments, weights), rows.n, self._width))
        sums, squares = moments
        share = rows.fit_intercept / weight
        self.centre = Centre(x_origin, sums * share, y_origin, weights @ Y * share, weight)
        self.y = (Y - self.centre.y_offset) * self.root
        if not squares.sum() + (self.y**2).sum() < LARGEST**2:
            rows.refuse_values()
        squares = np.maximum(squares - sums * self.centre.x_offset, 0)
        _, self.scale = penalty.column_scales(rows, squares, weight)
        self.unscaled_squares, self.squares = squares, squares / self.scale**2
        self.free = int(rows.fit_intercept)
        self._projection: Projection | None = None
        self.reduction: Reduction | None = None
        if (null := penalty.null).size:
            what = f"Leaving {null.shape[1]:,} columns unpenalised"
            require_memory(4 * rows.n * null.shape[1], what, "Penalise them.")
            F = self.times(null)
            fits, coef, _ = projection = Projection.of(F, np.linalg.norm(F, axis=0), RANK_TOLERANCE)
            overlap = self.transpose_times(fits).T
            self.reduction = Reduction(null @ coef, fits.T @ self.y, overlap, rows.p, None, None)
            self._projection, self.y = projection, projection.remove(self.y)
            self.free += fits.shape[1]
            self.squares[penalty.free_columns] = 0

    def _part(self, span: range) -> Any:
        if span not in self._parts:
            self._parts[span] = row_range(self.X, span.start, span.stop)
        return self._parts[span]

    def _moments(self, weights: Array, span: range) -> Array:
        X, w = self._part(span), np.ascontiguousarray(weights[span.start : span.stop])
        if isinstance(X, np.ndarray):
            return np.array([w @ X, w @ (X * X)])
        return np.array([w @ X, w @ type(X)((X.data**2, X.indices, X.indptr), X.shape)])

    def project(self, vectors: Array) -> Array:
        """Remove from (n, j) what the unpenalised columns can fit."""
        return self._projection.remove(vectors) if self._projection else vectors

    def _rows_times(self, span: range, product: CentredProduct) -> Array:
        fitted = product(self._part(span), 1.0)
        return fitted * self.root[span.start : span.stop] if self._weighted else fitted

    def _transposed(self, vectors: Callable[[range], Array]) -> Array:
        def work(span: range) -> Array:
            some = vectors(span)
            some = some * self.root[span.start : span.stop] if self._weighted else some
            return self.centre.transpose_times(self._part(span), 1.0, some)

        return sum(map_spans(work, self.n, self._width)) / self.scale[:, None]

    def _fitted(self, scaled: Array) -> Callable[[range], Array]:
        return partial(self._rows_times, product=self.centre.times(scaled / self.scale[:, None]))

    def times(self, scaled: Array) -> Array:
        """Return X̃ scaled, with shape (n, j)."""
        return self.project(np.vstack(map_spans(self._fitted(scaled), self.n, self._width)))

    def transpose_times(self, vectors: Array) -> Array:
        """Return X̃' vectors, with shape (p, j), for vectors that are already projected."""
        return self._transposed(lambda span: vectors[span.start : span.stop])

    def normal(self, scaled: Array) -> Array:
        """Return X̃'X̃ scaled."""
        if self.reduction:
            return self.transpose_times(self.times(scaled))
        return self._transposed(self._fitted(scaled))

    def solve(self, right: Array, alphas: Array, limits: Limits, rough: bool = False) -> Iterated:
        return conjugate_gradients(self.normal, self.squares, right, alphas, limits, rough)
