"""Splitting a fit into parts, each of targets that share their rows and their penalty."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, grouped
from ridgekit.backend.threads import blocks
from ridgekit.data.base import Data
from ridgekit.data.groups import Groups
from ridgekit.data.rows import Rows
from ridgekit.inference.sample import Sample
from ridgekit.model.penalty import Penalty, Term
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution, predict
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.tables.encoding import Encoder

# More first rows rule out more columns before a pass. Larger blocks fall out of cache.
_FIRST_ROWS, _BLOCK_ELEMENTS = 8, 2**17
# A term that is out stays so until alpha falls by this factor. This one leaves no trace of it.
_COMES_BACK, _FURTHER_OUT = 1e-3, 1e12


class Ratios(NamedTuple):
    """The terms' penalties where the part's own is `alpha`.

    Attributes:
        alphas: 0 for a free term, and infinity for one that is out.
        finite: The same, with a very large penalty for infinity.
        df: The degrees of freedom of their penalised columns.
        is_given: Whether the lead term's was given, and not learned.
    """

    alphas: Array
    finite: Array
    alpha: float
    df: Array
    is_given: bool

    def at(self, alpha: float) -> Array:
        """Return the terms' penalties at another alpha. Far enough down, none is out."""
        factor, is_penalised = alpha / self.alpha, self.finite > 0
        alphas = (self.alphas if factor > _COMES_BACK else self.finite).copy()
        alphas[is_penalised] *= factor
        return alphas


@dataclass(frozen=True, eq=False)
class Part:
    """Targets that have values in the same rows, and whose penalties differ only in alpha.

    Attributes:
        targets: Their places among all the targets.
        used: For each row of the table, whether it is in the problem. None if streamed.
        groups: None unless there are at least two.
        ratios: Set if the terms have their own penalties. There is then one target.
        offset: (p,), coefficients whose fit has been taken from the targets.
        totals: (k,), the targets' sums of squares before that.
    """

    solver: AutoSolver
    targets: Array
    sample: Sample
    used: Array | None = None
    groups: Groups | None = None
    ratios: Ratios | None = None
    offset: Array | None = None
    totals: Array | None = None
    _solutions: dict[bytes, Solution] = field(default_factory=dict, init=False)

    def target(self, column: int) -> Part:
        one = slice(column, column + 1)
        if len(self.targets) == 1:
            return self
        totals = None if self.totals is None else self.totals[one]
        solver, sample = self.solver.targets(one), self.sample.targets(one)
        return replace(self, solver=solver, targets=self.targets[one], sample=sample, totals=totals)

    def less(self, step: Array, held: Array | None = None) -> Part:
        """Take X @ step from the targets, and then clear the `held` columns."""
        data, change = self.solver.data, partial(_less, step, held)
        totals = self.solver.spectrum(np.inf).total_ss if self.totals is None else self.totals
        solver = self.solver.on(data.mapped(change, data.n, data.k))
        sample = replace(self.sample, rows=change(self.sample.rows))
        offset = step if self.offset is None else self.offset + step
        return replace(self, solver=solver, sample=sample, offset=offset, totals=totals)

    def holding(self, values: Array) -> Part:
        """Hold the coefficients whose `values` are not NaN."""
        held, before = ~np.isnan(values), 0.0 if self.offset is None else self.offset
        part = self.less(np.where(held, values - before, 0.0), held)
        return replace(part, offset=np.where(held, values, before))

    def solve(self, alphas: Array) -> Solution:
        """Fit the part's own problem, without the offset. A term that is out gets exactly 0."""
        if (key := alphas.tobytes()) not in self._solutions:
            solver, stays = self.solver, np.ones((self.solver.data.p, 1))
            if self.ratios and alphas[0] < np.inf:
                is_out = np.isinf(self.ratios.at(alphas[0]))[self.ratios.finite > 0]
                for term in compress(solver.penalty.terms, is_out):
                    stays[term.columns] = 0
                penalty = solver.penalty.reweighted(np.where(is_out, _FURTHER_OUT, 1.0))
                solver = AutoSolver(Problem(solver.data, penalty))
            solution = solver.solve(alphas)
            self._solutions[key] = solution._replace(coef=solution.coef * stays + 0.0)
        return self._solutions[key]


def _less(step: Array, held: Array | None, rows: Rows) -> Rows:
    X = rows.X if held is None else rows.X * ~held
    Y = rows.Y - predict(rows.X, step[:, None], 0.0, check=False)
    return replace(rows, X=X.tocsr() if rows.is_sparse else X, Y=Y)


