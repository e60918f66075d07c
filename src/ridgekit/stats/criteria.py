"""Criteria that need only the spectrum. Each maps m penalties to (m, k); lower is better."""

from collections.abc import Callable

import numpy as np

from ridgekit.arrays import Array, namespace
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.stats.shrinkage import df, relative_removed, removed


def rss(spectrum: Spectrum, alphas: Array) -> Array:
    """Return the weighted residual sum of squares, RSS₀ + ΣS²z²."""
    return spectrum.rss + (removed(spectrum.d, alphas) ** 2).T @ spectrum.z**2


def total_ss(spectrum: Spectrum) -> Array:
    """Return the sum of squares that the free parameters leave, with shape (k,)."""
    return spectrum.rss + namespace(spectrum.d).sum(spectrum.z**2, axis=0)


def _shares(spectrum: Spectrum, alphas: Array) -> Array:
    # When least squares interpolates, GCV and REML do not change if S is rescaled.
    return (removed if spectrum.spare else relative_removed)(spectrum.d, alphas)


def gcv(spectrum: Spectrum, alphas: Array) -> Array:
    """Generalised cross-validation: n·RSS/(n - free - df)²."""
    S = _shares(spectrum, alphas)
    residual_df = spectrum.spare + namespace(S).sum(S, axis=0)
    return spectrum.n * (spectrum.rss + (S * S).T @ spectrum.z**2) / residual_df[:, None] ** 2


def reml(spectrum: Spectrum, alphas: Array) -> Array:
    """Minus twice the restricted log-likelihood, up to a constant.

    It is (n - free)·log Q + Σlog(1 + d²/alpha), with Q = RSS₀ + ΣSz².
    """
    xp = namespace(alphas)
    S = _shares(spectrum, alphas)
    Q = spectrum.rss + S.T @ spectrum.z**2
    with np.errstate(divide="ignore", invalid="ignore"):
        score = (spectrum.n - spectrum.free) * xp.log(Q) - xp.sum(xp.log(S), axis=0)[:, None]
    return _ignore_constant(spectrum, xp.where(Q > 0, score, -xp.inf))


def aicc(spectrum: Spectrum, alphas: Array) -> Array:
    """n·log(RSS/n) + 2n(k + 1)/(n - k - 2) with k = df + free; infinite from k = n - 2."""
    xp, n = namespace(alphas), spectrum.n
    k = df(spectrum.d, alphas)[:, None] + spectrum.free
    with np.errstate(divide="ignore", invalid="ignore"):
        score = _deviance(spectrum, alphas) + 2 * n * (k + 1) / (n - k - 2)
    return _ignore_constant(spectrum, xp.where(k < n - 2, score, xp.inf))


def bic(spectrum: Spectrum, alphas: Array) -> Array:
    """n·log(RSS/n) + k·log n with k = df + free."""
    k = df(spectrum.d, alphas)[:, None] + spectrum.free
    return _ignore_constant(spectrum, _deviance(spectrum, alphas) + k * float(np.log(spectrum.n)))


def _deviance(spectrum: Spectrum, alphas: Array) -> Array:
    with np.errstate(divide="ignore"):
        return spectrum.n * namespace(alphas).log(rss(spectrum, alphas) / spectrum.n)


def _ignore_constant(spectrum: Spectrum, score: Array) -> Array:
    """A constant target has log 0 at every alpha, and must not outvote the others."""
    return namespace(score).where(total_ss(spectrum) > 0, score, 0.0)


SPECTRAL: dict[str, Callable[[Spectrum, Array], Array]] = {
    "gcv": gcv,
    "reml": reml,
    "aicc": aicc,
    "bic": bic,
}
CRITERIA = ("loo", *SPECTRAL)
