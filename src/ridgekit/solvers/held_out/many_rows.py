"""The leave-one-out sum of squares when there are so many rows that every leverage is small.

Leverages cost most of the pass, and the sum needs only a few digits of each. So they are taken
in float32, while the residuals stay in float64 and the sum keeps ten digits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blas_for, dot, map_spans
from ridgekit.data.base import Data
from ridgekit.data.centre import CentredProduct
from ridgekit.data.cross_products import cross_products
from ridgekit.data.rows import Rows
from ridgekit.model import shrinkage
from ridgekit.model.spectrum import Spectrum

# With fewer directions or more targets, the leverages are too small a part of the pass to matter.
_LEAST_RANK, _MOST_TARGETS = 48, 4
# Past this relative error in the sum, the pass is left to float64.
_TOLERANCE = 1e-10
# Each precision, and the largest leverage that it allows. Only sparse rows gain from the second.
_SINGLE, _DOUBLE = (np.float32, 0.5), (np.float64, 0.99)
# Is shown each block's rows, their h (b, m) and e/(1 - h) (b, k, m), again if a pass is repeated.
See = Callable[[slice, Array, Array], None]


@np.errstate(all="ignore")
def press(rows: Data, spectrum: Spectrum, alphas: Array, see: See | None = None) -> Array | None:
    """Return Σ(e/(1 - h))², (m, k), or None where this is no faster or too rough."""
    if not (isinstance(rows, Rows) and rows.is_cheap_to_read and spectrum.noise) or rows.is_wide:
        return None
    if spectrum.rank < _LEAST_RANK or rows.k > _MOST_TARGETS or spectrum.reduction:
        return None
    products, kept = cross_products(rows), shrinkage.kept(spectrum.d, alphas)
    inflation = products.cancellation * (products.squares @ spectrum.whitened**2).mean()
    for dtype, most in (_SINGLE, _DOUBLE) if rows.stays_sparse else (_SINGLE,):
        rounding = 4 * float(np.finfo(dtype).eps) * inflation**0.5
        # This foretells the check below, for rows of about equal leverage.
        if 3 * rounding * spectrum.rank / rows.n**1.5 > _TOLERANCE:
            continue
        work = partial(_Pass(rows, spectrum, kept, dtype, most).sums, see)
        sums = map_spans(work, rows.n, rows.p + rows.k)
        leverage, squares, spread = np.sum(sums, axis=0)
        # The leverages must add up to df, which reveals the error that they have in common.
        excess = leverage - kept.sum(axis=0)
        sound = np.abs(excess) <= 1e-5 * leverage
        if (sound & (rounding * np.sqrt(spread) <= _TOLERANCE * squares)).all():
            return (squares * (1 - 2 * excess / rows.n)).T
    return None


class _Pass:
    """One pass with leverages in `dtype`, which gives up at one of `most` or more."""

    def __init__(
        self, rows: Rows, spectrum: Spectrum, kept: Array, dtype: Any, most: float
    ) -> None:
        self.rows, self.spectrum, self.dtype, self.most = rows, spectrum, dtype, most
        basis, (profiles, self.mix) = spectrum.whitened, _low_rank(kept)
        parts = spectrum.z[:, :, None] * profiles[:, None, :]
        self.fitted = spectrum.centre.times(basis @ parts.reshape(spectrum.rank, -1))
        self.whiten = CentredProduct(*(a.astype(dtype) for a in spectrum.centre.times(basis)))
        self.profiles = profiles.astype(dtype)

    def _leverages(self, X: Array, root: Array) -> Array:
        """Return h less the intercept's part, with shape (b, m)."""
        U = self.whiten(X.astype(self.dtype, copy=False), np.asarray(root, self.dtype))
        U *= U
        return dot(dot(U, self.profiles).astype(np.float64), self.mix)

    def sums(self, see: See | None, span: range) -> Array:
        """Return Σh, the sum of squared errors, and the squares of their products with h."""
        rows, centre, mix = self.rows, self.spectrum.centre, self.mix
        total = np.zeros((3, rows.k, mix.shape[1]))
        for block in rows.blocks(span, centre.x_origin, centre.y_origin):
            part, X, _, root = block
            if not (h := self._leverages(X, root)).max() < self.most:
                return total * np.nan
            fitted = self.fitted(X, root).reshape(-1, len(mix))
            errors = dot(fitted, mix).reshape(len(h), rows.k, -1)
            errors -= centre.y_of(block)[:, :, None]
            complement = (1 - self.spectrum.free / centre.weight * root**2) - h
            errors /= complement[:, None, :]
            if see:
                see(part, 1 - complement, -errors)
            errors *= errors
            total[0] += h.sum(axis=0)
            total[1] += errors.sum(axis=0)
            errors *= h[:, None, :]
            total[2] += np.einsum("ikm,ikm->km", errors, errors)
        return total


def _low_rank(kept: Array) -> tuple[Array, Array]:
    """Write the shrinkage factors as mixes of a few profiles.

    That saves work, and keeps the rounded leverages smooth in alpha, as the search needs.
    """
    sizes = kept.max(axis=0) + 1e-300
    with blas_for(kept.shape[1]):
        left, values, _ = np.linalg.svd(kept / sizes, full_matrices=False)
    left = left[:, values >= 1e-14 * values[0]]
    return left, left.T @ kept
