"""The scaled cross-products of the penalised columns, once the free ones are fitted."""

from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, host, scatter
from ridgekit.data.cross_products import cross_products
from ridgekit.model.problem import Problem
from ridgekit.model.spectrum import Reduction
from ridgekit.numerics.cholesky import independent


class Partialled(NamedTuple):
    """For some columns, in a given order.

    Attributes:
        squares: The diagonal of xx before the free columns were taken out.
        inflation: The factor by which that magnified the rounding error.
        free: The number of unpenalised parameters.
    """

    xx: Array
    xy: Array
    yy: Array
    squares: Array
    inflation: float
    free: int
    reduction: Reduction | None

    @classmethod
    def of(cls, problem: Problem, columns: Array) -> Partialled:
        data, products, scale = problem.data, cross_products(problem.data), problem.scales[1]
        whole, xy, yy = host(products.xx), host(products.xy) / scale[:, None], host(products.yy)
        xx = whole[np.ix_(columns, columns)] / np.outer(scale[columns], scale[columns])
        squares, free = xx.diagonal().copy(), np.flatnonzero(problem.penalty.free_columns)
        if not (count := len(free)):
            return cls(xx, xy[columns], yy, squares, 1.0, int(data.fit_intercept), None)
        rows = whole[free] / np.outer(scale[free], scale)
        chosen, added = independent(rows[:, free])
        free, rows = free[chosen], rows[chosen]
        basis = np.linalg.inv(np.linalg.cholesky(rows[:, free])).T
        overlap, z = basis.T @ rows, basis.T @ xy[free]
        along, inflation = overlap[:, columns], (rows[:, free].diagonal() / added).max(initial=1.0)
        xx -= along.T @ along
        parts = xx, xy[columns] - along.T @ z, yy - column_dots(z, z), squares, float(inflation)
        reduction = Reduction(scatter(basis, free, data.p), z, overlap, data.p - count, None, None)
        return cls(*parts, data.fit_intercept + len(free), reduction)
