"""The one place where unpenalised columns and penalty matrices become the standard problem.

X̃ = U diag(d) V' has the same fits as the r rows of diag(d) V'. So the unpenalised directions
are projected out of those few rows, and what remains is decomposed again.
"""

from dataclasses import replace

import numpy as np

from ridgekit.linalg.penalty import Penalty
from ridgekit.linalg.spectrum import Reduction, Spectrum
from ridgekit.linalg.svd import graded_svd, is_real, quick_svd


def generalise(base: Spectrum, penalty: Penalty) -> Spectrum:
    """Turn the spectrum of the stretched columns into the spectrum under `penalty`."""
    d, null, T = base.d[:, None], penalty.null, penalty.inverse_root
    F = d * base.along(null)
    if T is None:
        # The free columns keep a penalised copy, which is harmless: it always gets zero.
        design, sizes = np.diag(base.d), np.linalg.norm(F, axis=0)
    else:
        rows = d * base.V.T
        design = rows @ T
        sizes = np.linalg.norm(np.linalg.norm(rows, axis=0)[:, None] * null, axis=0)
    Q, values, directions = graded_svd(F, complete=True)
    spanned = np.zeros(base.rank, dtype=bool)
    spanned[: len(values)] = real = is_real(values, directions, sizes, 1e-11)
    Q_free, Q_rest = Q[:, spanned], Q[:, ~spanned]
    V, reduced_d, U = quick_svd((Q_rest.T @ design).T)
    rotation = Q_rest @ U
    overlap = design.T @ Q_free
    if T is None:
        V, overlap = base.right @ V, base.right @ overlap
    free = null @ (directions[:, real] / values[real])
    count = len(null) - null.shape[1]
    reduction = Reduction(free, Q_free.T @ base.z, overlap.T, count, penalty.root, T)
    left = base.left and base.left._replace(U=base.left.U @ rotation)
    return replace(
        base,
        d=reduced_d,
        z=rotation.T @ base.z,
        right=V,
        left=left,
        free=base.free + free.shape[1],
        noise=0.0,
        reduction=reduction,
    )
