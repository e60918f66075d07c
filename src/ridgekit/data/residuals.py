"""Products with residuals that are taken from X itself, not from its cross-products."""

import math
import operator
from functools import partial

import numpy as np

from ridgekit.backend.arrays import Array, column_dots
from ridgekit.data.base import Data
from ridgekit.data.centre import Centre
from ridgekit.data.rows import Rows
from ridgekit.numerics.compensated import coarse_step, halves, split_about, split_at, two_sum


def residual_products(
    data: Data, centre: Centre, coef: Array, extra: Array | None = None
) -> tuple[Array, Array]:
    """Return X'WR and the diagonal of R'WR, for the centred residuals R = Y - X coef.

    The columns of `extra`, if given, add residuals -X extra after those of the targets.
    """
    minus_fitted = centre.times(-(coef if extra is None else np.hstack([coef, extra])))
    width = minus_fitted.coef.shape[1]

    def sums(part: Rows, span: range) -> Array:
        total, size = np.zeros((part.p + 1, width)), max(2**18 // width, 256)
        for block in part.blocks(span, centre.x_origin, centre.y_origin, size=size):
            R = minus_fitted(block.X, block.root)
            R[:, : part.k] += centre.y_of(block)
            total[:-1] += centre.transpose_times(block.X, block.root, R)
            total[-1] += column_dots(R, R)
        return total

    total = data.map_reduce(
        lambda part: sum(part.spans(partial(sums, part), part.p + part.k)), operator.add
    )
    return total[:-1], total[-1]


class CompensatedResiduals:
    """The gradient of the squared error, in about 24 digits, from float64 BLAS calls.

    Each factor is split into a coarse part on a grid of 2⁻²⁶ of its norm, and a remainder.
    Sums of products of coarse parts fit in 53 bits, so they are exact in any order, and the
    terms with a remainder are too small for their rounding to matter.
    """

    def __init__(self, rows: Rows, centre: Centre) -> None:
        self.weights = 1.0 if rows.weights is None else rows.weights[:, None]
        parts = [rows.x(), np.ones((rows.n, 1)), rows.y()]
        origin, end = np.concatenate((centre.x_origin, [0.0], centre.y_origin)), rows.p + 1
        coarse, rest, norms = split_about(parts, origin)
        self.X, self.X_rest, self.norms = coarse[:, :end], rest[:, :end], norms[:end]
        self.Y, self.Y_rest, self.y_norms = coarse[:, end:], rest[:, end:], norms[end:]

    def gradient(self, coef: Array) -> Array:
        """Return [X 1]'W(Y - [X 1] coef), with X and Y taken about the origin."""
        size = self.norms @ np.abs(coef) + self.y_norms
        coarse, rest = split_at(coef, coarse_step(size) / self.norms[:, None])
        exact, small = two_sum(self.Y, -(self.X @ coarse))
        small += self.Y_rest - self.X @ rest - self.X_rest @ coef
        # The two parts can cancel, and X'small is only as good as float64.
        exact, small = two_sum(exact, small)
        exact, small = self.weights * exact, self.weights * small
        R, R_rest = split_at(exact, coarse_step(np.sqrt(column_dots(exact, exact))))
        return self.X.T @ R + (self.X.T @ (R_rest + small) + self.X_rest.T @ (exact + small))


def exact_intercept(centre: Centre, coef: Array, last_step: Array) -> Array:
    """Return the intercept of coef + last_step, whose last rows are intercepts at the origin."""
    parts = halves(coef[:-1])
    terms = [-x[:, None] * half for x in halves(centre.x_origin) for half in parts]
    terms += [[centre.y_origin, coef[-1], last_step[-1], -centre.x_origin @ last_step[:-1]]]
    return np.array([math.fsum(column) for column in np.concatenate(terms).T.tolist()])
