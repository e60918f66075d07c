"""A few made-up rows that give the same fits as any number of real ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import SERIAL_ORDERS, blas_for_fit
from ridgekit.data.base import Chosen, Data
from ridgekit.data.bordered import Bordered
from ridgekit.data.centre import Centre, Pilot, origins
from ridgekit.data.constant import extent_of, is_level, joined, levelled
from ridgekit.data.cross_products import MOST_CANCELLATION, CrossProducts, centred, cross_products
from ridgekit.data.rows import Rows
from ridgekit.numerics.contrasts import Contrasts
from ridgekit.numerics.tolerances import LARGEST, SMALLEST
from ridgekit.solvers.chooser import can_stream
from ridgekit.solvers.routes.factor import factorize

# Holding more rows spreads the cost of a factorisation over more batches.
_PENDING_ELEMENTS = 2**20
# Each separate batch has a cost of its own, and adds a rounding to the running products.
_MOST_PIECES = 64
# Up to this many columns, a solve takes too little time for the BLAS's threads to be set.
_MOST_UNTHREADED = 120


@dataclass(frozen=True, eq=False)
class Compressed:
    """Rows with the weight, means and cross-products of all those added, to QR's accuracy.

    They are held about an origin, so that a large mean costs no digits. Batches wait until
    there are enough of them to be worth a factorisation. `extent` is that of the real rows.
    """

    pieces: tuple[Rows, ...]
    x_origin: Array
    y_origin: Array
    extent: Array | None

    @classmethod
    def of(cls, rows: Rows) -> Compressed:
        """Copy what is needed of `rows`, which may be overwritten afterwards."""
        rows = replace(rows, fit_intercept=True)
        if rows.n > _most_pending(rows):
            return _compress(rows, np.zeros(rows.p), np.zeros(rows.k), cross_products(rows).extent)
        with np.errstate(all="ignore"):
            origin = origins(rows, pilot := Pilot.of(rows))
            piece = _finite(rows, *origin)
            return cls((piece,), *origin, extent_of(rows, pilot.x, pilot.variances))

    def add(self, rows: Rows) -> Compressed:
        """Like merging `of(rows)`, but quicker for a few rows once every column varies."""
        if self.extent is not None or rows.n > _most_pending(rows):
            return self.merge(self.of(rows))
        return self._with((_finite(rows, self.x_origin, self.y_origin),), None)

    def merge(self, other: Compressed) -> Compressed:
        pieces = other.about(self.x_origin, self.y_origin).pieces
        return self._with(pieces, joined(self.extent, other.extent))

    def _with(self, pieces: tuple[Rows, ...], extent: Array | None) -> Compressed:
        merged = Compressed(self.pieces + pieces, self.x_origin, self.y_origin, extent)
        if merged.n > _most_pending(self.pieces[0]):
            return _compress(merged.rows(), self.x_origin, self.y_origin, extent)
        if len(merged.pieces) > _MOST_PIECES:
            return replace(merged, pieces=(merged.rows(),))
        if "_gram" in vars(self):
            vars(merged)["_gram"] = sum(map(_gram_of, pieces), self._gram)
        return merged

    @cached_property
    def n(self) -> int:
        return sum(piece.n for piece in self.pieces)

    @cached_property
    def _gram(self) -> Array:
        """The cross-products of [1 X Y]. Once asked for, they are kept up to date."""
        return sum(map(_gram_of, self.pieces))

    def data(self) -> Data:
        """Return the rows less the origin. Tall ones are stacked only if their products fail."""
        data = _Unstacked(self)
        if self.extent is not None or self.pieces[0].is_sparse or data.is_wide or data.k > data.p:
            return self.rows()
        return data

    def about(self, x_origin: Array, y_origin: Array) -> Compressed:
        dx, dy = x_origin - self.x_origin, y_origin - self.y_origin
        pieces = tuple(_shifted(piece, dx, dy) for piece in self.pieces)
        return Compressed(pieces, x_origin, y_origin, self.extent)

    def rows(self) -> Rows:
        """Return the rows less the origin."""
        # Made-up rows could hide a real spread, so only constant columns are judged by their size.
        shift = None if self.extent is None else self.x_origin * is_level(self.extent)
        count = sum(piece.count for piece in self.pieces)
        rows = replace(Rows.stack(self.pieces, named=False), stands_for=count, shift=shift)
        return levelled(rows, self.extent)


class _Unstacked(Data):
    """The same rows, not put together until a pass needs them."""

    in_memory = True

    def __init__(self, whole: Compressed) -> None:
        self._whole, first = whole, whole.pieces[0]
        self.n, self.p, self.k = whole.n, first.p, first.k

    @cached_property
    def products(self) -> CrossProducts | None:  # type: ignore[override]
        gram, x, y = self._whole._gram, slice(1, self.p + 1), slice(self.p + 1, None)
        sums = Centre(np.zeros(self.p), gram[x, 0], np.zeros(self.k), gram[y, 0], gram[0, 0])
        products = centred(sums, gram[x, x].copy(), gram[x, y].copy(), gram.diagonal()[y] + 0)
        return products if products.cancellation < MOST_CANCELLATION else None

    @property
    def is_tiny(self) -> bool:
        return self.p <= _MOST_UNTHREADED

    def bordered(self) -> Bordered:
        return Bordered(self._whole._gram.copy(), np.zeros(1 + self.p + self.k))

    @cached_property
    def _rows(self) -> Rows:
        return self._whole.rows()

    def map_reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self._rows)

    def mapped(self, step: Callable[[Rows], Rows], n: int, k: int) -> Data:
        return step(self._rows)

    def gather(self, chosen: Chosen | None = None) -> tuple[Rows, Array]:
        return self._rows.gather(chosen)

    def pick(self, places: Array) -> tuple[Rows, Array]:
        return self._rows.pick(places)

    def at_hand(self, purpose: str) -> Rows:
        return self._rows

    @property
    def count(self) -> int:
        return sum(piece.count for piece in self._whole.pieces)

    def threads(self, most: int = SERIAL_ORDERS.stop) -> AbstractContextManager[Any]:
        return blas_for_fit(self.n, self.p, self.k, most)


@np.errstate(all="ignore")
def _finite(rows: Rows, dx: Array, dy: Array) -> Rows:
    piece = _shifted(rows, dx, dy)
    if not (piece.X * piece.X).sum() + (piece.Y * piece.Y).sum() < LARGEST**2:
        rows.refuse_values()
    return piece


def _gram_of(rows: Rows) -> Array:
    return Bordered.of(rows.x(), rows.Y, rows.weights, centred=False).gram


def _most_pending(rows: Rows) -> float:
    if not can_stream(rows.p, rows.is_sparse):
        return np.inf
    return max(4 * (rows.p + 2), _PENDING_ELEMENTS // (rows.p + rows.k))


def _shifted(rows: Rows, dx: Array, dy: Array) -> Rows:
    weights = None if rows.weights is None else rows.weights.copy()
    Y = np.subtract(rows.y(), dy, dtype=np.float64)
    return Rows(rows.less(dx), Y, weights, stands_for=rows.stands_for)


def _compress(rows: Rows, x_origin: Array, y_origin: Array, extent: Array | None) -> Compressed:
    """Spread the rows of the triangular factor about the mean, as p + 2 rows of equal weight."""
    products = cross_products(rows)
    centre, squares = products.centre, products.squares
    size = rows.p + 1
    X, Y = np.zeros((size, rows.p)), np.zeros((size, rows.k))
    Y[-1] = np.sqrt(np.maximum(products.yy, 0))
    if (columns := np.flatnonzero(squares > SMALLEST**2)).size:
        R, T, order, z, rss, *_ = factorize(rows, products, columns)
        X[: len(R), order] = np.hstack([R, R @ T]) * np.sqrt(squares[order])
        Y[: len(R)], Y[-1] = z, np.sqrt(np.maximum(rss, 0))
    contrasts = Contrasts.of(np.ones(size + 1))
    weight = centre.weight / (size + 1)
    # Adding the origins rounds, and the offsets take up what was lost.
    new_x, new_y = x_origin + centre.x_origin, y_origin + centre.y_origin
    dx, dy = (x_origin - new_x) + centre.x_origin, (y_origin - new_y) + centre.y_origin
    X = contrasts.expand(X) / weight**0.5 + (centre.x_offset + dx)
    Y = contrasts.expand(Y) / weight**0.5 + (centre.y_offset + dy)
    piece = Rows(X, Y, np.full(len(X), weight), stands_for=rows.count)
    return Compressed((piece,), new_x, new_y, extent)
