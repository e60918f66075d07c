"""The ridge path: every penalty's model and statistics, from one decomposition."""

import zlib
from typing import Any

import numpy as np

from ridgekit import validation
from ridgekit.arrays import Array
from ridgekit.linalg.predict import predict
from ridgekit.linalg.route import decompose
from ridgekit.linalg.rows import Rows
from ridgekit.stats import selection, shrinkage
from ridgekit.stats.criteria import CRITERIA


def ridge_path(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> "RidgePath":
    """Decompose the problem of minimising Σw(y - b - x'β)² + alpha·‖β‖², for every alpha.

    Parameters
    ----------
    X : array of shape (n, p)
    y : array of shape (n,) or (n, k)
    sample_weight : array of shape (n,), optional
        Precision weights. A row of weight zero is left out.
    fit_intercept : bool
        Whether to fit the unpenalised intercept b.
    standardize : bool
        Penalise columns as if divided by their weighted standard deviation.
    """
    X = validation.as_matrix(X)
    y = validation.as_targets(y, X.shape[0])
    weights = validation.as_weights(sample_weight, X.shape[0])
    return RidgePath(Rows.of(X, y, weights, fit_intercept, standardize), y.ndim == 1)


class RidgePath:
    """The result of `ridge_path`.

    Wherever `alpha` is an array, the result gains a leading axis. Zero and infinity are valid.
    The path refers to X and y without copying them, so leave them unchanged while it is in use.
    """

    def __init__(self, rows: Rows, one_target: bool) -> None:
        self._spectrum = decompose(rows)
        self._unchecked_rows = rows
        self._fingerprint = _fingerprint(rows)
        self._one_target = one_target
        self._dtype = np.float32 if rows.X.dtype == np.float32 else np.float64

    def __repr__(self) -> str:
        rows = self._unchecked_rows
        return f"<RidgePath: {rows.n} rows, {rows.p} columns, rank {self.rank}>"

    @property
    def rank(self) -> int:
        """The rank r of the centred design."""
        return self._spectrum.rank

    @property
    def singular_values(self) -> Array:
        """The r positive singular values d of the centred, weighted, scaled design, descending."""
        return self._spectrum.d.astype(self._dtype)

    def coef(self, alpha: Any) -> Array:
        """Return the coefficients in the original units, with shape (p,) or (k, p)."""
        return self._shaped(alpha, self._coef(_alphas(alpha)).swapaxes(1, 2), targets=1)

    def intercept(self, alpha: Any) -> Array:
        """Return the intercept: a number, or one per target."""
        intercept = self._spectrum.centre.intercept(self._coef(_alphas(alpha)))
        return self._shaped(alpha, intercept, targets=1)

    def predict(self, X: Any, alpha: Any) -> Array:
        """Return predictions for the rows of X, with shape (n,) or (n, k)."""
        return self._shaped(
            alpha, self._predict(validation.as_matrix(X), _alphas(alpha)), targets=2
        )

    def shrinkage(self, alpha: Any) -> Array:
        """Return d²/(d² + alpha), the share of each direction that is kept, with shape (r,)."""
        return self._shaped(alpha, shrinkage.kept(self._spectrum.d, _alphas(alpha)).T)

    def df(self, alpha: Any) -> Array:
        """Return the effective degrees of freedom. The intercept is not counted."""
        return self._shaped(alpha, shrinkage.df(self._spectrum.d, _alphas(alpha)))

    def score(self, alpha: Any, criterion: str = "loo", *, per_target: bool = False) -> Array:
        """Return the criterion, averaged over targets unless `per_target`. Lower is better.

        `criterion` is "loo", "gcv", "reml", "aicc" or "bic".
        """
        validation.require_choice(criterion, "criterion", CRITERIA)
        scores = selection.score(self._rows, self._spectrum, criterion, _alphas(alpha))
        if per_target:
            return self._shaped(alpha, scores, targets=1)
        return self._shaped(alpha, scores.mean(axis=1))

    def select(self, criterion: str = "loo", *, per_target: bool = False) -> Any:
        """Return the alpha that minimises the criterion over the whole path, ends included."""
        validation.require_choice(criterion, "criterion", CRITERIA)
        alphas = selection.select(self._rows, criterion, per_target=per_target).alpha
        return alphas if per_target and not self._one_target else float(alphas[0])

    @property
    def _rows(self) -> Rows:
        if _fingerprint(self._unchecked_rows) != self._fingerprint:
            raise ValueError("X or y has changed since the path was computed. Compute it again.")
        return self._unchecked_rows

    def _coef(self, alphas: Array) -> Array:
        if self._spectrum.left is not None:
            _ = self._rows  # On wide data the coefficients are read off X.
        return self._spectrum.coef_path(alphas)

    def _predict(self, X: Array, alphas: Array) -> Array:
        coef = self._coef(alphas)
        m, p, k = coef.shape
        intercept = self._spectrum.centre.intercept(coef).ravel()
        fitted = predict(X, coef.swapaxes(0, 1).reshape(p, m * k), intercept)
        return fitted.reshape(-1, m, k).swapaxes(0, 1)

    def _shaped(self, alpha: Any, result: Array, targets: int | None = None) -> Array:
        """Drop the axis of a single target and of a scalar alpha, and match X's precision."""
        if targets is not None and self._one_target:
            result = result.squeeze(targets)
        result = result.astype(self._dtype, copy=False)
        return result if np.ndim(alpha) else result[0]


def _alphas(alpha: Any) -> Array:
    return np.atleast_1d(validation.as_alphas(alpha))


def _fingerprint(rows: Rows) -> int:
    """Hash a few rows: enough to notice data that was scaled or reused in place."""
    sample = slice(None, None, max(rows.n // 8, 1))
    return zlib.crc32(rows.x(sample).tobytes() + rows.y(sample).tobytes())
