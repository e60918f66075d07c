"""The result of `rk.fit`."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit import validation
from ridgekit.analysis.prediction import Predictor
from ridgekit.analysis.response import Limits, Response
from ridgekit.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.linalg.watched import Watched
from ridgekit.stats.deletion import Deletion
from ridgekit.stats.diagnostics import RowStatistics, every_row, fitted, overview
from ridgekit.stats.folds import Folds
from ridgekit.stats.path import RidgePath
from ridgekit.tables.encoding import Encoder

if TYPE_CHECKING:
    import pandas as pd

    from ridgekit.analysis.summary import Summary

ERRORS = ("posterior", "sampling", "hc3", "cluster")
INFLUENTIAL_ROWS = 3


@dataclass(frozen=True, eq=False)
class Training:
    """What a fit knows of its rows. None of it is saved."""

    data: Watched
    used: Array | None
    groups: Array | None
    unit: str
    folds: Folds | None = None


@dataclass(eq=False, repr=False)
class Fit:
    """A fitted model, from `rk.fit` or `rk.load`.

    With k targets, `alpha`, `intercept`, `coef` and the figures of fit gain a leading axis,
    and predictions gain an axis after the rows'.
    """

    responses: list[Response]
    encoder: Encoder
    spread: Array
    unpenalized: list[str]
    standardize: bool
    notes: list[str]
    missing: tuple[str, ...]
    array_width: int | None
    dtype: str
    training: Training | None = None
    files: list[Path] = field(default_factory=list)

    def __repr__(self) -> str:
        alphas = ", ".join(f"{response.choice.alpha:.4g}" for response in self.responses)
        return f"<Fit of {self.targets}: {self.rows} × {self.encoder.width}, alpha {alphas}>"

    def _each(self, values: list[Any], dtype: Any = None) -> Any:
        array = np.array(values, dtype=dtype)
        return array if len(values) > 1 else array[0] if array.ndim > 1 or dtype else array.item()

    @property
    def alpha(self) -> Any:
        """The penalty. It is infinite when no signal was detected."""
        return self._each([response.choice.alpha for response in self.responses])

    @property
    def intercept(self) -> Any:
        return self._each([response.intercept for response in self.responses], self.dtype)

    @property
    def coef(self) -> Array:
        """The coefficients in the original units, in the order of `feature_names`."""
        return self._each([response.coef for response in self.responses], self.dtype)

    @property
    def feature_names(self) -> list[str]:
        """A name for each coefficient. A category's are of the form `column=level`."""
        return list(self.encoder.terms)

    @property
    def targets(self) -> list[str]:
        return [response.name for response in self.responses]

    @property
    def rows(self) -> int:
        """The number of rows used."""
        return self.responses[0].quality.rows

    @property
    def df(self) -> Any:
        """The effective degrees of freedom, without the intercept and unpenalised columns."""
        return self._each([response.quality.df for response in self.responses])

    @property
    def noise_variance(self) -> Any:
        """RSS/(n - df - free parameters)."""
        return self._each([response.quality.noise_variance for response in self.responses])

    @property
    def r_squared(self) -> Any:
        return self._each([response.quality.r_squared for response in self.responses])

    @property
    def loo_r_squared(self) -> Any:
        """R² of the leave-one-out predictions."""
        return self._each([r_squared for r_squared, _ in self.overviews])

    @property
    def cv_r_squared(self) -> Any:
        """The mean R² of the folds that chose alpha, or NaN without `cv`."""
        scores = (response.choice.cv_r_squared for response in self.responses)
        return self._each([np.nan if score is None else score for score in scores])

    @property
    def condition_number(self) -> Array:
        """That of the scaled design, and then that with the penalty: √((d₁² + α)/(dₚ² + α))."""
        return self._each([response.quality.condition for response in self.responses])

    @cached_property
    def path(self) -> RidgePath:
        """Every other penalty's model, from the same decomposition."""
        return RidgePath(self.trained("The path").data.problem, len(self.responses) == 1)

    def summary(
        self, errors: str = "posterior", level: float = 0.95, max_terms: int | None = 40
    ) -> "Summary":
        """Describe the fit, for a terminal or a notebook.

        Past `max_terms` coefficients, those with the largest effects are shown.
        `errors` and `level` are as in `to_frame`.
        """
        from ridgekit.analysis.summary import summarise

        return summarise(self, errors, level, max_terms)

    def to_frame(self, errors: str = "posterior", level: float = 0.95) -> "pd.DataFrame":
        """Return the intercept and coefficients, with errors, intervals, p-values and VIFs.

        NaN marks a number that is undefined or cannot be trusted; the summary says why.

        Parameters
        ----------
        errors : {"posterior", "sampling", "hc3", "cluster"}
            The first gives credible intervals, which allow for the bias and for the choice of
            alpha. The others measure only the spread of the shrunken estimate: for equal
            noise, for unequal noise, and for dependence within `groups`.
        """
        import pandas as pd

        index = pd.Index(["intercept", *self.feature_names], name="term")
        frames = [
            pd.DataFrame(self.columns(j, errors, level), index) for j in range(len(self.responses))
        ]
        return self._stacked(frames)

    def diagnostics(self) -> "pd.DataFrame":
        """Return each row's fitted value, residuals, leverage and Cook's distance.

        The index is the row's position in the data, counting from 0.
        """
        import pandas as pd

        frames = [pd.DataFrame(self.row_columns(j)) for j in range(len(self.responses))]
        used: Array = self.trained("This").used
        for frame in frames:
            frame.index = pd.Index(np.flatnonzero(used), name="row")
        return self._stacked(frames)

    def _stacked(self, frames: list["pd.DataFrame"]) -> "pd.DataFrame":
        import pandas as pd

        return (
            frames[0]
            if len(frames) == 1
            else pd.concat(frames, keys=self.targets, names=["target"])
        )

    def predict(self, data: Any, **reading: Any) -> Array:
        """Return a prediction for each row of a table, whose columns are matched by name.

        One row may be a dict or a pandas Series. An array's columns are taken in order.
        `reading` is as in `rk.fit`.
        """
        return Predictor(self).collect(data, reading)

    def predict_interval(
        self,
        data: Any,
        level: float = 0.95,
        method: str = "normal",
        weights: Any = None,
        **reading: Any,
    ) -> Array:
        """Return the lower and upper limit for a new observation, with shape (n, 2) or (n, k, 2).

        Parameters
        ----------
        method : {"normal", "jackknife+"}
            The first assumes normal noise. The second assumes only that new rows are like the
            old ones, and needs the training rows.
        weights : float or array of shape (n,), optional
            The precision weights of the new rows. The default is 1.
        """
        return Predictor(self, validation.as_level(level), method).collect(data, reading, weights)

    def save(self, file: str | os.PathLike[str], covariance: bool | int = True) -> None:
        """Write the model, without its rows, to one file that `rk.load` opens.

        Intervals need the `covariance`, which takes p × rank numbers. False leaves it out.
        A number keeps that many leading directions, which can only widen prediction intervals.
        """
        from ridgekit.analysis.saving import save

        save(self, Path(file), covariance)

    def report(
        self, file: str | os.PathLike[str], errors: str = "posterior", level: float = 0.95
    ) -> None:
        """Write a self-contained HTML report."""
        from ridgekit.analysis.report import write_report

        write_report(self, Path(file), errors, level)

    # The rest serves the summary, the plots and the report.

    def trained(self, purpose: str) -> Training:
        if self.training is None:
            raise Undefined(
                f"{purpose} needs the training rows, which a saved model lacks. Fit again."
            )
        return self.training

    def deletion(self, j: int, purpose: str) -> Deletion:
        rows, response = self.trained(purpose).data.rows(purpose), self.responses[j]
        return Deletion(
            rows.targets(slice(j, j + 1)), response.whole_spectrum, response.choice.alpha
        )

    @cached_property
    def overviews(self) -> list[tuple[float, RowStatistics]]:
        """Each target's leave-one-out R², and its most influential rows."""
        problem, result = self.trained("Leave-one-out").data.problem, []
        for j, response in enumerate(self.responses):
            one, spectrum = problem.targets(slice(j, j + 1)), response.whole_spectrum
            press, top = overview(one, spectrum, response.choice.alpha, INFLUENTIAL_ROWS)
            total = response.quality.total_ss
            result.append((1 - press / total if total else np.nan, top))
        return result

    def columns(self, j: int, errors: str, level: float) -> dict[str, Array]:
        validation.require_choice(errors, "errors", ERRORS)
        response, level = self.responses[j], validation.as_level(level)
        if errors in ("hc3", "cluster"):
            limits = self._sandwich_limits(j, errors, level)
        elif response.has_covariance:
            limits = response.normal_limits(errors, level)
        else:
            blank = dict.fromkeys([*Limits._fields, "vif"], np.full(1 + self.encoder.width, np.nan))
            return {"estimate": response.estimates, **blank}
        return {
            "estimate": response.estimates,
            **limits._asdict(),
            "vif": response.vif(self.spread),
        }

    def _sandwich_limits(self, j: int, errors: str, level: float) -> Limits:
        deletion, response = self.deletion(j, f"errors={errors!r}"), self.responses[j]
        changes, df = deletion.row_changes(), response.quality.noise_df
        if errors == "cluster":
            groups = self.trained("This").groups
            if groups is None or (df := len(np.unique(groups)) - 1) < 1:
                raise Undefined("errors='cluster' needs a fit with groups=, and at least 2 groups.")
            changes = deletion.group_changes(groups)
        return response.limits(sum((block**2).sum(axis=0) for block in changes), df, level)

    def row_columns(self, j: int) -> dict[str, Array]:
        deletion, response = self.deletion(j, "Diagnosing each row"), self.responses[j]
        rows = deletion.rows
        statistics = every_row(rows, deletion.spectrum, deletion.alpha)
        values = fitted(rows, response.coef[:, None], response.intercept)[:, 0]
        return {
            "fitted": values,
            "residual": rows.y()[:, 0] - values,
            "loo_residual": statistics.errors / rows.root_weights(),
            "leverage": statistics.leverage,
            "cooks_distance": response.cooks_distance(statistics),
        }
