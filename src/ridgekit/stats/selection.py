"""Choosing the penalty by a criterion, on a grid or over the whole path."""

from dataclasses import replace

import numpy as np

from ridgekit.arrays import Array
from ridgekit.exceptions import warn
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.refine import is_small
from ridgekit.linalg.route import decompose
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.stats import criteria, leave_one_out, rules, search
from ridgekit.stats.search import Minimum, Score

# A grid's edge is worth a warning when a penalty beyond it lowers the squared error this much.
_EDGE_COST = 0.02


def score(rows: Problem, spectrum: Spectrum, criterion: str, alphas: Array) -> Array:
    """Return each target's score at each alpha, with shape (m, k). Lower is better."""
    if criterion == "loo":
        return leave_one_out.score(rows, spectrum, alphas)
    require_rows(rows)
    return criteria.SPECTRAL[criterion](spectrum, alphas)


def select(
    rows: Problem, criterion: str, alphas: Array | None = None, per_target: bool = False
) -> Minimum:
    """Return the best alpha and its score: one of each, or one per target."""
    require_rows(rows)
    rows = without_leak(rows)
    spectrum = decompose(rows, np.inf)
    if criterion == "bic" and not spectrum.spare:
        raise ValueError(
            "criterion='bic' always chooses alpha = 0 when least squares fits every row exactly, "
            "as it does here. Use 'reml' or 'loo'."
        )
    if criterion == "aicc" and spectrum.n <= spectrum.free + 2:
        raise ValueError(f"criterion='aicc' needs at least {spectrum.free + 3} rows, not {rows.n}.")
    hint = None
    if criterion == "loo" and not (per_target or is_small(rows)):
        # GCV is free and lands near the answer, which saves a pass over the rows.
        hint = float(_minimum(rows, spectrum, "gcv", alphas, False).alpha[0])
        spectrum = decompose(rows, hint)
    best = _minimum(rows, spectrum, criterion, alphas, per_target, hint)
    if (accurate := decompose(rows, float(best.alpha.min()))) is not spectrum:
        best = _minimum(rows, accurate, criterion, alphas, per_target, hint)
    if alphas is not None:
        _check_edges(rows, accurate, criterion, alphas, best)
    return best


def choose(rows: Problem, criterion: str, per_target: bool) -> Array:
    """Return the alpha, or one per target, that a criterion or a rule gives."""
    if criterion in rules.RULES:
        return rules.by_rule(decompose(rows), criterion, per_target)
    return select(rows, criterion, per_target=per_target).alpha


def pooled(scores: Score, per_target: bool) -> Score:
    """Average the scores over the targets, unless each target has its own alpha."""
    return scores if per_target else lambda alphas: scores(alphas).mean(axis=1, keepdims=True)


def _minimum(
    rows: Problem,
    spectrum: Spectrum,
    criterion: str,
    alphas: Array | None,
    per_target: bool,
    hint: float | None = None,
) -> Minimum:
    scores = pooled(lambda some: score(rows, spectrum, criterion, some), per_target)
    if alphas is None:
        return search.minimize(scores, *search.bracket(spectrum), hint)
    return search.best_on_grid(scores(alphas), alphas)


def require_rows(rows: Problem) -> None:
    if rows.n < 2:
        raise ValueError(f"Choosing alpha needs at least 2 rows, but X has {rows.n} sample.")


def without_leak(rows: Problem) -> Problem:
    """Count the centring of wide data as the intercept that it is.

    In centred data each row is minus the sum of the others. With enough columns a model
    exploits that, and every criterion finds a perfect fit at alpha = 0.
    """
    if rows.fit_intercept or rows.p < rows.n - 1 or not _is_centred(rows.gather()[0]):
        return rows
    warn(
        "X has as many columns as rows and was centred beforehand, which leaks each held-out row "
        "into the others. Alpha is chosen as if fit_intercept=True; pass that to avoid this warning."
    )
    return replace(rows, fit_intercept=True)


def _is_centred(rows: Rows) -> bool:
    weights = rows.root_weights() ** 2
    for start in range(0, rows.p, 256):
        X = rows.x(columns=slice(start, start + 256)).astype(np.float64)
        # The tolerance allows for centring in float32.
        if not (np.abs(weights @ X) <= 1e-4 * (weights @ np.abs(X))).all():
            return False
    return rows.n > 2


def beyond(alphas: Array, chosen: Array) -> Array:
    """Return trial penalties past whichever edges of the grid were chosen."""
    low, high, steps = alphas.min(), alphas.max(), 10.0 ** np.array([0.5, 1, 2, 3, 4, 6, 9, 12])
    trials = [np.zeros(0)]
    if low < high:
        trials += [low / steps] * bool(low > 0 and (chosen == low).any())
        trials += [high * steps] * bool(high < np.inf and (chosen == high).any())
    return np.concatenate(trials)


def warn_of_edge(alphas: Array, chosen: Array, trials: Array, gains: Array) -> None:
    """Warn if a trial's gain, the share of error saved with shape (m, k), is worth having."""
    at_edge = (chosen == alphas.min()) | (chosen == alphas.max())
    gains = np.where(at_edge & (gains > _EDGE_COST), gains, 0)
    if gains.any():
        trial, target = np.unravel_index(np.argmax(gains), gains.shape)
        warn(
            f"The best alpha lies outside the grid: {chosen[target]:g}, at its edge, was chosen, "
            f"but {trials[trial]:.3g} has {gains.max():.0%} less error. "
            "Widen the grid, or pass alphas=None to search the whole path."
        )


def _check_edges(
    rows: Problem, spectrum: Spectrum, criterion: str, alphas: Array, best: Minimum
) -> None:
    trials = beyond(alphas, best.alpha)
    if not trials.size:
        return
    per_target = len(best.alpha) > 1

    def scores(name: str, some: Array) -> Array:
        return pooled(lambda these: score(rows, spectrum, name, these), per_target)(some)

    with np.errstate(all="ignore"):
        if criterion == "loo" and spectrum.left is None and not is_small(rows):
            # Ask GCV first, so that a flat curve costs no second pass.
            edges = scores("gcv", np.array([alphas.min(), alphas.max()]))
            at_edge = np.where(best.alpha == alphas.min(), edges[0], edges[1])
            if not (scores("gcv", trials) < at_edge * (1 - _EDGE_COST / 2)).any():
                return
        outside = scores(criterion, trials)
        in_logs = criterion not in ("loo", "gcv")
        ratios = np.exp((outside - best.score) / spectrum.n) if in_logs else outside / best.score
    warn_of_edge(alphas, best.alpha, trials, 1 - ratios)
