"""One HTML file that needs nothing else: what was read, the fit, its plots and its table."""

import base64
import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from ridgekit import __version__
from ridgekit.analysis.answering.answers import Answers
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.presenting import effect_plots, plots
from ridgekit.analysis.presenting.files import require_writable, writing
from ridgekit.analysis.presenting.pages import render
from ridgekit.analysis.presenting.summary import largest_effects, summarise
from ridgekit.exceptions import Undefined

_EFFECTS = (
    "Each coefficient times its column's standard deviation. These are associations, not causes."
)
_SHARES = "The variance of each variable's whole contribution. Related variables share theirs."
_OBSERVED = "Each row is predicted without it. Points on the line are predicted exactly."
_PROFILE = "Neighbouring columns are alike, so read the shape of the curve and not single values."
_MANY_LEVELS = "The limits are a mixed model's, which cover on average over the levels."
# More pictures of effects would take long to draw, and the rest matter less.
_MOST_EFFECTS = 12
_SMALL = (5.8, 3.7)
_CAPTIONS: dict[Callable[..., Any], str] = {
    plots.selection: "The score of each penalty. The dotted line marks the one in use.",
    plots.trace: "A larger penalty draws the coefficients towards zero.",
    plots.shrinkage: "The penalty mostly removes the directions in which the columns vary least.",
    plots.bias_variance: "The penalty trades variance for bias, here judged against the REML fit.",
    plots.residuals: "Errors on unseen rows. A curve or a funnel suggests transforming the target.",
}


class Picture(NamedTuple):
    source: str
    caption: str


def write_report(
    fit: Findings, file: Path, errors: str | None, level: float, lags: int | None
) -> None:
    files = fit.files
    require_writable(file, files)
    summary = summarise(fit, errors, level, None, lags, folds=True)
    targets = []
    for j, section in enumerate(summary.sections):
        leading = {effect_plots.importance: _SHARES, effect_plots.observed: _OBSERVED}
        if (ordered := effect_plots.ordered_columns(fit, j)).size > 0.9 * len(fit.encoder.columns):
            del leading[effect_plots.importance]
        wide = _pictures(fit, j, {effect_plots.profile: _PROFILE}, (9, 3.7)) if ordered.size else []
        if (count := len(largest_effects(fit, j))) > len(ordered):
            draw = partial(plots.coefficients, errors=errors, level=level, lags=lags)
            wide += _pictures(fit, j, {draw: _EFFECTS}, (8, max(1.4 + 0.22 * min(count, 20), 2.4)))
        pictures = _pictures(fit, j, leading), _effects(fit, j, level), wide
        targets.append((section, *pictures, _pictures(fit, j, _CAPTIONS)))
    source = f" of {', '.join(path.name for path in files)}" * bool(files and fit.training)
    predictors, columns = len(fit.encoder.columns), fit.encoder.width
    used = f"Used {fit.rows:,} rows{source}. {predictors:,} predictors make {columns:,} columns."
    title = f"Ridge regression of {', '.join(response.target.name for response in fit.responses)}"
    page = render(
        "report.html",
        title=title,
        names=fit.targets,
        formula=fit.formula,
        reading=[used, *fit.notes],
        overview=summary.overview,
        targets=targets,
        version=__version__,
    )
    with writing(file, files) as stream:
        stream.write(page.encode())


def _pictures(
    fit: Findings, j: int, captions: dict[Any, str], size: tuple[float, float] = _SMALL
) -> list[Picture]:
    pictures = []
    for plot, caption in captions.items():
        # A saved or streamed model lacks what some plots need.
        with suppress(Undefined):
            pictures.append(_picture(partial(plot, fit, target=j), caption, size))
    return pictures


def _effects(fit: Findings, j: int, level: float) -> list[Picture]:
    """Draw the curves and the categories that matter most. Straight lines need no picture."""
    blocks = [block for block in fit.encoder.blocks if not block.is_number]
    with suppress(Undefined):
        shares = Answers(fit, j).importance()
        blocks.sort(key=lambda block: -min(shares[name] for name in block.variables))
    pictures = []
    for block in blocks[:_MOST_EFFECTS]:
        caption, errors, height = f"The effect of {block.name}.", None, _SMALL[1]
        if block.has_levels and block.width <= effect_plots.MOST_NAMED:
            height = max(height, 1 + 0.13 * block.width)
        elif block.has_levels and fit.responses[j].has_covariance:
            caption, errors = f"{caption} {_MANY_LEVELS}", "posterior"
        draw = partial(effect_plots.effect, fit, block.name, level=level, errors=errors, target=j)
        pictures.append(_picture(draw, caption, (_SMALL[0], height)))
    return pictures


def _picture(draw: Callable[..., Any], caption: str, size: tuple[float, float]) -> Picture:
    # Text stays text, so that the reader's own fonts draw the names in any script.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ridgekit"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, image = Figure(size, layout="constrained"), io.BytesIO()
        draw(ax=figure.add_subplot())
        blank = dict.fromkeys(["Date", "Creator", "Type", "Format"])
        figure.savefig(image, format="svg", dpi=150, metadata=blank)
    encoded = base64.b64encode(image.getvalue()).decode()
    return Picture(f"data:image/svg+xml;base64,{encoded}", caption)
