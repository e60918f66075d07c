"""What the data say of one term when the others are held at their penalties.

Given the others, a term's columns pose a ridge problem with a single alpha, and so have a spectrum.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, fdtrc

from ridgekit.backend.arrays import Array
from ridgekit.inference.design_effects import DesignEffects
from ridgekit.inference.functionals import Noise, posterior_root
from ridgekit.inference.posterior import Posterior
from ridgekit.model.shrinkage import kept, removed
from ridgekit.model.spectrum import Spectrum

# Beside the largest, a smaller eigenvalue is rounding error.
_ROUNDING = 1e-11
# With more degrees of freedom, a variance's posterior mean is about its REML value.
_WELL_KNOWN = 50
# A term that keeps this share of its columns' df would hardly change under a smaller penalty.
_HARDLY_SHRUNK = 0.95


def term_df(spectrum: Spectrum, alpha: float, penalised: Array) -> float:
    return float(((spectrum.V[penalised] ** 2) @ kept(spectrum.d, np.array([alpha]))).sum())


def free_rank(spectrum: Spectrum, columns: Array) -> int:
    """Return how many unpenalised directions these columns span."""
    free = spectrum.reduction.free[columns] if spectrum.reduction else np.zeros((0, 0))
    return len(_principal(_unit(free))[0])


def _unit(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def _principal(A: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of A'A that are not zero, descending, and their vectors."""
    is_flat = A.shape[0] < A.shape[1]
    values, vectors = np.linalg.eigh(A @ A.T if is_flat else A.T @ A)
    some = np.flatnonzero(values > _ROUNDING * values.max(initial=0.0))[::-1]
    values, vectors = values[some], vectors[:, some]
    return values, A.T @ vectors / np.sqrt(values) if is_flat else vectors


class Conditional(NamedTuple):
    """A term's own spectrum, and `weights`, (r, its rank), that give its z from the whole one's."""

    spectrum: Spectrum
    weights: Array

    @classmethod
    def of(cls, whole: Spectrum, alpha: float, columns: Array) -> Conditional:
        share, rest = (f(whole.d, np.array([alpha]))[:, 0] for f in (kept, removed))
        if len(columns) == whole.rank + whole.nullity:
            return cls(whole, np.eye(whole.rank))
        own, axes = _principal(whole.V[columns] * np.sqrt(share))
        left, y = np.maximum(1 - own, 1e-15), np.sqrt(rest)[:, None] * whole.z
        along = axes.T @ y
        rss = (whole.rss + ((y - axes @ along) ** 2).sum()) * (len(own) < whole.n - whole.free)
        d, z = np.sqrt(alpha * own / left), along / np.sqrt(left)[:, None]
        return cls(replace(whole, d=d, z=z, rss=rss), axes * np.sqrt(rest[:, None] / left))


def typical_factors(whole: Spectrum, alpha: float, terms: list[Array]) -> Array:
    """Return what multiplies each term's penalty when its variance is its posterior mean.

    That is never zero, as REML's often is.
    """
    noise, factors = Noise.marginal(whole, np.array([alpha])), np.ones(len(terms))
    for place, columns in enumerate(terms):
        most = min(_WELL_KNOWN, _HARDLY_SHRUNK * len(columns))
        if 0 < term_df(whole, alpha, columns) < most and noise.prior[0, 0] > 0:
            own = Posterior(Conditional.of(whole, alpha, columns).spectrum, alpha, noise, True)
            factors[place] = noise.prior[0, 0] / own.debiasing.prior_variance
    return factors


def p_value(
    whole: Spectrum, alpha: float, effects: DesignEffects | None, penalised: Array, free: Array
) -> float:
    """Test that a term has no effect, by the share of the target's squares along its directions.

    The directions' weights do not depend on the target, so that share has known moments, and it is
    referred to the beta distribution with those. For a free term this is the F test.
    """
    own = Conditional.of(whole, alpha, penalised)
    squares, lines = own.spectrum.d**2, _free_directions(whole, alpha, free)
    weights = np.hstack([lines, np.pad(own.weights, ((len(lines) - whole.rank, 0), (0, 0)))])
    middle = np.median(squares) if squares.size else 1.0
    w = np.append(np.ones(lines.shape[1]), squares / (squares + middle))
    z, m = weights.T @ whole.all_z[:, 0], whole.n - whole.free + lines.shape[1]
    if not (total := own.spectrum.rss[0] + z @ z) or not len(w):
        return np.nan
    share, mean, spread = w @ z**2 / total, w.sum() / m, w @ w
    if effects:
        weights = np.pad(weights, ((whole.intercepts, 0), (0, 0)))
        size, spread = effects.of_squares(weights, w, np.append(penalised, free))
        share = min(share / size, 1.0)
    if not (variance := 2 * (spread - m * mean**2) / (m * (m + 2))) > 1e-12 * mean**2 / m:
        return np.nan
    count = max(mean * (1 - mean) / variance - 1, 1e-3)
    result = float(betainc((1 - mean) * count, mean * count, 1 - share))
    if effects and effects.kind != "robust":
        # The size of dependent noise is known only as well as its few groups or runs allow.
        df = w.sum() ** 2 / spread
        result = max(result, float(fdtrc(df, df * effects.df, share / mean)))
    return result


def _free_directions(whole: Spectrum, alpha: float, columns: Array) -> Array:
    """Return weights on `all_z` that give these columns' estimates, with unit covariance."""
    share = whole.factors(np.array([alpha]))[whole.intercepts :, 0]
    root = _unit(posterior_root(whole, alpha, columns))
    return _principal(root)[1][: len(share)] * np.sqrt(share)[:, None]
