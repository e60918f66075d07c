"""Kernel ridge regression, at a given penalty or choosing it."""

from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state

from ridgekit.backend import validation
from ridgekit.backend.arrays import (
    Array,
    grouped,
    host,
    in_precision,
    is_dask,
    is_single,
    like,
    namespace,
    take,
)
from ridgekit.backend.memory import require_memory
from ridgekit.backend.progress import report_progress
from ridgekit.backend.threads import blocks
from ridgekit.data.centre import origins
from ridgekit.data.kernel_rows import KernelRows
from ridgekit.data.rows import Rows
from ridgekit.estimators import export
from ridgekit.estimators.base import Estimator, Regressor, Transaction, read_matrix
from ridgekit.estimators.centres import Centres
from ridgekit.estimators.kernels import Kernel
from ridgekit.estimators.tuning import Tuned
from ridgekit.model.penalty import uniform
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.numerics.tolerances import EPS, SINGLE_EPS
from ridgekit.selection.search import Minimum
from ridgekit.selection.tuning import tuned_fit
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.linear_kernel import dual_coefficients, needs_no_kernel

_INSTEAD = "Pass n_components=1000, which fits the kernel against that many of the rows."


def _require_room(n: int, matrices: int) -> None:
    require_memory(matrices * float(n) ** 2, f"An exact kernel on {n:,} rows", _INSTEAD)


def _copy(X: Array) -> Array:
    return X.copy() if validation.is_sparse(X) else namespace(X).asarray(X, copy=True)