def parts_of(
    problem: Problem,
    encoder: Encoder,
    names: list[str],
    used: Array,
    has_gaps: bool,
    has_groups: bool,
) -> list[Part]:
    """Split a problem whose targets, called `names`, may be NaN in some rows."""
    data, parts = problem.data, []
    for targets, own in _by_gaps(data, names) if has_gaps else [(np.arange(data.k), data)]:
        own_used = used
        if used is not None and has_gaps:
            own_used = used.copy()
            own_used[used] = ~np.isnan(problem.rows.y()[:, targets[0]])
        sample, groups = Sample.of(own), several_groups(own) if has_groups else None
        solver = AutoSolver(Problem(own, _with_shared_scale(own, problem.penalty, encoder, sample)))
        parts.append(Part(solver, targets, sample, own_used, groups))
    return parts


def several_groups(data: Data) -> Groups | None:
    return groups if len(groups := Groups.of(data)) > 1 else None


def _gaps(rows: Rows) -> list[tuple[int, Array, Array]]:
    """Return the start, each target's count of values, and a number for its pattern of gaps."""
    filled, seen = ~np.isnan(rows.y()), dict[bytes, int]()
    patterns = [seen.setdefault(bits.tobytes(), len(seen)) for bits in np.packbits(filled, 0).T]
    return [(rows.start, filled.sum(axis=0), np.array(patterns))]


def _by_gaps(data: Data, names: list[str]) -> Iterator[tuple[Array, Data]]:
    found = data.map_reduce(_gaps, operator.add)
    starts, counts, patterns = map(np.array, zip(*found, strict=True))
    if not (totals := counts.sum(axis=0)).all():
        raise ValueError(f"The target {names[int(totals.argmin())]!r} has no value in any row.")
    for targets in grouped(np.unique(patterns, axis=1, return_inverse=True)[1].ravel()):
        sizes = counts[:, targets[0]]
        keep = partial(_filled, dict(zip(starts.tolist(), np.cumsum(sizes) - sizes, strict=True)))
        yield targets, data.targets(targets).mapped(keep, int(sizes.sum()), len(targets))


def _filled(starts: dict[int, int], rows: Rows) -> Rows:
    """Keep the rows in which the targets have values, and count their positions anew."""
    filled = ~np.isnan(rows.y()[:, 0])
    some = rows if filled.all() else rows.take(np.flatnonzero(filled))
    return replace(some, start=int(starts[rows.start])) if rows.n else rows


def _with_shared_scale(data: Data, penalty: Penalty, encoder: Encoder, sample: Sample) -> Penalty:
    """Scale the penalised columns of 0 and ±1 by the root of their mean variance, if several.

    Standardised alone, a rare indicator is stretched so far that the penalty hardly touches it.
    """
    # A gap holds its column's mean, which does not count.
    fills = encoder.by_column(lambda block: block.mean * block.has_missing)
    is_candidate = penalty.standardized.copy()
    for term in penalty.terms:
        is_candidate[term.columns] &= not (term.is_free or term.matrix)
    if len(columns := np.flatnonzero(is_candidate)) < 2:
        return penalty
    # A few rows rule out most columns, so few tables need a pass over all.
    trials = [sample.rows.take(sample.positions[:_FIRST_ROWS])]
    trials += [sample.rows.take(sample.positions)] * (len(sample.positions) < data.n)
    for rows in (*trials, data):
        if (products := rows.products) and np.isin(columns, products.known.indicators).all():
            variances = products.squares[columns] / products.centre.weight
            break
        moments = partial(_moments, columns, fills[columns])
        others, sums, squares, weight = rows.map_reduce(moments, operator.add)
        variances = (squares / weight - (sums / weight) ** 2)[others == 0]
        if len(columns := columns[others == 0]) < 2:
            return penalty
    if len(varying := variances[variances > 1e-14]) < 2:
        return penalty
    return penalty.with_term(Term("indicators", columns, np.sqrt(varying.mean())))


@np.errstate(all="ignore")
def _moments(columns: Array, fills: Array, rows: Rows) -> Array:
    """Return each column's mass of other values than 0, ±1 and its fill; Σwx, Σwx² and Σw."""
    width = rows.X.nnz // rows.X.shape[0] + 1 if rows.is_sparse else len(columns) + 1

    def sums(span: range) -> Array:
        total = np.zeros((4, len(columns)))
        for part in blocks(span, max(_BLOCK_ELEMENTS // width, 16)):
            X, w = rows.stored(part), np.array(rows.row_weights(part))
            X = (X if len(columns) == rows.p else X[:, columns]).astype(np.float64)
            squares = X * X
            stray = squares - abs(X)
            stray = stray * X - stray * fills if fills.any() else stray
            total += [w @ abs(stray), w @ X, w @ squares, np.full(len(columns), w.sum())]
        return total

    return sum(rows.spans(sums, width))
