"""Slow, obvious answers: high-precision normal equations, and refitting."""

import mpmath
import numpy as np

mpmath.mp.dps = 300
# Stands for the limit alpha → 0.
TINY = mpmath.mpf(10) ** -70

_exact = np.vectorize(lambda value: mpmath.mpf(float(value)), otypes=[object])


def _inverse(A):
    return np.array(mpmath.inverse(mpmath.matrix(A.tolist())).tolist(), dtype=object)


class Exact:
    """Ridge on the float64 values as given, in 300 digits."""

    def __init__(self, X, y, w=None, fit_intercept=True, standardize=False):
        n, p = X.shape
        self.w = _exact(np.ones(n) if w is None else w)
        X, y = _exact(X), _exact(y)
        self.share = self.w / self.w.sum() * int(fit_intercept)
        self.x_mean, self.y_mean = self.share @ X, self.share @ y
        self.X, self.y = X - self.x_mean, y - self.y_mean
        self.gram = self.X.T @ (self.X * self.w[:, None])
        variances = self.gram.diagonal() / self.w.sum()
        self.penalty = [v if standardize and v > 1e-200 else 1 for v in variances][:p]

    def _solve(self, alpha):
        alpha = mpmath.mpf(float(alpha)) or TINY
        A = _inverse(self.gram + np.diag([alpha * v for v in self.penalty]))
        return A, A @ (self.X.T @ (self.w * self.y))

    def fit(self, alpha):
        _, coef = self._solve(alpha)
        return coef.astype(float), float(self.y_mean - self.x_mean @ coef)

    def loo_residuals(self, alpha):
        A, coef = self._solve(alpha)
        leverage = self.share + self.w * ((self.X @ A) * self.X).sum(axis=1)
        return ((self.y - self.X @ coef) / (1 - leverage)).astype(float)

    def loo(self, alpha):
        return float(np.mean(self.w.astype(float) * self.loo_residuals(alpha) ** 2))


def scales(X, w=None, fit_intercept=True):
    centred = X - np.average(X, axis=0, weights=w) * fit_intercept
    return np.sqrt(np.average(centred**2, axis=0, weights=w))


def penalty_root(penalty, p):
    if penalty is None or np.ndim(penalty) == 1:
        return np.diag(np.sqrt(np.ones(p) if penalty is None else penalty))
    values, vectors = np.linalg.eigh(penalty)
    return (vectors * np.sqrt(np.where(values > 1e-12, values, 0))).T


def refit(X, y, alpha, w=None, fit_intercept=True, scale=None, penalty=None):
    """Least squares on the augmented matrix. Returns coefficients (p, ...) and intercept."""
    n, p = X.shape
    w = np.ones(n) if w is None else w
    scale = np.ones(p) if scale is None else scale
    x_mean, y_mean = (np.average(a, axis=0, weights=w) * fit_intercept for a in (X, y))
    A = np.vstack(
        [(X - x_mean) * np.sqrt(w)[:, None] / scale, np.sqrt(alpha) * penalty_root(penalty, p)]
    )
    b = np.concatenate([((y - y_mean).T * np.sqrt(w)).T, np.zeros((p, *y.shape[1:]))])
    coef = (np.linalg.lstsq(A, b, rcond=1e-12)[0].T / scale).T
    return coef, y_mean - x_mean @ coef


def refit_loo(X, y, alpha, w=None, fit_intercept=True, scale=None, penalty=None):
    """Held-out residuals, one refit per row."""
    w = np.ones(len(X)) if w is None else w
    residuals = []
    for i in range(len(X)):
        keep = np.arange(len(X)) != i
        coef, intercept = refit(X[keep], y[keep], alpha, w[keep], fit_intercept, scale, penalty)
        residuals.append(y[i] - intercept - X[i] @ coef)
    return np.array(residuals)


def qr_fit(X, y, alpha):
    """Centred Householder QR: the yardstick for ill-conditioned problems."""
    A = np.vstack([X - X.mean(axis=0), np.sqrt(alpha) * np.eye(X.shape[1])])
    Q, R = np.linalg.qr(A)
    return np.linalg.solve(R, Q[: len(X)].T @ (y - y.mean()))


def digits(got, want):
    """Correct digits in the worst entry."""
    got, want = np.asarray(got, dtype=float), np.asarray(want, dtype=float)
    return -np.log10(max(np.max(np.abs(got - want) / np.abs(want)), 1e-17))


def vector_digits(got, want):
    """Correct digits of the vector as a whole."""
    return -np.log10(max(np.linalg.norm(got - want) / np.linalg.norm(want), 1e-17))
