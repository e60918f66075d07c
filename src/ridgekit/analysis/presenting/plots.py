"""Pictures of a path or a fit. Each draws on `ax`, or on a new figure, and returns the axes.

Given a path, `alpha` is the penalty to mark, and the default is REML's. With several targets,
`target` is the name or the position of the one to draw.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.analysis.presenting.canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Subject,
    axes,
    label,
    legend,
    mark,
    scatter,
)
from ridgekit.analysis.presenting.summary import METHODS, largest_effects
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.inference.bias_variance import along_path
from ridgekit.model.shrinkage import kept
from ridgekit.selection.criteria import CRITERIA
from ridgekit.selection.tuning import scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCORES = {name: "mean squared error" for name, one in CRITERIA.items() if not one.is_logarithmic}
_SCORES["cv"] = "1 − R²"
_BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}


def trace(
    source: Any,
    ax: "Axes | None" = None,
    *,
    against: str = "alpha",
    alpha: float | None = None,
    target: Any = 0,
) -> "Axes":
    """Draw each coefficient along the path, against "alpha" or "df". The largest are named."""
    validation.require_choice(against, "against", ("alpha", "df"))
    subject = Subject.of(source, alpha, target)
    spectrum, alphas, ax = subject.spectrum, subject.alphas(), axes(ax)
    x, chosen = alphas, subject.alpha
    if against == "df":
        alphas = np.concatenate([[0.0], alphas, [np.inf]])
        x, chosen = spectrum.df(alphas), subject.response.quality.df
    effects = (
        spectrum.coef_path(alphas)[:, :, 0] + subject.response.offset
    ) * subject.response.spread
    order = np.argsort(-np.abs(effects[0]))
    if subject.alpha < np.inf:
        order = largest_effects(subject.fit, subject.j)
    named, others = order[: len(COLOURS)], order[len(COLOURS) : 2000]
    if others.size:
        ax.plot(
            x, effects[:, others], color=GREY, linewidth=0.6, alpha=0.5 if len(others) > 20 else 1
        )
    styles = ["-", "--", "-."] * 3
    lines = [
        ax.plot(x, effects[:, i], color=c, linestyle=s)[0]
        for i, c, s in zip(named, COLOURS, styles, strict=False)
    ]
    names = [label(subject.fit.feature_names[i], 26) for i in named]
    legend(ax, lines, names, **_BESIDE)
    ax.set(xscale="log" if against == "alpha" else "linear", title="Ridge trace")
    ax.set_xlabel("alpha" if against == "alpha" else "degrees of freedom")
    ax.set_ylabel("coefficient × standard deviation")
    mark(ax, chosen, subject.alpha)
    return ax


def selection(
    source: Any, ax: "Axes | None" = None, *, criterion: str | None = None, target: Any = 0
) -> "Axes":
    """Draw a criterion along the path, and mark the choice. The default is the fit's own."""
    validation.require_choice(criterion, "criterion", (None, *CRITERIA))
    subject = Subject.of(source, None, target, criterion or "reml")
    trained, method = subject.trained("The selection curve"), subject.response.choice.method
    criterion = criterion or (method if method in ("cv", *CRITERIA) else "reml")
    alphas, ax = subject.alphas(), axes(ax)
    if criterion == "cv" and (pooled := trained.training.score):
        values = pooled(alphas)[:, trained.column]
    else:
        solver = trained.training.part.solver
        values = scores(solver, criterion, alphas, subject.alpha)[:, trained.column]
    ax.plot(alphas, values, color=BLUE)
    ax.set(xscale="log", xlabel="alpha", ylabel=_SCORES.get(criterion, "score (lower is better)"))
    if criterion in _SCORES and values.max() > 20 * values.min() > 0:
        ax.set_yscale("log")
    ax.set_title(f"Choice of alpha: {METHODS[criterion]}")
    mark(ax, subject.alpha, subject.alpha)
    return ax


