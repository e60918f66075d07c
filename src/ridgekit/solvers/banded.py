"""A problem whose bands of columns can be reweighted without reading the rows again."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy.sparse.linalg import eigsh

from ridgekit.backend.arrays import Array, grouped, host, like, namespace, take, zeros
from ridgekit.backend.memory import require_memory
from ridgekit.data.cross_products import cross_products
from ridgekit.data.kernel_rows import KernelRows
from ridgekit.data.rows import Rows
from ridgekit.model.outer_products import SWAMPS, OuterProducts
from ridgekit.model.penalty import Penalty, Term, uniform
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.numerics.cholesky import probes
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.held_out.folds import Folds, Refits, folds_of
from ridgekit.solvers.held_out.leverage import left_blocks
from ridgekit.solvers.held_out.stand_ins import Splits


@dataclass(frozen=True, eq=False)
class Banded:
    """The penalised terms of the problem's penalty are its bands."""

    problem: Problem
    may_be_dual: bool = True

    @classmethod
    def of(cls, problem: Problem, bands: Array) -> Banded:
        """`bands` gives each column's band, numbered from 0."""
        old = problem.penalty
        penalty = Penalty.of_columns(old.scale, old.standardized, old.free_columns, bands)
        return cls(Problem(problem.data, penalty))

    @cached_property
    def terms(self) -> list[Term]:
        return [term for term in self.problem.penalty.terms if not term.is_free]

    @property
    def count(self) -> int:
        return len(self.terms)

    @cached_property
    def can_decompose(self) -> bool:
        return AutoSolver(self.problem).can_decompose

    @cached_property
    def is_dual(self) -> bool:
        return self.may_be_dual and self.problem.data.is_wide and self.can_decompose

    @cached_property
    def products(self) -> list[OuterProducts]:
        """Each band's kernel."""
        each = map(self._alone, self.terms)
        return [OuterProducts.of(band.rows, band.penalty, whole=True) for band in each]

    def _alone(self, term: Term) -> Problem:
        rows, columns = self.problem.rows, term.columns
        if not columns.size:
            return Problem(replace(rows, X=zeros((rows.X.shape[0], 1), rows.X)), uniform(1))
        is_run = columns[-1] - columns[0] + 1 == len(columns)
        X = take(rows.X, slice(int(columns[0]), int(columns[-1]) + 1) if is_run else columns, 1)
        term = term._replace(columns=np.arange(len(columns)), is_free=False)
        return Problem(replace(rows, X=X), Penalty((term,)))

    @cached_property
    def _squares(self) -> list[Array]:
        """For each band, the sums of squares of its columns that vary, once scaled, ascending."""
        if self.is_dual:
            each = [host(products.squares / products.scale**2) for products in self.products]
        elif self.can_decompose:
            squares = cross_products(self.problem.data).squares / self.problem.scales[1] ** 2
            each = [squares[term.columns] for term in self.terms]
        else:
            each = [self.problem.design.squares[term.columns] for term in self.terms]
        return [np.sort(squares[squares > 0]) for squares in each]

    @cached_property
    def traces(self) -> Array:
        """Each band's sum of squares, once scaled. A band that does not vary gets 1."""
        return np.array([squares.sum() or 1.0 for squares in self._squares])

    @cached_property
    def bulks(self) -> Array:
        """Like `traces`, but a column in large units counts for only a few of its fellows."""
        capped = (np.minimum(s, 10 * s[(len(s) - 1) // 2]) if len(s) else s for s in self._squares)
        return np.array([squares.sum() or 1.0 for squares in capped])

    def gram(self, band: int) -> Array:
        """Return a matrix on the host that has the band's eigenvalues: its X'X or its kernel."""
        if self.is_dual:
            return host(self.products[band].xx)
        some, xx = self.terms[band].columns, host(cross_products(self.problem.data).xx)
        scale = self.problem.scales[1][some]
        return xx[some[:, None], some] / (scale[:, None] * scale)

    @cached_property
    def largest(self) -> Array:
        """Each band's largest eigenvalue, which is 0 if it does not vary."""
        return np.array([_largest(self.gram(band)) for band in range(self.count)])

    @cached_property
    def is_swamped(self) -> bool:
        """Whether large columns round away the others in their band's products."""
        data, each = self.problem.data, [s for s in self._squares if len(s) > 1]
        if self.is_dual:
            return any(s[-1] > SWAMPS * s[len(s) // 4] * max(len(s) / data.n, 1) for s in each)
        # X'X is blind to units, unless two large columns cancel, as a start and an end can.
        at_hand = data.in_memory and not data.is_sparse
        return at_hand and any(s[-2] > SWAMPS * s[len(s) // 4] for s in each)

    def narrowed(self) -> Banded:
        """Replace each band by its principal components, which have the same fits."""
        reason = "A band has columns in very large units"
        rows, parts = self.problem.rows.to_host(reason), []
        for band in map(self._alone, self.problem.penalty.terms):
            spectrum = AutoSolver(band := band.on(band.data.to_host(reason))).spectrum()
            U = np.vstack([left.U for _, left in left_blocks(band.rows, spectrum, range(rows.n))])
            # A column of zeros keeps the place of a band that does not vary.
            parts.append(U * spectrum.d if U.size else np.zeros((rows.n, 1)))
        labels = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        require_memory(4 * len(labels) ** 2, "Weighing these bands", "Pass standardize=True.")
        X = np.hstack(parts) / rows.root_weights()[:, None]
        narrow = Rows(X, rows.y(), rows.weights, fit_intercept=rows.fit_intercept)
        is_free, bands = labels == self.count, labels % self.count
        penalty = Penalty.of_columns(np.ones(narrow.p), False, is_free, bands)
        return Banded(Problem(narrow, penalty), may_be_dual=False)

    @property
    def _has_kernels(self) -> bool:
        return self.is_dual and self.problem.penalty.is_scaling and not self.is_swamped

    @cached_property
    def _kernels(self) -> list[Array]:
        root = self.problem.rows.root_weights()
        each = (p.contrasts.expand(p.contrasts.expand(p.xx).T) for p in self.products)
        return [kernel / (root[:, None] * root) for kernel in each]

    def solver(self, factors: Array) -> AutoSolver:
        """Multiply each band's penalty by a factor. Wide data becomes a sum of its kernels."""
        if not self._has_kernels:
            return AutoSolver(Problem(self.problem.data, self.problem.penalty.reweighted(factors)))
        rows, pairs = self.problem.rows, zip(self._kernels, factors.tolist(), strict=True)
        K = reduce(operator.iadd, (kernel / factor for kernel, factor in pairs))
        kernel = KernelRows(K, rows.y(), rows.weights, fit_intercept=rows.fit_intercept)
        return AutoSolver(Problem(kernel, uniform(rows.n)))

    def folds(self, splits: Splits) -> Callable[[Array], Folds]:
        """Return a function from the bands' factors to folds, which reads the rows only once."""
        if self._has_kernels and not self.problem.penalty.standardizes:
            return lambda factors: folds_of(self.solver(factors), splits.pairs)
        whole = splits.solver(AutoSolver(self.problem))
        pairs = list(Refits(whole, splits.pairs, keep=True).pairs(whole.problem.rows))

        def reweighted(factors: Array) -> Folds:
            solver = AutoSolver(Problem(whole.data, whole.penalty.reweighted(factors)))
            folds = Refits(solver, splits.pairs, keep=True)
            folds.given = pairs
            return folds

        return reweighted

    def solve(self, factors: Array, choices: Array, alphas: Array) -> Solution:
        """Fit each target at its own alpha, under the row of `factors` that it chose."""
        groups, parts = grouped(choices), []
        for some in groups:
            solver = self.solver(factors[choices[some[0]]])
            parts.append((solver.targets(some) if len(groups) > 1 else solver).solve(alphas[some]))
        solution = Solution.joined(parts, groups)
        return self._from_dual(solution.coef, factors[choices]) if self._has_kernels else solution

    def _from_dual(self, dual: Array, factors: Array) -> Solution:
        first, parts = self.products[0], []
        dual = first.contrasts.reduce(dual / first.rows.root_weights()[:, None])
        intercept = first.centre.y_origin + first.centre.y_offset
        for band, products in enumerate(self.products):
            scaled = products.transpose_times(dual / like(factors[:, band], dual))
            parts.append(coef := scaled / products.scale[:, None])
            centre = products.centre
            intercept = intercept - centre.x_origin @ coef - centre.x_offset @ coef
        order = np.argsort(np.concatenate([term.columns for term in self.terms]))
        return Solution(take(namespace(dual).concat(parts), order), intercept, "band-kernels")


def _largest(gram: Array) -> float:
    if not gram.any():
        return 0.0
    if len(gram) < 200:
        return float(np.linalg.eigvalsh(gram)[-1])
    return float(eigsh(gram, 1, v0=probes(len(gram))[:, 0], tol=1e-8)[0][0])
