"""A fit as a value, which the summary, the plots, the report and the saved form read."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ridgekit.analysis.covariance import Live
from ridgekit.analysis.inputs import Inputs
from ridgekit.analysis.notes import alias_notes
from ridgekit.analysis.parts import Part
from ridgekit.analysis.request import Request
from ridgekit.analysis.response import Response
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, column_dots
from ridgekit.data.base import Fingerprint
from ridgekit.data.rows import Rows
from ridgekit.exceptions import Undefined
from ridgekit.inference.deletion import Deletion, RowStatistics, every_row, most_influential
from ridgekit.inference.errors import WITHOUT_ROWS, Evidence, as_kind
from ridgekit.inference.group_deletion import GroupDeletion
from ridgekit.inference.posterior import Estimates, Posterior
from ridgekit.model.solution import predict
from ridgekit.selection.search import Score
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut
from ridgekit.tables.encoding import Encoder
from ridgekit.terms.blocks import Factor
from ridgekit.terms.layout import Layout

_INFLUENTIAL_ROWS = 3
# A shorter stream is quick to read again.
_LONG_ROWS = 2**20


class Overview(NamedTuple):
    """The errors of leaving out each row, or each group, and the most influential rows.

    `rmse` is in the target's own units, or NaN if a transform of streamed groups hides those.
    """

    r_squared: float
    rmse: float
    influential: RowStatistics | None


@dataclass(frozen=True, eq=False)
class Training:
    """The rows of one part of a fit. None of it is saved.

    Attributes:
        fingerprint: None if the rows are the fit's own copy.
        unit: What the rows' names count: "line" or "row".
        is_sorted: Whether their order is that of a target, and so says nothing else.
        score: That of the folds which chose alpha.
    """

    part: Part
    fingerprint: Fingerprint | None
    unit: str
    is_sorted: bool = False
    score: Score | None = None

    def check(self) -> None:
        if self.fingerprint:
            self.fingerprint.check()

    def targets(self, responses: list[Response], places: Array) -> list[Target]:
        """Check the rows once, and return those of the fit's targets at `places`."""
        self.check()
        columns = self.part.targets.searchsorted(places).tolist()
        return [Target(responses[j], self, i) for j, i in zip(places, columns, strict=True)]


@dataclass(frozen=True, eq=False)
class Target:
    """One target's fit, with its rows. `column` is its place in its part."""

    response: Response
    training: Training
    column: int

    @cached_property
    def part(self) -> Part:
        return self.training.part.target(self.column)

    @cached_property
    def evidence(self) -> Evidence:
        order = self.response.choice.is_series, self.training.is_sorted
        return Evidence(self.part.solver, self.part.sample, self.part.groups, *order)

    @cached_property
    def fitted(self) -> tuple[Part, Posterior]:
        """What the fit's residuals come from: any coefficient at its bound is held there."""
        live, whole = self.response.covariance, self.response.whole
        if isinstance(live, Live) and live.held:
            return live.held, replace(whole, spectrum=live.fitted)
        return self.part, whole

    def deletion(self, purpose: str) -> Deletion:
        part, posterior = self.fitted
        return replace(self.evidence, solver=part.solver).deletion(posterior, purpose)

    def sampled_overview(self) -> Overview | None:
        """Spare a long stream a further pass, if its sample shows that no rows stand out."""
        part, posterior = self.fitted
        data, total = part.solver.data, self.response.quality.total_ss
        if data.n < _LONG_ROWS or part.groups or self.response.target.functions:
            return None
        if (press := part.sample.press(posterior.spectrum, posterior.alpha, data.n)) is None:
            return None
        return Overview(1 - press / total, (press / posterior.spectrum.centre.weight) ** 0.5, None)

    def overview(self) -> Overview:
        (part, posterior), target, top = self.fitted, self.response.target, None
        spectrum, alpha, data = posterior.spectrum, posterior.alpha, part.solver.data
        held_out = LeaveOneOut(part.solver, spectrum)
        try:
            press, top = most_influential(held_out, alpha, _INFLUENTIAL_ROWS)
        except Undefined:
            if not part.groups:
                raise
        if part.groups:
            deletion = GroupDeletion(spectrum, alpha, part.groups)
            press = float(deletion.total(data, lambda _, e: column_dots(e, e).sum()))
        total, squares = self.response.quality.total_ss, np.nan if target.functions else press
        if target.functions and data.in_memory:
            rows, columns = self.part.solver.problem.rows, self.row_columns()
            y = columns["fitted"] + columns["residual"]
            squares = _own_squares(target, y, columns["loo_residual"], rows.row_weights())
        elif target.functions and not part.groups and part.offset is None:
            squares = sum(held_out.scan(alpha, partial(_block_squares, target))[1])
        rmse = float(np.sqrt(squares / spectrum.centre.weight))
        return Overview(1 - press / total if total else np.nan, rmse, top)

    def row_columns(self) -> dict[str, Array]:
        deletion, response = self.deletion("Diagnosing each row"), self.response
        rows, statistics = (
            self.part.solver.problem.rows,
            every_row(deletion.held_out, deletion.alpha),
        )
        coef = np.column_stack([response.coef, response.offset][: 1 + (response.prior is not None)])
        fits = predict(rows.X, coef, 0.0, check=False)[rows.numbers(slice(None))]
        fitted = fits[:, 0] + response.intercept
        errors = deletion.group_errors if self.evidence.groups else statistics.errors
        return {
            "fitted": fitted,
            "residual": rows.y()[:, 0] + fits[:, 1:].sum(axis=1) - fitted,
            "loo_residual": errors / rows.root_weights(),
            "leverage": statistics.leverage,
            "cooks_distance": response.cooks_distance(statistics),
        }


