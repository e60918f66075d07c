"""Centred cross-products of tall data: one blocked, threaded pass, in parts that merge."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg.problem import LARGEST, SMALLEST, Problem
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.threads import dot, map_spans

# Past this cancellation in centring, the pass is repeated about the true mean.
_MOST_CANCELLATION = 64.0


@dataclass(frozen=True, slots=True)
class Centre:
    """Weighted means, each held as origin + offset so that a large mean costs no digits.

    Without an intercept all four are zero. `weight` is Σw.
    """

    x_origin: Array
    x_offset: Array
    y_origin: Array
    y_offset: Array
    weight: float

    def intercept(self, coef: Array) -> Array:
        """Return ȳ - x̄'β for coefficients of shape (..., p, k)."""
        return (self.y_origin - self.x_origin @ coef) + (self.y_offset - self.x_offset @ coef)


@dataclass(frozen=True, slots=True)
class CrossProducts:
    """Weighted sums of products about the centre.

    Attributes:
        xx: (p, p).
        xy: (p, k).
        yy: (k,), the diagonal only.
        cancellation: The factor by which centring magnified the rounding error in xx.
    """

    centre: Centre
    xx: Array
    xy: Array
    yy: Array
    cancellation: float = 1.0

    def merge(self, other: "CrossProducts") -> "CrossProducts":
        """Pool two sets of rows: C = Ca + Cb + δδ' WaWb/(Wa + Wb), δ the gap between means."""
        a, b = self.centre, other.centre
        dx = (b.x_origin - a.x_origin) + (b.x_offset - a.x_offset)
        dy = (b.y_origin - a.y_origin) + (b.y_offset - a.y_offset)
        weight = a.weight + b.weight
        pooled = a.weight * (b.weight / weight)
        # Stay at the heavier side's origin, from which the mean moves least.
        base, step = (a, b.weight / weight) if a.weight >= b.weight else (b, -a.weight / weight)
        x_offset, y_offset = base.x_offset + step * dx, base.y_offset + step * dy
        xx, xy = np.outer(pooled * dx, dx), np.outer(pooled * dx, dy)
        for part in (self, other):
            xx += part.xx
            xy += part.xy
        return CrossProducts(
            replace(base, x_offset=x_offset, y_offset=y_offset, weight=weight),
            xx,
            xy,
            self.yy + other.yy + pooled * dy * dy,
            max(self.cancellation, other.cancellation),
        )


def cross_products(rows: Problem, *, single: bool = False) -> CrossProducts:
    """Return the cross-products of `rows`, computed once.

    With `single`, xx is multiplied in float32, twice as fast and good only as a preconditioner.
    Its diagonal is still exact under `standardize`, where it sets the penalty.
    """
    key = "single" if single else "cross_products"
    if key not in rows.cache:
        rows.cache[key] = rows.fold(partial(_of_part, single=single), CrossProducts.merge)
    result: CrossProducts = rows.cache[key]
    return result


@np.errstate(all="ignore")
def _of_part(rows: Rows, single: bool) -> CrossProducts:
    products = _one_pass(rows, *rows.origin(), single)
    if products.cancellation > _MOST_CANCELLATION:
        c = products.centre
        products = _one_pass(rows, c.x_origin + c.x_offset, c.y_origin + c.y_offset, single)
    if not (single or products.xx.trace() + products.yy.sum() < LARGEST**2):
        rows.refuse_values()
    return products


def column_scales(rows: Problem, squares: Array, weight: float) -> tuple[Array, Array]:
    """From the columns' centred sums of squares, return which vary and each one's scale."""
    varies = squares > SMALLEST**2
    count = np.count_nonzero(varies)
    if count < rows.p and (rows.standardize or not count):
        _refuse_underflow(rows, np.flatnonzero(~varies))
    return varies, rows.scales(squares, weight)


def _refuse_underflow(rows: Problem, columns: Array) -> None:
    """Refuse to take for constant those `columns` whose squares merely underflowed."""
    _, varies = rows.fold(
        lambda part: part.first_and_varying(columns),
        lambda a, b: (a[0], a[1] | b[1] | (a[0] != b[0])),
    )
    if varies.any():
        raise ValueError(
            f"X varies by less than the limit of {SMALLEST:g} in column "
            f"{columns[varies][0]} (counting from 0). Rescale it."
        )


def _one_pass(rows: Rows, x_origin: Array, y_origin: Array, single: bool) -> CrossProducts:
    def sums(span: range) -> list[Array]:
        total: list[Array] = []
        for _, X, Y, root in rows.blocks(span, x_origin, y_origin):
            # The thin products go first: they draw the block into cache at full speed.
            terms = [
                dot(X.T, Y),
                _column_sums(X, root, rows.weights is None),
                dot(root, Y),
                _squares(Y),
                np.array(root.dot(root)),
            ]
            if single:
                narrow = X.astype(np.float32)
                xx = narrow.T @ narrow
                if rows.standardize:
                    terms.append(_squares(X))
            else:
                xx = dot(X.T, X)
            total = _add(total, [xx, *terms]) if total else [xx, *terms]
            del xx
        return total

    p, k = rows.p, rows.k
    keeps = (1 if single else 2) * p * (p + k)
    xx, xy, x_sum, y_sum, yy, weight, *exact_diagonal = reduce(
        _add, map_spans(sums, rows.n, p + k, keeps)
    )
    xx, weight = xx.astype(np.float64, copy=False), float(weight)
    if exact_diagonal:
        np.fill_diagonal(xx, exact_diagonal[0])
    if not rows.fit_intercept:
        return CrossProducts(Centre(x_origin, x_origin, y_origin, y_origin, weight), xx, xy, yy)
    x_offset, y_offset = x_sum / weight, y_sum / weight
    x_lost, y_lost = x_sum * x_offset, y_sum * y_offset
    xx -= x_sum[:, None] * x_offset
    xy -= x_sum[:, None] * y_offset
    yy -= y_lost
    left = np.abs(np.concatenate((xx.diagonal(), yy))) + SMALLEST**2
    cancellation = 1 + float((np.concatenate((x_lost, y_lost)) / left).max())
    centre = Centre(x_origin, x_offset, y_origin, y_offset, weight)
    return CrossProducts(centre, xx, xy, yy, cancellation)


def _column_sums(X: Array, root: Array, unweighted: bool) -> Array:
    if unweighted and X.flags.c_contiguous and len(X) % 16 == 0:
        # The BLAS adds long rows faster than short ones.
        return dot(root[: len(X) // 16], X.reshape(len(X) // 16, -1)).reshape(16, -1).sum(axis=0)
    return dot(root, X)


def _squares(block: Array) -> Array:
    return dot(block[:, 0], block) if block.shape[1] == 1 else np.einsum("ij,ij->j", block, block)


def _add(total: list[Array], terms: list[Array]) -> list[Array]:
    for running, term in zip(total, terms, strict=True):
        running += term
    return total
