"""Giving each term its own penalty. At fixed ratios, the model again has a single alpha."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ridgekit.analysis.parts import Part, Ratios
from ridgekit.backend.arrays import Array, grouped
from ridgekit.model.penalty import Penalty
from ridgekit.model.problem import Problem
from ridgekit.selection.band_reml import OUT, optimise
from ridgekit.solvers.banded import Banded
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.likelihood.chooser import likelihood_of
from ridgekit.terms.layout import Layout

# Past this many operations for a QR, standard errors come from X'X. A term that is out then has
# this many times its largest eigenvalue for its penalty, so as to stay above their rounding.
_DEAR, _NEARLY_OUT = 1e10, 1e5


def has_one_alpha(given: Array) -> bool:
    """Tell whether these penalised terms' alphas, (k, t) and NaN if unknown, are one per target."""
    return given.shape[1] <= 1 or bool((given == given[:, :1]).all())


def weighed(part: Part, layout: Layout, given: Array) -> Iterator[Part]:
    """Yield a part for each target. `given` has their terms' alphas, with NaN for REML's."""
    data = part.solver.data
    is_large = data.n * data.p**2 > _DEAR and not data.is_wide
    for columns in grouped(np.unique(given == 0, axis=0, return_inverse=True)[1].ravel()):
        if not (terms := np.flatnonzero(given[columns[0]] != 0)).size:
            yield from (part.target(column) for column in columns)
            continue
        old, bands = part.solver.penalty, np.searchsorted(terms, layout.term_of)
        is_free = old.free_columns | (given[columns[0]] == 0)[layout.term_of]
        penalty = Penalty.of_columns(old.scale, old.standardized, is_free, bands * ~is_free)
        likelihood = likelihood_of(Banded(Problem(part.solver.data, penalty)))
        for column in columns.tolist():
            best = optimise(likelihood, column, given[column, terms])
            (alphas, finite, df), one = np.zeros((3, len(layout.names))), part.target(column)
            alphas[terms], df[terms] = best.alphas, best.df
            caps = (_NEARLY_OUT if is_large else OUT) * np.where(
                likelihood.largest > 0, likelihood.largest, 1.0
            )
            finite[terms] = np.where(best.alphas < np.inf, best.alphas, caps)
            # The lead term's alpha stands for all, unless it is at an end of the path.
            inside = [t for t in (layout.lead, *terms) if 0 < alphas[t] < np.inf] or terms
            alpha, is_given = float(finite[inside[0]]), not np.isnan(given[column, layout.lead])
            problem = Problem(
                one.solver.data, penalty.reweighted(finite[terms] / alpha), is_for_errors=is_large
            )
            ratios = Ratios(alphas, finite, alpha, df, is_given)
            yield replace(one, solver=AutoSolver(problem), ratios=ratios)
