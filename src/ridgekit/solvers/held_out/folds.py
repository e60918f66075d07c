"""Cross-validation in which one decomposition per fold, or one in all, serves every penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.memory import fits_in_memory
from ridgekit.backend.threads import SERIAL_ORDERS, blocks, map_spans, thread_budget
from ridgekit.data.base import Data
from ridgekit.data.kernel_rows import KernelRows
from ridgekit.data.rows import Rows
from ridgekit.data.splits import Split, with_shared_products
from ridgekit.model.penalty import uniform
from ridgekit.model.problem import Problem
from ridgekit.model.spectrum import Accuracy, Spectrum
from ridgekit.solvers.base import Solver, Wanted
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.held_out.fold import Fold, correlations_of, short_of_rounding
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut
from ridgekit.solvers.held_out.whitening import held_out_errors
from ridgekit.solvers.routes.iterative import Iterative
from ridgekit.solvers.routes.wide import remote_order

Pair = tuple[Rows, Rows]

# Larger blocks take fewer calls, and more memory.
_BLOCK_ELEMENTS = 2**22
# Downdating costs something at each penalty, and refitting once: the flops of a decomposition of
# order r, over r³, and the usual number of penalties scored.
_DECOMPOSITION_COST, _PENALTIES = 25, 60
# Up to this order, wide folds gain more from a thread each than from sharing the BLAS's.
_MOST_SIDE_BY_SIDE = 2000


def folds_of(
    solver: AutoSolver, splits: list[Split], needs_coef: bool = False, keep: bool = True
) -> Folds:
    """Return the cheapest folds. Unless `keep`, each decomposition is dropped after its use."""
    data = solver.data
    # Standardising makes each fold's penalty its own.
    shares_fit = not (solver.penalty.standardizes or needs_coef) and solver.can_decompose
    pays = shares_fit and not data.on_device and _downdating_pays(data, splits)
    if pays and solver.is_exact_at(0.0):
        return Downdates(solver, splits)
    rotates = data.p > data.n and solver.penalty.is_scaling and not isinstance(data, KernelRows)
    return Refits(solver, splits, keep, shares_fit and rotates)


def _downdating_pays(data: Data, splits: list[Split]) -> bool:
    """Tell whether every fold is the whole less a group small enough to downdate."""
    order, largest = min(data.n, data.p) + 1, max(len(test) for _, test in splits)
    downdating = _PENALTIES * 4 * largest * min(largest, order) * (largest > 1)
    refitting = _DECOMPOSITION_COST * order**2 + 2**21 // order
    # Each target is downdated at each penalty, and enters a refit's error curve only once.
    downdating, refitting = (
        downdating + _PENALTIES * 4 * largest * data.k,
        refitting + 4 * order * data.k,
    )
    return (largest == 1 or downdating <= refitting) and all(
        train is None
        or (len(train) + len(test) == data.n and np.bincount(np.append(train, test)).max() == 1)
        for train, test in splits
    )


class Folds(ABC):
    """The held-out errors of some splits, as accurate as the least alpha yet chosen needs."""

    def __init__(self, solver: AutoSolver, splits: list[Split]) -> None:
        self.solver, self.rows, self.splits = solver, solver.problem.rows, splits
        self.tests = [test for _, test in splits]

    @abstractmethod
    def spectra(self) -> Iterable[Spectrum]:
        """Return the decompositions that the errors come from."""

    @abstractmethod
    def residuals(self, alphas: Array) -> Iterator[Array]:
        """Yield each fold's held-out residuals, with shape (n, m, k)."""

    def squared_errors(self, alphas: Array) -> Iterator[Array]:
        """Yield each fold's weighted sum of squared held-out residuals, with shape (m, k)."""
        weights = self.rows.row_weights()
        each = zip(self.tests, self.residuals(alphas), strict=True)
        return (np.tensordot(weights[test], e * e, 1) for test, e in each)

    @abstractmethod
    def correlations(self, alphas: Array) -> Iterator[Array]:
        """Yield the correlation of each fold's predictions with its targets, with shape (m, k)."""

    def tighten(self, alpha: float) -> bool:
        """Ask for accuracy down to `alpha`. Return whether earlier errors fell short of it."""
        return False

    @property
    def spares_whole_spectrum(self) -> bool:
        """Whether a search of these folds costs less than decomposing all the rows would."""
        return False

    def _split(self, number: int) -> Split:
        train, test = self.splits[number]
        return np.delete(np.arange(self.rows.n), test) if train is None else train, test


