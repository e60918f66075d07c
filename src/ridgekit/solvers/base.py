"""What a solver is, and what those that decompose X̃ have in common."""

from abc import ABC, abstractmethod
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import ClassVar

from ridgekit.backend.arrays import Array, column_dots, host, like
from ridgekit.backend.memory import require_memory
from ridgekit.data.base import Data
from ridgekit.data.rows import Rows
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution
from ridgekit.model.spectrum import Spectrum
from ridgekit.numerics.tolerances import SMALLEST
from ridgekit.solvers.generalised import generalise


class Wanted(Enum):
    """What a spectrum is for. An exact one serves for all, but an estimate is made to measure."""

    FITS = auto()  # Coefficients alone.
    TRACES = auto()  # Also degrees of freedom and log-determinants.
    LEVERAGES = auto()  # Also leave-one-out scores.
    PATH = auto()  # Traces, at alphas that are not yet known.
    COLUMNS = auto()  # The scaled columns' own, whatever else the penalty asks for.


class Solver:
    """One route to a problem's fits. It owns whatever it factorises.

    A method returns None where the solver cannot vouch for its digits, and the next one is asked.
    """

    is_exact: ClassVar[bool] = True
    # Whether it needs LAPACK's own drivers, which the array API lacks.
    needs_host: ClassVar[bool] = False

    def __init__(self, problem: Problem) -> None:
        self.problem, self.data, self.penalty = problem, problem.data, problem.penalty

    def solve(self, alphas: Array) -> Solution | None:
        """Fit at one alpha, or at one per target. `alphas` is 1-D."""
        return None

    def spectrum(self, least_alpha: float = 0.0, wanted: Wanted = Wanted.TRACES) -> Spectrum | None:
        """Return a spectrum that is accurate at `least_alpha` and above, and `ROUGH` below."""
        return None

    def require_room(self, matrices: int) -> None:
        if self.data.on_device and not self.needs_host:
            return  # The device has memory of its own, and its own error.
        order = min(self.data.n, self.data.p)
        instead = "Use fewer rows or columns. Sparse data is fitted iteratively, in far less."
        require_memory(matrices * order**2, f"Factorising a matrix of order {order:,}", instead)


class Decomposition(Solver, ABC):
    """A solver that decomposes the scaled columns once, and reads every fit off the result."""

    # Whether it keeps the digits that the data allow, so that its error need not be asked.
    is_last_resort: ClassVar[bool] = False
    has_decomposed = False

    @abstractmethod
    def decompose(self, problem: Problem) -> Spectrum | None:
        """Return the spectrum of X̃, or None if this route leaves too few digits for any use."""

    @cached_property
    def _standard(self) -> Spectrum | None:
        self.require_room(6)
        self.has_decomposed = True
        data = (
            self.data.to_host(
                "The columns are too unequal, or too nearly dependent, for their products"
            )
            if self.needs_host
            else self.data
        )
        spectrum = self.decompose(self.problem.on(data))
        if spectrum and data is not self.data:
            spectrum = spectrum.moved(partial(like, other=self.problem.rows.X))
        return spectrum and _checked(self.data, spectrum)

    @cached_property
    def _generalised(self) -> Spectrum:
        base = self._standard
        assert base is not None
        spectrum = generalise(base.moved(host) if self.data.on_device else base, self.penalty)
        return spectrum.moved(partial(like, other=base.d))

    def spectrum(self, least_alpha: float = 0.0, wanted: Wanted = Wanted.TRACES) -> Spectrum | None:
        is_standard = self.penalty.is_scaling or wanted is Wanted.COLUMNS
        # Unpenalised directions are fitted as at alpha = 0.
        if not self.serves(least_alpha if is_standard else 0.0):
            return None
        return self._standard if is_standard else self._generalised

    def serves(self, alpha: float) -> bool:
        spectrum = self._standard
        return spectrum is not None and (self.is_last_resort or spectrum.accuracy.serves(alpha))

    def solve(self, alphas: Array) -> Solution | None:
        with self.data.threads():
            spectrum = self.spectrum(float(alphas.min()))
            return self.solution(spectrum, alphas) if spectrum else None

    def solution(self, spectrum: Spectrum, alphas: Array) -> Solution:
        coef = spectrum.coef(alphas)
        return Solution(coef, spectrum.centre.intercept(coef), spectrum.route)


def _checked(data: Data, spectrum: Spectrum) -> Spectrum:
    """Refuse a target too small to square, and allow for repeated rows.

    A repeat counts once where it alone leaves least squares a residual degree of freedom. Its
    residual of exactly zero would otherwise prove that there is no noise.
    """
    rss, explained = host(spectrum.rss), host(column_dots(spectrum.z, spectrum.z))
    if (tiny := rss + explained < SMALLEST**2).any() and host(spectrum.z)[:, tiny].any():
        raise ValueError(f"y varies by less than the limit of {SMALLEST:g}. Rescale it.")
    repeats, distinct = int(spectrum.residual_df), spectrum.rank + spectrum.free
    # With more repeats than distinct rows, the fit really is exact.
    is_exact = 0 < repeats <= distinct and (rss <= 1e-18 * explained).all()
    if not (is_exact and isinstance(data, Rows)):
        return spectrum
    rows = (host(data.x(slice(i, i + 1))) for i in range(data.n))
    if data.count != data.n or len({hash((row + 0).tobytes()) for row in rows}) > distinct:
        return spectrum
    return replace(spectrum, n=distinct, repeats=repeats, rss=spectrum.rss * 0)
