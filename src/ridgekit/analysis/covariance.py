"""A live fit's covariance. Terms are fitted without one, so it is worked out on first use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ridgekit.analysis.parts import Part
from ridgekit.analysis.response import Choice, Quality
from ridgekit.backend.arrays import Array
from ridgekit.inference.functionals import Noise
from ridgekit.inference.posterior import Posterior
from ridgekit.inference.term_tests import typical_factors
from ridgekit.model.spectrum import Spectrum

# Penalties within this factor of the typical ones give about the same intervals, and spare a
# second decomposition.
_NEAR_ENOUGH = 2.0


@dataclass(eq=False)
class Decomposed:
    """What a part's targets share. It is accurate down to `alpha`."""

    part: Part
    alpha: float

    @cached_property
    def spectrum(self) -> Spectrum:
        with self.part.solver.data.threads():
            spectrum = self.part.solver.spectrum(self.alpha).detached()
            _ = spectrum.whitened  # Formed once, for all targets.
        return spectrum

    @cached_property
    def spread(self) -> Array:
        return np.sqrt(self.part.solver.column_squares() / self.spectrum.centre.weight)


@dataclass(eq=False)
class Live:
    """The `Covariance` of the target at `column` of a part.

    Attributes:
        is_dependent: Whether only folds show the errors on new rows.
        held: The part with some coefficients held at their bounds, if any are.
    """

    whole: Decomposed
    column: int
    choice: Choice
    is_dependent: bool
    held: Part | None = None

    @property
    def is_truncated(self) -> bool:
        return self.choice.is_estimate

    @property
    def spread(self) -> Array:
        return self.whole.spread

    @cached_property
    def _own(self) -> Spectrum:
        return self.whole.spectrum.targets(slice(self.column, self.column + 1))

    @cached_property
    def spectrum(self) -> Spectrum | None:
        # With no direction known, each has its prior variance, which is an upper bound.
        return self._own.leading(0) if self._own.is_estimate else self._own

    @cached_property
    def fitted(self) -> Spectrum:
        """The spectrum whose residuals are the fit's."""
        return Decomposed(self.held, self.choice.alpha).spectrum if self.held else self._own

    @cached_property
    def typical(self) -> Spectrum | None:
        part, ratios = self.whole.part, self.whole.part.ratios
        if not ratios or self.is_truncated or self._own.n <= self._own.free:
            return None
        solver, penalty = part.solver, part.solver.penalty
        with solver.data.threads():
            terms = [term.columns for term in penalty.terms if not term.is_free]
            factors = typical_factors(solver.spectrum(ratios.alpha).detached(), ratios.alpha, terms)
            if len(terms) < 2 or (np.abs(np.log(factors)) < np.log(_NEAR_ENOUGH)).all():
                return None
            other = solver.reweighted(factors)
            spectrum = other.spectrum(ratios.alpha / 10).detached()
        return None if spectrum.is_estimate else spectrum

    @property
    def term_df(self) -> Array | None:
        ratios = self.whole.part.ratios
        return ratios.df if ratios and ratios.alpha == self.choice.alpha else None

    @cached_property
    def quality(self) -> Quality:
        choice, totals = self.choice, (self.held or self.whole.part).totals
        total = None if totals is None else totals[0 if self.held else self.column]
        quality = Quality.of(self.fitted, choice.alpha, total)
        if self.is_dependent and choice.cv_r_squared is not None:
            variance = (1 - choice.cv_r_squared) * quality.total_ss / quality.rows
            quality = quality._replace(held_out_variance=variance)
        own = self._own
        if choice.method != "cv" or own.is_estimate or not (own.residual_df and own.rss[0]):
            return quality
        # Folds often end near alpha = 0, where σ²/alpha would leave an unseen level unbounded.
        noise = Noise.estimated(own, np.array([choice.alpha]))
        typical = Posterior(own, choice.alpha, noise, True).debiasing.prior_variance
        return quality._replace(prior_variance=min(quality.prior_variance, typical))