class _KernelModel(MultiOutputMixin, Regressor, RegressorMixin, Estimator):
    kernel: Any
    degree: float
    coef0: float
    kernel_params: dict[str, Any] | None
    fit_intercept: bool
    n_components: int | None
    random_state: Any
    # Whether the kernel is linear, and fitted from X itself.
    _is_primal = False

    def _read(self, X: Any, y: Any, sample_weight: Any, matrices: int) -> Rows:
        validation.require_flags(fit_intercept=self.fit_intercept)
        X = read_matrix(self, X, reset=True)
        n = X.shape[0]
        if self.kernel == "precomputed" and X.shape[1] != n:
            raise ValueError(f"A precomputed kernel must be square, not of shape {X.shape}.")
        if (count := self.n_components) is not None:
            validation.require_count(count, "n_components")
            if self.kernel == "precomputed":
                raise ValueError("n_components needs the rows of X, and not a precomputed kernel.")
            _require_room(min(count, n), 8)
        elif self.kernel != "linear":
            _require_room(n, matrices)
        X = X.compute() if is_dask(X) else X
        validation.require_finite(host(X), "X")
        y = validation.as_targets(y, n, beside=X)
        validation.require_finite(host(y), "y")
        weights = validation.as_weights(sample_weight, n)
        rows = Rows.of(X, y, weights, fit_intercept=bool(self.fit_intercept))
        self._y_ndim, self._single, self._is_primal = y.ndim, is_single(X), False
        if count is not None:
            chosen = check_random_state(self.random_state).permutation(rows.n)[:count]
            self.X_fit_ = (
                (rows := rows.to_host("n_components is fitted by NumPy"))
                .stored(np.sort(chosen))
                .copy()
            )
            return rows
        self._is_primal = self.kernel == "linear" and needs_no_kernel(rows)
        if self.kernel == "linear" and not self._is_primal:
            _require_room(n, matrices)
        # Predictions read these rows, which the caller may go on to overwrite.
        self.X_fit_ = X if self._is_primal or self.kernel == "precomputed" else _copy(X)
        return rows

    def _kernel(self, rows: Rows, gamma: float | None) -> Kernel:
        kernel = Kernel(self.kernel, gamma, self.degree, self.coef0, self.kernel_params)
        if self.kernel == "rbf" or (self.kernel == "linear" and self.fit_intercept):
            return replace(kernel, origin=origins(replace(rows, fit_intercept=True))[0])
        return kernel

    def _solver(
        self, rows: Rows, kernel: Kernel
    ) -> tuple[AutoSolver, Callable[[Solution], Solution]]:
        """Also return what turns its coefficients into those of the rows in `X_fit_`."""
        if self.n_components is None:
            return AutoSolver(
                Problem(own := self._data(rows, kernel), uniform(own.p))
            ), lambda fit: fit
        data = (centres := Centres.of(kernel, self.X_fit_)).data(rows)
        return AutoSolver(Problem(data, uniform(data.p))), lambda fit: fit._replace(
            coef=centres.dual(fit.coef)
        )

    def _data(self, rows: Rows, kernel: Kernel) -> Rows:
        if self._is_primal:
            if kernel.origin is None:
                return replace(rows)
            return replace(rows, X=kernel.shifted(rows.X), shift=host(kernel.origin))
        K = kernel.finite(rows.X, rows.X)
        if self.kernel == "precomputed" or callable(self.kernel):
            sample = np.arange(0, K.shape[0], max(K.shape[0] // 200, 1))
            corner = host(take(take(K, sample), sample, 1))
            if np.abs(corner - corner.T).max() > 1e-4 * np.abs(corner).max():
                raise ValueError("The kernel matrix must be symmetric.")
        rounding = SINGLE_EPS if self.kernel == "precomputed" and is_single(rows.X) else EPS
        return KernelRows(
            K, rows.Y, rows.weights, rows.index, rounding=rounding, fit_intercept=rows.fit_intercept
        )

    def _store(
        self, solver: AutoSolver, fits: list[tuple[Kernel, Array, Solution]], alphas: Array
    ) -> None:
        """Keep each kernel, the targets that use it, and their solution."""
        kernels, targets, solutions = zip(*fits, strict=True)
        dual, intercept, self.solver_, _ = Solution.joined(solutions, targets)
        self._coef = dual if self._is_primal else None
        if self._is_primal:
            dual = dual_coefficients(solver, dual, intercept, alphas)
        # These stay in float64 even for float32 data, since they cancel in every prediction.
        self.dual_coef_ = dual[:, 0] if self._y_ndim == 1 else dual
        intercept = intercept[0] if self._y_ndim == 1 else intercept
        self.intercept_ = intercept if self.fit_intercept else 0.0
        self._kernels = list(zip(kernels, targets, strict=True))

    def _features(self, kernel: Kernel, X: Array) -> Array:
        return kernel.shifted(X) if self._is_primal else kernel(X, self.X_fit_)

    def predict(self, X: Any) -> Array:
        """Return predictions for the rows of X, or for their kernel with the training rows."""
        self._require_fitted()
        X = read_matrix(self, X, reset=False)
        X = X.compute() if is_dask(X) else X
        validation.require_finite(host(X), "X")
        dual = self.dual_coef_[:, None] if self._y_ndim == 1 else self.dual_coef_
        dual = like(self._coef if self._is_primal else dual, X)
        xp = namespace(dual)
        back = np.argsort(np.concatenate([targets for _, targets in self._kernels]))

        def fitted(part: slice) -> Array:
            each = ((self._features(kernel, take(X, part)), some) for kernel, some in self._kernels)
            return xp.concat([features @ take(dual, some, 1) for features, some in each], axis=1)

        parts = list(map(fitted, blocks(range(X.shape[0]), max(2**22 // dual.shape[0], 64))))
        result = take(xp.concat(parts), back, 1) + like(self.intercept_, X)
        result = in_precision(result, is_single(X) and is_single(self.X_fit_))
        return result[:, 0] if self._y_ndim == 1 else result

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator, or a pipeline, that predicts the same."""
        self._require_fitted()
        (kernel, _), *others = self._kernels
        if others:
            raise ValueError("scikit-learn has no model whose targets each have their own gamma.")
        dual = self.dual_coef_[:, None] if self._y_ndim == 1 else self.dual_coef_
        if self.kernel != "linear":
            return export.as_kernel(self, dual, kernel.gamma)
        coef = host(self._coef if self._is_primal else kernel.shifted(self.X_fit_).T @ dual)
        intercept = host(self.intercept_) - (
            0.0 if kernel.origin is None else host(kernel.origin) @ coef
        )
        linear = copy(self)
        linear.coef_, linear.intercept_ = (
            (coef.T, intercept) if self._y_ndim == 2 else (coef[:, 0], np.ravel(intercept)[0])
        )
        return export.as_linear(linear)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


@dataclass(eq=False, repr=False)
class KernelRidge(_KernelModel):
    """Ridge regression in the feature space of a kernel.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1
    kernel : str or callable, default="linear"
        One of scikit-learn's pairwise kernels, "precomputed", or a function of two rows.
        "linear" is fitted from X itself, as by `Ridge`, so a column's units cost no digits.
    gamma, degree, coef0
        The named kernel's parameters. `gamma` is 1/n_features by default, or 1 for "chi2".
    kernel_params : dict, optional
        Arguments for a callable kernel.
    fit_intercept : bool, default=False
        Whether to fit an unpenalised intercept. Use it unless y is centred.
    n_components : int, optional
        Fit the kernel against only this many random rows, in memory that does not grow with the
        others. `X_fit_` and `dual_coef_` then have those rows alone.
    random_state : int or RandomState, default=0
        Seeds that choice.

    Attributes
    ----------
    dual_coef_ : array of shape (n,) or (n, n_targets)
    intercept_ : float or array of shape (n_targets,)
        With the linear kernel, it is the prediction at a point near the mean of X.
    X_fit_ : array of shape (n, n_features)
    solver_, n_features_in_, feature_names_in_
        As in `Ridge`.
    """

    alpha: Any = 1
    _: KW_ONLY
    kernel: Any = "linear"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    fit_intercept: bool = False
    n_components: int | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X, or its kernel matrix, to y. A row of weight zero is left out."""
        with Transaction(self):
            alphas = validation.as_alphas(self.alpha).reshape(-1)
            rows = self._read(X, y, sample_weight, matrices=3)
            validation.require_one_or_each(alphas, rows.k)
            kernel = self._kernel(rows, self.gamma)
            solver, as_dual = self._solver(rows, kernel)
            self._store(
                solver, [(kernel, np.arange(rows.k), as_dual(solver.solve(alphas)))], alphas
            )
        return self


@dataclass(eq=False, repr=False)
class KernelRidgeCV(_KernelModel, Tuned):
    """`KernelRidge` with alpha, and optionally gamma, chosen by exact leave-one-out or by folds.

    Parameters
    ----------
    gamma : float or list of floats, optional
        The values to search. With `alpha_per_target`, each target gets its own.
    fit_intercept : bool, default=True
    kernel, degree, coef0, kernel_params, n_components, random_state
        As in `KernelRidge`.
    alphas, cv, scoring, alpha_per_target, store_cv_results
        As in `RidgeCV`. With no grid, the search keeps K + alpha·I safely positive definite.
        A scorer is given predictions, not a fitted model.

    Attributes
    ----------
    gamma_ : float or array of shape (n_targets,)
    alpha_, best_score_, cv_results_, cv_alphas_
        As in `RidgeCV`. `cv_results_` is for the first target's `gamma_`.
    dual_coef_, intercept_, X_fit_, solver_, n_features_in_, feature_names_in_
        As in `KernelRidge`.
    """

    alphas: Any = None
    _: KW_ONLY
    kernel: Any = "linear"
    gamma: Any = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    cv: Any = None
    scoring: Any = None
    alpha_per_target: bool = False
    fit_intercept: bool = True
    store_cv_results: bool = False
    n_components: int | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty and fit. `params` are as in `RidgeCV.fit`."""
        with Transaction(self):
            rows = self._read(X, y, sample_weight, matrices=7)
            gammas = list(self.gamma) if np.ndim(self.gamma) else [self.gamma]
            if not gammas:
                raise ValueError("gamma must hold at least one value.")
            kernels, fits = [self._kernel(rows, gamma) for gamma in gammas], []
            tuning = None
            with report_progress("Trying kernels") as advance:
                for kernel in kernels:
                    solver = None  # One kernel matrix at a time.
                    solver, as_dual = self._solver(rows, kernel)
                    tuning = tuning or self._tuning(solver.problem, X, y, sample_weight, params)
                    best, solution = tuned_fit(solver, tuning)
                    fits.append((best, as_dual(solution)))
                    advance(len(fits) / len(kernels))
            alphas, losses = map(np.array, zip(*(best for best, _ in fits), strict=True))
            choices, columns = losses.argmin(axis=0), np.arange(losses.shape[1])
            if self.store_cv_results and choices[0] != len(kernels) - 1:
                solver = None
                solver = self._solver(rows, kernels[choices[0]])[0]
            assert solver and tuning
            best = Minimum(alphas[choices, columns], losses[choices, columns])
            self._record(best, tuning, solver)
            self.gamma_ = np.array(gammas)[choices] if len(choices) > 1 else gammas[choices[0]]
            choices = np.broadcast_to(choices, rows.k)
            users = ((choices[some[0]], some) for some in grouped(choices))
            chosen = [(kernels[i], some, fits[i][1].targets(some)) for i, some in users]
            self._store(solver, chosen, best.alpha)
        return self