def shrinkage(
    source: Any, ax: "Axes | None" = None, *, alpha: float | None = None, target: Any = 0
) -> "Axes":
    """Draw the share of each principal direction that the penalty keeps, and its variance's."""
    subject = Subject.of(source, alpha, target)
    d, ax = subject.spectrum.d, axes(ax)
    share, x = kept(d, np.array([subject.alpha]))[:, 0], np.arange(1, len(d) + 1)
    few = len(d) <= 60
    ax.plot(x, share, color=BLUE, marker="o" * few, markersize=4, label="estimate: d²/(d² + α)")
    marks: dict[str, Any] = {"marker": "s" * few, "markersize": 3}
    ax.plot(x, share**2, "--", color=ORANGE, label="variance: its square", **marks)
    ax.set_xlabel("principal direction, from the largest singular value d")
    ax.set(ylabel="share kept", ylim=(-0.03, 1.03))
    ax.set_title(f"Shrinkage at α = {subject.alpha:.3g}: {share.sum():.1f} degrees of freedom")
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax


def bias_variance(
    source: Any,
    ax: "Axes | None" = None,
    *,
    true_coef: Any = None,
    noise_variance: float | None = None,
    alpha: float | None = None,
    target: Any = 0,
) -> "Axes":
    """Draw the squared bias, variance and mean squared error, beside that of least squares."""
    subject = Subject.of(source, alpha, target)
    spectrum, alphas, ax = subject.spectrum, subject.alphas(), axes(ax)
    coef = validation.as_shaped(true_coef, "true_coef", (1, len(spectrum.scale)))
    coef = coef if coef is None else coef - subject.response.offset
    if noise_variance is not None:
        noise_variance = validation.as_alphas(noise_variance, "noise_variance").reshape(1)
    result = along_path(spectrum, alphas, coef, noise_variance)
    ax.plot(alphas, result.mse[:, 0], color="black", label="mean squared error")
    ax.plot(alphas, result.bias_squared[:, 0], "--", color=ORANGE, label="bias²")
    ax.plot(alphas, result.variance[:, 0], "-.", color=BLUE, label="variance")
    ax.axhline(result.least_squares_mse[0], color=GREY, linewidth=1, label="least squares")
    ax.set(xscale="log", xlabel="alpha", ylabel="sum over coefficients")
    if result.mse.max() > 20 * result.mse.min() > 0:
        ax.set(yscale="log", ylim=(result.mse.min() / 30, result.mse.max() * 3))
    ax.set_title("Bias and variance" + " (estimated)" * result.estimated)
    ax.legend(frameon=False)
    mark(ax, subject.alpha, subject.alpha)
    return ax


def coefficients(
    source: Any,
    ax: "Axes | None" = None,
    *,
    errors: str | None = None,
    level: float = 0.95,
    lags: int | None = None,
    max_terms: int = 20,
    alpha: float | None = None,
    target: Any = 0,
) -> "Axes":
    """Draw the largest effects of one standard deviation, with their intervals."""
    subject = Subject.of(source, alpha, target)
    fit = subject.fit
    columns = fit.columns(subject.j, errors, level, lags)
    width = len(order := largest_effects(fit, subject.j))
    shown = order[:max_terms]
    effects = {name: v[1:][shown] * subject.response.spread[shown] for name, v in columns.items()}
    y, ax = -np.arange(len(shown)), axes(ax, height=max(1.4 + 0.22 * len(shown), 2.4))
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(y, effects["lower"], effects["upper"], color=BLUE)
    has_intervals = bool(np.isfinite(effects["lower"]).any())
    if has_intervals and "debiased" in effects:
        ax.plot(effects["debiased"], y, "|", color=BLUE, markersize=8, label="debiased")
        ax.plot(effects["estimate"], y, "o", color=ORANGE, markersize=4, label="ridge estimate")
        ax.legend(frameon=False, fontsize=8, **_BESIDE)
    else:
        ax.plot(effects["estimate"], y, "o", color=BLUE, markersize=4)
    ax.set_yticks(y, [label(fit.feature_names[i], 34) for i in shown], parse_math=False)
    ax.set_xlabel(
        f"change in {label(subject.response.target.name, 30)} per standard deviation",
        parse_math=False,
    )
    title = "Effects" if len(shown) == width else f"The {len(shown)} largest of {width:,} effects"
    ax.set_title(title + f", with {100 * level:g}% intervals" * has_intervals)
    return ax


