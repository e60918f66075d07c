"""What a summary says in sentences: of the choice of alpha, the model and the errors."""

import numpy as np

from ridgekit.analysis.findings import Findings
from ridgekit.analysis.response import Response
from ridgekit.backend.arrays import Array
from ridgekit.inference.posterior import DEBIASED, Estimates

_CENTRE = (
    "Estimate is the ridge coefficient, which predictions use. Debiased is free of its pull "
    "towards zero, and is what std_error, the interval and p_value describe."
)
_SPREAD_ONLY = (
    "They measure the spread of the shrunken estimate and not its bias, "
    "so they can miss the true value more often."
)
_ERRORS = {
    "debiased": "debiased errors, which take the rows as independent and the noise as equal",
    "robust": "robust errors, which allow for unequal noise",
    "cluster": "errors clustered by group, which allow for dependence within each group",
    "hac": "HAC errors, which allow for serial correlation in the order of the rows",
    "posterior": "posterior errors",
    "sampling": "sampling errors",
    "hc3": "HC3 errors",
}
# Why each kind is the default.
_REASONS = {
    "debiased": "The residuals show no clear sign to the contrary.",
    "robust": "The residuals are larger in some rows than in others.",
    "hac": "Consecutive residuals are correlated.",
}
_MOST_NAMES = 12


def model_notes(fit: Findings, response: Response) -> list[str]:
    notes, target = _choice_notes(response), response.target
    if target.functions:
        notes.append(
            f"Predictions, their limits and the held-out error are in the units of "
            f"{target.column}. They estimate its median, and all else is of {target.name}."
        )
    if response.prior is not None:
        notes.append(f"{np.count_nonzero(response.prior):,} estimate(s) are shrunk toward a prior.")
    if response.at_bound:
        names = ", ".join(fit.encoder.names[place] for place in response.at_bound[:_MOST_NAMES])
        more = ", ..." * (len(response.at_bound) > _MOST_NAMES)
        notes.append(
            f"At a bound, and so with no interval or p-value: {names}{more}. The other intervals "
            "do not rely on the bounds."
        )
    return notes


def _choice_notes(response: Response) -> list[str]:
    choice, notes = response.choice, []
    if choice.is_series:
        notes.append(
            "The rows are a series: the residuals are autocorrelated (lag 1: "
            f"{choice.autocorrelation:.2f}). Only folds of consecutive rows give a fair score."
        )
    if choice.alpha == np.inf and not np.isnan(response.quality.condition[0]):
        found = "No signal was detected in the penalised columns as a whole, so alpha"
        notes.append(
            f"{found if response.is_chosen else 'Alpha'} is infinite, and every penalised "
            f"estimate is {'zero' if response.prior is None else 'its prior'}."
        )
    return notes


def interval_notes(
    response: Response, errors: Estimates, level: float, lags: int | None, is_default: bool
) -> list[str]:
    kind, reason = errors.kind, _REASONS.get(errors.kind) if is_default else None
    if lags is not None:
        reason = f"They are Newey and West's, up to lag {lags:,}."
    elif kind == "cluster":
        reason = f"There are {errors.df + 1:,.0f} groups."
    is_blank: Array = np.isnan(errors.columns(level)["lower"])
    if is_blank.all() and not response.has_covariance:
        saved = "was saved without its whole covariance"
        why = "is too large to decompose" if response.choice.is_estimate else saved
        return [f"There are no standard errors, since the model {why}."]
    if withheld := response.withheld(kind):
        return [withheld]
    is_shrunk = bool(response.choice.alpha or response.is_chosen)
    intervals = "credible" if kind == "posterior" and is_shrunk else "confidence"
    words = [f"Lower and upper are {100 * level:g}% {intervals} intervals, from {_ERRORS[kind]}."]
    if kind == "posterior" and is_shrunk:
        words.append("They cover on average over coefficients, and less often for the largest.")
    elif kind not in DEBIASED and is_shrunk:
        words.append(_SPREAD_ONLY)
    notes = [_CENTRE] * (kind in DEBIASED and is_shrunk)
    notes.append(" ".join(filter(None, [*words, reason])))
    if kind in DEBIASED and response.levels:
        notes.append("Each debiased level is measured against the mean of its category's levels.")
    if np.isnan(response.quality.noise_variance):
        notes.append(
            "The model fits every row exactly, so the noise cannot be told from the signal."
        )
    if blank := np.count_nonzero(is_blank) - len(response.at_bound):
        notes.append(
            f"{blank:,} term(s) have no interval: the column is constant, or "
            "the data cannot tell it from others."
            + " A term with an infinite alpha has none of this kind."
            * (np.inf in response.alphas and kind not in DEBIASED)
        )
    return notes
