"""The REML penalty of each term: the variance components of a mixed model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blas_for
from ridgekit.numerics.box import within_limits
from ridgekit.selection.search import CEILING
from ridgekit.solvers.likelihood.base import Evaluation, Likelihood

# In units of its largest eigenvalue, the penalty at which a term is out.
OUT = 1e8
# How far, in logs, a penalty may go below its term's usual and least eigenvalues.
_BELOW_USUAL, _BELOW_LEAST = 20.0, 12.0
# In logs: the step of a scan, the spread of eigenvalues that is too small to need one, and the
# spread past which one evaluation lacks the digits to give all of it.
_SCAN_STEP, _EVEN, _GRADED = 1.5, 3.0, 18.0
# With fewer rows the score has many shallow basins, and another start costs little.
_FEW_ROWS = 20
# More sweeps seldom find a better basin, and more steps only follow rounding errors.
_MOST_SWEEPS, _MOST_STEPS, _MOST_HALVINGS = 4, 80, 8
# In logs: steps under which Newton's beat Fisher's, and need no check. Then the last step, with
# exact, approximate and random derivatives. The first two leave an error of about 1e-7.
_NEAR, _SAFE, _LAST_EXACT, _LAST_APPROXIMATE, _LAST_RANDOM = 0.5, 0.01, 1e-4, 2e-6, 0.02
# A variance may grow, or fall, by this factor in one step, unless its term is nearly out.
_MOST_GROWTH, _MOST_FALL, _NEARLY_OUT = 100.0, 20.0, 0.5


class Optimum(NamedTuple):
    """One target's penalties, with infinity for a term that is out; its score; the terms' df."""

    alphas: Array
    score: float
    df: Array


class _Point(NamedTuple):
    logs: Array
    score: float
    parts: Evaluation


def optimise(
    likelihood: Likelihood, j: int, given: Array = np.nan, keep_one: bool = False
) -> Optimum:
    """Learn target j's penalties where `given` is NaN. `keep_one` has predictions always vary."""
    with blas_for(likelihood.order):
        search = _Search(likelihood, partial(likelihood.evaluate, j), given)
        best = search.run()
        return search.with_one_in(best) if keep_one else best


