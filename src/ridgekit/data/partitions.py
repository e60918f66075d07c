"""Rows that come in parts, from a file or a cluster, and are never all in one place."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.base import Chosen, Data
from ridgekit.data.rows import Rows
from ridgekit.exceptions import Undefined

MapReduce = Callable[[Callable[[Rows], Any], Callable[[Any, Any], Any]], Any]


@dataclass(eq=False)
class Partitions(Data):
    """Data whose every pass is a map and a reduction over its parts. It must be tall.

    Attributes:
        source: Like `map_reduce`, over the parts as they are stored. Each has its own `start`.
        shape: n, p and k.
        steps: What is done to each part before it is summarised.
        held: Some rows that are already in memory, and their positions.
    """

    source: MapReduce
    shape: tuple[int, int, int]
    steps: tuple[Callable[[Rows], Rows], ...] = ()
    held: tuple[Rows, Array] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.n, self.p, self.k = self.shape

    def map_reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        steps: tuple[Any, ...] = (partial(replace, fit_intercept=self.fit_intercept), *self.steps)
        return self.source(partial(_summarise, steps, summarise), partial(merge_present, merge))

    def mapped(self, step: Callable[[Rows], Rows], n: int, k: int) -> Data:
        return replace(self, shape=(n, self.p, k), steps=(*self.steps, step)).gathered_if_wide()

    def gathered_if_wide(self) -> Data:
        """Wide data is smaller than its cross-products."""
        return self.gather()[0] if self.is_wide and self.n else self

    def gather(self, chosen: Chosen | None = None) -> tuple[Rows, Array]:
        if chosen is None:
            return self._stacked(lambda part: np.arange(part.n))
        return self._stacked(lambda part: chosen.get(part.start, ()))

    def pick(self, places: Array) -> tuple[Rows, Array]:
        def among(part: Rows) -> Array:
            first, last = np.searchsorted(places, [part.start, part.start + part.n])
            return places[first:last] - part.start

        if self.held and np.isin(places, self.held[1]).all():
            rows = Rows.stack([self.held[0].take(np.searchsorted(self.held[1], places))])
            return rows, np.arange(rows.n)
        return self._stacked(among)

    def _stacked(self, choose: Callable[[Rows], Array]) -> tuple[Rows, Array]:
        def copy(part: Rows) -> list[Rows]:
            return [Rows.stack([part.take(some)])] if len(some := choose(part)) else []

        rows = Rows.stack(self.map_reduce(copy, operator.add))
        return rows, np.arange(rows.n)

    def at_hand(self, purpose: str) -> Rows:
        raise Undefined(
            f"{purpose} needs the rows in memory, and these were streamed or are on a "
            "cluster. Fit data in memory, or pass stream=False for a file."
        )


def partitioned(source: MapReduce, shape: tuple[int, int, int], fit_intercept: bool = True) -> Data:
    return Partitions(_Unchanging(source), shape, fit_intercept=fit_intercept).gathered_if_wide()


@dataclass(eq=False)
class _Unchanging:
    """A source whose every pass must meet the rows that the first one met, in their order."""

    source: MapReduce
    first: int | None = None

    def __call__[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        result: T
        result, total = self.source(partial(_summed, summarise), partial(_merge_summed, merge))
        if self.first not in (None, total):
            raise ValueError(
                "The data has changed since the fit first read it. Fit again, and leave it "
                "unchanged while it is in use. Persist Dask data that differs each time that it "
                "is computed."
            )
        self.first = total
        return result


def _summed[T](summarise: Callable[[Rows], T], part: Rows) -> tuple[T, int]:
    return summarise(part), part.checksum()


def _merge_summed[T](
    merge: Callable[[T, T], T], a: tuple[T, int], b: tuple[T, int]
) -> tuple[T, int]:
    return merge(a[0], b[0]), a[1] + b[1]


def _summarise[T](
    steps: tuple[Callable[[Rows], Rows], ...], summarise: Callable[[Rows], T], part: Rows
) -> T | None:
    for step in steps:
        part = step(part)
    return summarise(part) if part.n else None


def merge_present[T](merge: Callable[[T, T], T], a: T | None, b: T | None) -> T | None:
    """Merge two summaries, either of which is None if its part had no rows."""
    return b if a is None else a if b is None else merge(a, b)
