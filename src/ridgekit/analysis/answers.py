"""What a fit says of its terms, its variables and any contrast. None of it needs the rows."""

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.analysis.findings import Findings
from ridgekit.analysis.response import Response
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blocks
from ridgekit.exceptions import Undefined
from ridgekit.inference import term_tests
from ridgekit.inference.design_effects import DesignEffects
from ridgekit.inference.functionals import Functionals
from ridgekit.inference.posterior import (
    DEBIASED,
    Estimates,
    Posterior,
    debiased_estimates,
    t_quantile,
)
from ridgekit.tables.encoding import Block, Values, Writer
from ridgekit.tables.names import Header
from ridgekit.terms.blocks import Crossing, Curve, Factor, Product

_POINTS = 100
# A straight line is drawn this many standard deviations either side of the mean.
_REACH = 2.0


@dataclass(frozen=True, eq=False)
class Answers:
    """For the fit's target at place j."""

    fit: Findings
    j: int

    @property
    def response(self) -> Response:
        return self.fit.responses[self.j]

    @cached_property
    def errors(self) -> Estimates:
        """The coefficients' default errors. A model saved with none has the plain debiased ones."""
        errors = self.fit.errors()[self.j]
        return errors if errors.kind in DEBIASED else self.fit.errors("debiased")[self.j]

    @cached_property
    def _design_effects(self) -> DesignEffects | None:
        if self.errors.kind == "debiased":
            return None
        response = self.response
        return DesignEffects.of(self.errors, response.typical.debiasing(response.against_means[0]))

    def widening(self, X: Array, level: float) -> Array:
        """Return the factor by which dependent rows widen the limits of the mean at each row."""
        response = self.response
        is_dependent = response.choice.is_series or response.quality.held_out_variance
        if not (is_dependent and response.has_covariance and (effects := self._design_effects)):
            return 1.0
        debiasing, result = response.typical.debiasing, np.empty(X.shape[0])
        share = debiasing.spectrum.factors(np.array([debiasing.light]))
        for part in blocks(range(len(result)), max(2**19 // X.shape[1], 64)):
            weights = Functionals.predictions(debiasing.spectrum, X[part], np.inf).coordinates.T
            result[part] = effects(weights * share, np.ones((1, 1 + X.shape[1])))
        quantiles = (t_quantile(level, df) for df in (effects.df, response.quality.noise_df))
        return np.sqrt(np.maximum(result, 1)) * operator.truediv(*quantiles)

    def terms(self) -> dict[str, Array]:
        places = range(len(self.fit.layout.names))
        return {
            "columns": np.bincount(self.fit.layout.term_of),
            "alpha": self.response.alphas,
            "df": np.array([self._df(term) for term in places]),
            "std_dev": np.array([self._std_dev(term) for term in places]),
            "p_value": np.array([self._p_value(term) for term in places]),
        }

    def _split(self, term: int) -> tuple[Array, Array]:
        """Return a term's penalised columns, and its free ones."""
        layout, alphas = self.fit.layout, self.response.alphas
        columns = layout.columns(term)
        is_free = layout.is_free[columns] | (not alphas[term] and bool(alphas.any()))
        return columns[~is_free], columns[is_free]

    def _df(self, term: int) -> float:
        response, (penalised, free) = self.response, self._split(term)
        if not response.has_covariance:
            known = response.covariance.term_df
            if known is None and np.count_nonzero(self.fit.layout.is_penalised) == 1:
                known = response.quality.df * self.fit.layout.is_penalised
            return np.nan if known is None else known[term] + len(free)
        spectrum = response.whole.spectrum
        penalised, free = (np.setdiff1d(some, response.at_bound) for some in (penalised, free))
        df = term_tests.term_df(spectrum, response.choice.alpha, penalised)
        return df * (response.alphas[term] < np.inf) + term_tests.free_rank(spectrum, free)

    def _std_dev(self, term: int) -> float:
        response, encoder = self.response, self.fit.encoder
        if not 0 < (alpha := response.alphas[term]) < np.inf:
            return 0.0 if alpha else np.nan
        columns = self.fit.layout.columns(term)
        first, last = np.searchsorted(encoder.starts, columns[[0, -1]], "right") - 1
        scale = encoder.blocks[first].scale if first == last and self.fit.standardize else 1.0
        return float(np.sqrt(response.quality.noise_variance / alpha)) / scale

    def _p_value(self, term: int) -> float:
        response, (penalised, free) = self.response, self._split(term)
        is_held = np.isin(self.fit.layout.columns(term), response.at_bound).all()
        if is_held or not response.has_covariance or response.withheld("debiased", whole=True):
            return np.nan
        spectrum = response.typical.spectrum
        return term_tests.p_value(spectrum, self._alpha, penalised, free, self._design_effects)

    @cached_property
    def _alpha(self) -> float:
        """The typical penalty, which the tests use whatever alpha was given."""
        typical = self.response.typical
        chosen = Posterior(typical.spectrum, typical.alpha, typical.noise, True)
        return chosen.debiasing.typical if typical.spectrum.rank else 1.0

    def importance(self) -> dict[str, float]:
        """Return each variable's share, largest first. An interaction counts for all of its own."""
        response, encoder = self.response, self.fit.encoder
        owned: dict[str, list[int]] = {column.name: [] for column in encoder.columns}
        for block, span in encoder.spans():
            for name in block.variables:
                owned[name] += range(span.start, span.stop)
        variance = response.quality.total_ss / self._weight or np.nan
        shares = {name: self._variance(some) / variance for name, some in owned.items()}
        return dict(sorted(shares.items(), key=lambda pair: -pair[1]))

    @property
    def _weight(self) -> float:
        return self.response.posterior.spectrum.centre.weight

    def _variance(self, columns: list[int]) -> float:
        """Return the variance over the training rows of these columns' part of the fit."""
        response, coef = self.response, self.response.coef[columns]
        if len(columns) == 1:
            return float(coef[0] * response.spread[columns[0]]) ** 2
        if response.choice.is_estimate and self.fit.training:
            rows = self.fit.trained("Importance", self.j)[0].part.solver.problem.rows
            part, weights = rows.stored()[:, columns] @ coef, rows.row_weights()
            return float(np.cov(part, aweights=weights, ddof=0))
        spectrum = response.whole.spectrum
        scaled = coef * spectrum.scale[columns]
        fits = scaled @ spectrum.V[columns] * spectrum.d
        free = spectrum.reduction.overlap[:, columns] @ scaled if spectrum.reduction else fits[:0]
        return float(fits @ fits + free @ free) / self._weight

    def contrast(self, weights: Any, level: float) -> dict[str, float]:
        if not hasattr(weights, "items") or not len(weights):
            raise ValueError("A contrast maps coefficients' names to weights, as in {'g=A': 1}.")
        header = Header(["intercept", *self.fit.encoder.names], "The model", None, "coefficient")
        row = np.zeros((1, len(header.names)))
        for name, weight in weights.items():
            row[0, header.place(header.numbered(name))] += validation.as_real(weight, "The weights")
        validation.require_finite(row[0], "The contrast")
        columns = self._combinations(row).columns(validation.as_level(level))
        return {"estimate" if k == "debiased" else k: float(v[0]) for k, v in columns.items()}

    def _combinations(self, rows: Array, is_curve: bool = False) -> Estimates:
        """Debias sums of the intercept and coefficients, (j, 1 + p), as `to_frame` has those."""
        response, given, on_intercept = self.response, rows, rows[:, 0]
        posterior, (own, values) = response.typical, response.against_means
        spectrum, rows, at_means = posterior.spectrum, rows[:, 1:].copy(), np.zeros(len(values) - 1)
        if response.withheld("debiased", whole=True):
            return Estimates("debiased", given @ response.estimates, on_intercept * np.nan, np.inf)
        for levels in response.levels:
            rows[:, levels] -= rows[:, levels].mean(axis=1, keepdims=True)
            at_means[levels] = 1 / len(levels)
        rows += np.outer(on_intercept, spectrum.centre.centred_x(at_means) * (response.spread > 0))
        debiased = posterior.debiasing(Functionals.of_rows(spectrum, rows, on_intercept))
        noise = debiased.noise
        if effects := self._design_effects:
            sizes = own.coordinates**2 @ spectrum.factors(np.array([posterior.debiasing.light]))
            effects = effects.at_least_measured() if is_curve else effects
            noise = noise * effects(debiased.weights, given**2 * sizes[:, 0])
        return debiased_estimates(self.errors.kind, given @ values, debiased, noise, self.errors.df)

    def blocks_of(self, name: str) -> list[tuple[Block, slice]]:
        """Return a variable's own blocks, or an interaction's. A curve's name is its variable's."""
        spans = list(self.fit.encoder.spans())
        names = list(
            dict.fromkeys(
                [
                    *(b.name for b, _ in spans),
                    *(b.variables[0] for b, _ in spans if len(b.variables) == 1),
                ]
            )
        )
        name = (header := Header(names, "The model", None, "effect")).spelling(
            header.numbered(name)
        )
        named = [pair for pair in spans if pair[0].name == name]
        if named and len(named[0][0].variables) > 1:
            if not named[0][0].has_levels:
                raise Undefined(f"{name!r} is a product of numbers. Its slope is in to_frame().")
            return named
        variables = named[0][0].variables if named else (name,)
        return [pair for pair in spans if pair[0].variables == variables]

    def effect(self, name: str, level: float) -> dict[str, Array]:
        """The limits are a debiased estimate's, widened where need be to take in the effect."""
        response, spans = self.response, self.blocks_of(name)
        block, span = spans[0]
        if block.has_levels:
            value, effect = np.array(_labels(block), object), response.coef[span]
            seen = (response.spread[span] > 0) & (block.kind == "category")
            effect = effect - (effect[seen].mean() if seen.any() else 0.0)
            own = slice(1 + span.start, 1 + span.stop)
            limits = {k: v[own] for k, v in self.errors.columns(validation.as_level(level)).items()}
        else:
            value, rows = self._along(spans)
            effect, limits = rows @ response.coef, dict.fromkeys(("lower", "upper"), value * np.nan)
            if response.has_covariance:
                estimates = self._combinations(np.pad(rows, ((0, 0), (1, 0))), is_curve=True)
                limits = estimates.columns(validation.as_level(level))
        lower, upper = np.minimum(limits["lower"], effect), np.maximum(limits["upper"], effect)
        if block.kind == "date":
            value = np.round(value * 86400).astype("datetime64[s]")
        return {"value": value, "effect": effect, "lower": lower, "upper": upper}

    def _along(self, spans: list[tuple[Block, slice]]) -> tuple[Array, Array]:
        """Return values of a number, and the centred rows of the design that they give."""
        response = self.response
        block, span = max(spans, key=lambda s: (isinstance(s[0], Curve), isinstance(s[0], Product)))
        ends = block.mean + _REACH * response.spread[span.start] * np.array([-1, 1])
        ends = np.array(block.knots)[[0, -1]] if isinstance(block, Curve) else ends
        factor = block.numbers[0] if isinstance(block, Product) else Factor(block.name)
        value = factor.invert(np.linspace(ends[0], ends[1], _POINTS))
        value = np.array([0.0, 1.0]) if block.kind == "boolean" else value
        writer = Writer(len(value), len(response.coef), False, None)
        means = np.zeros(len(response.coef))
        for block, span in spans:
            block.write(Values({factor.column: value}, None), writer, span.start)
            means[span.start] = block.mean
            if response.spectrum:
                centre, own = (
                    response.spectrum.centre,
                    slice(span.start, span.stop - block.has_missing),
                )
                means[own] = (centre.x_origin + centre.x_offset)[own]
        return value, writer.design() - means


def _labels(block: Any) -> list[str]:
    return list(block.levels if isinstance(block, Crossing) else block.labels)
