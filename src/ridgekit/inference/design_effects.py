"""Carrying the coefficients' kind of error over to their combinations, without the rows.

A design effect is a variance from noise over what independent, equal noise would give.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import Array, column_dots
from ridgekit.inference.debiasing import Debiased
from ridgekit.inference.posterior import Estimates

# A scatter of higher order would cost more to form and to save than the fit itself.
MOST_SCATTER = 600


@dataclass(frozen=True, eq=False)
class DesignEffects:
    """Those that the scatter gives, corrected as the coefficients' own errors were.

    Attributes:
        corrections: For the intercept and each coefficient, its design effect less the scatter's.
    """

    kind: str
    df: float
    scatter: Array | None
    corrections: Array

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(cls, errors: Estimates, coefficients: Debiased) -> DesignEffects:
        own = (errors.std_error**2 - coefficients.leak) / coefficients.noise
        corrections = own - _measured(errors.scatter, coefficients.weights)
        return cls(errors.kind, errors.df, errors.scatter, np.nan_to_num(corrections, posinf=0))

    def at_least_measured(self) -> DesignEffects:
        """Keep only the corrections that add to the scatter's robust errors, which are HC3."""
        least = 0 if self.kind == "robust" else -np.inf
        return replace(self, corrections=np.maximum(self.corrections, least))

    def __call__(self, weights: Array, shares: Array) -> Array:
        """`shares`, (j, 1 + p), weigh the coefficients' parts in each combination."""
        correction = shares @ self.corrections / np.maximum(shares.sum(axis=1), 1e-300)
        measured = _measured(self.scatter, weights)
        return np.maximum(measured + correction, 1.0 if self.kind == "robust" else measured / 2)

    def of_squares(self, weights: Array, w: Array, columns: Array) -> tuple[float, float]:
        """For Σwz² with z of unit variance, return the factor in its mean, and its new Σw².

        These are Rao and Scott's corrections. `weights` give the z, which belong to `columns`.
        """
        own = self.at_least_measured().corrections[1 + columns]
        noise = column_dots(weights, weights)
        measured = noise * _measured(self.scatter, weights)
        diagonal = 1 + measured + noise * (own.mean() - 1)
        size = max(float(w @ diagonal / w.sum()), 1.0)
        spread = (w * w) @ (diagonal**2 + noise**2 * own.var())
        if self.scatter is not None:
            roots = weights * np.sqrt(w)
            across = roots.T @ self.scatter @ roots - roots.T @ roots
            spread += (across**2).sum() - (across.diagonal() ** 2).sum()
            if self.kind != "robust":
                # So much of that is the scatter's own sampling error.
                spread -= ((w @ measured) ** 2 - (w * measured) @ (w * measured)) / self.df
        return size, max(float(spread) / size**2, float(w @ w))


def _measured(scatter: Array | None, weights: Array) -> Array:
    if scatter is None:
        return np.ones(weights.shape[1])
    squares = np.maximum(column_dots(weights, weights), 1e-300)
    return column_dots(weights, scatter @ weights) / squares
