"""What the linear estimators share: reading their input, and holding a fitted model."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, validate_data

from ridgekit import validation
from ridgekit.arrays import Array
from ridgekit.linalg.predict import predict
from ridgekit.linalg.refine import Solution
from ridgekit.linalg.rows import Rows


def read_matrix(estimator: BaseEstimator, X: Any, *, reset: bool) -> Array:
    """Validate X and record or check its columns. NaN is found later, from the results."""
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"
    if plain and not hasattr(estimator, "feature_names_in_"):
        # scikit-learn's validation takes longer than a small fit.
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if estimator.n_features_in_ == X.shape[1]:
            return X
    if reset or hasattr(X, "columns"):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    array = X
    if not (np.ma.isMaskedArray(X) or _is_numeric_frame(X)):
        array = check_array(
            X, accept_sparse=True, ensure_all_finite=False, input_name="X", estimator=estimator
        )
    array = validation.as_matrix(array)
    if reset:
        estimator.n_features_in_ = array.shape[1]
    elif not hasattr(X, "columns"):
        validate_data(estimator, X, reset=False, skip_check_array=True)
    return array


def _is_numeric_frame(X: Any) -> bool:
    dtypes = getattr(X, "dtypes", None) if hasattr(X, "columns") else None
    return dtypes is not None and all(isinstance(d, np.dtype) and d.kind in "fiu" for d in dtypes)


def require_flags(estimator: BaseEstimator, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(estimator, name), bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {value!r}.")


def output_dtype(X: Array) -> Any:
    return np.float32 if X.dtype == np.float32 else np.float64


class LinearModel(BaseEstimator):
    """A model that predicts X @ coef_.T + intercept_."""

    fit_intercept: bool
    standardize: bool

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Rows, Array]:
        """Validate the data, and return it as rows along with y in the caller's shape."""
        require_flags(self, "fit_intercept", "standardize")
        X = read_matrix(self, X, reset=True)
        y = validation.as_targets(y, X.shape[0])
        weights = validation.as_weights(sample_weight, X.shape[0])
        return Rows.of(
            X, y, weights, fit_intercept=self.fit_intercept, standardize=self.standardize
        ), y

    def _store(self, solution: Solution, rows: Rows, y: Array) -> None:
        dtype = output_dtype(rows.X)
        coef = solution.coef.T.astype(dtype, order="C" if rows.k == 1 else "K", copy=False)
        self.coef_ = coef[0] if rows.k == 1 else coef
        intercept = solution.intercept.astype(dtype, copy=False)
        self.intercept_ = (
            (intercept[0] if y.ndim == 1 else intercept) if self.fit_intercept else 0.0
        )
        self.solver_ = solution.route

    def _decision(self, X: Any) -> Array:
        if not hasattr(self, "coef_"):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        X = read_matrix(self, X, reset=False)
        result = predict(X, np.atleast_2d(self.coef_).T, self.intercept_)
        if X.dtype == self.coef_.dtype == np.float32:
            result = result.astype(np.float32)
        return result[:, 0] if self.coef_.ndim == 1 else result

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearRegressor(LinearModel):
    def predict(self, X: Any) -> Array:
        """Return predictions for the rows of X, with shape (n,) or (n, n_targets)."""
        return self._decision(X)
