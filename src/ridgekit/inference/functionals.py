"""Linear combinations of the intercept and coefficients, and their variances.

In the coordinates of the intercept and `Spectrum.whitened`, least squares has covariance σ²I and
ridge multiplies each coordinate by a factor κ: 1 if it is free, and otherwise d²/(d² + alpha).
So the sampling covariance is σ²κ², and the posterior covariance is σ²κ plus the prior variance
σ²/alpha in the directions that the data do not reach.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.sparse import shifted
from ridgekit.model.shrinkage import removed
from ridgekit.model.spectrum import Spectrum

# A component this small beside the terms that cancelled in it is rounding error.
_ROUNDING = 1e-9


class Functionals(NamedTuple):
    """Linear functions of the intercept and coefficients.

    Attributes:
        coordinates: (j, free + r), in the whitened coordinates.
        outside: (j,), the squared length in the directions that the data do not reach.
    """

    coordinates: Array
    outside: Array

    @classmethod
    def predictions(cls, spectrum: Spectrum, X: Array, alpha: float) -> Functionals:
        centre, unit = spectrum.centre, spectrum.scale**-2.0
        # At a tiny alpha the prior variance is so large that `outside` needs every digit.
        careful = spectrum.rank and alpha < 1e-7 * spectrum.d[0] ** 2
        if careful or spectrum.reduction is not None or isinstance(X, np.ndarray):
            centred = centre.centred_x(X if isinstance(X, np.ndarray) else X.toarray())
            result = _with_intercept(spectrum, centred @ spectrum.whitened)
            if careful or not spectrum.nullity:
                return cls(result, _outside(spectrum, centred))
            lengths = (spectrum.reduce(centred) ** 2).sum(axis=1)
        else:
            X = shifted(X, centre.x_origin)
            result = _with_intercept(spectrum, centre.times(spectrum.whitened)(X, 1.0))
            lengths = (X * X) @ unit - 2 * X @ (centre.x_offset * unit) + centre.x_offset**2 @ unit
        outside = lengths - result[:, spectrum.free :] ** 2 @ spectrum.d**2
        return cls(result, np.maximum(outside, 0) * bool(spectrum.nullity))

    @classmethod
    def coefficients(cls, spectrum: Spectrum, categories: Sequence[Array] = ()) -> Functionals:
        """The intercept, then each coefficient. A constant column is not part of the model.

        The levels of each of `categories` are taken against their mean, and the intercept at it.
        The data do not reach that mean, so only the part outside their reach changes.
        """
        basis = spectrum.whitened
        p, varies, outside = len(basis), basis.any(axis=1), _outside_of_columns(spectrum)
        row = np.zeros((1, p))
        for levels in categories:
            unit, row[0, levels] = spectrum.scale[levels] ** -2.0, 1 / len(levels)
            rest = outside[levels] - unit / len(levels)
            outside[levels] = np.where(rest > _ROUNDING * unit, rest, 0.0)
        at_zero = spectrum.centre.centred_x(row) * varies
        slopes = np.hstack([np.zeros((p, spectrum.intercepts)), basis])
        coordinates = np.vstack([_with_intercept(spectrum, at_zero @ basis), slopes])
        return cls(coordinates, np.append(_outside(spectrum, at_zero), outside))

    @classmethod
    def of_rows(cls, spectrum: Spectrum, rows: Array, intercepts: Array) -> Functionals:
        """Weights on the coefficients, (j, p), and on the mean of the target, (j,)."""
        coordinates = _with_intercept(spectrum, rows @ spectrum.whitened)
        coordinates[:, : spectrum.intercepts] *= intercepts[:, None]
        return cls(coordinates, _outside(spectrum, rows))


def _with_intercept(spectrum: Spectrum, coordinates: Array) -> Array:
    first = np.full((len(coordinates), spectrum.intercepts), spectrum.centre.weight**-0.5)
    return np.hstack([first, coordinates])


def unreached(spectrum: Spectrum, reduced: Array) -> Array:
    """Return the part of each row, in reduced coordinates, that is orthogonal to V."""
    if not spectrum.nullity:
        return np.zeros_like(reduced)
    along = reduced @ spectrum.V
    rest = reduced - along @ spectrum.V.T
    rest[np.abs(rest) < _ROUNDING * (np.abs(reduced) + np.abs(along) @ np.abs(spectrum.V.T))] = 0
    # The rounding error of V itself leaves a trace where the row has an exact zero.
    least = np.abs(reduced).min(axis=1, initial=np.inf, where=reduced != 0)
    rest[np.abs(rest) < 1e-10 * least[:, None]] = 0
    if (reduction := spectrum.reduction) is not None and reduction.root is None:
        # A free column's entry is all rounding, unless it differs from its aliases.
        free = reduction.free.any(axis=1)
        rest[:, free] *= np.abs(rest[:, free]) > 1e-12 * np.abs(reduced).max(axis=1, keepdims=True)
    return rest


def posterior_root(spectrum: Spectrum, alpha: float, columns: Array) -> Array:
    """Return B, with σ²BB' these coefficients' covariance. It begins with `whitened`'s columns."""
    share = spectrum.factors(np.array([alpha]))[spectrum.intercepts :, 0]
    rows = np.equal.outer(columns, np.arange(len(spectrum.scale))).astype(np.float64)
    outside = unreached(spectrum, spectrum.reduce(rows)) / np.sqrt(alpha)
    return np.hstack([spectrum.whitened[columns] * np.sqrt(share), outside])


