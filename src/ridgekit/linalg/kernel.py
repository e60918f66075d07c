"""Kernel ridge as a problem for the engine. Its coefficients are the dual ones."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from ridgekit.arrays import (
    EPS,
    Array,
    double,
    host,
    like,
    namespace,
    on_device,
    scatter,
    take,
    zeros,
)
from ridgekit.linalg.centre import Centre
from ridgekit.linalg.cholesky import Cholesky, probes
from ridgekit.linalg.complete import Contrasts
from ridgekit.linalg.eigen import eigh
from ridgekit.linalg.refine import Solution, relative_size
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import LeftVectors, Spectrum
from ridgekit.linalg.threads import serial_blas

# The search keeps K + alpha·I at least this far from singular, relative to its norm.
_FLOOR = 1e-12


@dataclass(eq=False)
class KernelRows(Rows):
    """Rows whose X is their kernel matrix, in float64. Columns go with rows when some are taken.

    `rounding` is the relative error of its entries.
    """

    rounding: float = EPS

    @property
    def is_wide(self) -> bool:
        return True

    def square(self) -> Array:
        return self.X if self.index is None else take(self.x(), self.index, 1)

    def split(self, train: Array, test: Array) -> tuple[Rows, Rows]:
        columns = take(self.X, self.numbers(train), 1)
        inside = self.take(train)
        outside = self.take(test)
        kernel = replace(inside, X=take(columns, inside.index), Y=inside.y(), index=None)
        return kernel, Rows(take(columns, outside.index), outside.y(), outside.weights)

    def spread(self, dual: Array) -> Array:
        """Give the columns of the rows that are not in use a coefficient of zero."""
        return dual if self.index is None else scatter(dual, self.index, self.p)


def _reduced(rows: KernelRows) -> tuple[Array, Array, Centre, Contrasts, float]:
    """Return √w K √w and √w y, with the intercept's direction taken out."""
    xp, root = namespace(rows.X), rows.root_weights()
    weight = float(root @ root)
    share, Y = root * root / weight * int(rows.fit_intercept), double(rows.y())
    y_origin = Y[0, :] * int(rows.fit_intercept)
    x_offset = share @ rows.x() if rows.fit_intercept else zeros(rows.p, Y)
    centre = Centre(zeros(rows.p, Y), x_offset, y_origin, share @ (Y - y_origin), weight)
    K = rows.square() if rows.weights is None else rows.square() * root[:, None] * root
    size = float(np.linalg.norm(K) if xp is np else xp.linalg.matrix_norm(K))
    if not np.isfinite(size + float(xp.sum(Y))):
        rows.refuse_values()
    contrasts = Contrasts.of(root if rows.fit_intercept else None)
    y = contrasts.reduce((Y - y_origin - centre.y_offset) * root[:, None])
    return contrasts.reduce(contrasts.reduce(K).T).T, y, centre, contrasts, size


def kernel_spectrum(rows: KernelRows) -> Spectrum:
    """Keep every eigenvalue as it is, so that results are those of K + alpha·I, definite or not."""
    K, y, centre, contrasts, size = _reduced(rows)
    if (pair := eigh(K)) is None:
        values, vectors = scipy.linalg.eigh(host(K), driver="ev")
        pair = like(values[::-1], K), like(vectors[:, ::-1], K)
    xp, (values, U) = namespace(K), pair
    least = EPS**2 * size or 1e-100
    values = xp.where(abs(values) > least, values, least)
    d, z, U = xp.sign(values) * xp.sqrt(abs(values)), U.T @ y, contrasts.expand(U)
    left = LeftVectors(U, xp.broadcast_to(zeros(1, K), (rows.n, rows.k)), zeros(rows.n, K))
    floor = (
        max(max(_FLOOR, 10 * rows.rounding) * size - float(values[-1]), 0.0)
        if values.shape[0]
        else 0.0
    )
    right, scale = rows.spread(U * rows.root_weights()[:, None] / d), zeros(rows.p, K) + 1
    free = int(rows.fit_intercept)
    return Spectrum(
        d, z, zeros(rows.k, K), right, left, centre, scale, rows.n, free, "kernel-eigh", floor=floor
    )


def solve_kernel(rows: KernelRows, alphas: Array) -> Solution:
    """Solve (K + alpha/w)a = y - b, by least squares where that is singular."""
    alpha = float(alphas[0])
    if (
        (alphas == alpha).all()
        and alpha < np.inf
        and "spectrum" not in rows.cache
        and not on_device(rows.X)
    ):
        # NumPy's BLAS threads would spin through SciPy's Cholesky.
        with serial_blas(rows.n > 100):
            K, y, centre, contrasts, size = _reduced(rows)
        if len(K) and (cholesky := Cholesky.of(K, alpha)):
            once = cholesky.solve(probes(len(K))) if alpha < 100 * _FLOOR * size else None
            if once is None or EPS * size * relative_size(cholesky.solve(once), once) < 0.01:
                dual = rows.spread(
                    contrasts.expand(cholesky.solve(y)) * rows.root_weights()[:, None]
                )
                return Solution(dual, centre.intercept(dual), "kernel-cholesky")
    if "spectrum" not in rows.cache:
        rows.cache["spectrum"] = kernel_spectrum(rows)
    spectrum: Spectrum = rows.cache["spectrum"]
    xp, values = namespace(spectrum.d), (spectrum.d * abs(spectrum.d))[:, None]
    noise = 8 * EPS * float(xp.linalg.vector_norm(values))
    # Beside a tiny alpha, an eigenvalue that is only rounding error would add only noise.
    sums = abs(values + like(alphas, values))
    gain = xp.where(
        (sums > noise) & ((abs(values) > noise) | (sums > 1e8 * noise)), spectrum.gain(alphas), 0.0
    )
    dual = spectrum.right @ (gain * spectrum.z)
    return Solution(dual, spectrum.centre.intercept(dual), spectrum.route)
