"""Iterative refinement, β += A(X'(y - Xβ) - alpha·β), and the estimate of when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ridgekit.arrays import EPS, Array, on_device, take
from ridgekit.linalg.centre import Centre
from ridgekit.linalg.problem import SMALLEST, Problem
from ridgekit.linalg.residuals import CompensatedResiduals, exact_intercept, residual_products
from ridgekit.linalg.rows import Rows

# The relative error that coefficients aim for.
GOAL = 1e-12
MOST_STEPS = 10
# Up to this size, compensated residuals take a few milliseconds at most.
_SMALL = 2**17


class Solution(NamedTuple):
    """Coefficients (p, k) in the original units, intercepts (k,), and the route to them."""

    coef: Array
    intercept: Array
    route: str
    iterations: Array | None = None

    def targets(self, some: Array) -> "Solution":
        return Solution(take(self.coef, some, 1), take(self.intercept, some), self.route)


def is_small(rows: Problem) -> bool:
    return isinstance(rows, Rows) and not on_device(rows.X) and rows.n * (rows.p + rows.k) <= _SMALL


@dataclass(frozen=True, slots=True)
class NormalEquations:
    """(X'WX + diag(ridge)) β = X'Wy, with an approximate inverse.

    Attributes:
        ridge: (p, 1) or (p, k), alpha times the squared scales.
        norms: (p, 1), the roots of the diagonal: the units in which errors are measured.
        inverse: Applies A, the inverse, to (p, k).
    """

    rows: Problem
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
        if not is_small(self.rows):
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
        if is_small(self.rows):
            return self._refine_compensated(coef, route)
        previous = 1.0
        for _ in range(MOST_STEPS):
            gradient, _ = residual_products(self.rows, self.centre, coef)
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
        residuals = CompensatedResiduals(self.rows.gather()[0], centre)
        # The intercept at the origin is refined too, as a last row.
        current = np.vstack([coef, centre.y_offset - centre.x_offset @ coef])
        previous = 1.0
        for count in range(MOST_STEPS):
            gradient = residuals.gradient(current)
            total = gradient[-1] * self.rows.fit_intercept
            centred = gradient[:-1] - centre.x_offset[:, None] * total
            slopes = self.inverse(centred - self.ridge * current[:-1])
            step = np.vstack([slopes, total / centre.weight - centre.x_offset @ slopes])
            size = relative_size(slopes * self.norms, current[:-1] * self.norms)
            stalled = not size < previous / 4
            if size < GOAL or (stalled and count > 1):
                return Solution(
                    current[:-1] + slopes, exact_intercept(centre, current, step), route
                )
            if stalled:
                break
            current, previous = current + step, size
        return None


def relative_size(step: Array, value: Array) -> float:
    """Return the largest ratio, over columns, of the norm of `step` to that of `value`."""
    sizes = np.linalg.norm(step, axis=0) / (np.linalg.norm(value, axis=0) + SMALLEST)
    return float(sizes.max())
