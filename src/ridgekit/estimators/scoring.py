"""scikit-learn's scorers on held-out predictions, as scores of many penalties. Lower is better."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import _safe_indexing

from ridgekit.backend.arrays import Array, host
from ridgekit.backend.threads import blocks
from ridgekit.data.rows import Rows
from ridgekit.exceptions import warn
from ridgekit.selection.losses import FoldLoss, mean_error, uncorrelated, unexplained
from ridgekit.selection.objectives import pooled
from ridgekit.selection.search import Score
from ridgekit.solvers.held_out.fold import correlations, predictions
from ridgekit.solvers.held_out.folds import Folds
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut

# Larger blocks take fewer calls, and more memory.
_BLOCK_ELEMENTS = 2**23


# Scorers that need only each fold's sums of squares and products.
FROM_MOMENTS: dict[str, FoldLoss] = {
    "correlation": uncorrelated,
    "r2": unexplained,
    "neg_mean_squared_error": mean_error,
    "neg_root_mean_squared_error": partial(mean_error, power=0.5),
}


def _r_squared(residuals: Array, y: Array, mean: Callable[[Array], Array]) -> Array | None:
    total = mean((y - mean(y)) ** 2)
    return 1 - mean(residuals**2) / total if (y != y[0]).any(axis=0).all() else None


# Scorers of residuals (n, m, k) and targets (n, k), for all m penalties at once. scikit-learn's
# take longer to check one penalty's input. None leaves a special case to them.
FROM_RESIDUALS: dict[str, Callable[[Array, Array, Callable[[Array], Array]], Array | None]] = {
    "r2": _r_squared,
    "correlation": lambda e, y, mean: correlations(predictions(y - y[0], e), y, mean),
    "neg_mean_absolute_error": lambda e, _, mean: -mean(np.abs(e)),
    "neg_mean_squared_error": lambda e, _, mean: -mean(e * e),
    "neg_root_mean_squared_error": lambda e, _, mean: -np.sqrt(mean(e * e)),
}


def correlation_score(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    """Return Pearson's r, averaged over the targets."""
    y, fitted = (np.reshape(values, (len(y_true), -1)) for values in (y_true, y_pred))
    mean = partial(np.average, axis=0, weights=sample_weight)
    return float(correlations(fitted[:, None, :], y, mean).mean())


class _Predictions(RegressorMixin, BaseEstimator):
    """Stands for a model, and is given its predictions in place of X."""

    def predict(self, fitted: Array) -> Array:
        return fitted


class _Decisions(ClassifierMixin, BaseEstimator):
    def __init__(self, labeller: Any) -> None:
        self.labeller, self.classes_ = labeller, labeller.classes

    def decision_function(self, decisions: Array) -> Array:
        return decisions

    def predict(self, decisions: Array) -> Array:
        return self.labeller.decode(decisions)


class _Shares(_Decisions):
    """Also gives decisions as shares that add up to 1, which one-vs-rest scores of ranks need."""

    def predict_proba(self, decisions: Array) -> Array:
        if self.labeller.is_multilabel:
            return (decisions + 1) / 2
        both = np.column_stack([-decisions, decisions]) if decisions.ndim == 1 else decisions
        return (both - both.mean(axis=1, keepdims=True)) / 2 + 1 / both.shape[1]


