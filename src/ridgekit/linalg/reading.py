"""Turning a caller's arrays, local or on a cluster, into a problem."""

from typing import Any

import numpy as np

from ridgekit import validation
from ridgekit.arrays import Array, is_dask
from ridgekit.linalg.penalty import as_penalty
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.rows import Rows


def as_options(p: int, fit_intercept: Any, standardize: Any, penalty: Any) -> dict[str, Any]:
    """Validate the options of a problem with p columns."""
    validation.require_flags(fit_intercept=fit_intercept, standardize=standardize)
    return {
        "fit_intercept": bool(fit_intercept),
        "standardize": bool(standardize),
        "penalty": as_penalty(penalty, p),
    }


def as_problem(X: Array, y: Any, weights: Any, options: dict[str, Any]) -> tuple[Problem, int]:
    """Return the problem, and the number of dimensions of y. X is already validated."""
    if type(X) is not np.ndarray and is_dask(X):
        from ridgekit.linalg.cluster import array_problem

        return array_problem(X, y, weights, **options)
    y = validation.as_targets(y, X.shape[0], beside=X)
    return Rows.of(X, y, validation.as_weights(weights, X.shape[0]), **options), y.ndim
