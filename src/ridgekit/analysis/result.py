"""The result of `rk.fit`."""

import os
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgekit.analysis.answering.answers import Answers
from ridgekit.analysis.answering.effects import effect_of
from ridgekit.analysis.answering.prediction import Predictor
from ridgekit.analysis.answering.validation import MODELS, validate
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.presenting.saving import read_model, save
from ridgekit.analysis.presenting.summary import Summary, summarise
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.inference.path import RidgePath

if TYPE_CHECKING:
    import pandas as pd


class Fit(Findings):
    """A fitted model, from `rk.fit` or `rk.load`.

    With k targets, `alpha`, `intercept`, `coef` and the figures of fit gain a leading axis,
    and predictions gain an axis after the rows'. `rows` counts the rows that any target uses.
    """

    @classmethod
    def of(cls, findings: Findings) -> "Fit":
        return cls(**{f.name: getattr(findings, f.name) for f in fields(findings) if f.init})

    def __repr__(self) -> str:
        alphas = ", ".join(f"{alpha:.4g}" for alpha in np.ravel(self.alpha))
        return f"<Fit of {self.targets}: {self.rows} × {self.encoder.width}, alpha {alphas}>"

    def _each(self, values: list[Any], dtype: Any = None) -> Any:
        array = np.array(values, dtype=dtype)
        return array if len(values) > 1 else array[0] if array.ndim > 1 or dtype else array.item()

    @property
    def alpha(self) -> Any:
        """The penalty of the term `shared`, or else of the first penalised term.

        It is infinite when no signal was detected there.
        """
        return self._each([self.lead_alpha(response) for response in self.responses])

    @property
    def intercept(self) -> Any:
        return self._each([response.intercept for response in self.responses], self.dtype)

    @property
    def coef(self) -> Array:
        """The coefficients in the original units, in the order of `feature_names`."""
        return self._each([response.coef for response in self.responses], self.dtype)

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
        """R² of the predictions that leave out each row, or with `groups` its whole group."""
        return self._each([overview.r_squared for overview in self.overviews])

    @property
    def cv_r_squared(self) -> Any:
        """R² of the pooled held-out predictions of the folds that chose alpha, or NaN."""
        scores = (response.choice.cv_r_squared for response in self.responses)
        return self._each([np.nan if score is None else score for score in scores])

    @property
    def condition_number(self) -> Array:
        """That of the scaled design, and then that with the penalty: √((d₁² + α)/(dₚ² + α))."""
        return self._each([response.quality.condition for response in self.responses])

    @cached_property
    def path(self) -> RidgePath:
        """Every other penalty's model, from the same decomposition. Terms keep their ratios."""
        if len(self.training) > 1:
            raise Undefined(
                "There is no single path, since the targets have gaps in different rows, or each "
                "weighs the terms in its own way. Fit a target alone for its path."
            )
        part = self.trained("The path", 0)[0].training.part
        return RidgePath(part.solver, len(self.responses) == 1, part.offset)

    def summary(
        self,
        errors: str | None = None,
        level: float = 0.95,
        max_terms: int | None = 40,
        lags: int | None = None,
    ) -> Summary:
        """Describe the fit, for a terminal or a notebook.

        Past `max_terms` coefficients, those with the largest effects are shown.
        `errors`, `level` and `lags` are as in `to_frame`.
        """
        return summarise(self, errors, level, max_terms, lags)

    def to_frame(
        self, errors: str | None = None, level: float = 0.95, lags: int | None = None
    ) -> "pd.DataFrame":
        """Return the intercept and coefficients, with errors, intervals, p-values and VIFs.

        `estimate` is the ridge coefficient. `debiased` is free of its pull towards zero, and is
        what `std_error`, the limits and `p_value` describe. A level is taken against the mean of
        its category. NaN marks a number that cannot be trusted; the summary says why.

        Parameters
        ----------
        errors : {"debiased", "robust", "cluster", "hac", "posterior", "sampling", "hc3"}, optional
            By default, whichever of the first four the data call for: those for independent
            rows with equal noise, for unequal noise, for `groups`, or for serial correlation.
            The last three describe the ridge estimate itself, and have no `debiased` column.
        lags : int, optional
            Gives "hac" errors by Newey and West's formula, with this many lags.
        """
        import pandas as pd

        index = pd.Index(["intercept", *self.feature_names], name="term")
        columns = (self.columns(j, errors, level, lags) for j in range(len(self.responses)))
        return self._stacked([pd.DataFrame(some, index) for some in columns])

    def terms(self, errors: str | None = None) -> "pd.DataFrame":
        """Return each term's number of `columns`, `alpha`, `df`, `std_dev` and `p_value`.

        `std_dev` is the root of its variance component, and `p_value` is for no effect at all.
        A curve's df counts its straight line. `errors` is as in `contrast`.
        """
        import pandas as pd

        index = pd.Index(self.layout.names, name="term")
        return self._stacked([pd.DataFrame(one.terms(), index) for one in self._answers(errors)])

    def importance(self) -> "pd.Series":
        """Return the variance of each variable's whole contribution, over the target's."""
        import pandas as pd

        each = (pd.Series(one.importance(), name="importance") for one in self._answers())
        return self._stacked([shares.rename_axis("variable") for shares in each])

    def effect(self, name: str, level: float = 0.95, errors: str | None = None) -> "pd.DataFrame":
        """Return a curve, a straight line or a category's levels, centred and with limits.

        `errors` is as in `contrast`.
        """
        import pandas as pd

        return self._stacked(
            [pd.DataFrame(effect_of(one, name, level)) for one in self._answers(errors)]
        )

    def contrast(self, weights: Any, level: float = 0.95, errors: str | None = None) -> "pd.Series":
        """Return a debiased sum of coefficients, such as `{"town=A": 1, "town=B": -1}`.

        `errors` is one of `to_frame`'s first five kinds. With "posterior", the sum is that of the
        ridge estimates, and its limits are a mixed model's.
        """
        import pandas as pd

        return self._stacked(
            [pd.Series(one.contrast(weights, level)) for one in self._answers(errors)]
        )

    def validate(self, cv: Any = 5) -> "pd.DataFrame":
        """Return the pooled held-out errors of this model, of least squares and of the mean.

        The encoding and the penalties are learned again in each fold. `cv` is as in `rk.fit`:
        a number gives folds of whole groups, or else consecutive blocks of rows.
        """
        import pandas as pd

        index = pd.Index(MODELS, name="model")
        return self._stacked([pd.DataFrame(scores, index) for scores in validate(self, cv)])

    def _answers(self, errors: str | None = None) -> list[Answers]:
        return [Answers(self, j, errors) for j in range(len(self.responses))]

    def diagnostics(self) -> "pd.DataFrame":
        """Return each row's fitted value, residuals, leverage and Cook's distance.

        The index is the row's position in the data, counting from 0. With `groups`,
        `loo_residual` is from the fit without the row's whole group.
        """
        import pandas as pd

        frames = []
        for target in self.trained("Diagnosing each row"):
            columns, used = target.row_columns(), target.training.part.used
            if used is None:
                raise Undefined("Diagnosing each row needs a fit with stream=False.")
            frames.append(pd.DataFrame(columns, pd.Index(np.flatnonzero(used), name="row")))
        return self._stacked(frames)

    def _stacked(self, frames: list[Any]) -> Any:
        import pandas as pd

        if len(frames) == 1:
            return frames[0]
        return pd.concat(frames, keys=self.targets, names=["target"])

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
        of: str = "observation",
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
        of : {"observation", "mean"}
            The second gives limits for the mean response, from the posterior.
        """
        predictor = Predictor(self, validation.as_level(level), method, of)
        return predictor.collect(data, reading, weights)

    def save(self, file: str | os.PathLike[str], covariance: bool | int = True) -> None:
        """Write the model, without its rows, to one file that `rk.load` opens.

        Prediction intervals need the `covariance`, which takes p × rank numbers. False leaves it
        out. A number keeps that many leading directions, which can only widen them.
        """
        save(self, Path(file), covariance)

    def report(
        self,
        file: str | os.PathLike[str],
        errors: str | None = None,
        level: float = 0.95,
        lags: int | None = None,
    ) -> None:
        """Write a self-contained HTML report. The other arguments are as in `to_frame`."""
        from ridgekit.analysis.presenting.report import write_report

        write_report(self, Path(file), errors, level, lags)


def load(file: str | os.PathLike[str]) -> Fit:
    """Open a model that `Fit.save` or `ridgekit fit --model` wrote. No code in it is run."""
    return Fit.of(read_model(Path(file)))
