"""Training rows in the whitened coordinates, in which the hat matrix H is Z diag(κ) Z'.

A group's held-out residuals then come from the whole fit, as (I - H)⁻¹e within the group.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.centre import CentredProduct
from ridgekit.data.rows import Block, Rows
from ridgekit.model.shrinkage import relative_removed, removed
from ridgekit.model.spectrum import Spectrum

# Under this, 1 - h is rounding error, and so is the row's residual.
_ONLY_ROUNDING = 1e-9
# When I - H has an eigenvalue this small within a group, subtraction leaves too few digits.
_NEARLY_SINGULAR = 1e-5


@dataclass(frozen=True, eq=False)
class Whitening:
    """Gives rows of Z, (b, free + r), or of Z @ mix, without making sparse rows dense."""

    spectrum: Spectrum
    mix: Array = None

    @cached_property
    def _product(self) -> CentredProduct:
        """The intercept's coordinate is the same in every row, so it joins the offset."""
        spectrum, first = self.spectrum, self.spectrum.intercepts
        width = spectrum.free + spectrum.rank * (spectrum.left is None)
        basis = np.pad(spectrum.whitened[:, : width - first], ((0, 0), (first, 0)))
        ones = (np.arange(width) < first) / spectrum.centre.weight**0.5
        if spectrum.left is None and self.mix is not None:
            basis, ones = basis @ self.mix, ones @ self.mix
        coef, offset = spectrum.centre.times(basis)
        return CentredProduct(coef, offset - ones)

    def with_residuals(self, block: Block) -> Array:
        """Return [Z e] for one target of tall rows, e being √w times least squares' residuals."""
        spectrum, Z = self.spectrum, self._product(block.X, block.root)
        return np.hstack([Z, _less_least_squares(spectrum, spectrum.centre.y_of(block), Z)])

    def __call__(self, rows: Rows, positions: Any) -> Array:
        centre, left = self.spectrum.centre, self.spectrum.left
        if left is not None and self.spectrum.reduction is None:
            # Wide rows are as large as X, and need not be copied for the intercept's column.
            Z = rows.root_weights(positions)[:, None][:, : self.spectrum.free] / centre.weight**0.5
        else:
            _, X, _, root = rows.block(positions, centre.x_origin, centre.y_origin)
            Z = self._product(X, root)
        if left is None:
            return Z
        Z = np.hstack([Z, left.U[positions]])
        return Z if self.mix is None else Z @ self.mix


def least_squares_residuals(rows: Rows, spectrum: Spectrum, positions: Any, Z: Array) -> Array:
    """Return √w times the residuals at alpha = 0, (b, k), given these rows of Z."""
    if spectrum.left is not None:
        return spectrum.left.residuals[positions]
    y = spectrum.centre.centred_y(rows.y(positions)) * rows.root_weights(positions)[:, None]
    return _less_least_squares(spectrum, y, Z)


def _less_least_squares(spectrum: Spectrum, y: Array, Z: Array) -> Array:
    return y - Z[:, spectrum.intercepts :] @ spectrum.all_z


@dataclass(frozen=True, eq=False)
class Whitened:
    """Some rows of one target: Z, and √w times their least-squares residuals."""

    spectrum: Spectrum
    Z: Array
    least_squares: Array

    @classmethod
    def of(cls, whitening: Whitening, rows: Rows, positions: Any) -> Whitened:
        spectrum, Z = whitening.spectrum, whitening(rows, positions)
        return cls(spectrum, Z, least_squares_residuals(rows, spectrum, positions, Z)[:, 0])

    def residuals(self, alpha: float) -> Array:
        """Return √w times the residuals."""
        spectrum = self.spectrum
        lost = removed(spectrum.d, np.array([alpha]))[:, 0] * spectrum.z[:, 0]
        return self.least_squares + self.Z[:, spectrum.free :] @ lost

    def complement(self, alpha: float) -> Array:
        """Return 1 - h, or infinity for a row whose residual says nothing."""
        kept = self.spectrum.factors(np.array([alpha]))[:, 0]
        complement = 1 - np.einsum("ij,ij,j->i", self.Z, self.Z, kept)
        return np.where(complement > _ONLY_ROUNDING, complement, np.inf)

    def standardised(self, alpha: float) -> Array:
        """Return e/√(1 - h), whose variance is the same in every row if the noise is equal."""
        return self.residuals(alpha) / np.sqrt(self.complement(alpha))


def held_out_errors(rows: Rows, spectrum: Spectrum, members: Array, alphas: Array) -> Array | None:
    """Return √w times the residuals, (m, g, k), of g `members` that are left out together.

    It is None if that would not be accurate.
    """
    if spectrum.is_saturated and spectrum.left is not None:
        U = spectrum.left.U[members]
        weighted = U * relative_removed(spectrum.d, alphas).T[:, None, :]
        return _solve(weighted @ U.T, weighted @ spectrum.z, relative=True)
    Z = Whitening(spectrum)(rows, members)
    return _downdated(spectrum, Z, least_squares_residuals(rows, spectrum, members, Z), alphas)


def left_out(spectrum: Spectrum, Z: Array, residuals: Array, alpha: float) -> Array:
    """Return one target's held-out errors, (G, g), for groups of one size.

    They are given by their rows of Z, (G, g, free + r), and their least-squares `residuals`.
    """
    errors = _downdated(spectrum, Z, residuals[..., None], np.array([alpha]))
    if errors is None:
        errors = _with_own_directions(spectrum, Z, residuals[..., None], alpha)
    return errors[..., 0]


def _downdated(spectrum: Spectrum, Z: Array, residuals: Array, alphas: Array) -> Array | None:
    S = removed(spectrum.d, alphas).T[:, :, None]
    errors = residuals + Z[..., spectrum.free :] @ (S * spectrum.z)
    half = Z * np.sqrt(spectrum.factors(alphas)).T[:, None, :]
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


def _with_own_directions(spectrum: Spectrum, Z: Array, residuals: Array, alpha: float) -> Array:
    """Downdate groups that alone determine some direction, such as their own level's effect.

    With Z = P diag(s) W', I - H is P(diag(1 - s²) + sW'SWs)P', in which nothing cancels once
    1 - s² is exactly 0 in those directions. A tiny penalty stands for the limit of none, and a
    far smaller one settles an unpenalised effect that has no rows left.
    """
    first, least = spectrum.intercepts, float(spectrum.d.min(initial=1.0)) ** 2
    S = removed(spectrum.d, np.array([max(alpha, 1e-20 * least)]))[:, 0]
    free = np.full(spectrum.free - first, 1e-10 * S.min(initial=1.0))
    P, s, W = np.linalg.svd(Z, full_matrices=False)
    B = s[..., None] * W[..., first:]
    weighted, is_shared = B * np.append(free, S), (1 - s * s > _ONLY_ROUNDING)[..., None]
    along = P.mT @ residuals
    matrices = weighted @ B.mT + is_shared * (1 - s * s)[..., None] * np.eye(s.shape[-1])
    unit = np.linalg.diagonal(matrices)[..., None] ** -0.5
    right = is_shared * along + weighted @ spectrum.all_z
    return residuals + P @ (unit * np.linalg.solve(unit * matrices * unit.mT, unit * right) - along)
