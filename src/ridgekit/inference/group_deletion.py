"""Leaving out each group in turn, from the whole fit, in memory or in passes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, grouped
from ridgekit.backend.threads import blocks, map_spans
from ridgekit.data.base import Data
from ridgekit.data.groups import Groups
from ridgekit.data.rows import Block, Rows
from ridgekit.inference.condensing import condensed, worth_condensing
from ridgekit.model.spectrum import Spectrum
from ridgekit.solvers.held_out.whitening import Whitened, Whitening, left_out

# Numbers held for groups whose other rows are still to come. More take further passes.
WAITING_ELEMENTS = 2**23
# Larger blocks take fewer calls, and more memory.
_BLOCK_ELEMENTS = 2**18

# Maps groups' rows of Z, (G, g, free + r), and their held-out errors, (G, g), to a sum.
Use = Callable[[Array, Array], Array]


class _Waiting(NamedTuple):
    """Rows [Z e] of unfinished groups, and how many of the data's rows each stands for."""

    codes: Array
    rows: Array
    counts: Array


class _Progress(NamedTuple):
    total: Array
    waiting: list[_Waiting]


@dataclass(frozen=True, eq=False)
class GroupDeletion:
    """One target's fit at `alpha`. The columns keep the scales of the whole data."""

    spectrum: Spectrum
    alpha: float
    groups: Groups

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening(self.spectrum)

    @property
    def _width(self) -> int:
        return self.spectrum.free + self.spectrum.rank + 1

    def errors(self, rows: Rows) -> Array:
        """Return √w times each row's residual from the fit without its group."""
        result = np.empty(rows.n)
        for members in self._batches(self.groups.codes(rows)):
            result[members] = self._left_out(self._rows(rows, members))[1]
        return result

    def total(self, data: Data, use: Use) -> Array:
        """Sum `use` over all the groups."""
        total, count = 0.0, self._passes()
        for number in range(count):
            start = partial(self._of_part, use, number, count)
            total += self._settle(use, data.map_reduce(start, partial(self._merge, use))).total
        return total

    def _passes(self) -> int:
        """Return how many passes keep the groups that are unfinished at any time in bounds."""
        first, last = self.groups.spans
        held = np.minimum(self.groups.sizes, self._width) * self._width * (first < last)
        parts, places = np.unique(self.groups.spans, return_inverse=True)
        begun, ended = (np.bincount(at, held, len(parts)) for at in places.reshape(2, -1))
        return int(min(np.cumsum(begun - ended).max() // WAITING_ELEMENTS + 1, len(self.groups)))

    def _batches(self, codes: Array) -> Iterator[Array]:
        """Yield the positions, (G, g), of groups of one size."""
        order, sizes = np.argsort(codes, kind="stable"), np.unique(codes, return_counts=True)[1]
        starts = np.cumsum(sizes) - sizes
        for alike in grouped(sizes) if sizes.size else ():
            size = sizes[alike[0]]
            count = max(max(_BLOCK_ELEMENTS // self._width, 512) // size, 1)
            for part in blocks(range(len(alike)), count):
                yield order[starts[alike[part], None] + np.arange(size)]

    def _rows(self, rows: Rows, positions: Array) -> Array:
        some = Whitened.of(self._whitening, rows, positions.ravel())
        return np.column_stack([some.Z, some.least_squares]).reshape(*positions.shape, self._width)

    def _left_out(self, rows: Array) -> tuple[Array, Array]:
        Z = rows[..., :-1]
        return Z, left_out(self.spectrum, Z, rows[..., -1], self.alpha)

    def _finish(self, use: Use, codes: Array, read: Callable[[Array], Array]) -> Array:
        batches = list(self._batches(codes))

        def work(span: range) -> Array:
            return sum(use(*self._left_out(read(batches[i]))) for i in span)

        return sum(map_spans(work, len(batches), len(codes) * self._width // max(len(batches), 1)))

    def _is_whole(self, codes: Array, counts: Array | None = None) -> Array:
        return np.bincount(codes, counts)[codes] == self.groups.sizes[codes]

    def _of_part(self, use: Use, number: int, count: int, rows: Rows) -> _Progress:
        codes = self.groups.codes(rows)
        is_due, is_whole = codes % count == number, self._is_whole(codes)
        is_narrow = is_due & is_whole & self._may_condense(rows, codes)
        whole = np.flatnonzero(is_due & is_whole & ~is_narrow)
        rest = np.flatnonzero(is_due & ~is_whole)
        total = self._finish(use, codes[whole], lambda members: self._rows(rows, whole[members]))
        if (narrow := np.flatnonzero(is_narrow)).size:
            total += self._of_narrow(use, rows, narrow[np.argsort(codes[narrow])], codes)
        waiting = [
            _Waiting(codes[rest[part]], self._rows(rows, rest[part]), np.ones(len(rest[part])))
            for part in blocks(range(len(rest)), rows.n)
        ]
        return _Progress(total, waiting)

    def _may_condense(self, rows: Rows, codes: Array) -> Array:
        """Not beside a group as large as the residual df, which the jackknife tells by its size."""
        spectrum = self.spectrum
        is_plain = spectrum.left is None and self.groups.sizes.max() < spectrum.residual_df
        return is_plain and worth_condensing(rows, codes, self._width)

    def _of_narrow(self, use: Use, rows: Rows, positions: Array, codes: Array) -> Array:
        centre = self.spectrum.centre
        block = rows.block(positions, centre.x_origin, centre.y_origin)
        (_, X, Y, root), codes = condensed(block, codes[positions])

        def read(members: Array) -> Array:
            some = members.ravel()
            part = Block(some, X[some], Y[some], root[some])
            return self._whitening.with_residuals(part).reshape(*members.shape, -1)

        return self._finish(use, codes, read)

    def _merge(self, use: Use, a: _Progress, b: _Progress) -> _Progress:
        merged = _Progress(a.total + b.total, a.waiting + b.waiting)
        # Settling only when the rows have doubled keeps the copying linear in their number.
        sizes = [len(some.codes) for some in merged.waiting]
        return self._settle(use, merged) if sum(sizes[1:]) > sum(sizes[:1]) else merged

    def _settle(self, use: Use, progress: _Progress) -> _Progress:
        """Finish the groups that are now whole, and replace a long one by its triangular factor."""
        if not progress.waiting:
            return progress
        codes, rows, counts = map(np.concatenate, zip(*progress.waiting, strict=True))
        whole = np.flatnonzero(is_done := self._is_whole(codes, counts))
        total = self._finish(use, codes[whole], lambda members: rows[whole[members]])
        is_long = np.bincount(codes)[codes] > self._width
        long = np.flatnonzero(is_long & ~is_done)
        for members in self._batches(codes[long]):
            members = long[members]
            kept, dropped = members[:, : self._width], members[:, self._width :]
            rows[kept] = np.linalg.qr(rows[members], mode="r")
            counts[kept[:, 0]] += counts[dropped].sum(axis=1)
            is_done[dropped] = True
        waiting = _Waiting(codes[~is_done], rows[~is_done], counts[~is_done])
        return _Progress(progress.total + total, [waiting] * bool(len(waiting.codes)))
