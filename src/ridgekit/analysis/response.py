"""The fit of one target, and what can be said of it without the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.inference.deletion import RowStatistics
from ridgekit.inference.errors import Evidence
from ridgekit.inference.functionals import Functionals, Noise
from ridgekit.inference.posterior import DEBIASED, Estimates, Posterior, t_quantile
from ridgekit.model.spectrum import Spectrum
from ridgekit.tables.encoding import Encoder
from ridgekit.terms.blocks import Factor


class Choice(NamedTuple):
    """The penalty, and how it was chosen.

    Attributes:
        method: A criterion's name, "cv" or "given".
        folds: The folds of "cv", in words.
        autocorrelation: The residuals', at lag one. It is 0 where the order of rows is no guide.
        is_series: Whether that is strong enough to mislead a criterion.
    """

    alpha: float
    method: str
    cv_r_squared: float | None = None
    is_estimate: bool = False
    folds: str | None = None
    autocorrelation: float = 0.0
    is_series: bool = False


class Quality(NamedTuple):
    """Figures for the whole fit. NaN marks one that is undefined.

    Attributes:
        df: The effective degrees of freedom of the penalised part.
        prior_variance: σ²/alpha, the variance of a scaled coefficient that has no data.
        condition: The condition number of the scaled design, before and after the penalty.
        held_out_variance: The folds' mean squared error if the rows are dependent, or else 0.
    """

    rows: int
    free: int
    df: float
    noise_variance: float
    prior_variance: float
    noise_df: float
    total_ss: float
    r_squared: float
    condition: tuple[float, float]
    held_out_variance: float = 0.0

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(cls, spectrum: Spectrum, alpha: float, total: float | None = None) -> Quality:
        """`total` is the target's sum of squares, if the spectrum's is less an offset."""
        alphas = np.array([alpha])
        noise = Noise.estimated(spectrum, alphas)
        total = spectrum.total_ss[0] if total is None else total
        is_undefined = not (spectrum.residual_df or alpha)
        return cls(
            spectrum.n + spectrum.repeats,
            spectrum.free,
            float(spectrum.df(alphas)[0]),
            np.nan if is_undefined else float(noise.variance[0, 0]),
            float(noise.prior[0, 0]),
            float(noise.df[0]),
            float(total),
            float(1 - spectrum.rss_at(alphas)[0, 0] / total),
            _condition(spectrum, alpha),
        )


def _condition(spectrum: Spectrum, alpha: float) -> tuple[float, float]:
    if not spectrum.rank:
        return np.nan, np.nan
    constant = 0 if spectrum.is_estimate else int((~spectrum.whitened.any(axis=1)).sum())
    most, least = spectrum.d[0] ** 2, spectrum.d[-1] ** 2 * (spectrum.nullity <= constant)
    after = 1.0 if alpha == np.inf else float(np.sqrt((most + alpha) / (least + alpha)))
    return (np.nan, np.nan) if spectrum.is_estimate else (float(np.sqrt(most / least)), after)


def categories(encoder: Encoder) -> list[slice]:
    """Return the columns of each category's levels."""
    return [span for block, span in encoder.compounds if block.kind == "category"]


class Covariance(Protocol):
    """What a decomposition tells of one target, live or saved."""

    @property
    def quality(self) -> Quality: ...

    @property
    def spread(self) -> Array:
        """Each column's standard deviation in this target's rows."""

    @property
    def spectrum(self) -> Spectrum | None:
        """None if the covariance was not kept."""

    @property
    def is_truncated(self) -> bool:
        """Whether the spectrum holds only its leading directions."""

    @property
    def typical(self) -> Spectrum | None:
        """The spectrum with each term's variance at its posterior mean, if that is another."""

    @property
    def term_df(self) -> Array | None:
        """The degrees of freedom of each term's penalised columns, if known without a spectrum."""


