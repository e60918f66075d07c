"""Targets that a spectrum would misjudge: those of repeated rows, and those too small to square."""

from dataclasses import replace

from ridgekit.arrays import column_dots, host
from ridgekit.linalg.problem import SMALLEST, Problem
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum


def checked(problem: Problem, spectrum: Spectrum) -> Spectrum:
    """Count a repeated row once where it alone leaves least squares a residual degree of freedom.

    Its residual of exactly zero would otherwise prove that there is no noise.
    """
    rss, explained = host(spectrum.rss), host(column_dots(spectrum.z, spectrum.z))
    if (tiny := rss + explained < SMALLEST**2).any() and host(spectrum.z)[:, tiny].any():
        raise ValueError(f"y varies by less than the limit of {SMALLEST:g}. Rescale it.")
    spare, distinct = int(spectrum.spare), spectrum.rank + spectrum.free
    # With more repeats than distinct rows, the fit really is exact.
    if not (
        0 < spare <= distinct and (rss <= 1e-18 * explained).all() and isinstance(problem, Rows)
    ):
        return spectrum
    rows = (host(problem.x(slice(i, i + 1))) for i in range(problem.n))
    if problem.count != problem.n or len({hash((row + 0).tobytes()) for row in rows}) > distinct:
        return spectrum
    return replace(spectrum, n=distinct, repeats=spare, rss=spectrum.rss * 0)
