"""What a fit says of its terms and its variables."""

from functools import cached_property, partial

import numpy as np

from ridgekit.analysis.answering.combinations import Combinations
from ridgekit.backend.arrays import Array
from ridgekit.inference import term_tests
from ridgekit.inference.posterior import Posterior


class Answers(Combinations):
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
        """Return a term's penalised columns, and its free ones, but for those at a bound."""
        layout, alphas = self.fit.layout, self.response.alphas
        columns = np.setdiff1d(layout.columns(term), self.response.at_bound).astype(np.intp)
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
        if len(columns := np.append(penalised, free)) == 1 and self.errors.kind != "posterior":
            return float(self.errors.columns(0.95)["p_value"][1 + columns[0]])
        if not (columns.size and response.has_covariance) or response.withheld(
            "debiased", whole=True
        ):
            return np.nan
        test = partial(
            term_tests.p_value, response.typical.spectrum, self._alpha, self.design_effects
        )
        if not (penalised.size and free.size):
            return test(penalised, free)
        # A curve's many directions would dilute the evidence of a straight line.
        return min(2 * float(np.fmin(test(penalised, free), test(penalised[:0], free))), 1.0)

    @cached_property
    def _alpha(self) -> float:
        """The typical penalty, which the tests use whatever alpha was given."""
        typical = self.response.typical
        chosen = Posterior(typical.spectrum, typical.alpha, typical.noise, True)
        return chosen.debiasing.typical if typical.spectrum.rank else 1.0

    def importance(self) -> dict[str, float]:
        """Return each variable's share, largest first. An interaction counts for all of its own."""
        response, encoder = self.response, self.fit.encoder
        variances = ((response.coef * response.spread) ** 2)[encoder.starts[:-1]].tolist()
        shares = (
            {}
            if encoder.derived
            else dict(zip((c.name for c in encoder.columns), variances, strict=True))
        )
        owned: dict[str, list[int]] = {}
        for block, span in encoder.spans() if not encoder.is_plain else ():
            for name in block.variables:
                owned.setdefault(name, []).extend(range(span.start, span.stop))
        shares |= {name: self._variance(some) for name, some in owned.items()}
        total = response.quality.total_ss / self._weight or np.nan
        return {
            name: shares[name] / total
            for name in sorted(shares, key=shares.__getitem__, reverse=True)
        }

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