def _own_squares(target: Factor, y: Array, errors: Array, weights: Array) -> float:
    return float(weights @ (target.invert(y) - target.invert(y - errors)) ** 2)


def _block_squares(target: Factor, rows: Rows, positions: Array, _: Array, errors: Array) -> float:
    weights = rows.row_weights(positions)
    return _own_squares(target, rows.y(positions)[:, 0], errors / weights**0.5, weights)


@dataclass(eq=False, repr=False)
class Findings:
    """`remarks` are the notes that need no decomposition. `inputs` and `request` are not saved."""

    responses: list[Response]
    encoder: Encoder
    layout: Layout
    rows: int
    unpenalized: list[str]
    standardize: bool
    array_width: int | None
    dtype: str
    formula: str | None
    is_bounded: bool
    missing: tuple[str, ...] = ()
    reading: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    training: list[Training] = field(default_factory=list)
    inputs: Inputs | None = None
    request: Request | None = None
    saved_ends: Array | None = None
    files: list[Path] = field(default_factory=list)
    _errors: dict[tuple[Any, Any], list[Estimates]] = field(default_factory=dict, init=False)

    @property
    def feature_names(self) -> list[str]:
        """A name for each coefficient. A category's are of the form `column=level`."""
        return list(self.encoder.names)

    @cached_property
    def notes(self) -> list[str]:
        """What the fit found out about its table, in sentences."""
        found, parts = list(self.remarks), self.inputs.parts if self.inputs else []
        if self.encoder.is_sparse:
            # The fit's own decomposition shows less of a term that is out, but another is dear.
            parts = [training.part for training in self.training][: len(parts)]
        for part in parts:
            found += alias_notes(part, self.responses[part.targets[0]], self.encoder)
        return list(dict.fromkeys(found))

    @property
    def targets(self) -> list[str]:
        return [response.name for response in self.responses]

    @cached_property
    def ends(self) -> Array:
        """Each column's least and greatest value, (2, p), in the rows that judge the noise."""
        if self.saved_ends is not None:
            return self.saved_ends
        if not self.training:
            means = self.encoder.by_column(lambda block: block.mean)
            return means + np.outer([-2, 2], self.responses[0].spread)
        sample = self.trained("This", 0)[0].training.part.sample
        X = sample.rows.stored(sample.positions)
        ends = X.min(axis=0), X.max(axis=0)
        return np.array(
            [end if isinstance(end, np.ndarray) else end.toarray() for end in ends], float
        )

    def lead_alpha(self, response: Response) -> float:
        """Return the penalty that stands for a target's whole model."""
        layout = self.layout
        return float(
            response.alphas[layout.lead] if layout.is_penalised.any() else response.choice.alpha
        )

    def trained(self, purpose: str, only: int | None = None) -> list[Target]:
        """Return each target, or `only` one, with its rows, once they are seen to be unchanged."""
        if not self.training:
            raise Undefined(
                f"{purpose} needs the training rows, which a saved model lacks. Fit again."
            )
        targets = dict[int, Target]()
        for training in self.training:
            places = training.part.targets
            if (places := places if only is None else places[places == only]).size:
                targets.update(zip(places, training.targets(self.responses, places), strict=True))
        return [targets[j] for j in sorted(targets)]

    def overview(self, j: int, is_full: bool) -> tuple[Overview, bool]:
        """Return target j's overview, and whether it is from a sample."""
        may_sample = self.inputs and not (is_full or self.inputs.data.in_memory)
        sampled = self.trained("This", j)[0].sampled_overview() if may_sample else None
        return (sampled, True) if sampled else (self.overviews[j], False)

    @cached_property
    def overviews(self) -> list[Overview]:
        return [target.overview() for target in self.trained("Leave-one-out")]

    def errors(self, errors: str | None = None, lags: int | None = None) -> list[Estimates]:
        """Return each target's errors, computed once."""
        key = kind, lags = as_kind(errors, lags), lags
        if key not in self._errors:
            saved = [response.saved_errors for response in self.responses]
            if lags is None and all(one and kind in (None, one.kind) for one in saved):
                self._errors[key] = list(filter(None, saved))
            elif kind in WITHOUT_ROWS or not (kind or self.training):
                # A model that was saved with no errors has only its posterior to go by.
                kind = kind or "posterior"
                self._errors[key] = [one.errors(kind) for one in self.responses]
            else:
                targets = self.trained(f"errors={kind!r}")
                self._errors[key] = [t.response.errors(kind, lags, t.evidence) for t in targets]
        return self._errors[key]

    def columns(
        self, j: int, errors: str | None, level: float, lags: int | None = None
    ) -> dict[str, Array]:
        response, level = self.responses[j], validation.as_level(level)
        vif = response.vif() if response.has_covariance else response.estimates * np.nan
        vif[1:][
            np.isinf(response.alphas)[self.layout.term_of] & (response.choice.alpha < np.inf)
        ] = 0
        limits = self.errors(errors, lags)[j].columns(level)
        columns = {"estimate": response.estimates, **limits, "vif": vif}
        if self.is_bounded:
            columns["at_bound"] = np.isin(np.arange(-1, len(response.coef)), response.at_bound)
        return columns
