"""Products with residuals that are taken from X itself, not from its cross-products."""

import math
import operator
from functools import partial

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg.centre import Centre
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.threads import dot, map_spans


def residual_products(
    rows: Problem, centre: Centre, coef: Array, extra: Array | None = None
) -> tuple[Array, Array]:
    """Return X'WR and the diagonal of R'WR, for the centred residuals R = Y - X coef.

    The columns of `extra`, if given, add residuals -X extra after those of the targets.
    """
    k = rows.k
    if extra is not None:
        coef = np.hstack([coef, extra])
    offset = centre.x_offset @ coef
    offset[:k] -= centre.y_offset

    def sums(part: Rows, span: range) -> Array:
        size = max(2**18 // coef.shape[1], 256)
        total = np.zeros((part.p + 2, coef.shape[1]))
        for _, X, Y, root in part.blocks(
            span, centre.x_origin, centre.y_origin, sparse=True, size=size
        ):
            R = root[:, None] * offset - dot(X, coef)
            R[:, :k] += Y
            total[:-2] += dot(X.T, R)
            total[-2] += root @ R
            total[-1] += np.einsum("ij,ij->j", R, R)
        return total

    total = rows.fold(
        lambda part: sum(map_spans(partial(sums, part), part.n, part.p + k)), operator.add
    )
    return total[:-2] - np.outer(centre.x_offset, total[-2]), total[-1]


class CompensatedResiduals:
    """The gradient of the squared error, in about 24 digits, from float64 BLAS calls.

    Each factor is split into a coarse part on a grid of 2⁻²⁶ of its norm, and a remainder.
    Sums of products of coarse parts fit in 53 bits, so they are exact in any order, and the
    terms with a remainder are too small for their rounding to matter.
    """

    def __init__(self, rows: Rows, centre: Centre) -> None:
        self.weights = 1.0 if rows.weights is None else rows.weights[:, None]
        X = np.hstack([rows.x(), np.ones((rows.n, 1))], dtype=np.float64)
        self.X, self.X_rest, self.norms = _split_about(X, np.append(centre.x_origin, 0.0))
        self.Y, self.Y_rest, _ = _split_about(rows.y().astype(np.float64), centre.y_origin)

    def gradient(self, coef: Array) -> Array:
        """Return [X 1]'W(Y - [X 1] coef), with X and Y taken about the origin."""
        size = self.norms @ np.abs(coef) + np.linalg.norm(self.Y, axis=0)
        coarse, rest = _split(coef, _grid(size) / self.norms[:, None])
        exact, small = _two_sum(self.Y, -(self.X @ coarse))
        small += self.Y_rest - self.X @ rest - self.X_rest @ coef
        # The two parts can cancel, and X'small is only as good as float64.
        exact, small = _two_sum(exact, small)
        exact, small = self.weights * exact, self.weights * small
        R, R_rest = _split(exact, _grid(np.linalg.norm(exact, axis=0)))
        return self.X.T @ R + (self.X.T @ (R_rest + small) + self.X_rest.T @ (exact + small))


def exact_intercept(centre: Centre, coef: Array, last_step: Array) -> Array:
    """Return the intercept of coef + last_step, whose last rows are intercepts at the origin."""
    halves = _halves(coef[:-1])
    terms = [-x[:, None] * half for x in _halves(centre.x_origin) for half in halves]
    terms += [centre.y_origin, coef[-1], last_step[-1], -centre.x_origin @ last_step[:-1]]
    return np.array([math.fsum(column) for column in np.vstack(terms).T.tolist()])


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its rounding error (Knuth)."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _grid(size: Array) -> Array:
    return np.ldexp(1.0, np.frexp(size)[1] - 26)


def _split(values: Array, grid: Array) -> tuple[Array, Array]:
    coarse = np.rint(values / grid) * grid
    return coarse, values - coarse


def _halves(values: Array) -> tuple[Array, Array]:
    return _split(values, _grid(values))


def _split_about(values: Array, origin: Array) -> tuple[Array, Array, Array]:
    # Splitting before subtracting keeps the subtraction exact.
    grid = _grid(np.maximum(np.linalg.norm(values - origin, axis=0), 1e-150))
    (coarse, rest), (coarse_origin, rest_origin) = _split(values, grid), _split(origin, grid)
    return coarse - coarse_origin, rest - rest_origin, grid * 2.0**26
