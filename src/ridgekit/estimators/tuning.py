"""What the estimators that choose alpha share: their parameters and their stored results."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host, in_precision, is_dask
from ridgekit.backend.shuffles import in_fixed_order
from ridgekit.estimators.routing import Routing
from ridgekit.estimators.scoring import FROM_MOMENTS, Scoring
from ridgekit.estimators.spread import WithSpread
from ridgekit.exceptions import Undefined
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.selection import search
from ridgekit.selection.losses import uncorrelated, unexplained
from ridgekit.selection.search import Minimum
from ridgekit.selection.tuning import Tuning, tuned_fit
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.held_out.folds import folds_of
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut
from ridgekit.solvers.held_out.stand_ins import Splits

_STORED_ALPHAS = 50
_SEEN = ("n_features_in_", "feature_names_in_", "_single", "_y_ndim", "_labeller", "classes_")


class Tuned(Routing):
    """An estimator with scikit-learn's `alphas`, `scoring`, `cv` and `store_cv_results`."""

    alphas: Any
    store_cv_results: bool
    # For the estimators that lack these parameters.
    criterion, alpha_per_target = "loo", False
    # The linear estimator whose fits a plain scoring function is given.
    _untuned: Any = None

    def _grid(self) -> Array | None:
        if self.alphas is None:
            return None
        for index, alpha in enumerate(self.alphas if isinstance(self.alphas, list | tuple) else ()):
            if isinstance(alpha, str):
                raise TypeError(f"alphas[{index}] must be an instance of float, not str.")
        return validation.as_alphas(self.alphas, "alphas").reshape(-1)

    def _tuning(
        self, problem: Problem, X: Any, y: Any, weights: Any, params: dict[str, Any]
    ) -> Tuning:
        data, each, stores = problem.data, self.alpha_per_target, self.store_cv_results
        validation.require_flags(alpha_per_target=each, store_cv_results=stores)
        is_scored = self.cv is not None or self.scoring is not None
        ways = {"scoring" if self.cv is None else "cv": is_scored}
        ways[f"criterion={self.criterion!r}"] = self.criterion != type(self).criterion
        validation.require_one_way(ways)
        alphas, per_target = self._grid(), each and data.k > 1
        if weights is not None and data.in_memory:
            weights = validation.as_weights(weights, problem.rows.X.shape[0])
        for_splitter, for_scorer = self._route(weights, params)
        splits, loss = self._splits(data, X, y, weights, for_splitter), None
        as_fitted = for_scorer.keys() <= {"sample_weight"}
        as_fitted &= for_scorer.get("sample_weight") is weights
        if splits and as_fitted and not (is_classifier(self) or callable(self.scoring)):
            loss = FROM_MOMENTS.get(self.scoring or "r2")
        needs_scorer = is_scored and not loss
        is_at_hand = data.in_memory and (splits or AutoSolver(problem).can_decompose)
        if (needs_scorer or stores) and not is_at_hand:
            raise Undefined(
                "This scorer, like store_cv_results, needs every held-out prediction. "
                "On a cluster use neither, nor a classifier's cv. "
                "On huge sparse data pass cv=5."
            )
        scorer = self._scoring(problem, X, y, for_scorer, per_target) if needs_scorer else None
        criterion = "loo" if is_scored else self.criterion
        return Tuning(criterion, splits, loss or unexplained, scorer, alphas, per_target, True)

    def _scoring(
        self, problem: Problem, X: Any, y: Any, params: dict[str, Any], per_target: bool
    ) -> Scoring:
        labeller = vars(self).get("_labeller")
        name = self.scoring or ("accuracy" if labeller else "r2")
        name = name if isinstance(name, str) and params.keys() <= {"sample_weight"} else None
        scoring = Scoring(self._scorer(), np.asarray(host(y)), params, per_target, labeller, name)
        is_plain = callable(self.scoring) and not hasattr(self.scoring, "set_score_request")
        if is_plain and self._untuned:
            scoring.model_of = self._model
            scoring.X = in_fixed_order(X).compute() if is_dask(X) else X
        if labeller and name != "accuracy":
            scoring.probe_ranks(problem.rows)
        return scoring

    def _tuned_fit(self, problem: Problem, tuning: Tuning) -> Solution:
        best, solution = tuned_fit(solver := AutoSolver(problem), tuning)
        self._record(best, tuning, solver)
        self.alpha_is_estimate_ = solution.is_approximate
        if isinstance(self, WithSpread):
            self._keep_covariance(solver, best.alpha, is_chosen=True)
        return solution

    def _model(self, alpha: float, coef: Array, intercept: Array) -> Any:
        """Return a fit with these coefficients, on the columns that this estimator has seen."""
        shared = ("fit_intercept", "standardize", "penalty")
        model = self._untuned(alpha, **{name: getattr(self, name) for name in shared})
        vars(model).update({name: vars(self)[name] for name in _SEEN if name in vars(self)})
        model._y_ndim = min(model._y_ndim, coef.shape[1])
        model._store(Solution(coef, intercept, "fold"))
        return model

    def _record(self, best: Minimum, tuning: Tuning, solver: AutoSolver) -> None:
        several = len(best.alpha) > 1
        score = as_score(best.score, tuning)
        self.alpha_ = best.alpha if several else float(best.alpha[0])
        self.best_score_ = score if several else float(score[0])
        for name in ("cv_results_", "cv_alphas_"):
            self.__dict__.pop(name, None)
        if self.store_cv_results:
            alphas = tuning.alphas
            if alphas is None:
                alphas = np.geomspace(*search.bracket(solver.spectrum(np.inf))[:2], _STORED_ALPHAS)
            results = _held_out(solver, alphas, tuning.splits, self.scoring is not None)
            results = results[:, :, 0] if self._y_ndim == 1 else results.swapaxes(1, 2)
            self.cv_alphas_, self.cv_results_ = alphas, in_precision(results, self._single)


def as_score(loss: Array, tuning: Tuning) -> Array:
    is_share = tuning.splits and not tuning.scorer and tuning.loss in (unexplained, uncorrelated)
    return 1 - loss if is_share else -loss


def _held_out(solver: AutoSolver, alphas: Array, splits: Splits | None, predictions: bool) -> Array:
    """Return each row's held-out prediction, or its weighted squared error, as (N, m, k)."""
    rows, least = solver.problem.rows, float(alphas.min())
    weights, Y = host(rows.row_weights())[:, None, None], host(rows.y())[:, None, :]
    if splits is None:
        parts = [(np.arange(rows.n), LeaveOneOut(solver, solver.spectrum(least)).residuals(alphas))]
    else:
        (folds := folds_of(solver, splits.pairs)).tighten(least)
        parts = list(zip(folds.tests, folds.residuals(alphas), strict=True))
    total = np.zeros((rows.X.shape[0], len(alphas), rows.k))
    counts = np.zeros((rows.X.shape[0], 1, 1))
    for test, residuals in parts:
        values = Y[test] - residuals if predictions else weights[test] * residuals**2
        total[rows.numbers(test)] += values
        counts[rows.numbers(test)] += 1
    return total / np.where(counts > 0, counts, np.nan)
