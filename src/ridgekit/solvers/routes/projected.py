"""A spectrum for standard errors, from one eigendecomposition whatever the columns' scales."""

from functools import cached_property

import numpy as np

from ridgekit.backend.arrays import column_dots, scatter
from ridgekit.data.cross_products import cross_products
from ridgekit.model.partialled import Partialled
from ridgekit.model.spectrum import Spectrum
from ridgekit.numerics.eigen import eigh
from ridgekit.numerics.tolerances import EPS
from ridgekit.solvers.base import Solver, Wanted
from ridgekit.solvers.routes.factor import CANCELS

# The relative error allowed. No standard error is read to more digits, and QR costs ten times more.
_ENOUGH = 1e-7
# Eigenvalues within this factor of the rounding error count as zero.
_NULL = 100


class ProjectedEigh(Solver):
    """Takes the free columns out of X'X, and decomposes the rest. It gives no coefficients."""

    is_exact = False

    def spectrum(self, least_alpha: float = 0.0, wanted: Wanted = Wanted.TRACES) -> Spectrum | None:
        if wanted is Wanted.PATH or not (spectrum := self._spectrum):
            return None
        return spectrum if spectrum.noise <= _ENOUGH * least_alpha else None

    @cached_property
    def _spectrum(self) -> Spectrum | None:
        self.require_room(6)
        data, products = self.data, cross_products(self.data)
        (varies, scale), is_free = self.problem.scales, self.penalty.free_columns
        left = Partialled.of(self.problem, columns := np.flatnonzero(varies & ~is_free))
        if not columns.size or not (pair := eigh(left.xx)):
            return None
        squares, V = pair
        noise = EPS * max(squares[0], left.inflation * products.cancellation * left.squares.max())
        d = np.sqrt(squares[squares > _NULL * noise])
        V = V[:, : len(d)]
        z = V.T @ left.xy / d[:, None]
        rss = left.yy - column_dots(z, z)
        if not d.size or (rss < CANCELS * products.yy).any():
            return None
        parts = d, z, rss, scatter(V, columns, data.p), None, products.centre, scale, data.count
        return Spectrum(*parts, left.free, "gram-eigh", noise, left.reduction, tolerance=_ENOUGH)