def residuals(
    source: Any, ax: "Axes | None" = None, *, alpha: float | None = None, target: Any = 0
) -> "Axes":
    """Draw each row's held-out residual against its prediction, and name influential rows."""
    subject = Subject.of(source, alpha, target)
    trained = subject.trained("Diagnosing each row")
    columns, ax = trained.row_columns(), axes(ax)
    y = columns["loo_residual"]
    x = columns["fitted"] + columns["residual"] - y
    top = np.argsort(-np.nan_to_num(columns["cooks_distance"]))[:3]
    ax.axhline(0, color=GREY, linewidth=1)
    scatter(ax, x, y)
    ax.scatter(x[top], y[top], s=24, color=ORANGE, marker="D")
    training = trained.training
    for row, name in zip(top, training.part.solver.problem.rows.names(top), strict=True):
        side, text = (1 if x[row] < (x.min() + x.max()) / 2 else -1), f"{training.unit} {name}"
        align = "left" if side > 0 else "right"
        ax.annotate(
            text, (x[row], y[row]), (5 * side, 3), textcoords="offset points", fontsize=8, ha=align
        )
    unit = "group" if training.part.groups else "row"
    ax.set(xlabel=f"prediction from the other {unit}s", ylabel="residual")
    ax.set_title(f"Residuals when each {unit} is left out")
    return ax


def geometry(
    source: Any,
    ax: "Axes | None" = None,
    *,
    columns: Any = None,
    alpha: float | None = None,
    target: Any = 0,
) -> "Axes":
    """Draw the squared error's contours, the penalty's circle and the path, for two coefficients.

    `columns` are two names or positions, by default the largest effects. Any other
    coefficients are held at their fitted values, and the axes are in the penalty's units.
    """
    subject = Subject.of(source, alpha, target)
    pair, spectrum, ax = subject.pair(columns), subject.spectrum, axes(ax, height=5.4)
    design = spectrum.d[:, None] * spectrum.V[pair].T
    scaled = subject.response.coef * spectrum.scale
    point = scaled[pair]
    y = spectrum.z[:, 0] - spectrum.d * (scaled @ spectrum.V) + design @ point
    U, d, Vt = np.linalg.svd(design, full_matrices=False)
    U, d, Vt = (part[d > 1e-12 * d[0]] for part in (U.T, d, Vt))
    alphas = np.concatenate([[0], np.geomspace(d[-1] ** 2 / 1e3, d[0] ** 2 * 1e3, 200), [np.inf]])
    path = Vt.T @ (kept(d, alphas) * (U @ y / d)[:, None])
    best, radius = path[:, 0], float(np.linalg.norm(point))
    _contours(ax, Vt.T * d, best, point)
    angles = np.linspace(0, 2 * np.pi, 200)
    ax.plot(
        radius * np.cos(angles), radius * np.sin(angles), "--", color=ORANGE, label="equal penalty"
    )
    ax.plot([], [], color=BLUE, label="equal squared error")
    ax.plot(*path, color="black", linewidth=1, label="path to zero")
    ax.plot(*best, "s", color=BLUE, label="least squares")
    ax.plot(*point, "o", color=ORANGE, label=f"ridge, α = {subject.alpha:.3g}")
    first, second = (label(subject.fit.feature_names[i], 40) for i in pair)
    ax.set_xlabel(first, parse_math=False)
    ax.set_ylabel(second, parse_math=False)
    ax.set(aspect="equal", title="Two scaled coefficients")
    ax.legend(fontsize=8, **_BESIDE, frameon=False)
    return ax


def _contours(ax: "Axes", root: Array, best: Array, point: Array) -> None:
    """Draw contours of ‖(β - best) root‖², one of which passes through `point`."""
    reach = 0.75 * max(float(np.linalg.norm(best)), 1e-300) + 0.6 * float(np.linalg.norm(point))
    sides = (np.linspace(c - reach, c + reach, 200) for c in (best - point / 2) / 2)
    x, y = np.meshgrid(*sides)
    excess, touching, at_zero = (
        (((b - best) @ root) ** 2).sum(axis=-1) for b in (np.dstack([x, y]), point, 0 * point)
    )
    levels = at_zero * np.array([0.02, 0.1, 0.25, 0.5, 1])
    ax.contour(x, y, excess, levels, colors=GREY, linewidths=0.7)
    if touching > 0:
        ax.contour(x, y, excess, [touching], colors=BLUE, linewidths=1.2)
