"""Products of wide data, XX' above all, in blocks of columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg.complete import Contrasts
from ridgekit.linalg.cross_products import Centre, column_scales
from ridgekit.linalg.problem import LARGEST, SMALLEST
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.threads import blocks, dot, map_spans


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

        def product(span: range) -> Array:
            return np.vstack(
                [dot(X.T, dual) for _, X in _columns(rows, self.centre.x_origin, span)]
            )

        return np.vstack(map_spans(product, rows.p, rows.n)) / self.scale[:, None]

    def times(self, scaled_coef: Array) -> Array:
        """Return N'X̃ scaled_coef, with shape (m, j)."""
        rows, coef = self.rows, scaled_coef / self.scale[:, None]

        def product(span: range) -> Array:
            return sum(X @ coef[part] for part, X in _columns(rows, self.centre.x_origin, span))

        fitted = sum(map_spans(product, rows.p, rows.n))
        return self.contrasts.reduce(fitted * rows.root_weights()[:, None])


def outer_products(rows: Rows) -> OuterProducts:
    """Return the outer products of `rows`, computed once."""
    if "outer_products" not in rows.cache:
        with np.errstate(all="ignore"):
            # A copy without the cache, or the two would keep each other and X alive.
            products = _one_pass(replace(rows))
            if not np.isfinite(products.scale).all() or not (
                products.xx.trace() + products.mass + (products.y**2).sum() < LARGEST**2
                and np.isfinite(products.centre.y_offset).all()
            ):
                rows.refuse_values()
        rows.cache["outer_products"] = products
    result: OuterProducts = rows.cache["outer_products"]
    return result


def _origin(rows: Rows) -> tuple[Array, Array]:
    if rows.weights is None or not rows.fit_intercept:
        return rows.origin()
    # One heavy row can hold the weighted mean far from the others.
    heaviest = int(np.argmax(rows.weights))
    x = rows.x(slice(heaviest, heaviest + 1))[0].astype(np.float64)
    share = rows.weights / rows.weights.sum()
    x += np.concatenate([share @ X for _, X in _columns(rows, x, range(rows.p))])
    return x, rows.y(heaviest).astype(np.float64)


def _one_pass(rows: Rows) -> OuterProducts:
    x_origin, y_origin = _origin(rows)
    root = rows.root_weights()
    weights, weight = root * root, float(root @ root)
    share = weights / weight * rows.fit_intercept
    x_offset, squares = np.zeros(rows.p), np.zeros(rows.p)

    def sums(span: range) -> Array:
        total = None
        for part, X in _columns(rows, x_origin, span):
            x_offset[part] = share @ X
            if rows.standardize:
                X = X - x_offset[part]
                squares[part] = np.einsum("i,ij,ij->j", weights, X, X)
            if rows.is_scaled:
                X = X / rows.scales(squares[part], weight, part)
            total = X @ X.T if total is None else np.add(total, X @ X.T, out=total)
        return total

    xx = reduce(np.add, map_spans(sums, rows.p, rows.n, keeps=rows.n**2))
    if rows.weights is not None:
        xx *= np.outer(root, root)
    Y = np.subtract(rows.y(), y_origin, dtype=np.float64)
    centre = Centre(x_origin, x_offset, y_origin, share @ Y, weight)
    contrasts = Contrasts.of(root if rows.fit_intercept else None)
    mass = float(root @ xx @ root) / weight * rows.fit_intercept
    xx = contrasts.reduce(contrasts.reduce(xx).T).T
    scale = rows.scales(squares, weight)
    if np.isfinite(squares).all() and (rows.standardize or xx.trace() <= SMALLEST**2):
        _, scale = column_scales(rows, squares, weight)
    elif rows.standardize:
        scale = squares
    y = contrasts.reduce((Y - centre.y_offset) * root[:, None])
    return OuterProducts(rows, centre, scale, contrasts, xx, y, mass)


def _columns(rows: Rows, origin: Array, span: range) -> Iterator[tuple[slice, Array]]:
    """Yield float64 blocks of columns less the origin. Each is valid until the next."""
    shifted = origin.any()
    copies = shifted or rows.is_scaled or rows.index is not None or rows.X.dtype != np.float64
    in_place = isinstance(rows.X, np.ndarray) and not copies
    size = len(span) if in_place else min(max(2**18 // rows.n, 2048), len(span))
    buffer = None
    for part in blocks(span, size):
        X = rows.x(columns=part)
        if shifted or X.dtype != np.float64:
            if buffer is None:
                buffer = np.empty_like(X, dtype=np.float64, subok=False)
            X = np.subtract(X, origin[part], out=buffer[:, : X.shape[1]])
        yield part, X