@dataclass(frozen=True, eq=False)
class Response:
    """One target's model.

    Attributes:
        alphas: Each term's penalty. The choice's alpha is the spectrum's, which scales them all.
        categories: The columns of each category's levels.
        prior: What the coefficients are shrunk toward, if not zero.
        at_bound: The coefficients that are at one of their bounds.
        saved_errors: The default errors of a model that was loaded.
    """

    target: Factor
    choice: Choice
    coef: Array
    intercept: float
    alphas: Array
    categories: list[slice]
    covariance: Covariance
    prior: Array | None = None
    at_bound: tuple[int, ...] = ()
    saved_errors: Estimates | None = None

    @property
    def name(self) -> str:
        return self.target.column

    @property
    def quality(self) -> Quality:
        return self.covariance.quality

    @property
    def spread(self) -> Array:
        return self.covariance.spread

    @property
    def spectrum(self) -> Spectrum | None:
        return self.covariance.spectrum

    @property
    def is_truncated(self) -> bool:
        return self.covariance.is_truncated

    @property
    def estimates(self) -> Array:
        return np.append(self.intercept, self.coef)

    @property
    def is_chosen(self) -> bool:
        return self.choice.method != "given"

    @property
    def has_covariance(self) -> bool:
        return self.spectrum is not None and not self.is_truncated

    @cached_property
    def posterior(self) -> Posterior:
        if self.spectrum is None:
            raise Undefined("This needs the covariance, and the model was saved without it.")
        q, is_chosen = self.quality, self.is_chosen and not self.is_truncated
        parts = [[np.nan_to_num(q.noise_variance)]], [[q.prior_variance]], [q.noise_df]
        return Posterior(self.spectrum, self.choice.alpha, Noise(*map(np.array, parts)), is_chosen)

    @property
    def whole(self) -> Posterior:
        """The posterior, for what needs every direction of it."""
        if self.is_truncated:
            saved = "was saved with part of it"
            why = "is too large to decompose" if self.choice.is_estimate else saved
            raise Undefined(f"This needs the whole covariance, and the model {why}.")
        return self.posterior

    @cached_property
    def typical(self) -> Posterior:
        """The posterior that debiased estimates start from, in which no term is out."""
        whole, spectrum = self.whole, self.covariance.typical
        return replace(whole, spectrum=spectrum) if spectrum else whole

    @cached_property
    def against_means(self) -> tuple[Functionals, Array]:
        """The intercept and coefficients, levels against their mean, and `typical`'s values."""
        spectrum, values = self.typical.spectrum, self.estimates
        if self.typical is not self.whole or self.at_bound:
            coef = spectrum.coef(np.array([self.choice.alpha]))
            values = np.append(spectrum.centre.intercept(coef), coef[:, 0] + self.offset)
        for levels in self.levels if self.prior is not None else ():
            values[0] += (mean := self.offset[levels].mean())
            values[1 + levels] -= mean
        if self.typical is self.whole and not self.levels:
            return self.functionals, values
        return Functionals.coefficients(spectrum, self.levels), values

    @property
    def offset(self) -> Array:
        return np.zeros(len(self.coef)) if self.prior is None else self.prior

    @cached_property
    def functionals(self) -> Functionals:
        return Functionals.coefficients(self.whole.spectrum)

    @property
    def levels(self) -> list[Array]:
        """The columns of each category's levels that this target's rows have, if several."""
        each = (span.start + np.flatnonzero(self.spread[span]) for span in self.categories)
        return [levels for levels in each if levels.size]

    def errors(
        self, kind: str | None, lags: int | None = None, evidence: Evidence | None = None
    ) -> Estimates:
        """Return those of the intercept and each coefficient. Most kinds need the `evidence`."""
        if evidence:
            evidence.require_possible(kind, lags)
        is_lacking = not self.has_covariance and not (evidence and kind)
        if is_lacking or self.withheld(kind or "debiased", whole=True):
            blank = np.full(1 + len(self.coef), np.nan)
            return Estimates(kind or "debiased", blank, blank, np.inf)
        posterior, functionals, values = self.whole, self.functionals, self.estimates
        if is_debiased := kind in (None, *DEBIASED):
            posterior, (functionals, values) = self.typical, self.against_means
        if evidence:
            found = evidence.estimates(posterior, functionals, values, kind, lags)
        else:
            found = posterior.estimates(functionals, values, kind or "debiased")
        blank = np.ones(len(values))
        blank[1:][list(self.at_bound)] = np.nan
        if not is_debiased:
            # A term that is out has no spread about its estimate of zero.
            blank[1:][(self.coef == self.offset) & (np.inf in self.alphas)] = np.nan
        width = None if found.width is None else found.width * blank
        centre = found.centre * blank if is_debiased else found.centre
        return found._replace(centre=centre, std_error=found.std_error * blank, width=width)

    def withheld(self, kind: str, *, whole: bool = False) -> str | None:
        """Say why coefficients get no errors of this kind. With `whole`, only if none does."""
        quality, spectrum = self.quality, self.spectrum
        is_unknown = np.isnan(quality.noise_variance) and not self.is_chosen
        if quality.rows <= quality.free or is_unknown:
            return (
                "Least squares fits every row exactly and leaves no residual degrees of freedom, "
                "so there are no standard errors, intervals or p-values."
            )
        is_exact = kind in DEBIASED and spectrum and spectrum.residual_df and not spectrum.rss[0]
        if is_exact or quality.noise_variance == 0 or not quality.total_ss:
            return "The fit is exact, so there are no standard errors, intervals or p-values."
        if self.choice.alpha == np.inf and not (whole or kind in DEBIASED):
            return "At an infinite alpha, these errors exist only for unpenalised terms."
        return None

    def vif(self) -> Array:
        """Return Marquardt's ridge VIFs: the sampling variance over that of a lone column."""
        spectrum, spread, alphas = self.whole.spectrum, self.spread, np.array([self.choice.alpha])
        unit = Noise.given(1.0, alphas).of(self.functionals, spectrum, alphas, "sampling")[1:, 0]
        vif = np.where(spread > 0, unit * spread**2 * spectrum.centre.weight, np.nan)
        if self.choice.alpha == 0:
            vif[(self.functionals.outside[1:] > 0) & (spread > 0)] = np.inf
        return np.append(np.nan, vif)

    @np.errstate(divide="ignore", invalid="ignore")
    def cooks_distance(self, rows: RowStatistics) -> Array:
        quality = self.quality
        return rows.pull / ((quality.noise_variance or np.nan) * (quality.df + quality.free))

    def half_width(self, X: Array, level: float, weights: Array, extra: Array) -> Array:
        """Return half the normal prediction interval. `extra` is each row's added variance.

        At an infinite weight a row has no noise, which gives the interval of the mean.
        """
        posterior, quality = self.posterior, self.quality
        has_prior = self.is_chosen or posterior.spectrum.nullity
        if (np.isnan(quality.noise_variance) and not has_prior) or quality.rows <= quality.free:
            raise Undefined("There is no interval: the fit leaves no residual degrees of freedom.")
        variance = posterior.predictive(X, weights) + extra
        # Part of the noise of dependent rows passes for signal, and only folds reveal it.
        variance = np.maximum(variance, quality.held_out_variance / weights)
        return t_quantile(level, quality.noise_df) * np.sqrt(variance)
