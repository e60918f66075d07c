"""The fit of one target, and what can be said of it without the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ridgekit.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.stats import criteria, diagnostics
from ridgekit.stats.covariance import Functionals, Noise
from ridgekit.stats.intervals import Uncertainty, p_values, t_quantile


class Choice(NamedTuple):
    """The penalty, and how it was chosen: a criterion's name, "cv" or "given"."""

    alpha: float
    method: str
    cv_r_squared: float | None = None
    is_estimate: bool = False


class Quality(NamedTuple):
    """Figures for the whole fit. NaN marks one that is undefined.

    Attributes:
        df: The effective degrees of freedom of the penalised part.
        prior_variance: σ²/alpha, the variance of a scaled coefficient that has no data.
        condition: The condition number of the scaled design, before and after the penalty.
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
    autocorrelation: float

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(cls, spectrum: Spectrum, alpha: float, autocorrelation: float) -> "Quality":
        alphas = np.array([alpha])
        noise = Noise.estimated(spectrum, alphas)
        total = spectrum.rss[0] + (spectrum.all_z**2).sum()
        is_undefined = not (spectrum.spare or alpha)
        return cls(
            spectrum.n + spectrum.repeats,
            spectrum.free,
            float(criteria.df(spectrum, alphas)[0]),
            np.nan if is_undefined else float(noise.variance[0, 0]),
            float(noise.prior[0, 0]),
            float(noise.df[0]),
            float(total),
            float(1 - criteria.rss(spectrum, alphas)[0, 0] / total),
            _condition(spectrum, alpha),
            autocorrelation,
        )


def _condition(spectrum: Spectrum, alpha: float) -> tuple[float, float]:
    if not spectrum.rank:
        return np.nan, np.nan
    constant = 0 if spectrum.is_estimate else int((~spectrum.whitened.any(axis=1)).sum())
    most, least = spectrum.d[0] ** 2, spectrum.d[-1] ** 2 * (spectrum.nullity <= constant)
    after = 1.0 if alpha == np.inf else float(np.sqrt((most + alpha) / (least + alpha)))
    return (np.nan, np.nan) if spectrum.is_estimate else (float(np.sqrt(most / least)), after)


class Limits(NamedTuple):
    """For the intercept and each coefficient. NaN marks a number that cannot be trusted."""

    std_error: Array
    lower: Array
    upper: Array
    p_value: Array


@dataclass(frozen=True, eq=False)
class Response:
    """One target's model.

    Attributes:
        spectrum: None if the covariance was not kept, or could not be computed.
        is_truncated: Whether the spectrum holds only its leading directions.
    """

    name: str
    choice: Choice
    coef: Array
    intercept: float
    quality: Quality
    spectrum: Spectrum | None
    is_truncated: bool = False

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
    def uncertainty(self) -> Uncertainty:
        if self.spectrum is None:
            raise Undefined("This needs the covariance, and the model was saved without it.")
        q = self.quality
        parts = [[np.nan_to_num(q.noise_variance)]], [[q.prior_variance]], [q.noise_df]
        return Uncertainty(self.spectrum, self.choice.alpha, Noise(*map(np.array, parts)))

    @property
    def whole_spectrum(self) -> Spectrum:
        _ = self.functionals
        return self.uncertainty.spectrum

    @cached_property
    def functionals(self) -> Functionals:
        if self.is_truncated:
            why = (
                "is too large to decompose"
                if self.choice.is_estimate
                else "was saved with part of it"
            )
            raise Undefined(f"This needs the whole covariance, and the model {why}.")
        return Functionals.coefficients(self.uncertainty.spectrum)

    def withheld(self) -> str | None:
        """Say why coefficients get no intervals, if they do not."""
        quality = self.quality
        if quality.rows <= quality.free or (
            np.isnan(quality.noise_variance) and not self.is_chosen
        ):
            return (
                "Least squares fits every row exactly and leaves no residual degrees of freedom, "
                "so there are no standard errors, intervals or p-values."
            )
        if self.choice.alpha == np.inf:
            return (
                f"{'No signal was detected: alpha' if self.is_chosen else 'Alpha'} is infinite, "
                "so every penalised coefficient is zero, and gets no interval or p-value."
            )
        return None

    def normal_limits(self, kind: str, level: float) -> Limits:
        uncertainty = self.uncertainty
        variance = uncertainty.variance(self.functionals, kind)
        width = variance
        if kind == "posterior" and self.is_chosen and self.choice.alpha < np.inf:
            averaged = uncertainty.averaged(self.functionals)
            width = np.where(np.isfinite(variance), np.maximum(variance, averaged), averaged)
        return self.limits(variance, self.quality.noise_df, level, width)

    @np.errstate(divide="ignore", invalid="ignore")
    def limits(
        self, variance: Array, df: float, level: float, width: Array | None = None
    ) -> Limits:
        """Form t intervals. `width` is the variance that they use, if it is not `variance`."""
        shown = self._shown() & (self.quality.noise_variance != 0)
        error, scale = (
            np.where(shown & np.isfinite(v) & (v > 0), np.sqrt(v), np.nan)
            for v in (variance, variance if width is None else width)
        )
        half, estimates = t_quantile(level, df) * scale, self.estimates
        return Limits(error, estimates - half, estimates + half, p_values(estimates / scale, df))

    def _shown(self) -> Array:
        coordinates, outside = self.functionals
        if self.choice.alpha == np.inf:
            return coordinates[:, : self.quality.free].any(axis=1)
        # Least squares says nothing of a coefficient that the data do not identify.
        identified = outside == 0 if self.choice.alpha == 0 and not self.is_chosen else True
        return coordinates.any(axis=1) & identified & (self.withheld() is None)

    def vif(self, spread: Array) -> Array:
        """Return Marquardt's ridge VIFs: the sampling variance over that of a lone column."""
        spectrum, alphas = self.uncertainty.spectrum, np.array([self.choice.alpha])
        unit = self.functionals.variance(spectrum, alphas, Noise.given(1.0, alphas), "sampling")[
            1:, 0
        ]
        vif = np.where(spread > 0, unit * spread**2 * spectrum.centre.weight, np.nan)
        if self.choice.alpha == 0:
            vif[(self.functionals.outside[1:] > 0) & (spread > 0)] = np.inf
        return np.append(np.nan, vif)

    @np.errstate(divide="ignore", invalid="ignore")
    def cooks_distance(self, rows: diagnostics.RowStatistics) -> Array:
        quality = self.quality
        return rows.pull / ((quality.noise_variance or np.nan) * (quality.df + quality.free))

    def half_width(self, X: Array, level: float, weights: Array, extra: Array) -> Array:
        """Return half the normal prediction interval. `extra` is each row's added variance."""
        uncertainty, quality = self.uncertainty, self.quality
        exact = np.isnan(quality.noise_variance) and not (
            self.is_chosen or uncertainty.spectrum.nullity
        )
        if exact or quality.rows <= quality.free:
            raise Undefined("There is no interval: the fit leaves no residual degrees of freedom.")
        variance = uncertainty.predictive(
            X, weights, average=self.is_chosen and not self.is_truncated
        )
        return t_quantile(level, self.quality.noise_df) * np.sqrt(variance + extra)

    def dependence(self) -> str | None:
        """Describe strong autocorrelation of the residuals, if there is any."""
        if not diagnostics.is_strong(self.quality.autocorrelation, self.quality.rows):
            return None
        return (
            f"The residuals of {self.name!r} are strongly autocorrelated in row order (lag 1: "
            f"{self.quality.autocorrelation:.2f}). Criteria and intervals that assume independent "
            "rows then mislead. Choose alpha on blocks of rows with cv=5 (--cv 5), adding groups= "
            "if rows come in groups, and use errors='cluster'."
        )