class Downdates(Folds):
    """Takes each fold's residuals from the whole fit, and refits only where that is unsound."""

    def spectra(self) -> Iterable[Spectrum]:
        return [self.solver.spectrum()]

    def correlations(self, alphas: Array) -> Iterator[Array]:
        residuals = self.residuals(short_of_rounding(alphas, self.solver.spectrum()))
        return map(partial(correlations_of, self.rows), self.tests, residuals, strict=True)

    def residuals(self, alphas: Array) -> Iterator[Array]:
        rows, spectrum = self.rows, self.solver.spectrum()
        if max(map(len, self.tests)) == 1 and spectrum.reduction is None:
            residuals = LeaveOneOut(self.solver, spectrum).residuals(alphas)
            yield from (residuals[test] for test in self.tests)
            return
        root = rows.root_weights()[:, None, None]
        for number, test in enumerate(self.tests):
            size = max(_BLOCK_ELEMENTS // (len(test) * (spectrum.rank + rows.k)), 1)
            parts: list[Array] = [
                held_out_errors(rows, spectrum, test, alphas[part])
                for part in blocks(range(len(alphas)), size)
            ]
            if all(part is not None for part in parts):
                yield np.concatenate(parts).swapaxes(0, 1) / root[test]
            else:
                train, held_out = rows.split(*self._split(number))
                yield Fold(self.solver.on(train).spectrum(), held_out).residuals(alphas)


class Refits(Folds):
    """Decomposes each training set."""

    # Each fold's rows, if they are already at hand.
    given: list[Pair] | None = None

    def __init__(
        self, solver: AutoSolver, splits: list[Split], keep: bool, rotates: bool = False
    ) -> None:
        super().__init__(solver, splits)
        rows, self._rotates = self.rows, rotates
        size = len(splits) * min(rows.n, rows.p) * (3 * rows.p + 4 * rows.k)
        self._are_kept = not solver.can_decompose or (keep and fits_in_memory(8 * size))
        # Matrices too small for the BLAS's own threads are worked on side by side.
        order = min(rows.n, rows.p)
        small = (
            SERIAL_ORDERS.start
            <= order
            < (_MOST_SIDE_BY_SIDE if rows.is_wide else SERIAL_ORDERS.stop)
        )
        small &= solver.can_decompose
        self._is_threaded = self._are_kept and small and not rows.on_device
        self._least_alpha, self._kept, self._accuracies = np.inf, list[Fold](), list[Accuracy]()

    @property
    def spares_whole_spectrum(self) -> bool:
        # Up to this order, one more decomposition costs less than one more search.
        return self._are_kept and min(self.rows.n, self.rows.p) > 64

    def pairs(self, rows: Rows) -> Iterable[Pair]:
        """Return each fold's training and test rows, sharing the work of reading them."""
        splits = map(self._split, range(len(self.splits)))
        if rows.is_wide or not self.solver.can_decompose:
            return (rows.split(*split) for split in splits)
        return with_shared_products(rows, splits)

    @cached_property
    def _sketched(self) -> list[tuple[Solver, Rows]]:
        """A fold goes the way of the whole. Kept, its sketch is extended and not begun again."""
        pairs = self.given or self.pairs(self.rows)
        return [(Iterative(self.solver.problem.on(train)), test) for train, test in pairs]

    def _solvers(self) -> Iterable[tuple[Problem | Solver, Rows]]:
        if not self.solver.can_decompose:
            return self._sketched
        problem = self.solver.problem
        if self._rotates and self.solver.is_exact_at(self._least_alpha):
            problem = _rotated(problem, self._spectrum(self.solver))
        pairs = self.given or self.pairs(problem.rows)
        return ((problem.on(train), test) for train, test in pairs)

    def _spectrum(self, solver: AutoSolver | Solver) -> Spectrum:
        spectrum = solver.spectrum(self._least_alpha, Wanted.FITS)
        assert spectrum is not None
        self._accuracies.append(spectrum.accuracy)
        return spectrum

    def __iter__(self) -> Iterator[Fold]:
        if self._kept:
            return iter(self._kept)
        if self._is_threaded:
            self._kept = self._side_by_side(self._fold, list(self._solvers()))
        elif self._are_kept:
            self._kept = list(map(self._fold, self._solvers()))
        return iter(self._kept or map(self._fold, self._solvers()))

    def _fold(self, pair: tuple[Problem | Solver, Rows]) -> Fold:
        # A solver holds a copy of its targets, so it is made here, and not kept.
        train, test = pair
        spectrum = self._spectrum(AutoSolver(train) if isinstance(train, Problem) else train)
        is_narrow = test.p <= self.rows.n and not spectrum.is_estimate
        return Fold(spectrum.detached() if is_narrow else spectrum, test)

    def _side_by_side(self, work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        order, count = min(self.rows.n, self.rows.p), len(items)
        if order >= SERIAL_ORDERS.stop and 2 * (odd := count % thread_budget()) <= thread_budget():
            # A last round would leave half the threads idle, and these folds can share the BLAS's.
            count -= odd
        spans = map_spans(lambda span: [work(items[i]) for i in span], count, order**3 // 8)
        return [*(result for span in spans for result in span), *map(work, items[count:])]

    def spectra(self) -> Iterable[Spectrum]:
        return (fold.spectrum for fold in self)

    def residuals(self, alphas: Array) -> Iterator[Array]:
        return (fold.residuals(alphas) for fold in self)

    def squared_errors(self, alphas: Array) -> Iterator[Array]:
        if self._is_threaded:
            self._side_by_side(lambda fold: fold.curve, [f for f in self if "curve" not in vars(f)])
        return (fold.squared_errors(alphas) for fold in self)

    def correlations(self, alphas: Array) -> Iterator[Array]:
        if self._is_threaded:
            return iter(self._side_by_side(lambda fold: fold.correlations(alphas), list(self)))
        return (fold.correlations(alphas) for fold in self)

    def tighten(self, alpha: float) -> bool:
        short = alpha < self._least_alpha and not all(a.serves(alpha) for a in self._accuracies)
        self._least_alpha = min(self._least_alpha, alpha)
        if short:
            self._kept, self._accuracies = [], []
        return short


def _rotated(problem: Problem, spectrum: Spectrum) -> Problem:
    """Replace wide rows by their coordinates along V: fewer columns, and the same predictions."""
    rows, left = problem.rows, spectrum.left
    if not (left and spectrum.rank) or remote_order(rows, spectrum.d, left) is not None:
        return problem
    X = left.U * spectrum.d / rows.root_weights()[:, None]
    narrow = Rows(X, rows.y(), rows.weights, fit_intercept=rows.fit_intercept)
    return Problem(narrow, uniform(spectrum.rank))