class _Search:
    """Descend from the usual eigenvalues, then from any other basin along a term's spectrum.

    A column in large units gives its term two optima: one for it, and one for the other columns.
    """

    def __init__(
        self, likelihood: Likelihood, evaluate: Callable[[Array], Evaluation], given: Array
    ) -> None:
        self.likelihood, self.evaluate, self.m = likelihood, evaluate, likelihood.df
        varies = likelihood.largest > 0
        self.top = np.log(np.where(varies, likelihood.largest, 1.0))
        self.least, usual = np.log(likelihood.least), np.log(likelihood.usual)
        self.low = np.minimum(usual - _BELOW_USUAL, self.least - _BELOW_LEAST)
        if likelihood.floor:
            self.low = np.maximum(self.low, self.top + np.log(likelihood.floor))
        self.high, self.given = self.top + np.log(OUT), given + np.zeros(len(varies))
        self.is_learned = np.isnan(self.given) & varies
        fixed = np.clip(np.log(np.where(self.given > 0, self.given, np.inf)), self.low, self.high)
        self.start = np.where(self.is_learned, usual, fixed)

    def run(self) -> Optimum:
        with np.errstate(divide="ignore", invalid="ignore"):
            best = self._at(self.start)
        if not (best.parts.Q > 0 and self.m > 0):
            return Optimum(self._alphas(self.high), 0.0, 0 * self.high)
        best = self._descend(best)
        spread = (self.top - self.least) * (self.likelihood.is_scanned & self.is_learned)
        # Several terms may have to come in together, or go out, before any of them gains.
        starts = [np.where(spread > _GRADED, self.least, self.start)] * bool(
            (spread > _GRADED).sum() > 1
        )
        starts += [np.where(self.is_learned, self.high, self.start)] * (self.m < _FEW_ROWS)
        best = min(
            [best, *(self._descend(self._at(logs)) for logs in starts)],
            key=lambda point: point.score,
        )
        for _ in range(_MOST_SWEEPS):
            before = best
            for term in np.flatnonzero(spread > _EVEN).tolist():
                for logs in self._other_basins(best, term):
                    if (other := self._descend(self._at(logs))).score < best.score - 1e-6:
                        best = other
            if best is before:
                break
        return Optimum(self._alphas(best.logs), best.score, best.parts.df * (best.logs < self.high))

    def _alphas(self, logs: Array) -> Array:
        learned = np.where(logs < self.high, np.exp(logs), np.inf)
        return np.where(np.isnan(self.given), learned, self.given)

    def _at(self, logs: Array) -> _Point:
        parts = self.evaluate(np.exp(logs))
        return _Point(logs, float(self.m * np.log(parts.Q) + parts.log_det), parts)

    def _slope(self, parts: Evaluation) -> Array:
        """The score's derivative by each log alpha."""
        return self.m * parts.cost / parts.Q - parts.df

    def _descend(self, point: _Point) -> _Point:
        """Step in the variances 1/alpha, in which a term that is out lies at a plain boundary."""
        trail, size = [point], np.inf
        is_random = np.isnan(point.score)
        for _ in range(_MOST_STEPS):
            change, is_exact = self._change(trail, size < _NEAR)
            logs = self._moved(point.logs, change)
            before, size = size, float(np.abs(logs - point.logs).max())
            last = _LAST_RANDOM if is_random else _LAST_EXACT if is_exact else _LAST_APPROXIMATE
            if size < last or before < size < _SAFE / 100:
                gain = self._slope(point.parts) @ change / 2
                return _Point(logs, point.score - gain, point.parts)
            for _ in range(_MOST_HALVINGS):
                trial = self._at(self._moved(point.logs, change))
                if is_random or size < _SAFE or trial.score < point.score:
                    break
                change = change / 2
            else:
                return point
            trail.append(point := trial)
        return point

    def _moved(self, logs: Array, change: Array) -> Array:
        moved = logs - np.log(np.maximum(1 + change, 1e-300))
        return np.where(moved > self.high - 1e-3, self.high, np.maximum(moved, self.low))

    def _change(self, trail: list[_Point], is_near: bool) -> tuple[Array, bool]:
        """Return each variance's relative change, and whether the curvature used was exact."""
        logs, _, parts = trail[-1]
        slope, change = self._slope(parts), np.zeros(len(logs))
        is_held = ((logs >= self.high) & (slope <= 0)) | ((logs <= self.low) & (slope >= 0))
        # A term that only repeats the free columns has nothing but rounding errors.
        is_idle = self.is_learned & ~((parts.df > 1e-13) & (parts.coupling.diagonal() > 0))
        change[is_idle] = -1
        if not (moves := np.flatnonzero(self.is_learned & ~is_held & ~is_idle)).size:
            return change, True
        fisher, newton = self._curvatures(trail, moves)
        for curvature in (newton, fisher, np.diag(np.abs(fisher.diagonal())))[not is_near :]:
            unit = np.abs(curvature.diagonal()) ** -0.5
            scaled = curvature * unit * unit[:, None] + 1e-10 * np.eye(len(moves))
            root, failed = lapack.dpotrf(scaled)
            if not failed:
                break
        right = lapack.dtrtrs(root, slope[moves] * unit, trans=1)[0]
        change[moves] = lapack.dtrtrs(root, right)[0] * unit
        df = np.maximum(parts.df, 1e-13)
        least = np.maximum(np.exp(logs - self.high), (df > _NEARLY_OUT) / _MOST_FALL) - 1
        most = np.minimum(np.exp(logs - self.low), np.maximum(_MOST_GROWTH, 1 / df)) - 1
        if ((change < least) | (change > most))[moves].any():
            change[moves] = within_limits(root / unit, right, least[moves], most[moves])
        return change, curvature is newton and not np.isnan(parts.squares).any()

    def _curvatures(self, trail: list[_Point], moves: Array) -> tuple[Array, Array]:
        """Return the score's expected and its actual second derivatives by those changes."""
        parts, pairs = trail[-1].parts, np.ix_(moves, moves)
        df, cost = parts.df[moves], np.maximum(parts.cost[moves], 1e-300) * (self.m / parts.Q)
        coupling = parts.coupling[pairs] * (self.m / parts.Q)
        squares = np.broadcast_to(parts.squares, parts.coupling.shape)[pairs]
        if is_approximate := np.isnan(squares).any():
            # This is exact for a balanced category, and the average information at the optimum.
            root = np.sqrt(df / cost)
            squares = np.where(np.isnan(squares), coupling * root * root[:, None], squares)
        fisher = squares - np.outer(df, df) / self.m
        newton = 2 * coupling - squares - np.outer(cost, cost) / self.m
        return fisher, self._corrected(newton, trail, moves) if is_approximate else newton

    def _corrected(self, curvature: Array, trail: list[_Point], moves: Array) -> Array:
        """Make an approximate curvature agree with the last few steps, by BFGS's updates."""
        recent, now = trail[-len(moves) - 1 :], trail[-1].logs
        variances = np.array([np.exp(now - point.logs) for point in recent])
        gradients = -np.array([self._slope(point.parts) for point in recent]) / variances
        steps, rises = (np.diff(values[:, moves], axis=0) for values in (variances, gradients))
        is_near = np.abs(np.log(variances[:-1])).max(axis=1) < _NEAR / 10
        for step, rise in zip(steps[is_near], rises[is_near], strict=True):
            if (expected := curvature @ step) @ step > 0 and rise @ step > 0:
                curvature = curvature + np.outer(rise, rise) / (rise @ step)
                curvature -= np.outer(expected, expected) / (expected @ step)
        return curvature

    def _other_basins(self, best: _Point, term: int) -> list[Array]:
        """Move one term's penalty along its spectrum, and return a start in each other basin."""
        bottom = max(self.least[term] - 2, self.low[term])
        scan = np.arange(self.top[term] + 1, bottom, -_SCAN_STEP)[::-1]
        points = np.where(np.arange(len(best.logs)) == term, scan[:, None], best.logs)
        if best.parts.block and self.top[term] - self.least[term] < _GRADED:
            slopes = self._slopes_along(best.parts, term, np.exp(best.logs[term] - scan))
        else:
            slopes = np.array([self._slope(self.evaluate(np.exp(one)))[term] for one in points])
        rising = np.concatenate([[False], slopes > 0, [True]])
        # Gap i lies between points i - 1 and i. It holds a minimum if the slope turns up there.
        gaps = np.flatnonzero(rising[1:] & ~rising[:-1])
        gaps = gaps[gaps != np.searchsorted(scan, best.logs[term])]
        return list(points[np.minimum(gaps, len(scan) - 1)])

    @np.errstate(divide="ignore", invalid="ignore")
    def _slopes_along(self, parts: Evaluation, term: int, factors: Array) -> Array:
        """Return a term's slope when its variance is multiplied by each factor."""
        assert parts.block is not None
        block, scaled = parts.block(term)
        shares, vectors = np.linalg.eigh(block)
        shares, squares = np.clip(shares, 0, 1), (scaled @ vectors) ** 2
        gains = 1 / (1 + np.outer(factors - 1, shares))
        Q = parts.Q - (factors - 1) * (gains @ squares)
        return factors * (self.m * (gains**2 @ squares) / Q - gains @ shares)

    def with_one_in(self, best: Optimum) -> Optimum:
        """If every term is past its ceiling, bring back the best."""
        alphas, ceilings, varies = best.alphas, CEILING * np.exp(self.top), self.is_learned
        terms = np.flatnonzero(varies) if varies.any() else np.zeros(1, int)
        if (alphas <= ceilings)[terms].any():
            return best
        trials = [np.where(np.arange(len(alphas)) == term, ceilings, alphas) for term in terms]
        if not best.score:
            return best._replace(alphas=trials[0])
        scores = [self._at(np.minimum(np.log(one), self.high)).score for one in trials]
        return best._replace(alphas=trials[np.argmin(scores)], score=min(scores))
