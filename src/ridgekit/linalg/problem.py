"""A ridge problem, wherever its rows are: the model's options, and passes over the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from ridgekit.arrays import Array, host, like
from ridgekit.linalg.penalty import Penalty

if TYPE_CHECKING:
    from ridgekit.linalg.rows import Rows

T = TypeVar("T")
# Positions of rows, by the `start` of the part that holds them.
Chosen = dict[int, Array]

# Squares of values between these limits, and their sums, stay well inside float64.
LARGEST, SMALLEST = 1e140, 1e-140


@dataclass(eq=False, kw_only=True)
class Problem(ABC):
    """n rows of positive weight, with p columns and k targets.

    Attributes:
        cache: Products already computed from these rows.
    """

    fit_intercept: bool = True
    standardize: bool = False
    penalty: Penalty | None = None
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    @abstractmethod
    def n(self) -> int: ...

    @property
    @abstractmethod
    def p(self) -> int: ...

    @property
    @abstractmethod
    def k(self) -> int: ...

    @abstractmethod
    def fold(self, summarise: Callable[["Rows"], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each part of the rows, and merge the summaries in order."""

    @abstractmethod
    def targets(self, part: Any) -> Self:
        """Return the same rows with the targets in a slice, or at some positions."""

    @abstractmethod
    def gather(self, chosen: Chosen | None = None) -> tuple["Rows", Array]:
        """Return rows in memory that hold the chosen ones, or all, and their positions there."""

    @abstractmethod
    def without(self, chosen: Chosen) -> Self: ...

    @property
    def count(self) -> int:
        """The number of observations. It exceeds n when the rows have been compressed."""
        return self.n

    @property
    def is_wide(self) -> bool:
        return self.n - self.fit_intercept <= self.p

    @property
    def is_scaled(self) -> bool:
        return self.standardize or self.penalty is not None

    @property
    def is_generalised(self) -> bool:
        return self.penalty is not None and not self.penalty.is_scaling

    def threads(self) -> AbstractContextManager[Any]:
        """Return the BLAS's settings for a whole fit of this problem."""
        return nullcontext()

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("fit_intercept", "standardize", "penalty")}

    def scales(self, squares: Array, weight: float, columns: slice = slice(None)) -> Array:
        """Return what `columns` are divided by, given their centred sums of squares."""
        given, squares = squares, host(squares)
        scale = np.ones(len(squares))
        if self.standardize:
            wanted = squares > SMALLEST**2
            if self.penalty is not None and self.penalty.raw is not None:
                wanted &= ~self.penalty.raw[columns]
            np.sqrt(squares / weight, out=scale, where=wanted)
        return like(scale if self.penalty is None else scale * self.penalty.stretch[columns], given)

    def with_scales(self, scale: Array) -> Self:
        """Return the same problem with its scales fixed, so that subsets share them."""
        penalty = self.penalty or Penalty.of_factors(np.ones(self.p))
        return replace(self, standardize=False, penalty=replace(penalty, stretch=scale))
