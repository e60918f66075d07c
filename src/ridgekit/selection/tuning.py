"""What a caller asks of the choice of alpha, and the one function that makes it."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host
from ridgekit.data.base import Data
from ridgekit.data.rows import Rows
from ridgekit.exceptions import Undefined, warn
from ridgekit.model.solution import Solution
from ridgekit.selection import search
from ridgekit.selection.criteria import CRITERIA, RULES
from ridgekit.selection.leave_one_out import LeaveOneOutObjective, ScreenedObjective
from ridgekit.selection.losses import FoldLoss, unexplained
from ridgekit.selection.objectives import CriterionObjective, FoldObjective, Objective, check_edges
from ridgekit.selection.rules import by_rule
from ridgekit.selection.search import Limit, Minimum, Score
from ridgekit.solvers.base import Wanted
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.held_out.folds import Folds, folds_of
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut
from ridgekit.solvers.held_out.stand_ins import Splits
from ridgekit.solvers.target_blocks import in_blocks, target_blocks


class Scorer(Protocol):
    """A loss of held-out predictions, such as one of scikit-learn's scorers."""

    # Whether it sees only the order of the predictions.
    ranks_only: bool

    @property
    def needs_coef(self) -> bool: ...

    def of_leave_one_out(self, held_out: LeaveOneOut) -> Score: ...

    def of_folds(self, folds: Folds) -> Score: ...


@dataclass(frozen=True, eq=False)
class Tuning:
    """How to choose alpha.

    Attributes:
        criterion: A name in `CRITERIA` or `RULES`.
        splits: Folds whose `loss` takes the criterion's place.
        scorer: Takes the place of that loss, or of leave-one-out's squared error.
        alphas: The penalties to try, or None to search the path.
        per_target: Whether each target gets its own alpha.
        is_finite: Whether that search ends where predictions still vary, and not at infinity.
    """

    criterion: str = "loo"
    splits: Splits | None = None
    loss: FoldLoss = unexplained
    scorer: Scorer | None = None
    alphas: Array | None = None
    per_target: bool = False
    is_finite: bool = False

    def __post_init__(self) -> None:
        validation.require_choice(self.criterion, "criterion", CRITERIA | RULES)

    def objective(self, parts: list[AutoSolver]) -> Objective:
        """Return what to minimise for these blocks of targets."""
        if self.splits:
            options = bool(self.scorer and self.scorer.needs_coef), len(parts) == 1
            sets = []
            for one in parts:
                splits = self.splits if self.scorer else self.splits.for_moments(one.data)
                sets.append(folds_of(splits.solver(one), splits.pairs, *options))
            return FoldObjective(sets, self)
        if CRITERIA[self.criterion].formula:
            return CriterionObjective(parts, self)
        return (LeaveOneOutObjective if self.scorer else ScreenedObjective)(parts, self)

    def limit(self, objective: Objective) -> Limit:
        if self.scorer and self.scorer.ranks_only:
            return lambda span: search.calibrated(objective.squared_errors, objective.finite(span))
        return objective.finite if self.is_finite else search.whole


def tune(
    solver: AutoSolver, tuning: Tuning, blocks: list[AutoSolver] | None = None
) -> tuple[Minimum, Objective | None]:
    """Return the best alpha and its loss, one or one per target, and what was minimised.

    `blocks` are solvers for the targets a few at a time, if they are too many to take together.
    """
    if tuning.criterion in RULES:
        alphas = by_rule(solver.spectrum(0.0, Wanted.PATH), tuning.criterion, tuning.per_target)
        return Minimum(alphas, alphas * np.nan), None
    require_rows(solver.data)
    objective = tuning.objective(without_leak(blocks or [solver]))
    objective.require_defined()
    best = objective.minimize(tuning.alphas, tuning.limit(objective))
    if tuning.alphas is not None:
        check_edges(tuning.alphas, best, objective.gains)
    return best, objective


def tuned_fit(solver: AutoSolver, tuning: Tuning) -> tuple[Minimum, Solution]:
    """Choose alpha and fit, in blocks of targets if they are many."""
    data, minima = solver.data, []

    def fit(part: AutoSolver) -> Solution:
        minima.append(tune(part, tuning)[0])
        return part.solve(minima[-1].alpha)

    with data.threads():
        if tuning.scorer or len(slices := target_blocks(data)) == 1:
            solution = fit(solver)
        elif tuning.per_target:
            solution = in_blocks(data, lambda block: fit(solver.targets(block)))
        else:
            minima.append(tune(solver, tuning, parts := list(map(solver.targets, slices)))[0])
            solution = in_blocks(data, lambda _: parts.pop(0).solve(minima[0].alpha))
    return Minimum(*map(np.concatenate, zip(*minima, strict=True))), solution


def scores(solver: AutoSolver, criterion: str, alphas: Array, least_alpha: float) -> Array:
    """Return a criterion's value for each target, (m, k), accurate down to `least_alpha`."""
    kind = CriterionObjective if CRITERIA[criterion].formula else LeaveOneOutObjective
    if kind is CriterionObjective:
        require_rows(solver.data)
    return kind([solver], Tuning(criterion, per_target=True), least_alpha)(alphas)


def require_rows(data: Data) -> None:
    if data.n < 2:
        raise Undefined(f"Choosing alpha needs at least 2 rows, but X has {data.n} sample.")


def without_leak(parts: list[AutoSolver]) -> list[AutoSolver]:
    """Count the centring of wide data as the intercept that it is.

    In centred data each row is minus the sum of the others. With enough columns a model
    exploits that, and every criterion finds a perfect fit at alpha = 0.
    """
    if not may_leak(parts[0].data):
        return parts
    blocks = [part.data.gather()[0] for part in parts]
    if not _is_centred(blocks[0]):
        return parts
    centred = [parts[0].on(replace(rows, fit_intercept=True)) for rows in blocks]
    if centred[0].is_exact_at(np.inf) and centred[0].spectrum(np.inf).floor:
        return parts  # A centred kernel of low rank, as that of tall data is.
    warn(
        "X has as many columns as rows and was centred beforehand, which leaks each held-out row "
        "into the others. Alpha is chosen as if fit_intercept=True; pass that to avoid this."
    )
    return centred


def may_leak(data: Data) -> bool:
    return not data.fit_intercept and data.p >= data.n - 1 >= 2


def _is_centred(rows: Rows) -> bool:
    weights = host(rows.row_weights())
    for start in range(0, rows.p, 256):
        X = host(rows.x(columns=slice(start, min(start + 256, rows.p)))).astype(np.float64)
        # The tolerance allows for centring in float32.
        if not (np.abs(weights @ X) <= 1e-4 * (weights @ np.abs(X))).all():
            return False
    return True
