"""What the estimators that choose alpha share: splits, scorers, routing and stored results."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, LeaveOneOut, StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ridgekit import validation
from ridgekit.arrays import Array, host, is_dask, on_device
from ridgekit.estimators.base import Estimator
from ridgekit.estimators.scoring import FROM_SQUARED_ERRORS, Scoring
from ridgekit.exceptions import Undefined
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.refine import Solution
from ridgekit.linalg.route import decompose, is_iterative, solve
from ridgekit.linalg.rows import Rows
from ridgekit.stats import edges, leave_one_out, search, selection
from ridgekit.stats.folds import Folds, Split, as_splits, minimize_over, single_rows
from ridgekit.stats.search import Minimum, Score
from ridgekit.stats.streamed_folds import compressed_splits
from ridgekit.stats.target_blocks import in_blocks, target_blocks

_STORED_ALPHAS = 50


class Routing(Estimator):
    """Sends `fit`'s further arguments to the splitter and the scorer."""

    cv: Any
    scoring: Any = None

    def _scorer(self) -> Any:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(
                f"scoring must be the name of a scorer, or a callable, not {self.scoring!r}."
            )
        scorer = get_scorer(self.scoring or ("accuracy" if is_classifier(self) else "r2"))
        routes = self.scoring is None and sklearn.get_config()["enable_metadata_routing"]
        return scorer.set_score_request(sample_weight=True) if routes else scorer

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what the estimator, its scorer and its splitter ask `fit` to be given."""
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(
                scorer=self._scorer(),
                method_mapping=MethodMapping().add(caller="fit", callee="score"),
            )
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        )

    def _route(
        self, weights: Array | None, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments for the splitter, and those for the scorer."""
        given = {} if weights is None else {"sample_weight": weights}
        if params.get("groups") is not None and self.cv is None:
            raise ValueError(
                "groups has no effect without cv. Pass cv=5 to keep groups together in 5 folds."
            )
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params, **given)
            return dict(routed.splitter.split), dict(routed.scorer.score)
        if others := sorted(params.keys() - {"groups"}):
            raise ValueError(
                f"Passing {others} to {type(self).__name__}.fit "
                "is only supported if enable_metadata_routing=True."
            )
        return params, given

    def _splits(
        self, problem: Problem, X: Any, y: Any, weights: Any, params: dict[str, Any]
    ) -> tuple[Rows, list[Split]]:
        """Return rows in memory that stand for the problem, and their splits."""
        cv, classifier = self.cv, is_classifier(self)
        if isinstance(cv, LeaveOneOut) and isinstance(problem, Rows) and problem.n > 1:
            return problem, single_rows(problem.n)
        used = (
            np.ones(problem.n, dtype=bool)
            if np.ndim(weights) == 0
            else np.asarray(host(weights)) > 0
        )
        params = {
            name: np.asarray(host(value)) for name, value in params.items() if value is not None
        }
        X = np.empty((len(used), 0)) if is_dask(X) or on_device(X) else X
        y, among = None if is_dask(y) else host(y), np.arange(len(used))
        if isinstance(cv, numbers.Integral):
            # Folds are cut among the rows in use, as if the others had been dropped.
            among = np.flatnonzero(used)
            X, y = np.empty((len(among), 0)), np.asarray(y)[among] if classifier else None
            if "groups" in params:
                validation.require_length(params["groups"], "groups", len(used))
                cv, params = (
                    (StratifiedGroupKFold if classifier else GroupKFold)(cv),
                    {"groups": params["groups"][among]},
                )
        pairs = check_cv(cv, y, classifier=classifier).split(X, y, **params)
        splits = as_splits(pairs, used[among])
        return (
            (problem, splits)
            if isinstance(problem, Rows)
            else compressed_splits(problem, splits, used)
        )


@dataclass(eq=False)
class Tuner:
    """One search for alpha.

    Attributes:
        splits: The folds, if they replace the criterion.
        stand_in: The rows that `splits` refer to.
        scoring: A scorer that needs predictions.
        loss: A loss of the folds that needs only squared errors, and the score at no loss.
        models: Builds the score that hands fitted models to a plain function.
    """

    alphas: Array | None
    criterion: str
    per_target: bool
    splits: list[Split] | None = None
    stand_in: Rows | None = None
    scoring: Scoring | None = None
    loss: tuple[Callable[[Folds, Array], Array], float] | None = None
    models: Callable[[Folds], Score] | None = None

    def choose(self, parts: list[Problem]) -> Minimum:
        """Return the best alpha and its score, of which higher is better."""
        if self.splits is None:
            custom = self.scoring.of_leave_one_out if self.scoring else None
            best = selection.select(parts, self.criterion, self.alphas, self.per_target, custom)
            return Minimum(best.alpha, -best.score)
        parts = selection.without_leak(parts)
        sets = [
            Folds(
                self.stand_in or part.gather()[0],
                self.splits,
                needs_coef=bool(self.models),
                keep=len(parts) == 1,
            )
            for part in parts
        ]
        if self.loss:
            loss, perfect = self.loss

            def of_loss(alphas: Array) -> Array:
                losses = np.hstack([loss(folds, alphas) for folds in sets])
                return selection.pooled(losses, self.per_target)

            score: Score = of_loss
        else:
            assert self.scoring is not None
            score, perfect = (self.models or self.scoring.of_folds)(sets[0]), 0.0
        best = minimize_over(sets, score, self.alphas)
        if self.alphas is not None:
            edges.check(
                self.alphas,
                best,
                lambda trials, at: (at.score - score(trials)) / (abs(at.score) + 1e-300),
            )
        return Minimum(best.alpha, perfect - best.score)

    def fit(self, problem: Problem) -> tuple[Minimum, Solution]:
        if self.scoring or len(blocks := target_blocks(problem)) == 1:
            best = self.choose([problem])
            return best, solve(problem, best.alpha)
        if not self.per_target:
            parts = [problem.targets(block) for block in blocks]
            best = self.choose(parts)
            return best, in_blocks(problem, lambda _: solve(parts.pop(0), best.alpha))
        minima = []

        def fit_block(block: slice) -> Solution:
            minima.append(self.choose([part := problem.targets(block)]))
            return solve(part, minima[-1].alpha)

        solution = in_blocks(problem, fit_block)
        return Minimum(*map(np.concatenate, zip(*minima, strict=True))), solution


