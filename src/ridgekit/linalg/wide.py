"""The spectrum of data with as many columns as rows, or more."""

from dataclasses import dataclass, replace

import numpy as np

from ridgekit.arrays import EPS, Array, column_dots, host, namespace, zeros
from ridgekit.linalg.cholesky import PROBES, probes
from ridgekit.linalg.complete import complete_svd
from ridgekit.linalg.outer_products import OuterProducts, outer_products
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import RANK_TOLERANCE, ROUGH, LeftVectors, Spectrum
from ridgekit.linalg.svd import eigh, may_drop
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
        with blas_for(self.d.shape[0] if other.shape[1] < 256 else 0):
            if self.transposed:
                return self.U.T @ self.products.times(other) / self.d[:, None]
            return self.products.transpose_times(self.U @ (other / self.d[:, None]))


def fast_spectrum(rows: Rows) -> Spectrum | None:
    """Decompose XX'. Return None if that leaves too few digits for any use."""
    products = outer_products(rows)
    if not products.xx.shape[0] or not (pair := eigh(products.xx)):
        return None
    (squares, U), values = pair, host(pair[0])
    noise = float(EPS * max(values[0], products.mass))
    rank = int(np.count_nonzero(ROUGH * values > noise))
    d, z, basis = squares[:rank] ** 0.5, U.T @ products.y, products.contrasts.expand(U)
    right = _DualDirections(products, U[:, :rank], d)
    residuals = namespace(d).broadcast_to(zeros(1, d), (rows.n, rows.k))
    complement = zeros(rows.n, d)
    if rank < len(values):
        if not (may_drop(values, rank, noise, U) and _is_null(right, U[:, rank:])):
            return None
        complement = column_dots(basis[:, rank:].T, basis[:, rank:].T)
        complement[complement < max(10 * noise / values[rank - 1], 1e-11) ** 2] = 0
        residuals = basis[:, rank:] @ z[rank:] * (complement > 0)[:, None]
    rss = column_dots(z[rank:, :], z[rank:, :]) if rank < len(values) else zeros(rows.k, d)
    left, free = LeftVectors(basis[:, :rank], residuals, complement), int(rows.fit_intercept)
    return Spectrum(
        d,
        z[:rank, :],
        rss,
        right,
        left,
        products.centre,
        products.scale,
        rows.n,
        free,
        "dual-eigh",
        noise,
    )


def _is_null(V: _DualDirections, null: Array) -> bool:
    """Tell from X itself whether these eigenvectors are null, as with repeated rows."""
    images = V.products.transpose_times(
        np.hstack([null @ probes(null.shape[1]), probes(len(null))])
    )
    left, sizes = images[:, :PROBES], np.linalg.norm(images[:, PROBES:], axis=1)
    return bool((np.abs(left - V @ (V.T @ left)) <= 10 * RANK_TOLERANCE * sizes[:, None]).all())


def careful_spectrum(rows: Rows) -> Spectrum:
    """Decompose a centred copy of X, which keeps QR's digits at every alpha."""
    products = outer_products(rows)
    centre, scale, root = products.centre, products.scale, rows.root_weights()[:, None]
    A = centre.centred_x(rows.x())
    A *= root
    A /= scale
    varies = A.any(axis=0)
    Y = centre.centred_y(rows.y()) * root
    d, z, rss, V, left = complete_svd(A if varies.all() else A[:, varies], Y, products.contrasts)
    right = np.zeros((rows.p, len(d)))
    right[varies] = V
    return Spectrum(d, z, rss, right, left, centre, scale, rows.n, int(rows.fit_intercept), "svd")
