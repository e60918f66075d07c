"""A ridge problem: data, a penalty, and what is asked of the solution."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, is_dask
from ridgekit.data.base import Data
from ridgekit.data.cluster import cluster_data
from ridgekit.data.cross_products import cross_products
from ridgekit.data.rows import Rows
from ridgekit.model.operator import Design
from ridgekit.model.outer_products import OuterProducts
from ridgekit.model.penalty import Penalty, as_penalty
from ridgekit.numerics.conjugate_gradients import Limits


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise Σw(y - b - x'β)² + alpha·penalty(β), for any alpha.

    X̃ is X centred, with rows multiplied by √w and columns divided by the penalty's scales.

    Attributes:
        positive: Whether no coefficient may be negative.
        limits: Where an iteration stops, if the data is too large for anything exact.
        is_for_errors: Whether its spectra are only for standard errors and scores.
    """

    data: Data
    penalty: Penalty
    positive: bool = False
    limits: Limits = Limits()  # noqa: RUF009
    is_for_errors: bool = False

    def on(self, data: Data) -> Problem:
        """Return the same problem for other rows or targets."""
        return self if data is self.data else replace(self, data=data)

    @property
    def rows(self) -> Rows:
        return self.data.at_hand("This")

    @cached_property
    def scales(self) -> tuple[Array, Array]:
        """Which columns vary, and what each is divided by, from the cross-products."""
        products = cross_products(self.data)
        return self.penalty.column_scales(self.data, products.squares, products.centre.weight)

    @cached_property
    def outer_products(self) -> OuterProducts:
        return OuterProducts.of(self.rows, self.penalty)

    @cached_property
    def design(self) -> Design:
        """X̃ as an operator."""
        return Design(self.rows, self.penalty)


def as_problem(
    X: Array, y: Any, weights: Any, fit_intercept: Any, standardize: Any, penalty: Any
) -> tuple[Problem, int]:
    """Validate all but X, which is already. Return the problem, and y's number of dimensions."""
    validation.require_flags(fit_intercept=fit_intercept, standardize=standardize)
    penalty = as_penalty(penalty, X.shape[1], bool(standardize))
    if type(X) is not np.ndarray and is_dask(X):
        data, y_ndim = cluster_data(X, y, weights, bool(fit_intercept))
        return Problem(data, penalty), y_ndim
    y = validation.as_targets(y, X.shape[0], beside=X)
    weights = validation.as_weights(weights, X.shape[0])
    return Problem(Rows.of(X, y, weights, fit_intercept=bool(fit_intercept)), penalty), y.ndim
