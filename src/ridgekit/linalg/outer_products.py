"""Products of wide data, XX' above all, in blocks of columns."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from ridgekit.arrays import Array, column_dots, double, host, like, namespace, on_device, zeros
from ridgekit.linalg.centre import Centre, column_scales, origins
from ridgekit.linalg.complete import Contrasts
from ridgekit.linalg.problem import LARGEST, SMALLEST
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.threads import blocks, dot, map_spans

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class OuterProducts:
    """X̃X̃' and the targets in the basis N of contrasts, which has m = n - free columns.

    Attributes:
        xx: (m, m).
        y: (m, k).
        mass: The eigenvalue that the intercept took out of xx. Its rounding error stays.
    """

    rows: Rows
    centre: Centre
    scale: Array
    contrasts: Contrasts
    xx: Array
    y: Array
    mass: float

    def transpose_times(self, dual: Array) -> Array:
        """Return X̃'N dual, with shape (p, j)."""
        rows = self.rows
        dual = self.contrasts.expand(dual) * rows.root_weights()[:, None]

        def product(span: range) -> list[Array]:
            return [dot(X.T, dual) for _, X in _columns(rows, self.centre.x_origin, span)]

        parts = [part for span in _spans(rows, product) for part in span]
        return namespace(dual).concat(parts) / self.scale[:, None]

    def times(self, scaled_coef: Array) -> Array:
        """Return N'X̃ scaled_coef, with shape (m, j)."""
        rows, coef = self.rows, scaled_coef / self.scale[:, None]

        def product(span: range) -> Array:
            return sum(X @ coef[part, :] for part, X in _columns(rows, self.centre.x_origin, span))

        fitted = sum(_spans(rows, product))
        return self.contrasts.reduce(fitted * rows.root_weights()[:, None])


def outer_products(rows: Rows) -> OuterProducts:
    """Return the outer products of `rows`, computed once."""
    if "outer_products" not in rows.cache:
        with np.errstate(all="ignore"):
            # A copy without the cache, or the two would keep each other and X alive.
            products = _one_pass(replace(rows))
            size = (
                _trace(products.xx)
                + products.mass
                + host(column_dots(products.y, products.y)).sum()
            )
            means = host(products.scale).sum() + host(products.centre.y_offset).sum()
            if not (size < LARGEST**2 and np.isfinite(means)):
                rows.refuse_values()
        rows.cache["outer_products"] = products
    result: OuterProducts = rows.cache["outer_products"]
    return result


def _trace(matrix: Array) -> float:
    return float(namespace(matrix).linalg.trace(matrix))


def _origin(rows: Rows) -> tuple[Array, Array]:
    if rows.weights is None or not rows.fit_intercept or rows.is_thin:
        return origins(rows)
    # One heavy row can hold the weighted mean far from the others.
    heaviest = np.array([np.argmax(rows.weights)])
    x, share = double(rows.x(heaviest)[0, :]), like(rows.weights / rows.weights.sum(), rows.X)
    steps = [share @ X for _, X in _columns(rows, x, range(rows.p))]
    return x + namespace(x).concat(steps), double(rows.y(heaviest)[0, :])


def _one_pass(rows: Rows) -> OuterProducts:
    x_origin, y_origin = _origin(rows)
    weights, root = rows.row_weights(), rows.root_weights()
    weight = float(root @ root)
    share = weights / weight * int(rows.fit_intercept)
    x_offset, squares = zeros(rows.p, root), zeros(rows.p, root)

    def sums(span: range) -> Array:
        total = None
        for part, X in _columns(rows, x_origin, span):
            x_offset[part] = offset = share @ X
            if rows.standardize and rows.is_thin:
                squares[part] = np.maximum(weights @ (X * X) - weight * offset**2, 0)
            elif rows.standardize:
                X = X - offset
                squares[part] = weights @ (X * X)
            if rows.is_scaled:
                X = X * (1 / rows.scales(squares[part], weight, part))
            term = (X @ X.T).toarray() if rows.is_thin else X @ X.T
            if total is not None:
                term += total
            total = term
        return total

    xx = reduce(operator.iadd, _spans(rows, sums, keeps=rows.n**2))
    if rows.weights is not None:
        xx *= root[:, None] * root
    Y = double(rows.y()) - y_origin
    centre = Centre(x_origin, x_offset, y_origin, share @ Y, weight)
    contrasts = Contrasts.of(root if rows.fit_intercept else None)
    mass = float(root @ xx @ root) / weight * rows.fit_intercept
    xx = contrasts.reduce(contrasts.reduce(xx).T).T
    # Squares that overflowed stand in for the scales, so that the caller sees them.
    scale = (
        rows.scales(squares, weight) if (finite := np.isfinite(host(squares)).all()) else squares
    )
    if finite and (rows.standardize or _trace(xx) <= SMALLEST**2):
        column_scales(rows, host(squares), weight)
    y = contrasts.reduce((Y - centre.y_offset) * root[:, None])
    return OuterProducts(rows, centre, scale, contrasts, xx, y, mass)


def _spans(rows: Rows, work: Callable[[range], T], keeps: int = 0) -> list[T]:
    whole = rows.is_thin or on_device(rows.X)
    return [work(range(rows.p))] if whole else map_spans(work, rows.p, rows.n, keeps)


def _columns(rows: Rows, origin: Array, span: range) -> Iterator[tuple[slice, Array]]:
    """Yield float64 blocks of columns less the origin. Each is valid until the next."""
    if rows.is_thin:
        yield slice(None), rows.less(origin)
        return
    if on_device(rows.X):
        for part in blocks(span, max(2**25 // rows.n, 2048)):
            yield part, double(rows.x(columns=part)) - origin[part]
        return
    shifted = origin.any()
    copies = shifted or rows.is_scaled or rows.index is not None or rows.X.dtype != np.float64
    # Rows whose length is a power of two compete for the same cache lines.
    size = (
        min(max(2**18 // rows.n, 2000) // 16 * 16 + 8, len(span))
        if copies or rows.is_sparse
        else len(span)
    )
    buffer = None
    for part in blocks(span, size):
        X = rows.x(columns=part)
        if shifted or X.dtype != np.float64:
            if buffer is None:
                buffer = np.empty_like(X, dtype=np.float64, subok=False)
            X = np.subtract(X, origin[part], out=buffer[:, : X.shape[1]])
        yield part, X
