"""Normal-theory uncertainty for one target. It needs the spectrum, and none of the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from ridgekit.arrays import Array
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.linalg.threads import blocks
from ridgekit.stats import criteria, search
from ridgekit.stats.covariance import Functionals, Noise
from ridgekit.stats.shrinkage import kept, removed

_NODES = 96
_FEW_SPARE, _LEAST_SHARE = 10, 0.8
# A log density this far under the peak adds nothing.
_NEGLIGIBLE = 20.0


def t_quantile(level: float, df: float) -> float:
    return float(stdtrit(df, (1 + level) / 2))


def p_values(ratios: Array, df: float) -> Array:
    return 2 * stdtr(df, -np.abs(ratios))


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The fit of a one-target spectrum at `alpha`."""

    spectrum: Spectrum
    alpha: float
    noise: Noise

    def variance(self, functionals: Functionals, kind: str = "posterior") -> Array:
        """Return each function's variance, with alpha taken as known."""
        return functionals.variance(self.spectrum, np.array([self.alpha]), self.noise, kind)[:, 0]

    def predictive(self, X: Array, weights: Array, *, average: bool) -> Array:
        """Return σ²(1/w + 1/W + x'Ax), the variance of a new observation at each row of X.

        Near interpolation the data hardly determine alpha, and σ² can be far too small. With
        `average`, a variance well under its mean over the posterior of alpha is replaced by it.
        """
        result = np.empty(X.shape[0])
        average = average and self.spectrum.spare < _FEW_SPARE
        stays_sparse = not isinstance(X, np.ndarray) and not (
            self.spectrum.rank or self.spectrum.reduction
        )
        width = 16 if stays_sparse else X.shape[1]
        for part in blocks(range(len(result)), max(2**19 // width, 64)):
            functionals = Functionals.predictions(self.spectrum, X[part], self.alpha)
            result[part] = self.variance(functionals) + self.noise.variance[0, 0] / weights[part]
            if average:
                alphas, shares = self.alpha_posterior
                noise = shares @ Noise.marginal(self.spectrum, alphas).variance[:, 0]
                mean = self.averaged(functionals) + noise / weights[part]
                result[part] = np.where(result[part] < _LEAST_SHARE * mean, mean, result[part])
        return result

    def averaged(self, functionals: Functionals) -> Array:
        """Return each function's mean squared error over the posterior of alpha as well."""
        spectrum, (alphas, weights) = self.spectrum, self.alpha_posterior
        noise = Noise.marginal(spectrum, alphas)
        moves = (kept(spectrum.d, alphas) - kept(spectrum.d, np.array([self.alpha]))) * spectrum.z
        shifts = functionals.coordinates[:, spectrum.free :] @ moves
        return (functionals.variance(spectrum, alphas, noise, "posterior") + shifts**2) @ weights

    @cached_property
    def alpha_posterior(self) -> tuple[Array, Array]:
        """Nodes and weights of the restricted likelihood times Jeffreys's prior for alpha."""
        if not self.spectrum.rank or (self.spectrum.spare and not self.spectrum.rss[0]):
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
        information = ((share - mean) ** 2).sum(axis=0) + spectrum.spare * mean**2
        # When all d are equal there is none, and the prior must still be proper.
        information += 1e-9 * ((share * rest) ** 2).sum(axis=0) + 1e-300
        return (np.log(information) - criteria.reml(spectrum, alphas)[:, 0]) / 2
