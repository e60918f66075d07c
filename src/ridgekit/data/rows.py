"""Rows in memory, read in blocks and never written to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, double, host, like, on_cpu, on_device, subtract, take
from ridgekit.backend.checksum import checksum
from ridgekit.backend.sparse import row_range, shifted, stack_rows
from ridgekit.backend.threads import SERIAL_ORDERS, blas_for_fit, blocks, map_spans
from ridgekit.data.base import Chosen, Data
from ridgekit.data.bordered import Bordered
from ridgekit.data.computed import Computed
from ridgekit.exceptions import warn
from ridgekit.numerics.tolerances import LARGEST

_ONE = np.float64(1).tobytes()
# Larger blocks take fewer calls, and smaller ones stay in cache, or in a device's memory.
_BLOCK_ELEMENTS = 2**17
_DEVICE_ELEMENTS = 2**25
# Under this share of entries, sparse products beat the BLAS on dense blocks.
_SPARSE_DENSITY = 0.06


class Block(NamedTuple):
    """Rows less an origin, times `root`, which is √w: a column, or 1. Valid until the next."""

    rows: Any
    X: Array
    Y: Array
    root: Array


@dataclass(eq=False)
class Rows(Data):
    """Rows in memory.

    Attributes:
        X: (N, p), dense of any real type, CSR, or `Computed`.
        Y: (N, k).
        weights: (n,), positive and on the host, or None for ones.
        index: (n,), the rows of X and Y in use, or None for all.
        start: Where X begins, if it is one part of larger data.
        labels: (N,), the numbers by which the user knows the rows, if not their positions.
        groups: (N,), labels that are equal in rows that depend on each other.
        stands_for: The number of observations, if these rows are a compressed form of them.
        shift: (p,), what has been subtracted from X, if its rounding is that of the values before.
    """

    X: Array
    Y: Array
    weights: Array | None = None
    index: Array | None = None
    start: int = 0
    labels: Array | None = None
    stands_for: int | None = None
    shift: Array | None = None
    groups: Array | None = None

    in_memory = True

    def __post_init__(self) -> None:
        X = self.X
        self.n, self.p = X.shape if self.index is None else (len(self.index), X.shape[1])
        self.k = self.Y.shape[1]
        if type(X) is not np.ndarray:
            self.is_sparse, self.on_device = validation.is_sparse(X), on_device(X)
            self.is_computed = isinstance(X, Computed)

    @classmethod
    def of(cls, X: Array, y: Array, weights: Array | None, **others: Any) -> Rows:
        """Wrap validated arrays, leaving out the rows of zero weight."""
        rows = cls(X, y[:, None] if y.ndim == 1 else y, weights, **others)
        return rows if weights is None or weights.all() else rows.take(np.flatnonzero(weights))

    @classmethod
    def stack(cls, parts: Sequence[Rows], named: bool = True) -> Rows:
        """Copy the rows in use of several parts into one, with their labels if `named`."""
        weighted = any(part.weights is not None for part in parts)
        grouped = all(part.groups is not None for part in parts)
        shifts = [part.shift for part in parts if part.shift is not None]
        return cls(
            stack_rows([part.stored() for part in parts]),
            np.concatenate([part.y() for part in parts]),
            np.concatenate([part.row_weights() for part in parts]) if weighted else None,
            labels=np.concatenate([part.names(np.arange(part.n)) for part in parts])
            if named
            else None,
            shift=reduce(lambda a, b: np.where(a != 0, a, b), shifts) if shifts else None,
            groups=np.concatenate([part.row_groups() for part in parts]) if grouped else None,
            fit_intercept=parts[0].fit_intercept,
        )

    @property
    def count(self) -> int:
        return self.stands_for or self.n

    @property
    def stays_sparse(self) -> bool:
        return self.is_sparse and self.X.nnz < _SPARSE_DENSITY * self.X.shape[0] * self.p

    @property
    def dtype(self) -> Any:
        return np.float32 if self.X.dtype == np.float32 else np.float64

    def bordered(self) -> Bordered | None:
        if self.index is not None or self.shift is not None:
            return None
        X = self.x() if self.is_sparse else self.X
        return Bordered.of(X, self.Y, self.weights, self.fit_intercept)

    def checksum(self) -> int:
        X = [self.X.data, self.X.indices, self.X.indptr] if self.is_sparse else [self.X]
        return checksum((*X, self.Y, self.weights, self.index), self.X.shape, self.start)

    def to_host(self, reason: str) -> Self:
        if not self.on_device:
            return self
        if not on_cpu(self.X):
            warn(f"{reason}, so X was copied from its device, and that step runs on the host.")
        return replace(self, X=host(self.X), Y=host(self.Y))

    def threads(self, most: int = SERIAL_ORDERS.stop) -> AbstractContextManager[Any]:
        return nullcontext() if self.on_device else blas_for_fit(self.n, self.p, self.k, most)

    def spans[T](self, work: Callable[[range], T], width: int, keeps: int = 0) -> list[T]:
        """Like `map_spans` over the rows. A device does its own threading."""
        return [work(range(self.n))] if self.on_device else map_spans(work, self.n, width, keeps)

    def map_reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self)

    def mapped(self, step: Callable[[Rows], Rows], n: int, k: int) -> Rows:
        return step(self)

    def pick(self, places: Array) -> tuple[Rows, Array]:
        return self, places

    def at_hand(self, purpose: str) -> Rows:
        return self

    def gather(self, chosen: Chosen | None = None) -> tuple[Rows, Array]:
        return self, np.arange(self.n) if chosen is None else chosen[self.start]

    @property
    def block_rows(self) -> int:
        """Enough rows to keep the BLAS busy, and few enough to stay in cache."""
        if self.on_device:
            return max(_DEVICE_ELEMENTS // (self.p + self.k), 1024)
        size = max(_BLOCK_ELEMENTS // max(self.p + self.k, 8), min(1024, max(self.n // 32, 256)))
        return size - size % 16

    def with_targets(self, part: Any) -> Self:
        return replace(self, Y=take(self.Y, part, 1))

    def take(self, positions: Array) -> Rows:
        """Return a subset of the rows, without copying them."""
        weights = None if self.weights is None else self.weights[positions]
        return replace(self, weights=weights, index=self.numbers(positions), stands_for=None)

    def split(self, train: Array, test: Array) -> tuple[Rows, Rows]:
        return self.take(train), self.take(test)

    def x(self, positions: Any = slice(None), columns: slice = slice(None)) -> Array:
        """Return dense rows of X as stored: often a view of the caller's array."""
        source = self._source(positions)
        if self.on_device:
            return take(self.X[:, columns], source)
        part = self.X[source] if columns == slice(None) else self.X[source, columns]
        return part if isinstance(part, np.ndarray) else part.toarray()

    def stored(self, positions: Any = slice(None)) -> Array:
        """Like `x` for rows on the host, but sparse if X is."""
        source = self._source(positions)
        if isinstance(source, slice) and source.step is None:
            return row_range(self.X, *source.indices(self.X.shape[0])[:2])
        return self.X[source]

    def y(self, positions: Any = slice(None)) -> Array:
        return take(self.Y, self._source(positions))

    def less(self, origin: Array, positions: Any = slice(None)) -> Array:
        """Return a float64 copy of rows of X less `origin`, which is sparse if X is."""
        return shifted(self.stored(positions), origin)

    def about(self, origin: Array) -> Array:
        """Like `less`, but X itself where that would only copy it. It must not be written to."""
        is_ready = self.index is None and self.X.dtype == np.float64 and not origin.any()
        return self.X if is_ready else self.less(origin)

    def row_weights(self, positions: Any = slice(None)) -> Array:
        # This is np.broadcast_to(1.0, n), which takes several times as long.
        weights = np.ndarray(self.n, float, _ONE, 0, (0,)) if self.weights is None else self.weights
        return like(weights[positions], self.X) if self.on_device else weights[positions]

    def row_groups(self) -> Array:
        assert self.groups is not None
        return self.groups[self.numbers(slice(None))]

    def root_weights(self, positions: Any = slice(None)) -> Array:
        return self.row_weights(positions) ** 0.5

    def numbers(self, positions: Any) -> Any:
        """Return the rows' places in X and Y."""
        return positions if self.index is None else self.index[positions]

    def names(self, positions: Array) -> Array:
        """Return the numbers by which the user knows the rows."""
        numbers = self.numbers(positions)
        return self.start + numbers if self.labels is None else self.labels[numbers]

    def _source(self, positions: Any) -> Any:
        numbers = self.numbers(positions)
        # A run of consecutive rows, as in an unshuffled fold, is read in place.
        if isinstance(numbers, np.ndarray) and len(numbers) > 1:
            first, last = numbers[0], numbers[-1]
            if last - first == len(numbers) - 1 and (np.diff(numbers) == 1).all():
                return slice(int(first), int(last) + 1)
        return numbers

    def block(self, positions: Any, x_origin: Array, y_origin: Array) -> Block:
        """Return a float64 copy of some rows, which is sparse if X is."""
        sparse = self.is_sparse
        X = self.less(x_origin, positions) if sparse else double(self.x(positions)) - x_origin
        Y = double(self.y(positions)) - y_origin
        if self.weights is None:
            return Block(positions, X, Y, 1.0)
        root = self.root_weights(positions)[:, None]
        return Block(positions, (X * root).tocsr() if sparse else X * root, Y * root, root)

    def blocks(
        self, span: range, x_origin: Array, y_origin: Array, size: int = 0, sparse: bool = True
    ) -> Iterator[Block]:
        """Yield the rows in `span`. Dense blocks have at most `block_rows`, whatever the `size`."""
        sparse = sparse and self.stays_sparse
        if not (sparse or self.on_device):
            return self._buffered(span, x_origin, y_origin, min(size or self.n, self.block_rows))
        parts = blocks(span, size if size and sparse else self.block_rows)
        return (self.block(part, x_origin, y_origin) for part in parts)

    def _buffered(
        self, span: range, x_origin: Array, y_origin: Array, size: int
    ) -> Iterator[Block]:
        size = min(size, len(span))
        shift = x_origin if np.count_nonzero(x_origin) else None
        buffer = None
        for part in blocks(span, size):
            X, Y = self.x(part), np.subtract(self.y(part), y_origin, dtype=np.float64)
            root = 1.0 if self.weights is None else self.root_weights(part)[:, None]
            if shift is not None or self.weights is not None or not _blas_ready(X):
                if buffer is None:
                    buffer = np.empty_like(X, dtype=np.float64, subok=False)
                    if shift is not None and len(span) > size and self.p < 16:
                        # NumPy broadcasts slowly over short rows.
                        shift = np.full_like(buffer, shift)
                out = buffer[: len(X)]
                if shift is not None:
                    X = subtract(X, shift if shift.ndim == 1 else shift[: len(X)], out)
                if self.weights is not None:
                    X, Y = np.multiply(X, root, out=out), Y * root
                elif shift is None:
                    out[...] = X
                X = out
            yield Block(part, X, Y, root)

    def refuse_values(self) -> NoReturn:
        """Explain why a product of these rows was not finite. Only then are they scanned."""
        numbers = self.names(np.arange(self.n))
        for name, read in (("X", self.x), ("y", self.y)):
            for part in blocks(range(self.n), self.block_rows):
                is_sparse = name == "X" and self.is_sparse
                if is_sparse and (abs(self.stored(part).data) <= LARGEST).all():
                    continue
                values = host(read(part)).astype(np.float64)
                if name == "y" and self.k == 1:
                    values = values[:, 0]
                validation.require_finite(values, name, numbers[part])
                problem = f"exceeds the limit of {LARGEST:g} in magnitude"
                validation.refuse_any(np.abs(values) > LARGEST, name, problem, numbers[part])
        raise ValueError("The weighted squares of X or y overflow. Rescale them or the weights.")


def _blas_ready(X: Array) -> bool:
    in_place = X.flags.forc or (X.shape[1] > 64 and 8 in X.strides and min(X.strides) > 0)
    return bool(X.dtype == np.float64 and in_place)
