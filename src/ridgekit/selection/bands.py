"""Learning a penalty for each band of columns, and each target."""

from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, like
from ridgekit.backend.progress import report_progress
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.selection import band_reml, search
from ridgekit.selection.objectives import FoldObjective, Objective
from ridgekit.selection.search import Bracket, Minimum, best_on_grid
from ridgekit.selection.tuning import Tuning, without_leak
from ridgekit.solvers.banded import Banded
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.likelihood.chooser import likelihood_of
from ridgekit.solvers.target_blocks import in_blocks

# REML is optimised exactly for this many targets, at a search each. More share candidates.
_MOST_EXACT_TARGETS = 8
# No candidate gives a band less than this share of the signal, or its fit would be ill-conditioned.
_LEAST_SHARE = 1e-4
# In logs. A finer grid gains less than another candidate would in the same time.
_GRID_STEP = 0.5
# Stands for an infinite penalty, relative to the band's sum of squares.
_OUT = 1e30


class BandFit(NamedTuple):
    """Penalties (k, bands), losses (k,), and the fit."""

    alphas: Array
    losses: Array
    solution: Solution


def tune_bands(
    problem: Problem, bands: Array, tuning: Tuning, count: int, rng: Any, has_units: bool = True
) -> BandFit:
    """Give each target REML's penalties, or the best of `count` candidates drawn by `rng()`.

    Unless `has_units`, the columns only factorise kernels, and their own sizes mean nothing.
    """
    data, fits, factors = problem.data, [], None
    is_exact = (
        tuning.criterion == "reml" and tuning.alphas is None and data.k <= _MOST_EXACT_TARGETS
    )

    def fit_block(block: slice) -> Solution:
        nonlocal factors
        banded = Banded.of(part := problem.on(data.targets(block)), bands)
        leakless = without_leak([AutoSolver(part)])[0].problem
        judge = banded if leakless is part else Banded.of(leakless, bands)
        if is_exact and banded.can_decompose:
            fit = _by_reml(banded, judge)
        else:
            factors = _candidates(judge, count, rng(), has_units) if factors is None else factors
            fit = _by_candidates(banded, judge, factors, tuning)
        fits.append(fit[:2])
        return fit.solution

    solution = fit_block(slice(0, data.k)) if tuning.scorer else in_blocks(data, fit_block)
    alphas, losses = map(np.concatenate, zip(*fits, strict=True))
    return BandFit(alphas, losses, solution)


def _by_reml(banded: Banded, judge: Banded) -> BandFit:
    """Fit `banded` at the penalties that are best for `judge`, which is usually the same."""
    likelihood, k = likelihood_of(judge), banded.problem.data.k
    optima = [band_reml.optimise(likelihood, j, keep_one=True) for j in range(k)]
    alphas, losses, _ = map(np.array, zip(*optima, strict=True))
    solution = banded.solve(np.minimum(alphas, _OUT * banded.traces), np.arange(k), np.ones(k))
    stays = np.ones((banded.problem.data.p, k))
    for term, own in zip(banded.terms, alphas.T, strict=True):
        stays[term.columns] = own < np.inf
    coef = solution.coef * like(stays, solution.coef)
    return BandFit(alphas, losses, solution._replace(coef=coef))


def _candidates(banded: Banded, count: int, rng: np.random.RandomState, has_units: bool) -> Array:
    """Return relative penalties, (count, bands): equal ones, each band alone, then random ones.

    What is drawn is each band's share of the signal, so that its units and size do not matter.
    The signal may lie in a band's few large columns or in its bulk, so the draws allow for both.
    """
    bands, bulks = banded.count, banded.bulks if has_units else banded.traces
    drawn = [rng.dirichlet(np.full(bands, (1.0, 0.3)[i % 2])) for i in range(count)]
    shares = np.vstack([bulks, np.ones(bands), np.eye(bands), *drawn])
    shares = shares[: count if bands > 1 else 1]
    shares[1:] = np.maximum(shares[1:] / shares[1:].max(axis=1, keepdims=True), _LEAST_SHARE)
    order = np.arange(len(shares))[:, None] - (bands + 2)
    factors = np.where((order >= 0) & (order % 4 >= 2), banded.traces, bulks) / shares
    return factors / factors.min(axis=1, keepdims=True)


def _by_candidates(banded: Banded, judge: Banded, factors: Array, tuning: Tuning) -> BandFit:
    """Give each target the candidate, and the overall penalty, that score best for it."""
    folds, minima = tuning.splits and judge.folds(tuning.splits), []
    with report_progress("Trying band weights") as advance:
        for one in factors:
            minima.append(_best(judge, one, tuning, folds))
            advance(len(minima) / len(factors))
    alphas, losses = map(np.array, zip(*minima, strict=True))
    choices, targets = losses.argmin(axis=0), np.arange(losses.shape[1])
    overall = alphas[choices, targets]
    solution = banded.solve(factors, choices, overall)
    return BandFit(factors[choices] * overall[:, None], losses[choices, targets], solution)


def _best(judge: Banded, factors: Array, tuning: Tuning, folds: Any) -> Minimum:
    if folds:
        objective: Objective = FoldObjective([folds(factors)], tuning)
    else:
        (objective := tuning.objective([judge.solver(factors)])).require_defined()
    if judge.count == 1 or not objective.parts[0].is_exact_at(np.inf):
        return objective.minimize(tuning.alphas, objective.finite)
    grid = _grid(judge, factors, objective.bracket()) if tuning.alphas is None else tuning.alphas
    # Ranking folds needs no careful decomposition. The final fit gets its own.
    return best_on_grid(objective(grid), grid) if folds else objective.minimize(grid)


def _grid(banded: Banded, factors: Array, span: Bracket) -> Array:
    """Return overall penalties, from the last at which some band's predictions still vary."""
    ceiling = search.CEILING * float((banded.largest / factors).max()) or 1.0
    low = max(min(span.low, 1e-11 * span.high), span.floor)
    top, bottom = np.floor(np.log([ceiling, low]) / _GRID_STEP)
    return np.append(ceiling, np.exp(_GRID_STEP * np.arange(top, bottom, -1)))
