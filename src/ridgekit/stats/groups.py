"""Held-out residuals of a group of rows from the whole fit: (I - H)⁻¹e within the group."""

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.stats.covariance import centre_rows, coordinates, factors
from ridgekit.stats.shrinkage import relative_removed, removed

# When I - H has an eigenvalue this small within a group, the group must be refitted instead.
_NEARLY_SINGULAR = 1e-5


def whitened_rows(rows: Rows, spectrum: Spectrum, positions: Array) -> Array:
    """Return Z, (g, free + r), for which H = Z diag(κ) Z' within these rows."""
    root = rows.root_weights(positions)[:, None]
    return coordinates(spectrum, centre_rows(spectrum, rows.x(positions)) * root, root)


def held_out_errors(rows: Rows, spectrum: Spectrum, members: Array, alphas: Array) -> Array | None:
    """Return √w times the residuals of `members` when all are left out, with shape (m, g, k).

    Return None if that would not be accurate.
    """
    if spectrum.is_complete and spectrum.left is not None:
        U = spectrum.left.U[members]
        weighted = U * relative_removed(spectrum.d, alphas).T[:, None, :]
        return _solve(weighted @ U.T, weighted @ spectrum.z, relative=True)
    Z, centre = whitened_rows(rows, spectrum, members), spectrum.centre
    y = centre.centred_y(rows.y(members))
    least_squares = (
        y * rows.root_weights(members)[:, None]
        - Z[:, Z.shape[1] - len(spectrum.all_z) :] @ spectrum.all_z
    )
    errors = (
        least_squares
        + (Z[:, spectrum.free :] * removed(spectrum.d, alphas).T[:, None, :]) @ spectrum.z
    )
    half = Z * np.sqrt(factors(spectrum, alphas)).T[:, None, :]
    if len(members) <= Z.shape[1]:
        return _solve(np.eye(len(members)) - half @ half.mT, errors)
    # Woodbury's identity keeps the system small for a large group.
    inner = _solve(np.eye(Z.shape[1]) - half.mT @ half, half.mT @ errors)
    return None if inner is None else errors + half @ inner


def _solve(matrices: Array, right: Array, *, relative: bool = False) -> Array | None:
    scale = matrices.diagonal(axis1=1, axis2=2).max(axis=1)[:, None, None] if relative else 1.0
    try:
        np.linalg.cholesky(matrices - _NEARLY_SINGULAR * scale * np.eye(matrices.shape[1]))
    except np.linalg.LinAlgError:
        return None
    return np.linalg.solve(matrices, right)
