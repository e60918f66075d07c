"""The restricted likelihood of sparse data: by eliminating a large category, or by iterating."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgekit.backend.arrays import Array, column_dots
from ridgekit.data.centre import origins
from ridgekit.data.rows import Rows
from ridgekit.model.operator import Design
from ridgekit.model.problem import Problem
from ridgekit.numerics.cholesky import independent
from ridgekit.numerics.conjugate_gradients import Limits
from ridgekit.numerics.tolerances import EPS, LARGEST
from ridgekit.solvers.banded import Banded
from ridgekit.solvers.chooser import MOST_TO_FACTORISE
from ridgekit.solvers.likelihood.base import (
    LEAST_RIDGE,
    TRIAL_ROWS,
    Evaluation,
    Likelihood,
    has_levels,
    inverse,
    least_eigenvalue,
    membership,
)

# Eliminating fewer levels saves less than the sparse products cost.
_FEWEST_LEVELS = 300
# Past this share of entries, the BLAS multiplies a block faster as a dense one.
_DENSE = 0.05
# The error of an estimated trace falls with the root of the probes, and its cost grows with them.
_PROBES, _TOLERANCE = 8, 1e-5


def eliminated(banded: Banded) -> Likelihood | None:
    """Return None unless a large category's elimination leaves few enough columns to factorise."""
    problem, columns = banded.problem, [term.columns for term in banded.terms]
    data, sizes = problem.data, np.array(list(map(len, columns)))
    if sizes.max() < _FEWEST_LEVELS or (data.in_memory and not data.is_sparse):
        return None
    rows, positions = data.pick(np.arange(0, data.n, max(data.n // TRIAL_ROWS, 1)))
    trial = rows.take(positions)
    is_category = np.array([rows.is_sparse and has_levels(trial.stored(), c) for c in columns])
    first = int(np.argmax(sizes * is_category))
    levels = columns[first] if is_category[first] else columns[first][:0]
    if len(levels) < _FEWEST_LEVELS or data.p - len(levels) > min(MOST_TO_FACTORISE, data.n):
        return None
    x_origin, y_origin = origins(trial)
    x_origin[levels] = 0
    gram = data.map_reduce(partial(_gram, x_origin, y_origin), operator.add)
    own = gram[levels][:, levels]
    if own.count_nonzero() > np.count_nonzero(own.diagonal()):
        return None
    return _Schur.likelihood(problem, gram, columns, first, ~is_category)


@np.errstate(all="ignore")
def _gram(x_origin: Array, y_origin: Array, rows: Rows) -> Array:
    """Return the sparse cross-products of [X 1 Y], where 1 is 0 if there is no intercept."""
    from scipy import sparse

    _, X, Y, root = rows.block(slice(None), x_origin, y_origin)
    ones = np.full((rows.n, 1), float(rows.fit_intercept)) * root
    whole = sparse.hstack([X, sparse.csr_array(np.hstack([ones, Y]))], format="csr")
    gram = sparse.csr_array(whole.T @ whole)
    if not gram.trace() < LARGEST**2:
        rows.refuse_values()
    return gram


@dataclass(frozen=True, eq=False)
class _Schur:
    """Normal equations [D B; B' C], in which D is the diagonal block of the term `first`.

    Attributes:
        right: (p, k), X'y for the levels and then for the other columns.
        members: (p, t), in the same order. A free column, as the intercept's, is in no term.
    """

    D: Array
    B: Array
    C: Array
    right: Array
    yy: Array
    members: Array
    first: int

    @classmethod
    def likelihood(
        cls, problem: Problem, gram: Array, columns: list[Array], first: int, is_scanned: Array
    ) -> Likelihood:
        data, p = problem.data, problem.data.p
        sums, weight = gram[[p]].toarray()[0, :p], gram[p, p] or 1.0
        squares = gram.diagonal()[:p] - sums**2 / weight
        squares[squares < 8 * EPS * gram.diagonal()[:p]] = 0
        unit = np.append(1 / problem.penalty.scales(squares, weight), np.ones(1 + data.k))
        gram = (gram * unit * unit[:, None]).tocsr()
        free = np.append(np.flatnonzero(problem.penalty.free_columns), p)
        free = free[independent(gram[free][:, free].toarray())[0]]
        terms = [first, *(term for term in range(len(columns)) if term != first)]
        order = np.concatenate([*(columns[term] for term in terms), free])
        members = membership([len(columns[term]) for term in terms])[:, np.argsort(terms)]
        levels, rest = np.split(order, [len(columns[first])])
        B, diagonal = gram[levels][:, rest], gram.diagonal()
        blocks = diagonal[levels], B.toarray() if B.nnz > _DENSE * np.prod(B.shape) else B
        targets = gram[order][:, p + 1 :].toarray(), diagonal[p + 1 :]
        members = np.pad(members, ((0, len(free)), (0, 0)))
        schur = cls(*blocks, gram[rest][:, rest].toarray(), *targets, members, first)
        usual, least, largest = _spectra([squares[c] * unit[c] ** 2 for c in columns])
        for term in np.flatnonzero(is_scanned):
            least[term] = least_eigenvalue(gram[columns[term]][:, columns[term]].toarray())
        return Likelihood(
            schur.evaluate, data.count - len(free), usual, least, largest, is_scanned, len(rest)
        )

    def _through(self, weights: Array) -> Array:
        """Return B' diag(weights) B."""
        half = self.B * np.sqrt(weights)[:, None]
        return half.T @ half if isinstance(half, np.ndarray) else (half.T @ half.tocsr()).toarray()

    def evaluate(self, j: int, alphas: Array) -> Evaluation:
        count, members, alpha = len(self.D), self.members, alphas[self.first]
        ridge = members @ alphas
        pivots, others = self.D + max(alpha, LEAST_RIDGE * self.D.max()), ridge[count:]
        floor = LEAST_RIDGE * self.C.diagonal()
        A, log_det = inverse(self.C - self._through(1 / pivots), np.maximum(others, floor))

        def solve(right: Array) -> Array:
            top = right[:count] / pivots[:, None]
            rest = A @ (right[count:] - self.B.T @ top)
            return np.vstack([top - self.B @ rest / pivots[:, None], rest])

        coef = solve(self.right[:, [j]])[:, 0]
        pulls = members * (ridge * coef)[:, None]
        df = (1 - others * A.diagonal()) @ members[count:]
        df[self.first] = (self.D / pivots).sum() - alpha * np.vdot(A, self._through(pivots**-2))
        cost, weighted = coef @ pulls, members[count:] * others[:, None]
        sizes = members.sum(axis=0)
        squares = weighted.T @ (A * A) @ weighted + np.diag(2 * df - sizes)
        # The levels' own block is not formed, and a term that is nearly out would cancel.
        is_unknown = (np.arange(len(df)) == self.first) | (df < 1e-4 * sizes)
        squares[is_unknown], squares[:, is_unknown] = np.nan, np.nan
        Q = max(self.yy[j] - coef @ self.right[:, j], EPS * self.yy[j])
        log_det += np.log(pivots).sum() - sizes @ np.log(alphas)
        return Evaluation(Q, log_det, df, cost, np.diag(cost) - pulls.T @ solve(pulls), squares)


def _spectra(squares: list[Array]) -> tuple[Array, Array, Array]:
    """Take each term's usual, least and largest eigenvalue from its columns' sums of squares."""
    each = [some[some > 0] if some.any() else np.ones(1) for some in squares]
    usual, least = (np.array(list(map(f, each))) for f in (np.median, np.min))
    return usual, least, np.array([some.max(initial=0.0) for some in squares])


def iterated(banded: Banded) -> Likelihood:
    """Estimate the traces from random signs, which are the same at every evaluation."""
    problem, count = banded.problem, banded.count
    design, members = problem.design, np.zeros((problem.data.p, count))
    for place, term in enumerate(banded.terms):
        members[term.columns, place] = 1
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (problem.data.p, _PROBES))
    spectra = _spectra([design.squares[term.columns] for term in banded.terms])
    evaluate = partial(_by_probes, problem, members, signs * members.sum(axis=1, keepdims=True))
    return Likelihood(
        evaluate, problem.data.count - design.free, *spectra, np.zeros(count, bool), 0
    )


def _by_probes(problem: Problem, members: Array, signs: Array, j: int, alphas: Array) -> Evaluation:
    design = Design(problem.rows, problem.penalty.reweighted(alphas))

    def solve(right: Array) -> Array:
        return design.solve(right, np.ones(right.shape[1]), Limits(_TOLERANCE), rough=True)[0]

    scaled = solve(design.transpose_times(design.y[:, [j]]))
    by_term, residuals = members * scaled, design.y[:, [j]] - design.times(scaled)
    cost = column_dots(by_term, by_term)
    # Signs of one term at a time keep the larger terms' noise out of a small term's trace.
    each = (signs * member[:, None] for member in members.T)
    df = np.array([np.vdot(own, solve(design.normal(own))) for own in each]) / _PROBES
    coupling = by_term.T @ solve(design.normal(by_term))
    Q = float(np.vdot(residuals, residuals) + cost.sum())
    return Evaluation(Q, np.nan, df, cost, (coupling + coupling.T) / 2)
