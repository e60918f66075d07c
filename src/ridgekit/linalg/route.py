"""The choice of route, from the data's shape and an estimate of the error."""

from typing import Any

import numpy as np

from ridgekit.arrays import EPS, Array
from ridgekit.linalg import tall, wide
from ridgekit.linalg.cholesky import probes
from ridgekit.linalg.cross_products import cross_products
from ridgekit.linalg.generalised import generalise
from ridgekit.linalg.problem import SMALLEST, Problem
from ridgekit.linalg.refine import NormalEquations, Solution, is_small
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.single_alpha import solve_dual, solve_primal
from ridgekit.linalg.spectrum import TOLERANCE, Spectrum
from ridgekit.linalg.tiny import solve_tiny


def decompose(rows: Problem, least_alpha: float = 0.0) -> Spectrum:
    """Return the cheapest spectrum that is accurate at `least_alpha` and above.

    Below that it is still accurate to `ROUGH`, so a search can start from infinity and ask
    again once it knows its alpha. No decomposition is repeated.
    """
    if rows.penalty is None or rows.penalty.is_scaling:
        return standard_spectrum(rows, least_alpha)
    if "generalised" not in rows.cache:
        rows.cache["generalised"] = generalise(standard_spectrum(rows), rows.penalty)
    spectrum: Spectrum = rows.cache["generalised"]
    return spectrum


def standard_spectrum(rows: Problem, least_alpha: float = 0.0) -> Spectrum:
    """Decompose the scaled columns, whatever else the penalty asks for."""
    routes: Any = wide if rows.is_wide else tall
    if "spectrum" not in rows.cache:
        rows.cache["spectrum"] = routes.fast_spectrum(rows)
    spectrum: Spectrum | None = rows.cache["spectrum"]
    if spectrum is None or spectrum.error(least_alpha) > TOLERANCE:
        spectrum = rows.cache["spectrum"] = routes.careful_spectrum(rows)
    return spectrum


def solve(rows: Problem, alphas: Array) -> Solution:
    """Fit at one alpha, or at one per target. `alphas` is 1-D."""
    alpha = float(alphas[0])
    shared = len(alphas) == 1 or bool((alphas == alpha).all())
    solution = None
    diagonal = not rows.is_generalised or (
        rows.penalty and rows.penalty.root is None and not rows.is_wide
    )
    if shared and diagonal and alpha < 1 / SMALLEST and "spectrum" not in rows.cache:
        solution = _by_cholesky(rows, alpha)
    return solution or _from_spectrum(rows, alphas[:1] if shared else alphas)


def _by_cholesky(rows: Problem, alpha: float) -> Solution | None:
    if not isinstance(rows, Rows):
        return solve_primal(rows, alpha)
    if rows.is_wide:
        return solve_dual(rows, alpha)
    quick = (
        solve_primal(rows, alpha, single=True) if _single_pays(rows) else solve_tiny(rows, alpha)
    )
    return quick or solve_primal(rows, alpha)


def _single_pays(rows: Rows) -> bool:
    """Tell whether halving the cost of X'X outweighs a pass or two for corrections."""
    return rows.p >= 256 + 32 * rows.k and rows.n >= 4 * rows.p and not rows.cache


def _from_spectrum(rows: Problem, alphas: Array) -> Solution:
    spectrum = decompose(rows, float(alphas.min()))
    coef = spectrum.coef(alphas)
    solution = Solution(coef, spectrum.centre.intercept(coef), spectrum.route)
    if rows.is_wide or rows.is_generalised or not spectrum.rank or alphas.max() > 1 / SMALLEST:
        return solution
    # A correction gives each coefficient its own digits. It costs a pass over the rows, so large
    # data gets it only where the spectrum needed care.
    small = is_small(rows)
    if not small and (spectrum.noise or not isinstance(rows, Rows)):
        return solution
    basis = spectrum.V / spectrum.scale[:, None]
    ridge = spectrum.scale[:, None] ** 2 * alphas

    def inverse(right: Array, alpha: Array = alphas) -> Array:
        return basis @ (basis.T @ right / (spectrum.d[:, None] ** 2 + alpha))

    squares = np.abs(cross_products(rows).xx.diagonal())
    norms = np.sqrt(squares + ridge.min(axis=1))[:, None]
    equations = NormalEquations(rows, spectrum.centre, ridge, norms, inverse)
    noise = inverse(probes(rows.p) * norms * EPS, alphas.min())
    if small and spectrum.error(float(alphas.min())) < 1e-13 and equations.is_accurate(coef, noise):
        return solution
    return equations.refine(coef, spectrum.route, 0.0) or solution
