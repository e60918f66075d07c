"""The spectrum of data with as many columns as rows, or more."""

from dataclasses import dataclass, replace

import numpy as np

from ridgekit.arrays import EPS, Array
from ridgekit.linalg.complete import complete_svd
from ridgekit.linalg.outer_products import OuterProducts, outer_products
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import ROUGH, LeftVectors, Spectrum
from ridgekit.linalg.svd import eigh
from ridgekit.linalg.threads import blas_for


@dataclass(frozen=True, eq=False)
class _DualDirections:
    """V = X̃'U/d, never formed."""

    products: OuterProducts
    U: Array
    d: Array
    transposed: bool = False

    @property
    def T(self) -> "_DualDirections":
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, other: Array) -> Array:
        with blas_for(len(self.d) if other.shape[1] < 256 else 0):
            if self.transposed:
                return self.U.T @ self.products.times(other) / self.d[:, None]
            return self.products.transpose_times(self.U @ (other / self.d[:, None]))


def fast_spectrum(rows: Rows) -> Spectrum | None:
    """Decompose XX'. Return None if that leaves too few digits for any use."""
    products = outer_products(rows)
    if not products.xx.size or not (pair := eigh(products.xx)):
        return None
    squares, U = pair
    noise = EPS * max(squares[0], products.mass)
    if noise >= ROUGH * squares[-1]:
        return None
    d, z = np.sqrt(squares), U.T @ products.y
    left = LeftVectors(products.contrasts.expand(U), np.zeros((rows.n, rows.k)), np.zeros(rows.n))
    right = _DualDirections(products, U, d)
    centre, scale, free = products.centre, products.scale, int(rows.fit_intercept)
    rss = np.zeros(rows.k)
    return Spectrum(d, z, rss, right, left, centre, scale, rows.n, free, "dual-eigh", noise)


def careful_spectrum(rows: Rows) -> Spectrum:
    """Decompose a centred copy of X, which keeps QR's digits at every alpha."""
    products = outer_products(rows)
    centre, scale, root = products.centre, products.scale, rows.root_weights()[:, None]
    A = np.subtract(rows.x(), centre.x_origin, dtype=np.float64)
    A -= centre.x_offset
    A *= root
    A /= scale
    varies = A.any(axis=0)
    Y = (np.subtract(rows.y(), centre.y_origin, dtype=np.float64) - centre.y_offset) * root
    d, z, rss, V, left = complete_svd(A if varies.all() else A[:, varies], Y, products.contrasts)
    right = np.zeros((rows.p, len(d)))
    right[varies] = V
    return Spectrum(d, z, rss, right, left, centre, scale, rows.n, int(rows.fit_intercept), "svd")
