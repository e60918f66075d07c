"""What all data offers, whether its rows are in memory, in files or on a cluster."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import SERIAL_ORDERS
from ridgekit.data.bordered import Bordered

if TYPE_CHECKING:
    from ridgekit.data.cross_products import CrossProducts
    from ridgekit.data.rows import Rows

# Positions of rows, by the `start` of the part that holds them.
Chosen = dict[int, Array]
# Up to this size a further pass, even a compensated one, takes a few milliseconds at most.
_SMALL = 2**17
_TINY_COLUMNS = 64


@dataclass(eq=False, kw_only=True)
class Data(ABC):
    """n rows of positive weight, with p columns and k targets, centred if `fit_intercept`.

    Attributes:
        products: Their cross-products, once `cross_products` has read them.
    """

    fit_intercept: bool = True
    products: CrossProducts | None = field(default=None, init=False, repr=False)
    n: int = field(init=False)
    p: int = field(init=False)
    k: int = field(init=False)

    # The traits that solvers are chosen by.
    in_memory = is_sparse = on_device = is_computed = False

    @abstractmethod
    def map_reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Summarise each part of the rows, and merge the summaries in order."""

    @abstractmethod
    def mapped(self, step: Callable[[Rows], Rows], n: int, k: int) -> Data:
        """Return the data with `step` applied to each part, which leaves n rows and k targets."""

    @abstractmethod
    def gather(self, chosen: Chosen | None = None) -> tuple[Rows, Array]:
        """Return rows in memory that hold the chosen ones, or all, and their positions there."""

    @abstractmethod
    def pick(self, places: Array) -> tuple[Rows, Array]:
        """Like `gather`, for ascending positions in the whole data."""

    @abstractmethod
    def at_hand(self, purpose: str) -> Rows:
        """Return the rows, or explain that `purpose` needs them in memory."""

    def targets(self, part: Any) -> Self:
        """Return the same rows with the targets in a slice, or at some positions."""
        if isinstance(part, slice) and part.indices(self.k) == (0, self.k, 1):
            return self
        step = operator.methodcaller("with_targets", part)
        some: Any = self.mapped(step, self.n, len(np.arange(self.k)[part]))
        some.products = self.products and self.products.targets(part)
        return some

    def without(self, chosen: Chosen) -> Data:
        n = self.n - sum(map(len, chosen.values()))
        return self.mapped(partial(_without, chosen), n, self.k)

    @property
    def count(self) -> int:
        """The number of observations. It exceeds n when the rows have been compressed."""
        return self.n

    @property
    def is_wide(self) -> bool:
        return self.n - self.fit_intercept <= self.p

    @property
    def is_small(self) -> bool:
        return self.is_cheap_to_read and self.n * (self.p + self.k) <= _SMALL

    @property
    def is_tiny(self) -> bool:
        """Whether the number of NumPy calls in a fit matters more than a copy of the data."""
        return self.p <= _TINY_COLUMNS and self.is_small

    def bordered(self) -> Bordered | None:
        """Return products of tiny data that may be overwritten, unless its rows need more care."""
        return None

    @property
    def is_cheap_to_read(self) -> bool:
        """Whether another pass over the rows costs little beside their cross-products."""
        return self.in_memory and not (self.on_device or self.is_computed)

    @property
    def stays_sparse(self) -> bool:
        """Whether X is sparse enough for sparse products to beat the BLAS."""
        return False

    @property
    def dtype(self) -> Any:
        """The precision in which results are given."""
        return np.float64

    def checksum(self) -> int:
        """Hash the rows, unless each pass checks them as it reads them."""
        return 0

    def to_host(self, reason: str) -> Self:
        return self

    def threads(self, most: int = SERIAL_ORDERS.stop) -> AbstractContextManager[Any]:
        """Return the BLAS's settings for a whole fit, as in `blas_for_fit`."""
        return nullcontext()


def _without(chosen: Chosen, rows: Rows) -> Rows:
    return rows.take(np.setdiff1d(np.arange(rows.n), chosen.get(rows.start, ())))


class Fingerprint:
    """Notices if the caller overwrites data that a fit still refers to. Each check reads it all."""

    def __init__(self, data: Data) -> None:
        self._data, self._checksum = data, data.checksum()

    def check(self) -> None:
        if self._data.checksum() != self._checksum:
            raise ValueError("X, y or the weights have changed since the fit. Fit again.")
