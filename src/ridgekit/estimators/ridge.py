"""Ridge regression at a given penalty."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from ridgekit import validation
from ridgekit.estimators.base import LinearRegressor, require_flags
from ridgekit.linalg.route import solve

SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class Ridge(MultiOutputMixin, RegressorMixin, LinearRegressor):
    """Minimise Σw(y - b - x'β)² + alpha·‖β‖².

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1.0
        The penalty. Zero gives least squares, with the least norm if that is not unique.
        Infinity gives the mean.
    fit_intercept : bool, default=True
        Whether to fit the unpenalised intercept b.
    standardize : bool, default=False
        Penalise columns as if divided by their weighted standard deviation.
        `coef_` stays in the original units.
    copy_X, max_iter, tol, solver, random_state
        As in scikit-learn, and without effect: X is never written to, and every solver
        name leads to the exact solution.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    solver_ : str
        The route that was taken.
    n_iter_ : array of shape (n_targets,)
        Ones, since every route is direct.
    n_features_in_ : int
    feature_names_in_ : array of str
        Set when X is a data frame.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
        solver: str = "auto",
        random_state: Any = None,
        standardize: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.random_state = random_state
        self.standardize = standardize

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X, of shape (n, n_features), to y, of shape (n,) or (n, n_targets).

        `sample_weight` holds precision weights. A row of weight zero is left out.
        """
        alphas = validation.as_alphas(self.alpha).reshape(-1)
        validation.require_choice(self.solver, "solver", SOLVERS)
        require_flags(self, "copy_X")
        if not (isinstance(self.tol, float | numbers.Real) and self.tol >= 0):
            raise ValueError(f"tol must be a non-negative number, not {self.tol!r}.")
        rows, y = self._read(X, y, sample_weight)
        if len(alphas) not in (1, rows.k):
            raise ValueError(
                "Number of targets and number of penalties do not correspond: "
                f"{len(alphas)} != {rows.k}. Give alpha one value, or one per target."
            )
        self._store(solve(rows, alphas), rows, y)
        self.n_iter_ = np.ones(rows.k, dtype=np.int32)
        return self
