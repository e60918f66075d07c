"""Criteria that need only the spectrum. Each maps m penalties to (m, k); lower is better."""

from collections.abc import Callable

import numpy as np

from ridgekit.arrays import Array, column_dots, namespace
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.stats.shrinkage import kept, relative_removed, removed


def rss(spectrum: Spectrum, alphas: Array) -> Array:
    """Return the weighted residual sum of squares, RSS₀ + ΣS²z²."""
    return spectrum.rss + (removed(spectrum.d, alphas) ** 2).T @ spectrum.z**2


def df(spectrum: Spectrum, alphas: Array) -> Array:
    """Return the effective degrees of freedom, without the free parameters, with shape (m,)."""
    return spectrum.trace(lambda d: kept(d, alphas))


def shares(spectrum: Spectrum) -> Callable[[Array, Array], Array]:
    """Return S, or S rescaled if least squares interpolates, where only its ratios matter."""
    return removed if spectrum.spare else relative_removed


def gcv(spectrum: Spectrum, alphas: Array) -> Array:
    """Generalised cross-validation: n·RSS/(n - free - df)²."""
    S = shares(spectrum)(spectrum.d, alphas)
    residual_df = spectrum.spare + spectrum.trace(lambda d: shares(spectrum)(d, alphas))
    return spectrum.n * (spectrum.rss + (S * S).T @ spectrum.z**2) / residual_df[:, None] ** 2


@np.errstate(divide="ignore", invalid="ignore")
def reml(spectrum: Spectrum, alphas: Array) -> Array:
    """Minus twice the restricted log-likelihood, up to a constant.

    It is (n - free)·log Q + Σlog(1 + d²/alpha), with Q = RSS₀ + ΣSz².
    """
    xp, share = namespace(spectrum.d), shares(spectrum)
    Q = spectrum.rss + share(spectrum.d, alphas).T @ spectrum.z**2
    log_det = -spectrum.trace(lambda d: xp.log(share(d, alphas)))
    score = (spectrum.n - spectrum.free) * xp.log(Q) + log_det[:, None]
    return _ignore_constant(spectrum, xp.where(Q > 0, score, -xp.inf))


@np.errstate(divide="ignore", invalid="ignore")
def aicc(spectrum: Spectrum, alphas: Array) -> Array:
    """n·log(RSS/n) + 2n(k + 1)/(n - k - 2) with k = df + free; infinite from k = n - 2."""
    xp, n = namespace(spectrum.d), spectrum.n
    k = df(spectrum, alphas)[:, None] + spectrum.free
    score = _deviance(spectrum, alphas) + 2 * n * (k + 1) / (n - k - 2)
    return _ignore_constant(spectrum, xp.where(k < n - 2, score, xp.inf))


@np.errstate(divide="ignore")
def bic(spectrum: Spectrum, alphas: Array) -> Array:
    """n·log(RSS/n) + k·log n with k = df + free."""
    k = df(spectrum, alphas)[:, None] + spectrum.free
    return _ignore_constant(spectrum, _deviance(spectrum, alphas) + k * float(np.log(spectrum.n)))


def _deviance(spectrum: Spectrum, alphas: Array) -> Array:
    return spectrum.n * namespace(spectrum.d).log(rss(spectrum, alphas) / spectrum.n)


def _ignore_constant(spectrum: Spectrum, score: Array) -> Array:
    """A constant target has log 0 at every alpha, and must not outvote the others."""
    varies = spectrum.rss + column_dots(spectrum.z, spectrum.z) > 0
    return namespace(score).where(varies, score, 0.0)


SPECTRAL: dict[str, Callable[[Spectrum, Array], Array]] = {
    "gcv": gcv,
    "reml": reml,
    "aicc": aicc,
    "bic": bic,
}
CRITERIA = ("loo", *SPECTRAL)
