"""A fit in figures and tables, as text or HTML."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ridgekit.analysis.answering.answers import Answers
from ridgekit.analysis.answering.combinations import KINDS
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.presenting.text import (
    Grid,
    aligned,
    grid,
    number,
    printable,
    shortened,
    wrapped,
)
from ridgekit.analysis.presenting.wording import interval_notes, model_notes
from ridgekit.analysis.response import Response
from ridgekit.backend.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.selection.criteria import CRITERIA, RULES

METHODS = {name: one.label for name, one in CRITERIA.items()} | RULES | {"cv": "cross-validation"}
# A longer list of levels folds under its term, where room is short.
_MOST_LEVELS = 10
# The variables that are named as mattering most.
_MOST_VARIABLES = 5


class Section(NamedTuple):
    """One target. The first row of each table is its heading.

    Attributes:
        terms: Empty if there is only one.
        folded: Tables of coefficients that are set apart from the others, with their titles.
    """

    title: str
    facts: list[tuple[str, str]]
    terms: Grid
    table: Grid
    folded: list[tuple[str, Grid]]
    notes: list[str]


@dataclass(frozen=True)
class Summary:
    """What `Fit.summary` returns. Print it, take its `str`, or leave it as a notebook cell's value.

    With several targets, `overview` is a table with one row for each.
    """

    sections: list[Section]
    notes: list[str]
    overview: Grid

    def __repr__(self) -> str:
        return self.text()

    def text(self, *, data_notes: bool = True) -> str:
        parts = [_section_text(section) for section in self.sections]
        if self.overview:
            parts.append("\n".join(["All targets", "", *aligned(self.overview)]))
        return "\n\n".join(parts + [wrapped(self.notes)] * bool(self.notes and data_notes))

    def _repr_html_(self) -> str:
        from ridgekit.analysis.presenting.pages import render

        return render("summary.html", summary=self)


def _section_text(section: Section) -> str:
    facts = [f"{label:<20}{printable(value)}" for label, value in section.facts]
    parts = [[printable(section.title)], facts, section.terms and aligned(section.terms)]
    parts += [aligned(section.table), [wrapped(section.notes)]]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def largest_effects(fit: Findings, j: int) -> Array:
    """Order the coefficients by the effect of one standard deviation of their column.

    A curve's own columns mean nothing one by one, and are left out.
    """
    response = fit.responses[j]
    coef = response.coef
    if response.choice.alpha == np.inf:
        coef = np.nan_to_num(fit.errors("debiased")[j].centre[1:])
    order = np.argsort(-np.abs(coef) * response.spread, kind="stable")
    curves = [np.r_[span] for block, span in fit.encoder.compounds if block.kind == "curve"]
    return order[~np.isin(order, np.concatenate(curves))] if curves else order


def summarise(
    fit: Findings,
    errors: str | None,
    level: float,
    max_terms: int | None,
    lags: int | None,
    folds: bool = False,
) -> Summary:
    """With `folds`, long lists of levels are set apart even if there is room for all."""
    places = range(len(fit.responses))
    sections = [_section(fit, j, errors, level, max_terms, lags, folds) for j in places]
    return Summary(sections, fit.notes, _overview(fit, sections) if len(sections) > 1 else [])


def _overview(fit: Findings, sections: list[Section]) -> Grid:
    facts = [dict(section.facts) for section in sections]
    names = ("R²", "cross-validated R²", "leave-one-out R²", "leave-group-out R²")
    scores = [name for name in names if any(name in own for own in facts)]
    table = [["target", "alpha", "df", *scores, "rows"]]
    for response, own in zip(fit.responses, facts, strict=True):
        figures = [number(fit.lead_alpha(response)), number(response.quality.df)]
        figures += [_score(own, name) for name in scores]
        table.append([response.name, *figures, f"{response.quality.rows:,}"])
    return table


def _score(facts: dict[str, str], name: str) -> str:
    return facts.get(name, "").partition(", ")[0]  # Without the words that follow it.


def _section(
    fit: Findings,
    j: int,
    errors: str | None,
    level: float,
    max_terms: int | None,
    lags: int | None,
    folds: bool,
) -> Section:
    response, answers = fit.responses[j], Answers(fit, j, errors if errors in KINDS else None)
    table, folded, notes = _tables(fit, j, fit.columns(j, errors, level, lags), max_terms, folds)
    notes += model_notes(fit, response)
    notes += interval_notes(response, fit.errors(errors, lags)[j], level, lags, errors is None)
    facts = _importance(answers) | _facts(fit, response)
    try:
        facts = _with_row_facts(fit, j, facts, is_full=max_terms is None)
    except Undefined as reason:
        notes.append(f"No leave-one-out R² or influential rows: {reason}")
    names = fit.layout.names
    terms = grid("term", names, answers.terms()) if len(names) > 1 else []
    pairs = [(label, value) for label, value in facts.items() if value]
    return Section(
        f"Ridge regression of {response.target.name}", pairs, terms, table, folded, notes
    )


def _tables(
    fit: Findings, j: int, columns: dict[str, Array], max_terms: int | None, folds: bool
) -> tuple[Grid, list[tuple[str, Grid]], list[str]]:
    """Return the coefficients that are shown, those that are folded away, and notes on both."""
    names, order = ["intercept", *fit.feature_names], largest_effects(fit, j)
    filled = {name: values for name, values in columns.items() if not np.isnan(values).all()}

    def table(rows: Array) -> Grid:
        return grid("term", [names[row] for row in rows], {k: v[rows] for k, v in filled.items()})

    is_short = max_terms is not None and len(order) > max_terms
    is_shown, folded, notes = np.ones(fit.encoder.width, dtype=bool), [], []
    for block, span in fit.encoder.compounds:
        if block.kind == "curve" and (folds or max_terms is not None):
            is_shown[span] = False
        elif block.has_levels and block.width > _MOST_LEVELS and (folds or is_short):
            is_shown[span], own = False, order[(span.start <= order) & (order < span.stop)]
            title, shown = f"{block.name} ({block.width:,} levels)", np.sort(own[:max_terms])
            folded.append((title, table(1 + shown)))
    shown = np.flatnonzero(is_shown)
    if max_terms is not None and len(shown) > max_terms:
        notes.append(
            f"These are the {max_terms} largest effects of {len(shown):,}, by coefficient times "
            "standard deviation. For all, use max_terms=None (--all)."
        )
        shown = order[is_shown[order]][:max_terms]
    if folded and is_short:
        titles = ", ".join(title for title, _ in folded)
        notes.append(
            f"Folded under their terms: {titles}. See effect(), or max_terms=None (--all)."
        )
    return table(np.append(0, 1 + shown)), folded, notes


def _importance(answers: Answers) -> dict[str, str]:
    # A model that was saved without its covariance cannot say.
    with suppress(Undefined):
        shares = list(answers.importance().items())
        named = [
            f"{shortened(n, 24)} {share:.0%}"
            for n, share in shares[:_MOST_VARIABLES]
            if share >= 0.005
        ]
        if named and len(shares) > 1:
            return {"matters most": f"{', '.join(named)}, of the variance"}
    return {}


def _facts(fit: Findings, response: Response) -> dict[str, str]:
    choice, quality, layout = response.choice, response.quality, fit.layout
    # A saved model may name a criterion that this version lacks.
    method = METHODS.get(choice.method, printable(choice.method))
    how = f"chosen by {method}" if response.is_chosen else "as given"
    how += f" over {choice.folds}" if choice.folds else ""
    estimate = ", a randomised estimate" * choice.is_estimate
    how += estimate * response.is_chosen
    scale = "standardised" if fit.standardize else "raw"
    alpha = f"{number(fit.lead_alpha(response))}, {how}, on {scale} columns"
    before, after = (number(value, 3) for value in quality.condition)
    if len(set(response.alphas[layout.is_penalised])) > 1:
        ratios = ", in REML's ratios" * (choice.method not in ("reml", "given"))
        alpha, before = f"one for each term, {how}{ratios}", ""
    return {
        "rows, columns": f"{quality.rows:,}, {fit.encoder.width:,}",
        "alpha": alpha,
        "degrees of freedom": f"{number(quality.df)}, and {quality.free} unpenalised{estimate}",
        "noise sd": number(quality.noise_variance**0.5) or "undefined",
        "condition number": before and f"{before} without the penalty, {after} with it",
        "R²": number(quality.r_squared) or "undefined, since the target is constant",
        "cross-validated R²": "" if choice.cv_r_squared is None else number(choice.cv_r_squared),
    }


def _with_row_facts(fit: Findings, j: int, facts: dict[str, str], is_full: bool) -> dict[str, str]:
    ((r_squared, rmse, top), is_sampled), response = fit.overview(j, is_full), fit.responses[j]
    training = next(training for training in fit.training if j in training.part.targets)
    unit, choice, target = (
        "group" if training.part.groups else "row",
        response.choice,
        response.target,
    )
    error, how = number(rmse), f"when each {unit} is left out"
    if choice.is_series:
        # A row's neighbours give it away, so leaving it out alone flatters the model.
        error, how = "", f"over {choice.folds}"
        if choice.cv_r_squared is not None and not target.functions:
            weight = response.posterior.spectrum.centre.weight
            error = number(np.sqrt((1 - choice.cv_r_squared) * response.quality.total_ss / weight))
    else:
        facts[f"leave-{'group' if training.part.groups else 'one'}-out R²"] = (
            number(r_squared) or "undefined"
        )
    held_out = f"{error}, the root mean square {how}" if error else "see validate() (--validate)"
    pairs = zip(top.names, response.cooks_distance(top), strict=True) if top else ()
    rows = [f"{training.unit} {name} ({distance:.2g})" for name, distance in pairs if distance > 0]
    influential = f"{', '.join(rows)}, by Cook's distance" * bool(rows)
    if is_sampled:
        influential = "a sample shows no sign of any; max_terms=None (--all) checks every row"
    return {"held-out error": held_out} | facts | {"influential rows": influential}
