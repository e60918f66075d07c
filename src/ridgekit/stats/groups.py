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
    """Return √w times the residuals of a group's `members` when all are left out.

    `members` is (g,), or (G, g) for many groups of one size. The result is (m, g, k), or
    (G, m, g, k). It is None if that would not be accurate.
    """
    flat, shape = members.ravel(), (*members.shape[:-1], 1, members.shape[-1], -1)
    if spectrum.is_complete and spectrum.left is not None:
        U = spectrum.left.U[members][..., None, :, :]
        weighted = U * relative_removed(spectrum.d, alphas).T[:, None, :]
        return _solve(weighted @ U.mT, weighted @ spectrum.z, relative=True)
    Z = whitened_rows(rows, spectrum, flat)
    y = spectrum.centre.centred_y(rows.y(flat)) * rows.root_weights(flat)[:, None]
    least_squares = (y - Z[:, Z.shape[1] - len(spectrum.all_z) :] @ spectrum.all_z).reshape(shape)
    Z = Z.reshape(*shape[:-1], Z.shape[1])
    S = removed(spectrum.d, alphas).T[:, None, :]
    errors = least_squares + (Z[..., spectrum.free :] * S) @ spectrum.z
    half = Z * np.sqrt(factors(spectrum, alphas)).T[:, None, :]
    g, width = Z.shape[-2:]
    if g <= width:
        return _solve(np.eye(g) - half @ half.mT, errors)
    # Woodbury's identity keeps the system small for a large group.
    inner = _solve(np.eye(width) - half.mT @ half, half.mT @ errors)
    return None if inner is None else errors + half @ inner


def _solve(matrices: Array, right: Array, *, relative: bool = False) -> Array | None:
    scale = np.linalg.diagonal(matrices).max(axis=-1)[..., None, None] if relative else 1.0
    try:
        np.linalg.cholesky(matrices - _NEARLY_SINGULAR * scale * np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        return None
    return np.linalg.solve(matrices, right)
