"""How `rk.fit` chooses each target's alpha: as asked, or as the rows' dependence calls for."""

import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ridgekit.analysis.inputs import Inputs
from ridgekit.analysis.parts import Part
from ridgekit.analysis.request import Request
from ridgekit.analysis.response import Choice, categories
from ridgekit.backend.arrays import Array
from ridgekit.data.base import Data
from ridgekit.data.groups import Groups
from ridgekit.data.rows import Rows
from ridgekit.data.splits import Split, as_splits, balanced, consecutive, require_folds
from ridgekit.exceptions import Undefined
from ridgekit.selection.losses import pooled_unexplained
from ridgekit.selection.search import Score
from ridgekit.selection.tuning import Tuning, tune
from ridgekit.solvers.held_out.stand_ins import Splits

FOLDS = 5


class Chosen(NamedTuple):
    """A choice for each of a part's targets, and the folds' score if any were cut."""

    choices: list[Choice]
    score: Score | None = None


def sorting_target(part: Part) -> int | None:
    """Return the place of the target that the rows are sorted by, if there is one."""
    for j in part.sample.monotone_targets():
        one, solver = slice(j, j + 1), part.solver
        if solver.data.n > solver.spectrum(np.inf).free:
            alpha = float(tune(solver, Tuning("reml", per_target=True))[0].alpha[j])
            if part.sample.targets(one).is_sorted(solver.spectrum(alpha).targets(one), alpha):
                return int(part.targets[j])
    return None


def choose(inputs: Inputs, part: Part, alphas: Any, request: Request, is_sorted: bool) -> Chosen:
    """`alphas`, if given, takes the place of the request's criterion or folds.

    Folds cannot see the effect of a level that they hold out whole, and would let alpha erase
    it. So by default REML stays where the groups, or most of a series' runs, are levels.
    """
    criterion, cv, ratios = request.criterion, request.cv, part.ratios
    is_default = alphas is None and request.alpha is None and criterion is None and cv is None
    is_default &= not inputs.predicts_by_group
    if is_default and part.groups:
        cv = min(FOLDS, len(part.groups))
    elif request.is_fold and isinstance(cv, numbers.Integral):
        cv = min(int(cv), len(part.groups) if part.groups else part.solver.data.n)
    if cv is not None:
        chosen = _by_folds(part, cv, is_sorted)
    elif alphas is not None:
        chosen = Chosen([Choice(alpha, "given") for alpha in map(float, alphas)])
    elif ratios and criterion in (None, "reml"):
        alpha = ratios.alpha if np.isfinite(ratios.alphas[ratios.finite > 0]).any() else np.inf
        chosen = Chosen([Choice(alpha, "given" if ratios.is_given else "reml")])
    else:
        best, _ = tune(part.solver, tuning := Tuning(criterion or "reml", per_target=True))
        chosen = Chosen([Choice(alpha, tuning.criterion) for alpha in best.alpha.tolist()])
    if part.groups or is_sorted:
        return chosen
    choices = _with_order(part, chosen.choices)
    is_series = any(choice.is_series for choice in choices)
    if request.has_formula or not (is_default and is_series) or _blocks_hide_levels(inputs, part):
        return chosen._replace(choices=choices)
    on_blocks, score = _by_folds(part, FOLDS, is_sorted=False)
    for j, (choice, other) in enumerate(zip(choices, on_blocks, strict=True)):
        if choice.is_series:
            choices[j] = other._replace(is_series=True, autocorrelation=choice.autocorrelation)
    return Chosen(choices, score)


def _blocks_hide_levels(inputs: Inputs, part: Part) -> bool:
    blocks = consecutive(part.sample.places, part.solver.data.n, FOLDS)
    return any(part.sample.has_own_levels(span, blocks) for span in categories(inputs.encoder))


def _by_folds(part: Part, cv: Any, is_sorted: bool) -> Chosen:
    splits, words = _splits(part, cv, is_sorted)
    best, score = tune(part.solver, Tuning(splits=splits, loss=pooled_unexplained, per_target=True))
    losses = best.score
    if part.totals is not None:
        losses = losses * part.solver.spectrum(np.inf).total_ss / np.maximum(part.totals, 1e-300)
    pairs = zip(best.alpha.tolist(), losses.tolist(), strict=True)
    return Chosen([Choice(alpha, "cv", 1 - loss, folds=words) for alpha, loss in pairs], score)


def _with_order(part: Part, choices: list[Choice]) -> list[Choice]:
    """Record how much each target's residuals depend on their neighbours."""
    alphas, sample = np.array([choice.alpha for choice in choices]), part.sample
    spectrum = partial(part.solver.spectrum, float(alphas.min()))
    if part.ratios and not part.solver.data.is_wide:
        # Terms are fitted without a decomposition, which a large category makes dear.
        lags = sample.residual_lag(*part.solve(alphas)[:2]).tolist()
    else:
        lags = sample.autocorrelation(spectrum(), alphas).tolist()
    return [
        one._replace(autocorrelation=lag, is_series=sample.is_series(spectrum, j, one.alpha, lag))
        for j, (one, lag) in enumerate(zip(choices, lags, strict=True))
    ]


def _splits(part: Part, cv: Any, is_sorted: bool) -> tuple[Splits, str]:
    """Return the splits, and a few words that describe them."""
    data, groups = part.solver.data, part.groups
    if not isinstance(cv, numbers.Integral):
        pairs = given_splits(data, groups, part.used, cv)
        return Splits(pairs), f"{len(pairs):,} given splits"
    kind = "grouped folds" if groups else "interleaved folds" if is_sorted else "consecutive blocks"
    return Splits.of_labels(
        data, fold_of(data, groups, int(cv), is_sorted), int(cv)
    ), f"{cv} {kind}"


def given_splits(data: Data, groups: Groups | None, used: Array | None, cv: Any) -> list[Split]:
    """Return the splits of a splitter or a list, among the table's `used` rows."""
    if used is None:
        raise Undefined("For streamed data cv must be a number of folds, or pass stream=False.")
    if hasattr(cv, "split") and not isinstance(cv, str):
        rows = data.at_hand("A splitter")
        X, y = rows.stored(), rows.y()[:, 0] if rows.k == 1 else rows.y()
        labels = (
            groups.codes(rows) if groups else None if rows.groups is None else rows.row_groups()
        )
        return as_splits(cv.split(X, y, labels), np.ones(rows.n, dtype=bool))
    if not isinstance(cv, list):
        raise ValueError(
            f"cv must be a number of folds, a splitter or a list of splits, not {cv!r}."
        )
    return as_splits(cv, used)


def fold_of(
    data: Data, groups: Groups | None, count: int, is_sorted: bool
) -> Callable[[Rows], Array]:
    """Return what gives each of a part's rows its fold."""
    require_folds(count, n := data.n)
    of_group = balanced(groups.sizes, count) if groups else None

    def folds(rows: Rows) -> Array:
        if groups and of_group is not None:
            return of_group[groups.codes(rows)]
        positions = rows.start + np.arange(rows.n)
        return positions % count if is_sorted else consecutive(positions, n, count)

    return folds


def rereadable(cv: Any) -> Any:
    """Several parts may read the splits, which an iterator would give only once."""
    is_splits = hasattr(cv, "__iter__") and not hasattr(cv, "split")
    return list(cv) if is_splits else cv
