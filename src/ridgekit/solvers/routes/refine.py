"""Iterative refinement, β += A(X'(y - Xβ) - alpha·β), and the estimate of when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.base import Data
from ridgekit.data.centre import Centre
from ridgekit.data.residuals import CompensatedResiduals, exact_intercept, residual_products
from ridgekit.model.solution import Solution
from ridgekit.numerics.cholesky import relative_size
from ridgekit.numerics.tolerances import EPS, GOAL

# Corrections that need more steps than this cost more than a careful decomposition.
MOST_STEPS = 10


@dataclass(frozen=True, slots=True)
class NormalEquations:
    """(X'WX + diag(ridge)) β = X'Wy, with an approximate inverse.

    Attributes:
        ridge: (p, 1) or (p, k), alpha times the squared scales.
        norms: (p, 1), the roots of the diagonal: the units in which errors are measured.
        inverse: Applies A, the inverse, to (p, k).
    """

    data: Data
    centre: Centre
    ridge: Array
    norms: Array
    inverse: Callable[[Array], Array]

    def is_accurate(self, coef: Array, noise: Array) -> bool:
        """Judge `coef` from `noise`, (p, PROBES): the errors for a solution of unit norm.

        On small data each coefficient, and the intercept, must have its own digits. On large
        data, where a correction costs a pass, they need only be accurate as a vector.
        """
        centre = self.centre
        if not self.data.is_small:
            return bool(np.linalg.norm(noise * self.norms) < 4 * GOAL)
        scaled = coef * self.norms
        size = np.sqrt(np.einsum("ij,ij->j", scaled, scaled)) / GOAL
        errors = np.sqrt(np.einsum("ij,ij->i", noise, noise))
        if np.count_nonzero(errors[:, None] * size > np.abs(coef)):
            return False
        mean = centre.x_origin + centre.x_offset
        drift = mean @ noise
        error = (drift @ drift) ** 0.5 * size + np.abs(mean) @ np.abs(coef) * (EPS / GOAL)
        return not np.count_nonzero(error > np.abs(centre.intercept(coef)))

    def refine(self, coef: Array, route: str, contraction: float) -> Solution | None:
        """Correct `coef`, or return None if the corrections do not converge.

        Each step is expected to multiply the error by `contraction`.
        """
        if self.data.is_small:
            return self._refine_compensated(coef, route)
        previous = 1.0
        for _ in range(MOST_STEPS):
            gradient, _ = residual_products(self.data, self.centre, coef)
            step = self.inverse(gradient - self.ridge * coef)
            coef = coef + step
            size = relative_size(step * self.norms, coef * self.norms)
            if size * max(contraction, size / previous) < GOAL:
                return Solution(coef, self.centre.intercept(coef), route)
            if not size < previous / 4:
                break
            previous = size
        return None

    def _refine_compensated(self, coef: Array, route: str) -> Solution | None:
        centre = self.centre
        residuals = CompensatedResiduals(self.data.at_hand("Refinement"), centre)
        # The intercept at the origin is refined too, as a last row.
        current = np.concatenate((coef, [centre.y_offset - centre.x_offset @ coef]))
        previous = 1.0
        for count in range(MOST_STEPS):
            gradient = residuals.gradient(current)
            total = gradient[-1] * self.data.fit_intercept
            centred = gradient[:-1] - centre.x_offset[:, None] * total
            slopes = self.inverse(centred - self.ridge * current[:-1])
            step = np.concatenate((slopes, [total / centre.weight - centre.x_offset @ slopes]))
            size = relative_size(slopes * self.norms, current[:-1] * self.norms)
            stalled = not size < previous / 4
            if size < GOAL or (stalled and count > 1):
                intercept = exact_intercept(centre, current, step)
                return Solution(current[:-1] + slopes, intercept, route)
            if stalled:
                break
            current, previous = current + step, size
        return None
