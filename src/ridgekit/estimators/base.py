"""What the linear estimators share: reading their input, and holding a fitted model."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, validate_data

from ridgekit.backend import validation
from ridgekit.backend.arrays import (
    Array,
    host,
    in_precision,
    is_dask,
    is_single,
    like,
    on_device,
    shared,
    zeros,
)
from ridgekit.data.cluster import as_row_blocks, map_rows
from ridgekit.estimators import export
from ridgekit.model.problem import Problem, as_problem
from ridgekit.model.solution import Solution, predict


def read_matrix(estimator: BaseEstimator, X: Any, *, reset: bool) -> Array:
    """Validate X and record or check its columns. NaN is found later, from the results."""
    known = type(X) is np.ndarray or validation.is_sparse(X)
    plain = known and X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "fiub"
    if plain and "feature_names_in_" not in vars(estimator):
        # scikit-learn's validation takes longer than a small fit.
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if vars(estimator).get("n_features_in_") == X.shape[1]:
            return X if type(X) is np.ndarray else validation.as_matrix(X)
    if is_dask(X):
        array = as_row_blocks(X)
        X = X._meta_nonempty if hasattr(X, "columns") else np.empty((1, array.shape[1]))
    elif on_device(X) or np.ma.isMaskedArray(X) or _is_numeric_frame(X):
        array = validation.as_matrix(X)
    else:
        options = {"accept_sparse": True, "ensure_all_finite": False, "input_name": "X"}
        array = validation.as_matrix(check_array(X, estimator=estimator, **options))
    named = X if hasattr(X, "columns") else np.empty((0, array.shape[1]))
    validate_data(estimator, named, reset=reset, skip_check_array=True)
    return array


def _is_numeric_frame(X: Any) -> bool:
    dtypes = getattr(X, "dtypes", None) if hasattr(X, "columns") else None
    return dtypes is not None and all(
        isinstance(d, np.dtype) and d.kind in "fiu" for d in set(dtypes)
    )


class Estimator(BaseEstimator):
    """An estimator that a failed fit leaves as it was."""

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return not vars(self).keys().isdisjoint(("solver_", "coef_", "_stream"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Transaction:
    """Put the estimator back as it was if the `with` block fails."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self.state = vars(estimator)

    def __enter__(self) -> None:
        self.before = self.state.copy()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None:
            self.state.clear()
            self.state.update(self.before)


class LinearModel(Estimator):
    """A model whose decisions are X @ coef_.T + intercept_."""

    fit_intercept: bool
    standardize: bool
    penalty: Any

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Problem:
        """Validate the data for a fresh fit, and note the shape and precision of the results."""
        self.__dict__.pop("_stream", None)
        X = shared(given := read_matrix(self, X, reset=True))
        # The results go back to the library that X came from.
        self._single, self._beside = is_single(X), None if X is given else zeros(0, given)
        options = self.fit_intercept, self.standardize, self.penalty
        problem, self._y_ndim = as_problem(X, y, sample_weight, *options)
        return problem

    def _store(self, solution: Solution) -> None:
        coef, intercept = solution.coef.T, solution.intercept
        if (beside := self.__dict__.pop("_beside", None)) is not None:
            coef, intercept = like(coef, beside), like(intercept, beside)
        if self._single:
            coef, intercept = in_precision(coef, True), in_precision(intercept, True)
        self.coef_ = coef[0, :] if coef.shape[0] == 1 else coef
        intercept = intercept[0] if self._y_ndim == 1 else intercept
        self.intercept_ = intercept if self.fit_intercept else 0.0
        self.solver_ = solution.route

    def _decision(self, X: Any) -> Array:
        self._require_fitted()
        X = read_matrix(self, X, reset=False)
        if type(X) is not np.ndarray and is_dask(X):
            return self._lazily(X, lambda fitted: fitted)
        return _decide(X, self.coef_, self.intercept_)

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator that predicts the same, for ONNX or skops."""
        self._require_fitted()
        return export.as_linear(self)

    def _lazily(self, X: Array, finish: Any) -> Array:
        coef, intercept = host(self.coef_), host(self.intercept_)

        def decide(block: Array) -> Array:
            return finish(_decide(validation.as_matrix(block), coef, intercept))

        return map_rows(decide, X, decide(np.zeros((1, X.shape[1]), X.dtype)))


def _decide(X: Array, coef: Array, intercept: Array) -> Array:
    coef = coef if hasattr(coef, "ndim") else np.asarray(coef)
    result = like(predict(shared(X), coef[:, None] if coef.ndim == 1 else coef.T, intercept), X)
    result = in_precision(result, is_single(X) and is_single(coef))
    return result[:, 0] if coef.ndim == 1 else result


class Regressor:
    """Scores by R², also where scikit-learn's metrics would not take the arrays as they are."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the targets."""
        from sklearn.metrics import r2_score

        predictions = host(self.predict(X))  # type: ignore[attr-defined]
        return float(r2_score(host(y), predictions, sample_weight=host(sample_weight)))


class LinearRegressor(LinearModel):
    def predict(self, X: Any) -> Array:
        """Return predictions for the rows of X, with shape (n,) or (n, n_targets)."""
        return self._decision(X)
