"""The choice of solver, from the traits of the data and of the penalty."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.base import Data
from ridgekit.data.cross_products import cross_products
from ridgekit.data.kernel_rows import KernelRows
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.model.spectrum import Spectrum
from ridgekit.numerics.tolerances import SMALLEST
from ridgekit.solvers.base import Solver, Wanted
from ridgekit.solvers.routes.cholesky import (
    DualCholesky,
    MixedCholesky,
    PrimalCholesky,
)
from ridgekit.solvers.routes.iterative import ExactIterative, Iterative, affordable_iterations
from ridgekit.solvers.routes.kernel import (
    KernelCg,
    KernelCholesky,
    KernelEigh,
    affordable_kernel_steps,
)
from ridgekit.solvers.routes.positive import Nnls, Swaps, WarmSwaps
from ridgekit.solvers.routes.projected import ProjectedEigh
from ridgekit.solvers.routes.tall import FactorSvd, GramEigh, RoughFactorSvd
from ridgekit.solvers.routes.tiny import TinyCholesky
from ridgekit.solvers.routes.wide import CompleteSvd, DualEigh

Route = Callable[[Problem], Solver]

# Sparse data is factorised up to this many rows or columns, whichever are fewer. More would keep
# alpha exact for larger data, in time that grows with the cube.
MOST_TO_FACTORISE = 5000
# Wide sparse data whose XX' is too rough is made dense up to this many elements, to stay exact.
_MOST_TO_DENSIFY = 2**25
# Iterations seldom reach a factorisation's digits in fewer steps, and the attempt would be lost.
_FEWEST_ITERATIONS, _FEWEST_KERNEL_STEPS = 40, 20
# Past this many columns, NNLS's adding one at a time costs more than a few passes to swap many.
_MOST_FOR_NNLS = 200
# Up to this many, NNLS is still the surer way out where the swaps do not settle.
_MOST_FOR_RESCUE = 2000


def choose_solvers(problem: Problem, one_alpha: bool = False) -> Iterator[Route]:
    """Yield the solvers that suit a problem, fastest first. The last one always answers.

    With `one_alpha`, nothing is wanted but the fit at a single finite alpha.
    """
    data, penalty = problem.data, problem.penalty
    n, p = data.n, data.p
    may_iterate = data.is_sparse and penalty.is_diagonal
    if problem.positive:
        # On very long data a pass is dear, and NNLS needs only one.
        if p > _MOST_FOR_NNLS * (5 if n > 30 * p else 1) and penalty.is_diagonal and data.in_memory:
            yield from (_SWAPS, _WARM_SWAPS) if p > _MOST_FOR_RESCUE else (_SWAPS,)
        yield _NNLS
    elif isinstance(data, KernelRows):
        if one_alpha:
            if not data.on_device and affordable_kernel_steps(n, data.k) >= _FEWEST_KERNEL_STEPS:
                yield KernelCg
            yield KernelCholesky
        yield KernelEigh
    elif may_iterate and min(n, p) > MOST_TO_FACTORISE:
        yield Iterative
    elif data.is_wide:
        if one_alpha and penalty.is_scaling:
            if _iterating_may_pay(problem):
                yield ExactIterative
            yield DualCholesky
        yield DualEigh
        yield Iterative if may_iterate and n * p > _MOST_TO_DENSIFY else CompleteSvd
    else:
        if one_alpha and penalty.is_diagonal:
            if penalty.is_plain and data.is_tiny:
                yield TinyCholesky
            if _iterating_may_pay(problem):
                yield ExactIterative
            # Halving the cost of X'X must outweigh a pass or two for corrections.
            is_broad = p >= 256 + 32 * data.k and n >= 4 * p
            if is_broad and data.is_cheap_to_read and not (data.products or data.is_sparse):
                yield MixedCholesky
            yield PrimalCholesky
        if problem.is_for_errors and penalty.is_diagonal:
            yield ProjectedEigh
        yield from (GramEigh, RoughFactorSvd, FactorSvd)


def can_stream(p: int, is_sparse: bool) -> bool:
    """Tell whether tall data can be fitted in passes. Iterating needs its rows in memory."""
    return not (is_sparse and p > MOST_TO_FACTORISE)


def _iterating_may_pay(problem: Problem) -> bool:
    data = problem.data
    may_iterate = data.stays_sparse and problem.penalty.is_scaling and not data.products
    return may_iterate and affordable_iterations(problem.rows) >= _FEWEST_ITERATIONS


class AutoSolver:
    """Puts each question to the chosen solvers in turn, and keeps what they have factorised."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.data, self.penalty = problem, problem.data, problem.penalty
        self._solvers: dict[Route, Solver] = {}

    def on(self, data: Data) -> AutoSolver:
        """Return a solver of the same problem for other rows or targets."""
        return self if data is self.data else AutoSolver(self.problem.on(data))

    def reweighted(self, factors: Array) -> AutoSolver:
        return AutoSolver(replace(self.problem, penalty=self.penalty.reweighted(factors)))

    def targets(self, part: Any) -> AutoSolver:
        return self.on(self.data.targets(part))

    def solve(self, alphas: Array) -> Solution:
        """Fit at one alpha, or at one per target. `alphas` is 1-D."""
        if len(alphas) > 1 and (alphas == alphas[0]).all():
            alphas = alphas[:1]
        # Once anything else has been asked, a spectrum is at hand or will be used again.
        one_alpha = len(alphas) == 1 and not self._solvers and alphas.item() < 1 / SMALLEST
        return self._first(lambda solver: solver.solve(alphas), one_alpha)

    def spectrum(self, least_alpha: float = 0.0, wanted: Wanted = Wanted.TRACES) -> Spectrum:
        """Return the cheapest spectrum that is accurate at `least_alpha` and above.

        A search can start from infinity, and ask again once it knows its alpha.
        """
        return self._first(lambda solver: solver.spectrum(least_alpha, wanted))

    @property
    def can_decompose(self) -> bool:
        """Whether exact spectra are to be had at all, as they are not for huge sparse data."""
        return next(choose_solvers(self.problem)) is not Iterative

    def is_exact_at(self, alpha: float) -> bool:
        """Tell whether the spectrum for this alpha is a decomposition, without estimating one."""
        if not self.data.is_sparse:
            return True
        *others, last = choose_solvers(self.problem)
        return last is not Iterative or any(self._solver(r).spectrum(alpha) for r in others)

    def column_squares(self) -> Array:
        """Return each column's centred sum of squares, in its own units."""
        if not self.is_exact_at(np.inf):
            return self.problem.design.unscaled_squares
        if self.problem.is_for_errors:
            return np.maximum(cross_products(self.data).squares, 0)
        spectrum = self.spectrum(np.inf, Wanted.COLUMNS)
        return np.einsum("ij,ij,j->i", spectrum.V, spectrum.V, spectrum.d**2) * spectrum.scale**2

    def _solver(self, route: Route) -> Solver:
        return self._solvers.get(route) or self._solvers.setdefault(route, route(self.problem))

    def _first[T](self, ask: Callable[[Solver], T | None], one_alpha: bool = False) -> T:
        declined: list[Route] = []
        for route in choose_solvers(self.problem, one_alpha):
            if (answer := ask(solver := self._solver(route))) is not None:
                if declined and solver.is_exact:
                    # It serves later questions better too. A bare `Solver` declines them all.
                    self._solvers |= dict.fromkeys(declined, Solver(self.problem))
                return answer
            declined.append(route)
        raise AssertionError("The last solver must answer.")


_NNLS, _SWAPS, _WARM_SWAPS = (partial(s, unbounded=AutoSolver) for s in (Nnls, Swaps, WarmSwaps))
