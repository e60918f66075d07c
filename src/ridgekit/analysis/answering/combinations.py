"""Errors of any sum of one target's coefficients. A saved model gives the same ones."""

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.analysis.findings import Findings
from ridgekit.analysis.request import as_number
from ridgekit.analysis.response import Response
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blocks
from ridgekit.inference.design_effects import DesignEffects
from ridgekit.inference.functionals import Functionals
from ridgekit.inference.posterior import DEBIASED, Estimates, debiased_estimates, t_quantile
from ridgekit.model.spectrum import Spectrum
from ridgekit.tables.names import Header

KINDS = (None, *DEBIASED, "posterior")


@dataclass(frozen=True, eq=False)
class Combinations:
    """For the fit's target at place j, with errors of this `kind`, or else the default one."""

    fit: Findings
    j: int
    kind: str | None = None

    def __post_init__(self) -> None:
        validation.require_choice(self.kind, "errors", KINDS)

    @property
    def response(self) -> Response:
        return self.fit.responses[self.j]

    @cached_property
    def errors(self) -> Estimates:
        """The coefficients' errors. A model saved with none has the plain debiased ones."""
        errors = self.fit.errors(self.kind)[self.j]
        return (
            errors if self.kind or errors.kind in DEBIASED else self.fit.errors("debiased")[self.j]
        )

    @cached_property
    def design_effects(self) -> DesignEffects | None:
        if self.errors.kind in ("debiased", "posterior"):
            return None
        response = self.response
        return DesignEffects.of(self.errors, response.typical.debiasing(response.against_means[0]))

    def widening(self, X: Array, level: float) -> Array:
        """Return the factor by which dependent rows widen the limits of the mean at each row."""
        response = self.response
        is_dependent = response.choice.is_series or response.quality.held_out_variance
        if not (is_dependent and response.has_covariance and (effects := self.design_effects)):
            return 1.0
        debiasing, result = response.typical.debiasing, np.empty(X.shape[0])
        share = debiasing.spectrum.factors(np.array([debiasing.light]))
        for part in blocks(range(len(result)), max(2**19 // X.shape[1], 64)):
            weights = Functionals.predictions(debiasing.spectrum, X[part], np.inf).coordinates.T
            result[part] = effects(weights * share, np.ones((1, 1 + X.shape[1])))
        quantiles = (t_quantile(level, df) for df in (effects.df, response.quality.noise_df))
        return np.sqrt(np.maximum(result, 1)) * operator.truediv(*quantiles)

    def contrast(self, weights: Any, level: float) -> dict[str, float]:
        if not hasattr(weights, "items") or not len(weights):
            raise ValueError("A contrast maps coefficients' names to weights, as in {'g=A': 1}.")
        header = Header(["intercept", *self.fit.encoder.names], "The model", None, "coefficient")
        row = np.zeros((1, len(header.names)))
        for name, weight in weights.items():
            if not np.isfinite(value := as_number(weight, np.nan)):
                raise ValueError(f"The weight of {name!r} must be a number, not {weight!r}.")
            row[0, header.place(header.numbered(name))] += value
        found = self.estimates(row)
        columns = {
            "estimate": np.where(
                np.isnan(found.centre), row @ self.response.estimates, found.centre
            )
        }
        columns |= found.columns(validation.as_level(level))
        return {name: float(values[0]) for name, values in columns.items() if name != "debiased"}

    def estimates(self, rows: Array, is_curve: bool = False) -> Estimates:
        """Return those of sums of the intercept and coefficients, (j, 1 + p), as in `to_frame`."""
        response, kind = self.response, self.errors.kind
        whole, blank = response.whole, np.full(len(rows), np.nan)
        if rows[:, 1:][:, list(response.at_bound)].any() or response.withheld(kind, whole=True):
            return Estimates(kind, blank, blank, np.inf)
        if kind == "posterior":
            functionals = self._functionals(whole.spectrum, rows, [])
            return whole.estimates(functionals, rows @ response.estimates, kind)
        spectrum, debiasing = response.typical.spectrum, response.typical.debiasing
        (own, values), debiased = (
            response.against_means,
            debiasing(self._functionals(spectrum, rows, response.levels)),
        )
        noise = debiased.noise
        if effects := self.design_effects:
            sizes = own.coordinates**2 @ spectrum.factors(np.array([debiasing.light]))
            effects = effects.at_least_measured() if is_curve else effects
            noise = noise * effects(debiased.weights, rows**2 * sizes[:, 0])
        return debiased_estimates(kind, rows @ values, debiased, noise, self.errors.df)

    def _functionals(self, spectrum: Spectrum, rows: Array, categories: list[Array]) -> Functionals:
        """Take the levels of `categories` against their mean, and the intercept at it."""
        on_intercept, rows, at_means = rows[:, 0], rows[:, 1:].copy(), np.zeros(rows.shape[1] - 1)
        for levels in categories:
            rows[:, levels] -= rows[:, levels].mean(axis=1, keepdims=True)
            at_means[levels] = 1 / len(levels)
        at_zero = spectrum.centre.centred_x(at_means) * (self.response.spread > 0)
        return Functionals.of_rows(spectrum, rows + np.outer(on_intercept, at_zero), on_intercept)
