"""The leave-one-out sum of squares when there are so many rows that every leverage is small.

Leverages cost most of the pass, and the sum needs only a few digits of each. So on dense data
they are taken in float32, while the residuals stay in float64 and the sum keeps ten digits.
"""

import numpy as np

from ridgekit.arrays import Array, on_device
from ridgekit.linalg.cross_products import cross_products
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.linalg.threads import blas_for, dot, map_spans
from ridgekit.stats import shrinkage

_LEAST_RANK, _MOST_TARGETS = 48, 4
_TOLERANCE = 1e-10


@np.errstate(all="ignore")
def press(rows: Problem, spectrum: Spectrum, alphas: Array) -> Array | None:
    """Return Σ(e/(1 - h))², (m, k), or None where this is no faster or too rough."""
    n, k, m = rows.n, rows.k, len(alphas)
    if not isinstance(rows, Rows) or on_device(rows.X) or rows.is_wide or not spectrum.noise:
        return None
    if spectrum.rank < _LEAST_RANK or k > _MOST_TARGETS:
        return None
    centre, products = spectrum.centre, cross_products(rows)
    basis = spectrum.whitened
    inflation = products.cancellation * (products.xx.diagonal() @ basis**2).mean()
    # Sparse products gain little from float32, and their leverages are seldom all small.
    dtype, most = (np.float64, 0.99) if rows.is_thin else (np.float32, 0.5)
    rounding = 4 * float(np.finfo(dtype).eps) * inflation**0.5
    if 5 * rounding * spectrum.rank / n**1.5 > _TOLERANCE:
        return None
    kept = shrinkage.kept(spectrum.d, alphas)
    profiles, mix = _low_rank(kept)
    coef = basis @ (spectrum.z[:, :, None] * profiles[:, None, :]).reshape(spectrum.rank, -1)
    offset = centre.x_offset @ coef
    profiles, basis, u_offset = (
        a.astype(dtype) for a in (profiles, basis, centre.x_offset @ basis)
    )
    # (u - offset)² is expanded for sparse rows, which spares a pass over U.
    linear, constant = -2 * basis @ (u_offset[:, None] * profiles), u_offset**2 @ profiles

    def sums(span: range) -> Array:
        total = np.zeros((3, k, m))
        for _, X, Y, root in rows.blocks(span, centre.x_origin, centre.y_origin, sparse=True):
            column = root[:1, None] if rows.weights is None else root[:, None]
            U = dot(X.astype(dtype, copy=False), basis)
            if not rows.is_thin:
                U -= column.astype(dtype) * u_offset
            U *= U
            h = dot(U, profiles).astype(np.float64)
            if rows.is_thin:
                h += column * (X @ linear + column * constant)
            h = dot(h, mix)
            total[0] += h.sum(axis=0)
            errors = dot((dot(X, coef) - column * offset).reshape(-1, len(mix)), mix).reshape(
                -1, k, m
            )
            errors -= (Y - column * centre.y_offset)[:, :, None]
            errors /= ((1 - spectrum.free / centre.weight * column**2) - h)[:, None, :]
            errors *= errors
            total[1] += errors.sum(axis=0)
            errors *= h[:, None, :]
            total[2] += np.einsum("ikm,ikm->km", errors, errors)
            if not h.max() < most:
                return total * np.nan
        return total

    leverage, squares, spread = np.sum(map_spans(sums, n, rows.p + k), axis=0)
    # The leverages must add up to df, which reveals the error that they have in common.
    excess = leverage - kept.sum(axis=0)
    sound = np.abs(excess) <= 1e-5 * leverage
    if not (sound & (rounding * np.sqrt(spread) <= _TOLERANCE * squares)).all():
        return None
    return (squares * (1 - 2 * excess / n)).T


def _low_rank(kept: Array) -> tuple[Array, Array]:
    """Write the shrinkage factors as mixes of a few profiles.

    That saves work, and keeps the rounded leverages smooth in alpha, as the search needs.
    """
    sizes = kept.max(axis=0) + 1e-300
    with blas_for(kept.shape[1]):
        left, values, _ = np.linalg.svd(kept / sizes, full_matrices=False)
    left = left[:, values >= 1e-14 * values[0]]
    return left, left.T @ kept
