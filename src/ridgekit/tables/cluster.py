"""Dask arrays and data frames. Each pass maps over the partitions and merges in a tree."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from ridgekit import validation
from ridgekit.arrays import Array, is_dask
from ridgekit.linalg.partitions import partitioned
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.rows import Rows
from ridgekit.tables.sheet import Sheet
from ridgekit.tables.table import Batch, Selection, Table

T = TypeVar("T")
_BRANCHES = 8


def _tree(parts: list[Any], summarise: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
    from dask import delayed

    # As nodes of their own, the functions and the arrays that they hold are sent once.
    work, join = (delayed(_Opaque(function), traverse=False) for function in (summarise, merge))
    level = [delayed(_Opaque.apply)(work, part) for part in parts]
    while len(level) > 1:
        level = [
            delayed(_Opaque.reduce)(join, *level[i : i + _BRANCHES])
            for i in range(0, len(level), _BRANCHES)
        ]
    result: T = level[0].compute()
    return result


class _Opaque:
    """Holds a function where Dask will not take it for a task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def apply(self, part: Any) -> Any:
        return self.function(part)

    def reduce(self, first: Any, *others: Any) -> Any:
        for other in others:
            first = self.function(first, other)
        return first


def as_row_blocks(X: Any) -> Any:
    """Return a 2-D Dask array whose chunks are whole rows, of known number."""
    if hasattr(X, "to_dask_array"):
        X = X.astype(float).to_dask_array(lengths=True)
    if X.ndim != 2:
        raise ValueError(f"X must have 2 dimensions (rows, columns), not {X.ndim}.")
    return _known(X).rechunk({1: -1})


def _known(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _aligned(values: Any, X: Any, name: str) -> Any:
    import dask.array as da

    if hasattr(values, "to_dask_array"):
        values = values.astype(float).to_dask_array(lengths=True)
    values = _known(values) if is_dask(values) else da.from_array(validation.as_real(values, name))
    values = da.full(X.shape[0], values) if values.ndim == 0 else values
    validation.require_length(values, name, X.shape[0])
    return values.rechunk((X.chunks[0], *values.shape[1:]))


def array_problem(X: Any, y: Any, weights: Any, **options: Any) -> tuple[Problem, int]:
    """Return the problem, and the number of dimensions of y. X comes from `as_row_blocks`."""
    from dask import delayed

    if y is None or 0 in X.shape:
        raise ValueError("Fitting requires y to be passed, and X to have rows and columns.")
    arrays = [X, _aligned(y, X, "y")] + (
        [] if weights is None else [_aligned(weights, X, "sample_weight")]
    )
    blocks = zip(
        accumulate(X.chunks[0], initial=0), *(a.to_delayed().ravel() for a in arrays), strict=False
    )
    parts = [
        delayed(_rows)(*block) for block, size in zip(blocks, X.chunks[0], strict=True) if size
    ]
    n = X.shape[0] if weights is None else _tree(parts, operator.attrgetter("n"), operator.add)
    if not n:
        raise ValueError(
            "sample_weight is zero in every row: at least one weight must be non-zero."
        )
    shape = (n, X.shape[1], arrays[1].size // X.shape[0])
    return partitioned(partial(_tree, parts), shape, **options), arrays[1].ndim


def _rows(start: int, X: Array, y: Array, weights: Array | None = None) -> Rows:
    X = validation.as_matrix(X)
    weights = validation.as_weights(weights, X.shape[0], start=start)
    return Rows.of(X, validation.as_targets(y, X.shape[0]), weights, start=start)


def map_rows(function: Callable[[Array], Array], X: Any, example: Array) -> Any:
    """Apply `function` lazily to each block of rows. `example` is its result for one row."""
    import dask.array as da

    index = "ijkl"[: example.ndim]

    def apply(block: Array) -> Array:
        return function(block) if block.shape[0] else example[:0]

    new_axes = dict(zip(index[1:], example.shape[1:], strict=True))
    return da.blockwise(
        apply, index, X, "ip", new_axes=new_axes, concatenate=True, meta=example[:0]
    )


@dataclass(eq=False)
class RemoteTable(Table):
    """A table whose partitions are read on the workers.

    Attributes:
        parts: Delayed sheets.
        starts: The rows in use before each part. The first pass counts them.
    """

    parts: list[Any] = field(default_factory=list)
    starts: list[int] | None = None
    is_remote = True

    def __iter__(self) -> Iterator[Batch]:
        for part in self._numbered():
            yield from _batches(self.selection, *part.compute())

    def _numbered(self) -> list[Any]:
        from dask import delayed

        starts = self.starts or [0] * len(self.parts)
        return [
            delayed(_with_start)(part, start)
            for part, start in zip(self.parts, starts, strict=False)
        ]

    def fold(self, summarise: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        """The first pass also counts each part's rows, for the later ones."""
        work = partial(_fold_part, self.selection, summarise, merge)
        result, sizes = _tree(self._numbered(), work, partial(_merge_parts, merge))
        self.starts = list(accumulate(sizes, initial=0))
        if not result:
            raise ValueError(f"{self.sheets[0].header.where} has no rows.")
        return result[0]


def _with_start(sheet: Sheet, start: int) -> tuple[Sheet, int]:
    return sheet, start


def _batches(selection: Selection, sheet: Sheet, start: int) -> Iterator[Batch]:
    for raw in sheet.read():
        batch = selection.batch(sheet, raw, start)
        start += len(batch)
        yield batch


def _fold_part(
    selection: Selection,
    summarise: Callable[[Batch], T],
    merge: Callable[[T, T], T],
    part: tuple[Sheet, int],
) -> tuple[list[T], list[int]]:
    result: list[T] = []
    size = 0
    for batch in _batches(selection, *part):
        summary, size = summarise(batch), size + len(batch)
        result = [merge(result[0], summary) if result else summary]
    return result, [size]


def _merge_parts(
    merge: Callable[[T, T], T], a: tuple[list[T], list[int]], b: tuple[list[T], list[int]]
) -> tuple[list[T], list[int]]:
    return [merge(a[0][0], b[0][0])] if a[0] and b[0] else a[0] + b[0], a[1] + b[1]