class Tuned(Routing):
    """An estimator with scikit-learn's `alphas`, `scoring`, `cv` and `store_cv_results`."""

    alphas: Any
    store_cv_results: bool

    def _grid(self) -> Array | None:
        if self.alphas is None:
            return None
        for index, alpha in enumerate(self.alphas if isinstance(self.alphas, list | tuple) else ()):
            if isinstance(alpha, str):
                raise TypeError(f"alphas[{index}] must be an instance of float, not str.")
        return validation.as_alphas(self.alphas, "alphas").reshape(-1)

    def _tuner(
        self,
        problem: Problem,
        X: Any,
        y: Any,
        weights: Any,
        params: dict[str, Any],
        criterion: str = "loo",
        per_target: bool = False,
        labeller: Any = None,
    ) -> Tuner:
        validation.require_flags(
            alpha_per_target=per_target, store_cv_results=self.store_cv_results
        )
        if criterion != "loo" and (self.cv is not None or self.scoring is not None):
            other = "scoring" if self.cv is None else "cv"
            raise ValueError(
                f"Give {other} or criterion={criterion!r}, not both: each decides alpha."
            )
        tuner = Tuner(self._grid(), criterion, per_target and problem.k > 1)
        if weights is not None and isinstance(problem, Rows):
            weights = validation.as_weights(weights, problem.X.shape[0])
        for_splitter, for_scorer = self._route(weights, params)
        if self.cv is not None:
            rows, tuner.splits = self._splits(problem, X, y, weights, for_splitter)
            tuner.stand_in = None if rows is problem else rows
            as_fitted = (
                len(for_scorer) == (weights is not None)
                and for_scorer.get("sample_weight") is weights
            )
            if labeller is None and as_fitted and not callable(self.scoring):
                tuner.loss = FROM_SQUARED_ERRORS.get(self.scoring or "r2")
        needs_predictions = not tuner.loss and (self.cv is not None or self.scoring is not None)
        out_of_reach = not isinstance(problem, Rows) or (self.cv is None and is_iterative(problem))
        if out_of_reach and (needs_predictions or self.store_cv_results):
            raise Undefined(
                "This scorer, like store_cv_results, needs every held-out prediction. "
                "On a cluster use neither, nor a classifier's cv. On huge sparse data pass cv=5."
            )
        if needs_predictions:
            is_accuracy = bool(labeller) and self.scoring in (None, "accuracy")
            tuner.scoring = Scoring(
                self._scorer(),
                np.asarray(host(y)),
                for_scorer,
                tuner.per_target,
                labeller,
                is_accuracy,
            )
            if (
                callable(self.scoring)
                and not hasattr(self.scoring, "set_score_request")
                and hasattr(self, "_model")
            ):
                tuner.models = partial(tuner.scoring.of_models, X=X, model_of=self._model)
        return tuner

    def _record(
        self, best: Minimum, tuner: Tuner, problem: Problem, y_ndim: int, single: bool
    ) -> None:
        several = len(best.alpha) > 1
        self.alpha_ = best.alpha if several else float(best.alpha[0])
        self.best_score_ = best.score if several else float(best.score[0])
        for name in ("cv_results_", "cv_alphas_"):
            self.__dict__.pop(name, None)
        if self.store_cv_results:
            rows, alphas = problem.gather()[0], tuner.alphas
            if alphas is None:
                alphas = np.geomspace(*search.bracket(decompose(rows, np.inf))[:2], _STORED_ALPHAS)
            results = _held_out(
                rows, alphas, tuner.splits, predictions=self.scoring is not None
            ).swapaxes(1, 2)
            self.cv_alphas_ = alphas
            self.cv_results_ = (results[:, 0] if y_ndim == 1 else results).astype(
                np.float32 if single else np.float64
            )


def _held_out(rows: Rows, alphas: Array, splits: list[Split] | None, predictions: bool) -> Array:
    """Return each row's held-out prediction, or its weighted squared error, as (N, m, k)."""
    weights, Y = host(rows.row_weights())[:, None, None], host(rows.y())[:, None, :]
    if splits is None:
        errors = leave_one_out.errors(rows, decompose(rows, float(alphas.min())), alphas)
        parts = [(np.arange(rows.n), errors / np.sqrt(weights))]
    else:
        folds = Folds(rows, splits)
        folds.tighten(float(alphas.min()))
        parts = list(zip(folds.tests, folds.residuals(alphas), strict=True))
    total, counts = (
        np.zeros((rows.X.shape[0], len(alphas), rows.k)),
        np.zeros((rows.X.shape[0], 1, 1)),
    )
    for test, residuals in parts:
        total[rows.numbers(test)] += (
            Y[test] - residuals if predictions else weights[test] * residuals**2
        )
        counts[rows.numbers(test)] += 1
    return total / np.where(counts > 0, counts, np.nan)