def _outside(spectrum: Spectrum, centred: Array) -> Array:
    if not spectrum.nullity:
        return np.zeros(len(centred))
    return (unreached(spectrum, spectrum.reduce(centred)) ** 2).sum(axis=1)


def _outside_of_columns(spectrum: Spectrum) -> Array:
    """Like `_outside` for the rows of an identity matrix, without forming one."""
    p, reduction = len(spectrum.scale), spectrum.reduction
    result, doubtful = np.zeros(p), np.full(p, bool(spectrum.nullity))
    if spectrum.nullity and (reduction is None or reduction.root is None):
        share = 1 - np.einsum("ij,ij->i", spectrum.V, spectrum.V)
        result, doubtful = share / spectrum.scale**2, share < 1e-4
        if reduction is not None:
            doubtful |= reduction.free.any(axis=1)
    columns = np.flatnonzero(doubtful)
    for start in range(0, len(columns), 256):
        some = columns[start : start + 256]
        result[some] = _outside(spectrum, np.equal.outer(some, np.arange(p)).astype(np.float64))
    return result


class Noise(NamedTuple):
    """For m penalties: σ² and σ²/alpha, each (m, k), and the degrees of freedom (m,) of σ²."""

    variance: Array
    prior: Array
    df: Array

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def given(cls, variance: Array, alphas: Array, df: Array = np.inf) -> Noise:
        prior = np.where(alphas[:, None] > 0, variance / alphas[:, None], np.inf)
        return cls(variance + np.zeros_like(prior), prior, df + np.zeros_like(alphas))

    @classmethod
    def estimated(cls, spectrum: Spectrum, alphas: Array) -> Noise:
        """Return RSS/(n - free - df), or `marginal` where least squares leaves no residual."""
        if not spectrum.residual_df:
            return cls.marginal(spectrum, alphas)
        df = spectrum.residual_df + spectrum.trace(lambda d: removed(d, alphas))
        return cls.given(spectrum.rss_at(alphas) / df[:, None], alphas, df)

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def marginal(cls, spectrum: Spectrum, alphas: Array) -> Noise:
        """Return Q/(n - free), with Q = RSS₀ + ΣSz². At the REML alpha it equals `estimated`."""
        df, squares = spectrum.n - spectrum.free, spectrum.z**2
        noise = cls.given((spectrum.rss + removed(spectrum.d, alphas).T @ squares) / df, alphas, df)
        if spectrum.residual_df:
            return noise
        return noise._replace(prior=(1 / (spectrum.d**2 + alphas[:, None])) @ squares / df)

    def of(self, functionals: Functionals, spectrum: Spectrum, alphas: Array, kind: str) -> Array:
        """Return the "posterior" or "sampling" variances for a single target, with shape (j, m)."""
        coordinates, outside = functionals
        share = spectrum.factors(alphas) ** (2 if kind == "sampling" else 1)
        result = coordinates**2 @ share * self.variance[:, 0]
        if kind == "posterior" and (unreached := outside > 0).any():
            result[unreached] += outside[unreached, None] * self.prior[:, 0]
        return result
