"""The kinds of standard error that need the rows, and the kind that the data call for."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, column_dots
from ridgekit.data.groups import Groups, Runs
from ridgekit.exceptions import Undefined
from ridgekit.inference import jackknife, sandwich
from ridgekit.inference.deletion import Deletion
from ridgekit.inference.design_effects import MOST_SCATTER
from ridgekit.inference.functionals import Functionals
from ridgekit.inference.noise_checks import NoiseChecks
from ridgekit.inference.posterior import DEBIASED, Estimates, Posterior, debiased_estimates
from ridgekit.inference.sample import Sample
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut

KINDS = (*DEBIASED, "posterior", "sampling", "hc3")
WITHOUT_ROWS = ("debiased", "posterior", "sampling")


def as_kind(errors: Any, lags: Any) -> str | None:
    """Validate the arguments. `lags` alone asks for serial errors."""
    validation.require_choice(errors, "errors", (None, *KINDS))
    if lags is None:
        return errors
    if not isinstance(lags, numbers.Integral) or int(lags) < 0:
        raise ValueError(f"lags must be a whole number, 0 or more, not {lags!r}.")
    if errors not in (None, "hac"):
        raise ValueError(f"lags belongs to errors='hac', not to errors={errors!r}.")
    return "hac"


@dataclass(frozen=True, eq=False)
class Evidence:
    """One target's rows, and what is known of how they depend on each other.

    Attributes:
        is_series: Whether they depend strongly on their neighbours.
        is_sorted: Whether their order is that of a target, and so says nothing else.
    """

    solver: AutoSolver
    sample: Sample
    groups: Groups | None
    is_series: bool
    is_sorted: bool

    def deletion(self, posterior: Posterior, purpose: str) -> Deletion:
        rows = self.solver.data.at_hand(purpose)
        groups = Runs.of(rows) if self.is_series else self.groups
        return Deletion(LeaveOneOut(self.solver, posterior.spectrum), posterior.alpha, groups)

    def require_possible(self, kind: str | None, lags: int | None) -> None:
        if kind == "cluster" and not self.groups:
            raise Undefined("errors='cluster' needs a fit with groups=, and at least 2 groups.")
        if lags is not None and lags >= self.solver.data.n:
            raise ValueError(f"lags must be less than the number of rows, {self.solver.data.n:,}.")

    def estimates(
        self,
        posterior: Posterior,
        functionals: Functionals,
        values: Array,
        kind: str | None,
        lags: int | None,
    ) -> Estimates:
        """Like `Posterior.estimates`, for any kind. None is the one that the data call for."""
        if kind == "hc3":
            changes = self.deletion(posterior, "errors='hc3'").row_changes(functionals)
            variance = sum((block**2).sum(axis=0) for block in changes)
            return posterior.ridge_estimates(kind, functionals, values, variance, variance)
        data, debiasing = self.solver.data, posterior.debiasing
        checks = NoiseChecks(self.sample, debiasing, debiased := debiasing(functionals))
        kind, df = kind or self._called_for(checks), debiasing.df
        fit, weights = (data, debiasing.spectrum, debiasing.light), debiased.weights
        scatter = None
        if kind == "debiased":
            noise = debiased.noise
        elif kind == "robust":
            if len(weights) <= MOST_SCATTER:
                # A curve's ends rest on few rows, whose noise HC2 would understate.
                hc2, scatter = sandwich.robust_scatters(*fit)
                noise = column_dots(weights, hc2 @ weights)
                scatter /= debiasing.noise_variance
            else:
                noise = sandwich.robust(*fit, weights)
            # With many columns the residuals are too small, and HC2 alone would be too.
            noise = np.maximum(debiased.noise, noise)
        elif lags is not None:
            noise = sandwich.newey_west(*fit, weights, lags)
        else:
            groups = self.groups if self.groups and kind == "cluster" else Runs.of(data)
            given, df = (data, debiasing, debiased, groups), len(groups) - 1
            if posterior.alpha or posterior.is_chosen:
                least = checks.design_effects() if kind == "hac" else 1.0
                noise, scatter = jackknife.corrected(*given, least)
            else:
                noise, scatter = jackknife.plain(*given)
        return debiased_estimates(kind, values, debiased, noise, df)._replace(scatter=scatter)

    def _called_for(self, checks: NoiseChecks) -> str:
        if self.groups:
            return "cluster"
        if self.is_series or (not self.is_sorted and checks.is_serial()):
            return "hac"
        return "robust" if checks.is_unequal() else "debiased"
