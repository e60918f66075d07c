"""What the plots share: their subject, colours, labels and marks."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.analysis.assembly import analyse
from ridgekit.analysis.choosing import choose
from ridgekit.analysis.findings import Findings, Target
from ridgekit.analysis.inputs import Inputs, array_names
from ridgekit.analysis.parts import Part
from ridgekit.analysis.presenting.summary import largest_effects
from ridgekit.analysis.presenting.text import printable, shortened
from ridgekit.analysis.request import Request
from ridgekit.analysis.response import Response
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.inference.path import RidgePath
from ridgekit.inference.sample import Sample
from ridgekit.model.spectrum import Spectrum
from ridgekit.tables.encoding import Column, Encoder
from ridgekit.tables.names import Header
from ridgekit.terms.blocks import Factor

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, ORANGE = COLOURS[:2]
GREY = "#999999"
# More would add little to the picture, and much to the file.
_MOST_POINTS = 20_000


@dataclass(frozen=True)
class Subject:
    """One target of a fit. A path is turned into a fit at the alpha to be shown."""

    fit: Findings
    j: int

    @classmethod
    def of(cls, source: Any, alpha: float | None, target: Any, criterion: str = "reml") -> Subject:
        if not isinstance(source, RidgePath | Findings):
            raise ValueError(
                f"Plots take the result of rk.fit or rk.ridge_path, not {type(source).__name__}."
            )
        if isinstance(source, Findings) and alpha is None:
            return cls(source, _place(target, source.targets, "target"))
        inputs = _inputs(source)
        given = None if alpha is None else [float(validation.as_alphas(alpha))]
        is_sorted = isinstance(source, Findings) and source.training[0].is_sorted
        each = ((part, given and given * len(part.targets)) for part in inputs.parts)
        chosen = [choose(inputs, *pair, Request(criterion=criterion), is_sorted) for pair in each]
        fit = analyse(inputs, inputs.parts, chosen, is_sorted)
        return cls(fit, _place(target, fit.targets, "target"))

    def trained(self, purpose: str) -> Target:
        return self.fit.trained(purpose, self.j)[0]

    @property
    def response(self) -> Response:
        return self.fit.responses[self.j]

    @property
    def alpha(self) -> float:
        return self.response.choice.alpha

    @property
    def spectrum(self) -> Spectrum:
        if not (spectrum := self.response.whole.spectrum).rank:
            raise Undefined("There is no path to draw: no penalised column varies.")
        return spectrum

    def alphas(self) -> Array:
        """Return penalties that span the part of the path that moves, and the chosen one."""
        d = self.spectrum.d
        ends = [d[-1] ** 2 / 30, d[0] ** 2 * 100]
        if len(set(self.response.alphas) - {0}) > 1 and 0 < self.alpha < np.inf:
            # A term that is all but out has directions far below the others'.
            ends[0] = max(ends[0], self.alpha / 1e4)
        ends += [self.alpha / 10, self.alpha * 10] * (0 < self.alpha < np.inf)
        return np.geomspace(min(ends), max(ends), 150)

    def pair(self, columns: Any) -> list[int]:
        if self.response.prior is not None or self.response.at_bound:
            raise Undefined("The geometry is not drawn for a fit with a prior, or at its bounds.")
        if self.spectrum.reduction is not None or not self.spectrum.z.any():
            raise Undefined(
                "The geometry is drawn only when every column is penalised and the target varies."
            )
        if columns is None:
            columns = sorted(largest_effects(self.fit, self.j)[:2].tolist())
        pair = [_place(column, self.fit.feature_names, "column") for column in columns]
        if len(pair) != 2 or pair[0] == pair[1] or not self.response.spread[pair].all():
            raise ValueError("The geometry needs two different columns that vary.")
        return pair


def _inputs(source: Findings | RidgePath) -> Inputs:
    if isinstance(source, Findings):
        source.trained("Plotting at another alpha")
        assert source.inputs is not None
        return replace(source.inputs, parts=[training.part for training in source.training])
    data = (solver := source.solver).data
    encoder = Encoder(tuple(Column(name, "number") for name in array_names(data.p)))
    names = ["y"] if data.k == 1 else [f"y{j}" for j in range(data.k)]
    part = Part(solver, np.arange(data.k), Sample.of(data))
    return Inputs([part], encoder, list(map(Factor, names)), data)


def _place(wanted: Any, names: list[str], what: str) -> int:
    if isinstance(wanted, str):
        return Header(names, "The model", limit=None).place(wanted)
    if not 0 <= wanted < len(names):
        raise ValueError(
            f"There is no {what} {wanted}: the model has {len(names)}, counted from 0."
        )
    return int(wanted)


def axes(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7.2, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def scatter(ax: Axes, x: Array, y: Array) -> None:
    some = slice(None, None, -(-len(y) // _MOST_POINTS))
    opacity, is_many = 0.8 if len(y) < 500 else 0.3, len(y) > 2000
    ax.scatter(x[some], y[some], 10, BLUE, alpha=opacity, linewidths=0, rasterized=is_many)
    ax.locator_params(axis="x", nbins=5)


def label(name: str, most: int) -> str:
    return shortened(printable(name), most)


def legend(ax: Axes, lines: list[Any], names: list[str], **place: Any) -> None:
    """Add a legend of the user's names, in which `$` and a leading `_` mean nothing."""
    box = ax.legend(lines, ["-"] * len(lines), frameon=False, fontsize=8, **place)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)


def mark(ax: Axes, x: float, alpha: float) -> None:
    """Mark the chosen penalty. One that lies off a log axis is named at that end."""
    off_axis = ax.get_xscale() == "log" and not 0 < x < np.inf
    if off_axis:
        x = ax.get_xlim()[bool(x > 0)]
    else:
        ax.axvline(x, color="black", linewidth=0.8, linestyle=":")
    text = f"α = {alpha:.3g}" if not off_axis else "α = ∞ →" if alpha else "← α = 0"
    on_right = ax.transData.transform((x, 0))[0] > ax.bbox.x0 + 0.8 * ax.bbox.width
    ax.annotate(
        text,
        (x, 1),
        (-3 if on_right else 3, -2),
        xycoords=ax.get_xaxis_transform(),
        textcoords="offset points",
        ha="right" if on_right else "left",
        va="top",
        fontsize=9,
        annotation_clip=False,
    )
