"""Pictures of what a fit found: its effects, its variables and its predictions."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.analysis.answering.answers import Answers
from ridgekit.analysis.answering.effects import blocks_of, effect_of
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.presenting.canvas import BLUE, GREY, ORANGE, Subject, axes, label, scatter
from ridgekit.backend.arrays import Array
from ridgekit.terms.blocks import Crossing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More levels are drawn in order, without their names.
MOST_NAMED = 32
# So many numbered columns make a curve, if neighbours correlate at least this well.
_FEWEST_ORDERED, _NEIGHBOURLY = 40, 0.8
_NUMBERED = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")


def effect(
    source: Any,
    name: str | None = None,
    ax: "Axes | None" = None,
    *,
    level: float = 0.95,
    errors: str | None = None,
    target: Any = 0,
) -> "Axes":
    """Draw a variable's curve, or a category's levels, with the limits of `Fit.effect`.

    The default is the variable that matters most.
    """
    subject = Subject.of(source, None, target)
    answers = Answers(subject.fit, subject.j, errors)
    name = next(iter(answers.importance())) if name is None else name
    value, middle, lower, upper = effect_of(answers, name, level).values()
    block, change = (
        blocks_of(subject.fit.encoder, name)[0][0],
        label(subject.response.target.name, 30),
    )
    name = label(block.name if block.has_levels else block.variables[0], 40)
    change = f"{'slope of' if block.kind == 'slope' else 'effect on'} {change}"
    if isinstance(block, Crossing):
        value = np.array([_without_names(block, text) for text in value])
    if block.has_levels:
        order = np.argsort(middle, kind="stable")
        value, middle, lower, upper = (part[order] for part in (value, middle, lower, upper))
    if block.kind == "boolean" or (block.has_levels and len(value) <= MOST_NAMED):
        value = value if block.has_levels else ["false", "true"]
        y, ax = np.arange(len(value)), axes(ax, height=max(1.4 + 0.2 * len(value), 2.4))
        ax.axvline(0, color=GREY, linewidth=1)
        ax.hlines(y, lower, upper, color=BLUE)
        ax.plot(middle, y, "o", color=ORANGE, markersize=4)
        ax.set_yticks(y, [label(text, 28) for text in value], parse_math=False, fontsize=8)
        ax.set_xlabel(change, parse_math=False)
    else:
        x, ax = np.arange(1, len(value) + 1) if block.has_levels else value, axes(ax)
        _band(ax, x, middle, lower, upper)
        ax.set_xlabel(
            f"its {len(x):,} levels, in order" if block.has_levels else name, parse_math=False
        )
        ax.set_ylabel(change, parse_math=False)
    limits = f", with {100 * level:g}% limits" * bool(np.isfinite(lower).any())
    ax.set_title(name + limits, parse_math=False)
    return ax


def _without_names(block: Crossing, level: str) -> str:
    for name in block.categories:
        level = level.replace(f"{name}=", "", 1)
    for factor in block.numbers:
        level = level.removeprefix(f"{factor.name}:").removesuffix(f":{factor.name}")
    return level


def _band(ax: "Axes", x: Array, middle: Array, lower: Array, upper: Array) -> None:
    ax.axhline(0, color=GREY, linewidth=1)
    ax.fill_between(x, lower, upper, color=BLUE, alpha=0.25, linewidth=0, rasterized=len(x) > 500)
    ax.plot(x, middle, color=ORANGE)
    if x.dtype.kind == "M":
        ax.tick_params(axis="x", labelrotation=30)


def importance(
    source: Any, ax: "Axes | None" = None, *, max_terms: int = 15, target: Any = 0
) -> "Axes":
    """Draw the variables that matter most, by `Fit.importance`."""
    subject = Subject.of(source, None, target)
    shares = Answers(subject.fit, subject.j).importance()
    names = list(shares)[:max_terms]
    y, ax = -np.arange(len(names)), axes(ax, height=max(1.4 + 0.22 * len(names), 2.4))
    ax.barh(y, [100 * shares[name] for name in names], 0.6, color=BLUE)
    ax.set_yticks(y, [label(name, 28) for name in names], parse_math=False)
    variance = f"% of the variance of {label(subject.response.target.name, 30)}"
    ax.set_xlabel(variance, parse_math=False)
    ax.set_title(
        "Importance" + f": {len(names)} of {len(shares):,} variables" * (len(shares) > len(names))
    )
    return ax


def observed(source: Any, ax: "Axes | None" = None, *, target: Any = 0) -> "Axes":
    """Draw each row's target against its held-out prediction, in the target's own units."""
    subject = Subject.of(source, None, target)
    trained, own = subject.trained("Diagnosing each row"), subject.response.target
    columns, ax = trained.row_columns(), axes(ax)
    y = columns["fitted"] + columns["residual"]
    x, y = own.invert(y - columns["loo_residual"]), own.invert(y)
    scatter(ax, x, y)
    if "log" in own.functions:
        ax.set(xscale="log", yscale="log")
    ax.plot(*[[y.min(), y.max()]] * 2, color=GREY, linewidth=1)
    unit = "group" if trained.part.groups else "row"
    ax.set(xlabel=f"prediction from the other {unit}s", title="Observed against predicted")
    ax.set_ylabel(label(own.column, 40), parse_math=False)
    return ax


def profile(source: Any, ax: "Axes | None" = None, *, target: Any = 0) -> "Axes":
    """Draw the coefficients of many ordered columns, such as a spectrum's, as a curve.

    They are the longest run of numbered names, as in nm900, nm902, or else all the coefficients.
    The data say little of any one such column, so their intervals would hide the curve.
    """
    subject = Subject.of(source, None, target)
    fit, ax = subject.fit, axes(ax)
    places, x, name = _longest_run(fit)
    if len(places) < 2:
        places, x, name = np.arange(fit.encoder.width), np.arange(fit.encoder.width), ""
    ax.axhline(0, color=GREY, linewidth=1)
    ax.plot(x, (subject.response.coef * subject.response.spread)[places], color=BLUE)
    ax.set_xlabel(label(name, 40) or "column", parse_math=False)
    ax.set(ylabel="coefficient × standard deviation", title=f"{len(x):,} coefficients")
    return ax


def _longest_run(fit: Findings) -> tuple[Array, Array, str]:
    """Return the places and the numbers of columns whose names differ only in a number."""
    runs: dict[str, list[tuple[int, float]]] = {}
    for block, span in fit.encoder.spans():
        if block.is_number and (match := _NUMBERED.fullmatch(block.name)):
            runs.setdefault(match[1] + match[3], []).append((span.start, float(match[2])))
    name = max(runs, key=lambda key: len(runs[key]), default="")
    places, x = np.array(sorted(runs.get(name, []), key=lambda pair: pair[1])).reshape(-1, 2).T
    return places.astype(np.intp), x, name.strip("_. ")


def ordered_columns(fit: Findings, j: int) -> Array:
    """Return those that `profile` draws, if they are many and each is like the next."""
    places, response = _longest_run(fit)[0], fit.responses[j]
    if len(places) < _FEWEST_ORDERED or not response.has_covariance:
        return places[:0]
    spectrum = response.whole.spectrum
    rows = spectrum.V[places] * spectrum.d
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    return places if np.median((rows[1:] * rows[:-1]).sum(axis=1)) > _NEIGHBOURLY else places[:0]
