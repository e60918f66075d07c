"""What a fit says of any linear combination of its coefficients. It needs none of the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blocks
from ridgekit.inference.debiasing import Debiased, Debiasing
from ridgekit.inference.functionals import Functionals, Noise, unreached
from ridgekit.model.shrinkage import kept, removed
from ridgekit.model.spectrum import Spectrum
from ridgekit.selection import criteria, search

# The kinds of error that describe the debiased estimate. The others describe the ridge estimate.
DEBIASED = ("debiased", "robust", "cluster", "hac")
# The light fit's share of the typical penalty. Less widens the intervals, and more biases them.
_LIGHT = 0.1
# The integral over alpha takes this many nodes, where the log density is this near its peak.
_NODES, _NEGLIGIBLE = 96, 20.0
# With fewer residual df, σ² is in doubt. Under this share of its mean, it is then too small.
_FEW_RESIDUAL_DF, _LEAST_SHARE = 10, 0.8


def t_quantile(level: float, df: float) -> float:
    return float(stdtrit(df, (1 + level) / 2))


class Estimates(NamedTuple):
    """Of some linear combinations. NaN marks a number that cannot be trusted.

    Attributes:
        centre: The estimates that the errors describe.
        df: The degrees of freedom of their t ratios.
        width: What intervals and p-values use, if that is not `std_error`.
        scatter: The noise's covariance in the whitened coordinates, over that of independent and
            equal noise, if the errors measured it and it is small enough to keep.
    """

    kind: str
    centre: Array
    std_error: Array
    df: float
    width: Array | None = None
    scatter: Array | None = None

    def columns(self, level: float) -> dict[str, Array]:
        width = self.std_error if self.width is None else self.width
        half = t_quantile(level, self.df) * width
        return {
            **({"debiased": self.centre} if self.kind in DEBIASED else {}),
            "std_error": self.std_error,
            "lower": self.centre - half,
            "upper": self.centre + half,
            "p_value": 2 * stdtr(self.df, -np.abs(self.centre / width)),
        }


@dataclass(frozen=True, eq=False)
class Posterior:
    """One target's fit at `alpha`, live or saved. `is_chosen` if the data chose that alpha."""

    spectrum: Spectrum
    alpha: float
    noise: Noise
    is_chosen: bool = False

    def estimates(self, functionals: Functionals, values: Array, kind: str) -> Estimates:
        """Give "debiased", "posterior" or "sampling" errors to combinations with these `values`."""
        if kind == "debiased":
            debiased = self.debiasing(functionals)
            return debiased_estimates(kind, values, debiased, debiased.noise, self.debiasing.df)
        variance = width = self.variance(functionals, kind)
        if kind == "posterior" and self.is_chosen and self.alpha < np.inf:
            averaged = self._averaged(functionals)
            width = np.where(np.isfinite(variance), np.maximum(variance, averaged), averaged)
        return self.ridge_estimates(kind, functionals, values, variance, width)

    def ridge_estimates(
        self, kind: str, functionals: Functionals, values: Array, variance: Array, width: Array
    ) -> Estimates:
        moving = self.spectrum.free if self.alpha == np.inf else None
        shown = functionals.coordinates[:, :moving].any(axis=1)
        if self.alpha == 0 and not self.is_chosen:
            # Least squares says nothing of what the data do not identify.
            shown &= functionals.outside == 0
        df = float(self.noise.df[0])
        return Estimates(kind, values, _root(variance, shown), df, _root(width, shown))

    def variance(self, functionals: Functionals, kind: str = "posterior") -> Array:
        """Return each combination's variance, with alpha taken as known."""
        return self.noise.of(functionals, self.spectrum, np.array([self.alpha]), kind)[:, 0]

    def covariance(self, kind: str) -> Array:
        """Return the "posterior" or "sampling" covariance of the coefficients, (p, p)."""
        spectrum, basis = self.spectrum, self.spectrum.whitened
        share = spectrum.factors(np.array([self.alpha]))[spectrum.intercepts :, 0]
        root = basis * (share if kind == "sampling" else np.sqrt(share))
        result = self.noise.variance[0, 0] * (root @ root.T)
        if kind == "posterior" and spectrum.nullity:
            rest = unreached(spectrum, spectrum.reduce(np.eye(len(basis))))
            prior = rest @ rest.T
            result[prior != 0] += prior[prior != 0] * self.noise.prior[0, 0]
        return result

    def predictive(self, X: Array, weights: Array) -> Array:
        """Return σ²(1/w + 1/W + x'Ax), the variance of a new observation at each row of X.

        Near interpolation the data hardly determine alpha, and σ² can be far too small. So if alpha
        was chosen, a variance well under its mean over the posterior of alpha is replaced by it.
        """
        spectrum, result = self.spectrum, np.empty(X.shape[0])
        stays_sparse = not (isinstance(X, np.ndarray) or spectrum.rank or spectrum.reduction)
        size = max(2**19 // (16 if stays_sparse else X.shape[1]), 64)
        for part in blocks(range(len(result)), size):
            functionals = Functionals.predictions(spectrum, X[part], self.alpha)
            result[part] = self.variance(functionals) + self.noise.variance[0, 0] / weights[part]
            if self.is_chosen and spectrum.residual_df < _FEW_RESIDUAL_DF:
                alphas, shares = self._of_alpha
                noise = shares @ Noise.marginal(spectrum, alphas).variance[:, 0]
                mean = self._averaged(functionals) + noise / weights[part]
                result[part] = np.where(result[part] < _LEAST_SHARE * mean, mean, result[part])
        return result

    @cached_property
    def debiasing(self) -> Debiasing:
        spectrum, alpha = self.spectrum, self.alpha
        if not spectrum.rank or not (self.is_chosen or alpha):
            noise = Noise.estimated(spectrum, np.zeros(1))
            return Debiasing(spectrum, alpha, noise.variance[0, 0], 0.0, 0.0, 0.0, noise.df[0])
        alphas, shares = self._of_alpha
        noise = Noise.marginal(spectrum, alphas)
        variance, prior = float(shares @ noise.variance[:, 0]), float(shares @ noise.prior[:, 0])
        typical = variance / prior
        light = min(_LIGHT * typical, np.inf if self.is_chosen else alpha)
        df = Noise.estimated(spectrum, np.array([typical])).df[0]
        return Debiasing(spectrum, alpha, variance, prior, typical, light, df)

    def _averaged(self, functionals: Functionals) -> Array:
        """Return each combination's mean squared error over the posterior of alpha as well."""
        spectrum, (alphas, weights) = self.spectrum, self._of_alpha
        variances = Noise.marginal(spectrum, alphas).of(functionals, spectrum, alphas, "posterior")
        moves = (kept(spectrum.d, alphas) - kept(spectrum.d, np.array([self.alpha]))) * spectrum.z
        return (variances + (functionals.coordinates[:, spectrum.free :] @ moves) ** 2) @ weights

    @cached_property
    def _of_alpha(self) -> tuple[Array, Array]:
        """Nodes and weights of the restricted likelihood times Jeffreys's prior for alpha."""
        if not self.spectrum.rank or (self.spectrum.residual_df and not self.spectrum.rss[0]):
            return np.array([self.alpha]), np.ones(1)
        low, high = np.log(search.bracket(self.spectrum)[:2])
        logs = np.arange(low - 8, high + 8, 0.25)
        for _ in range(2):
            density = self._log_density(np.exp(logs))
            inside, step = logs[density > density.max() - _NEGLIGIBLE], logs[1] - logs[0]
            logs = np.linspace(inside[0] - step, inside[-1] + step, _NODES)
        density = self._log_density(np.exp(logs))
        weights = np.exp(density - density.max())
        return np.exp(logs), weights / weights.sum()

    def _log_density(self, alphas: Array) -> Array:
        spectrum = self.spectrum
        share, rest = kept(spectrum.d, alphas), removed(spectrum.d, alphas)
        # The information about log alpha is the spread of the factors, zeros included.
        mean = share.sum(axis=0) / (spectrum.n - spectrum.free)
        information = ((share - mean) ** 2).sum(axis=0) + spectrum.residual_df * mean**2
        # When all d are equal there is none, and the prior must still be proper.
        information += 1e-9 * ((share * rest) ** 2).sum(axis=0) + 1e-300
        return (np.log(information) - criteria.reml(spectrum, alphas)[:, 0]) / 2


def debiased_estimates(
    kind: str, values: Array, debiased: Debiased, noise: Array, df: float
) -> Estimates:
    """`noise` is the part of the variance that depends on the kind of error."""
    error = _root(noise + debiased.leak)
    centre = np.where(np.isnan(error), np.nan, values + debiased.shift)
    return Estimates(kind, centre, error, float(df))


def _root(variance: Array, shown: Array = True) -> Array:
    return np.sqrt(np.where(shown & np.isfinite(variance) & (variance > 0), variance, np.nan))
