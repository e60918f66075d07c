"""Losses of folds that need only their squared errors. Each makes a score of m penalties."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, double, host
from ridgekit.selection.search import Score
from ridgekit.solvers.held_out.fold import correlations_of
from ridgekit.solvers.held_out.folds import Folds

FoldLoss = Callable[[Folds], Score]


def unexplained(folds: Folds) -> Score:
    """1 - R², averaged over the folds.

    If a fold has one row or a constant target, R² is undefined there, and that target's
    predictions are pooled instead.
    """
    totals = np.zeros((len(folds.tests), folds.rows.k))
    if min(map(len, folds.tests)) > 1:
        totals = np.array([_total_ss(folds, test) for test in folds.tests]) * len(totals)
    if not (defined := (totals > 0).all(axis=0)).all():
        totals = np.where(defined, totals, _overall_ss(folds))
    return lambda alphas: sum(map(np.divide, folds.squared_errors(alphas), totals, strict=True))


def pooled_unexplained(folds: Folds) -> Score:
    """1 - R² of all the folds' predictions together."""
    return partial(_pooled, folds, _overall_ss(folds))


def _pooled(folds: Folds, total: Array, alphas: Array) -> Array:
    return sum(folds.squared_errors(alphas)) / total


def mean_error(folds: Folds, power: float = 1.0) -> Score:
    """The mean over the folds of a power of their mean squared errors."""
    weights = host(folds.rows.row_weights())
    sizes = [weights[test].sum() for test in folds.tests]

    def score(alphas: Array) -> Array:
        means = map(np.divide, folds.squared_errors(alphas), sizes, strict=True)
        return sum(mean**power for mean in means) / len(sizes)

    return score


def uncorrelated(folds: Folds) -> Score:
    """1 less Pearson's r, averaged over the folds. Folds of under three rows are pooled."""
    if min(map(len, folds.tests)) > 2:
        return lambda alphas: 1 - sum(folds.correlations(alphas)) / len(folds.tests)
    tests = np.concatenate(folds.tests)
    return lambda alphas: (
        1 - correlations_of(folds.rows, tests, np.concatenate(list(folds.residuals(alphas))))
    )


def _overall_ss(folds: Folds) -> Array:
    total = _total_ss(folds, np.concatenate(folds.tests))
    return np.where(total > 0, total, np.inf)


@np.errstate(all="ignore")
def _total_ss(folds: Folds, positions: Array) -> Array:
    """Return each target's weighted sum of squares about its mean: exactly 0 if constant."""
    weights, Y = folds.rows.row_weights(positions), double(folds.rows.y(positions))
    Y = Y - Y[:1, :]
    Y -= weights @ Y / float(host(weights).sum())
    return host(column_dots(Y, Y if folds.rows.weights is None else weights[:, None] * Y))