@dataclass(eq=False)
class Scoring:
    """A scorer, and what it is called with.

    Attributes:
        y: The targets or labels, as the user gave them.
        params: Further arguments. Those with a value per row are cut to the rows scored.
        labeller: Set for a classifier.
        name: The scorer's, if it has one and takes no more than weights.
        model_of, X: Make a fitted model, and hold its rows, if the scorer is a plain function.
        ranks_only: Whether it scores a classifier by the order of its decisions alone.
    """

    scorer: Callable[..., float]
    y: Array
    params: dict[str, Any]
    per_target: bool
    labeller: Any = None
    name: str | None = None
    model_of: Callable[[float, Array, Array], Any] | None = None
    X: Any = None
    ranks_only: bool = False

    @property
    def needs_coef(self) -> bool:
        return self.model_of is not None

    def probe_ranks(self, rows: Rows) -> None:
        """Set `ranks_only` if perfect decisions score the same once they all favour one class."""
        right = host(rows.y()) / 2.0
        tilt = np.linspace(0.5, -0.5, rows.k)
        trials = (-right, right, right / 64 + tilt, right / 64 - tilt)
        model, numbers = _Shares(self.labeller), rows.numbers(np.arange(rows.n))
        try:
            with warnings.catch_warnings(action="ignore"):
                # A copy, since a call drops the weights of a scorer that takes none.
                score = replace(self, params=dict(self.params))._call
                worst, best, *tilted = (
                    score(model, one[:, 0] if rows.k == 1 else one, numbers, None) for one in trials
                )
        except Exception:
            # It needs a fitted model, or true probabilities. Any other fault shows in the search.
            return
        self.ranks_only = all(abs(one - best) < 1e-9 * abs(worst - best) for one in tilted)

    def _call(self, model: Any, X: Any, numbers: Array, target: int | None) -> float:
        params = {
            name: _safe_indexing(value, numbers) if np.shape(value)[:1] == (len(self.y),) else value
            for name, value in self.params.items()
        }
        y = self.y[numbers] if target is None else self.y[numbers, target]
        try:
            with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
                return -float(self.scorer(model, X, y, **params))
        except TypeError as error:
            if "sample_weight" not in str(error) or "sample_weight" not in self.params:
                raise
        warn("The scorer takes no sample_weight, so held-out rows are scored with equal weights.")
        del self.params["sample_weight"]
        return self._call(model, X, numbers, target)

    def _of_residuals(self, rows: Rows, positions: Array, residuals: Array) -> Array:
        """Score held-out residuals (n, m, k) of these rows."""
        y, numbers = host(rows.y(positions)).astype(np.float64), rows.numbers(positions)
        weights = self.params.get("sample_weight") if self.name else None
        shares = np.ones(len(y)) if weights is None else weights[numbers]
        mean = partial(np.tensordot, shares / shares.sum(), axes=1)
        metric = None if self.labeller else FROM_RESIDUALS.get(self.name or "")
        if metric and (scores := metric(residuals, y, mean)) is not None:
            return -pooled(scores, self.per_target)
        if self.labeller and self.name == "accuracy":
            right = self.labeller.is_right(y[:, None, :] - residuals, y[:, None, :])
            return -np.average(right, axis=0, weights=None if weights is None else shares)[:, None]
        classifier = _Shares if self.ranks_only else _Decisions
        model = _Predictions() if self.labeller is None else classifier(self.labeller)
        flat = rows.k == 1 and (self.y.ndim == 1 or self.labeller)

        def score(one: Array) -> list[float]:
            if self.per_target:
                return [self._call(model, column, numbers, j) for j, column in enumerate(one.T)]
            return [self._call(model, one[:, 0] if flat else one, numbers, None)]

        return np.array(list(map(score, predictions(y, residuals).swapaxes(0, 1))))

    def of_leave_one_out(self, held_out: LeaveOneOut) -> Score:
        rows, every = held_out.rows, np.arange(held_out.rows.n)
        return _in_pieces(lambda a: self._of_residuals(rows, every, held_out.residuals(a)), rows)

    def _is_blind(self, rows: Rows) -> bool:
        """Tell whether the scorer gives one row the same score, right or wrong."""
        firsts = np.unique(host(rows.y())[:, 0], return_index=True)[1][:2]
        for row in firsts[:, None]:
            y = host(rows.y(row)).astype(np.float64)[:, None, :]
            miss = 2 * y + (y == 0) if self.labeller else -1 - abs(y)
            with warnings.catch_warnings(action="ignore"):
                right, wrong = self._of_residuals(rows, row, np.hstack([0 * y, miss]))
            if (right != wrong).any() and not np.isnan(right).any():
                return False
        return True

    def of_folds(self, folds: Folds) -> Score:
        model_of = self.model_of
        return self._of_models(folds, model_of) if model_of else self._of_predictions(folds)

    def _of_predictions(self, folds: Folds) -> Score:
        """Average the folds' scores. Where one is undefined, score the pooled predictions."""
        is_blind = max(map(len, folds.tests)) == 1 and self._is_blind(folds.rows)
        start = np.full(1, np.nan if is_blind else 0.0)

        def score(alphas: Array) -> Array:
            residuals, total = list(folds.residuals(alphas)), start
            for test, some in zip(folds.tests, residuals, strict=True):
                if not np.isnan(total).all():
                    total = total + self._of_residuals(folds.rows, test, some)
            if (undefined := np.isnan(total).all(axis=0)).any():
                tests = np.concatenate(folds.tests)
                together = self._of_residuals(folds.rows, tests, np.concatenate(residuals))
                return np.where(undefined, together, total / len(residuals))
            return total / len(residuals)

        return _in_pieces(score, folds.rows)

    def _of_models(self, folds: Folds, model_of: Callable[[float, Array, Array], Any]) -> Score:
        """Give the scorer fitted models and rows of X, as a plain function may use either."""
        targets = list(range(folds.rows.k)) if self.per_target else [None]

        def score(alphas: Array) -> Array:
            total = np.zeros((len(alphas), len(targets)))
            for spectrum, test in zip(folds.spectra(), folds.tests, strict=True):
                held_out = _safe_indexing(self.X, numbers := folds.rows.numbers(test))
                for i, alpha in enumerate(alphas):
                    coef = spectrum.coef(alphas[i : i + 1])
                    coef, intercept = host(coef), host(spectrum.centre.intercept(coef))
                    for j in targets:
                        part = slice(None) if j is None else slice(j, j + 1)
                        model = model_of(float(alpha), coef[:, part], intercept[part])
                        total[i, j or 0] += self._call(model, held_out, numbers, j)
            if np.isnan(total).all():
                return self._of_predictions(folds)(alphas)
            return total / len(folds.tests)

        return score


def _in_pieces(score: Score, rows: Rows) -> Score:
    size = max(_BLOCK_ELEMENTS // (rows.n * rows.k), 1)
    return lambda alphas: np.vstack(
        [score(alphas[part]) for part in blocks(range(len(alphas)), size)]
    )
