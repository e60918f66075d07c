"""Ridge regression with a learned penalty for each band of columns."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state

from ridgekit.backend import validation
from ridgekit.backend.arrays import (
    Array,
    double,
    host,
    in_precision,
    is_dask,
    is_single,
    like,
    namespace,
)
from ridgekit.estimators.base import LinearRegressor, Regressor, Transaction, read_matrix
from ridgekit.estimators.precomputed import Factor, as_stack
from ridgekit.estimators.tuning import Tuned, as_score
from ridgekit.model.solution import predict
from ridgekit.selection.bands import tune_bands
from ridgekit.selection.criteria import CRITERIA
from ridgekit.selection.tuning import require_rows


@dataclass(eq=False, repr=False)
class BandedRidgeCV(MultiOutputMixin, Regressor, RegressorMixin, Tuned, LinearRegressor):
    """Minimise Σw(y - b - x'β)² + Σ alpha_g·‖β_g‖², learning each band's alpha for each target.

    For up to 8 targets, REML is optimised exactly, which gives a mixed model's variance
    components. Otherwise each target takes the best of `n_iter` candidate band weights.

    Parameters
    ----------
    bands : array of shape (n_features,) or "precomputed", optional
        A label for each column. By default there is one band. With "precomputed", X is a stack of
        kernels with the training rows, of shape (n_bands, n, n_training_rows), and `coef_` has
        each kernel's dual coefficients in turn.
    alphas : array of shape (n_alphas,), optional
        The penalties to try for a candidate's least penalised band.
    scoring : str or callable, optional
        As in `RidgeCV`, of the folds or else of leave-one-out. It is given predictions.
    criterion : {"reml", "loo", "gcv", "aicc", "bic"}, default="reml"
    cv : int, splitter or list of splits, optional
        Maximise the mean score, R² by default, of these folds, in place of `criterion`.
    n_iter : int, default=50
        The number of candidates.
    random_state : int or RandomState, default=0
        Seeds the candidates.
    penalty : array of shape (n_features,), optional
        A further factor for each column, with 0 for an unpenalised one.
    fit_intercept, standardize
        As in `Ridge`.

    Attributes
    ----------
    bands_ : array of shape (n_bands,)
        The sorted labels.
    alphas_ : array of shape (n_bands,) or (n_targets, n_bands)
        Infinity marks a band that is left out. One band always stays, at no more than 100 times
        its largest eigenvalue, so that predictions vary.
    best_score_ : float or array of shape (n_targets,)
        As in `RidgeCV`.
    coef_, intercept_, solver_, n_features_in_, feature_names_in_
        As in `Ridge`.
    """

    alpha_per_target, store_cv_results = True, False

    bands: Any = None
    _: KW_ONLY
    alphas: Any = None
    scoring: Any = None
    criterion: str = "reml"
    cv: Any = None
    n_iter: int = 50
    random_state: Any = 0
    fit_intercept: bool = True
    standardize: bool = False
    penalty: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Learn the penalties and fit. `params` are as in `RidgeCV.fit`."""
        with Transaction(self):
            validation.require_choice(self.criterion, "criterion", CRITERIA)
            validation.require_count(self.n_iter, "n_iter")
            factors = self._factors(X) if self._is_precomputed else []
            X = np.hstack([factor.L for factor in factors]) if factors else X
            data = (problem := self._read(X, y, sample_weight)).data
            if not problem.penalty.is_diagonal:
                raise ValueError(
                    "With bands, penalty must be a factor for each column, not a matrix."
                )
            require_rows(data)
            self.bands_, self._band_of = self._labels(data.p, factors)
            tuning = self._tuning(problem, X, y, sample_weight, params)
            rng = partial(check_random_state, self.random_state)
            alphas, losses, solution = tune_bands(
                problem, self._band_of, tuning, self.n_iter, rng, has_units=not factors
            )
            scores = as_score(losses, tuning)
            self.alphas_: Array = alphas if data.k > 1 else alphas[0]
            self.best_score_: Array = scores if data.k > 1 else float(scores[0])
            if factors:
                each = (
                    one.dual(solution.coef[self._band_of == b]) for b, one in enumerate(factors)
                )
                solution = solution._replace(coef=np.vstack(list(each)))
                self._band_of = np.repeat(self.bands_, len(X))
                self.n_features_in_ = len(self._band_of)
            self._store(solution)
        return self

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.bands, str) and self.bands == "precomputed"

    def _factors(self, X: Any) -> list[Factor]:
        if self.standardize or self.penalty is not None:
            raise ValueError("Kernels have no columns to standardize, or to give a penalty.")
        return [Factor.of(kernel, band) for band, kernel in enumerate(as_stack(X))]

    def _columns(self, X: Any) -> Any:
        """Lay a stack of kernels side by side."""
        self._require_fitted()
        if not self._is_precomputed:
            return X
        stack, count = as_stack(X), len(self.bands_)
        if stack.shape[::2] != (count, len(self._band_of) // count):
            raise ValueError(
                f"X must have shape ({count}, n, {len(self._band_of) // count}), not {stack.shape}."
            )
        return np.hstack(stack)

    def predict(self, X: Any) -> Array:
        """Return predictions for the rows of X, with shape (n,) or (n, n_targets)."""
        return self._decision(self._columns(X))

    def _labels(self, p: int, factors: list[Factor]) -> tuple[Array, Array]:
        if factors:
            bands = np.arange(len(factors))
            return bands, np.repeat(bands, [factor.L.shape[1] for factor in factors])
        labels = np.zeros(p, dtype=int) if self.bands is None else np.asarray(host(self.bands))
        if labels.shape != (p,):
            raise ValueError(
                f"bands must have one label for each of the {p} columns, not shape {labels.shape}."
            )
        return np.unique(labels, return_inverse=True)

    def predict_bands(self, X: Any) -> Array:
        """Return each band's part of the prediction, with shape (n_bands, n) or (n_bands, n, k).

        The parts and `intercept_` add up to `predict(X)`.
        """
        X = read_matrix(self, self._columns(X), reset=False)
        X = X.compute() if is_dask(X) else X
        coef = self.coef_[:, None] if self.coef_.ndim == 1 else self.coef_.T
        masks = (self._band_of[:, None] == band for band in range(len(self.bands_)))
        each = [predict(X, double(coef) * like(mask * 1.0, coef), 0.0) for mask in masks]
        parts = in_precision(namespace(X).stack(each), is_single(X) and self._single)
        return parts[:, :, 0] if self.coef_.ndim == 1 else parts

    def band_shares(self, X: Any, y: Any = None) -> Array:
        """Return each band's share of the prediction's variance on X, in the shape of `alphas_`.

        The shares add up to 1, or to 0 if the prediction is constant. With y, they add up to
        the share of its variance that is explained. Correlated bands can make one negative.
        """
        parts = host(self.predict_bands(X)).astype(np.float64)
        parts -= parts.mean(axis=1, keepdims=True)
        target = total = parts.sum(axis=0)
        if y is not None:
            target = validation.as_targets(y, len(total)).reshape(total.shape)
            validation.require_finite(target, "y")
            target = target - target.mean(axis=0)
        size = (target**2).sum(axis=0)
        return ((parts * (2 * target - total)).sum(axis=1) / np.where(size > 0, size, np.inf)).T
