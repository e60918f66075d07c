"""Ridge regression at a given penalty."""

import numbers
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.estimators.base import Estimator, Regressor, Transaction
from ridgekit.estimators.spread import WithSpread
from ridgekit.estimators.streaming import Streaming
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.numerics.conjugate_gradients import Limits
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.target_blocks import in_blocks

SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


def checked_alphas(estimator: Estimator) -> Array:
    """Validate the parameters that `Ridge` and `RidgeClassifier` share."""
    validation.require_choice(estimator.solver, "solver", SOLVERS)
    validation.require_flags(copy_X=estimator.copy_X, positive=estimator.positive)
    if not (isinstance(estimator.tol, (float, numbers.Real)) and float(estimator.tol) >= 0):
        raise ValueError(f"tol must be a non-negative number, not {estimator.tol!r}.")
    if estimator.max_iter is not None:
        validation.require_count(estimator.max_iter, "max_iter")
    return validation.as_alphas(estimator.alpha).reshape(-1)


def solve_at(estimator: Estimator, problem: Problem, alphas: Array) -> Solution:
    validation.require_one_or_each(alphas, k := problem.data.k)
    if estimator.positive or (estimator.tol, estimator.max_iter) != problem.limits:
        limits = Limits(estimator.tol, estimator.max_iter)
        problem = replace(problem, positive=estimator.positive, limits=limits)
    solver = AutoSolver(problem)

    def fit(part: slice) -> Solution:
        return solver.targets(part).solve(alphas[part] if len(alphas) > 1 else alphas)

    solution = solver.solve(alphas) if k == 1 else in_blocks(problem.data, fit)
    if isinstance(estimator, WithSpread):
        estimator._keep_covariance(solver, alphas, is_chosen=False)
    direct = solution.iterations is None
    estimator.n_iter_ = np.array([1] * k, np.int32) if direct else solution.iterations
    return solution


@dataclass(eq=False, repr=False)
class Ridge(MultiOutputMixin, Regressor, RegressorMixin, Streaming, WithSpread):
    """Minimise Σw(y - b - x'β)² + alpha·‖β‖².

    X may be an array, a data frame, a sparse matrix, a Dask collection, or a PyTorch or CuPy array.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The penalty. Zero gives least squares, with the least norm if that is not unique.
        Infinity gives the mean.
    fit_intercept : bool, default=True
        Whether to fit the unpenalised intercept b.
    max_iter : int, optional
        The most iterations on large sparse data. The default is 10,000.
    tol : float, default=1e-8
        The estimated relative error at which those iterations stop.
    positive : bool, default=False
        Allow no negative coefficient.
    standardize : bool, default=False
        Penalise columns as if divided by their weighted standard deviation.
        `coef_` stays in the original units.
    penalty : array of shape (n_features,) or (n_features, n_features), optional
        A factor for each column's penalty, with 0 for none, or a positive semi-definite
        matrix P for the penalty alpha·β'Pβ. With `standardize`, β is in standard units.
    store_covariance : bool, default=False
        Keep n_features × rank numbers, for `predict(X, return_std=True)`.
    copy_X, solver, random_state
        As in scikit-learn, and without effect: X is never written to, and every solver
        name leads to the exact solution.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    solver_ : str
        The route that was taken.
    n_iter_ : array of shape (n_targets,)
        The iterations taken, which is 1 on a direct route.
    n_features_in_ : int
    feature_names_in_ : array of str
        Set when X is a data frame.
    """

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-08
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None
    standardize: bool = False
    penalty: Any = None
    store_covariance: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X, of shape (n, n_features), to y, of shape (n,) or (n, n_targets).

        `sample_weight` holds precision weights. A row of weight zero is left out.
        """
        with Transaction(self):
            alphas = checked_alphas(self)
            self._store(solve_at(self, self._read(X, y, sample_weight), alphas))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows. The model is the one that `fit` gives on all batches so far."""
        checked_alphas(self)
        return self._add_batch(X, y, sample_weight)

    def _solve(self, problem: Problem) -> Solution:
        return solve_at(self, problem, checked_alphas(self))


def ridge_regression(
    X: Any,
    y: Any,
    alpha: Any,
    *,
    sample_weight: Any = None,
    solver: str = "auto",
    max_iter: int | None = None,
    tol: float = 1e-8,
    verbose: int = 0,
    positive: bool = False,
    random_state: Any = None,
    return_n_iter: bool = False,
    return_intercept: bool = False,
    check_input: bool = True,
) -> Any:
    """Return the coefficients of `Ridge`, then the iterations and the intercept if asked.

    An intercept is fitted only with `return_intercept`. `verbose` and `check_input` have no effect.
    """
    options = {"solver": solver, "max_iter": max_iter, "tol": tol, "positive": positive}
    model = Ridge(alpha, fit_intercept=return_intercept, **options).fit(X, y, sample_weight)  # type: ignore[arg-type]
    extras = [model.n_iter_] * return_n_iter + [model.intercept_] * return_intercept
    return (model.coef_, *extras) if extras else model.coef_
