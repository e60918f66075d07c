"""Natural cubic splines as plain ridge columns: ‖γ‖² is a multiple of ∫f″²."""

from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import blocks, map_spans, serial_blas

# More distinct values place the knots a little more evenly, and take longer to sort.
MOST_DISTINCT = 10_000
# Moments only set the scale and the axes of the columns, and more nodes would hardly move those.
_MOST_NODES = 600
# Larger blocks take fewer calls, and smaller ones stay in cache.
_BLOCK_ELEMENTS = 2**18
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], dtype=np.uint64)


class Distinct(NamedTuple):
    """A column's distinct values, ascending, and their total weights.

    Of very many it holds both ends and those with the least hashes, whatever the order of the rows.
    """

    values: Array
    weights: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> Distinct:
        kept = ~np.isnan(values)
        if len(values := values if kept.all() else values[kept]) > MOST_DISTINCT:
            weights, hashes = None if weights is None else weights[kept], _hashes(values)
            kept = (
                (values == values.min()) | (values == values.max()) | (hashes <= _cut_off(hashes))
            )
            values = values[np.flatnonzero(kept)]
        if weights is None:
            return cls(*np.unique(values, return_counts=True))
        # A stable sort is quick on the two sorted runs of a merge.
        values = values[order := np.argsort(values, kind="stable")]
        starts = np.flatnonzero(np.diff(values, prepend=np.nan))
        return cls(values[starts], np.add.reduceat(weights[kept][order], starts))

    def merge(self, other: Distinct) -> Distinct:
        return self.of(*map(np.concatenate, zip(self, other, strict=True)))

    def nodes(self) -> tuple[Array, Array]:
        """Return values, and shares that add up to 1, that give a smooth function's moments."""
        values, shares = self.values, self.weights.astype(np.float64)
        if (count := len(values)) > MOST_DISTINCT:
            # The ends are always kept, and the others only by chance.
            shares[[0, -1]] *= _hashes(values[1:-1]).max() / 2.0**64
        shares /= shares.sum()
        if count <= _MOST_NODES:
            return values, shares
        # Neighbours are merged, but not in the tails, where they can be far apart.
        tail = np.arange(_MOST_NODES // 10)
        inner = np.arange(len(tail), count - len(tail), count // _MOST_NODES + 1)
        starts = np.concatenate([tail, inner, count - len(tail) + tail])
        totals = np.add.reduceat(shares, starts)
        return np.add.reduceat(shares * values, starts) / totals, totals


def _cut_off(hashes: Array) -> Array:
    """Return the last of the least distinct hashes. If few repeat, only the lowest need sorting."""
    likely = np.uint64(min(1.2 * MOST_DISTINCT / len(hashes), 0.99) * 2**64)
    for some in (hashes[np.flatnonzero(hashes < likely)], hashes):
        ordered = np.sort(some)
        if len(ordered := ordered[np.diff(ordered, prepend=~ordered[:1]) != 0]) >= MOST_DISTINCT:
            break
    return ordered[:MOST_DISTINCT][-1]


def _hashes(values: Array) -> Array:
    bits = (values + 0.0).view(np.uint64)
    for mixer in _MIXERS:
        bits ^= bits >> np.uint64(32)
        bits *= mixer
    return bits


class Spline(NamedTuple):
    """k - 2 functions, each a cubic between its k knots, and level outside them.

    Attributes:
        table: (3k - 2, k - 2), the weights of 1 and of each interval's t, t² and t³, where t rises
            from 0 to 1 across that interval.
    """

    knots: Array
    table: Array

    @classmethod
    def of(cls, seen: Distinct, k: int) -> Spline:
        """Make them orthogonal to 1, to x and to each other, with variances that add up to 1."""
        (x, shares), count = seen.nodes(), len(seen.values)
        knots = np.interp(np.arange(k) * (count - 1) / (k - 1), np.arange(count), seen.values)
        h = np.diff(knots)[:, None] / (knots[-1] - knots[0])
        # f″ is linear between knots, so ∫f″² is a tridiagonal form in its values there.
        form = np.diag((h[:-1] + h[1:])[:, 0] / 3) + np.diag(h[1:-1, 0] / 6, -1)
        bends = np.zeros((k, k - 2))
        bends[1:-1] = np.linalg.inv(np.linalg.cholesky(form)).T
        rises = h * (bends[:-1] + bends[1:]) / 2
        powers = (np.cumsum(rises, axis=0) - rises) * h, bends[:-1] * h**2 / 2
        table = np.vstack([bends[0], *powers, np.diff(bends, axis=0) * h**2 / 6])
        # x itself goes first, as the function whose every interval is straight.
        table = np.hstack([np.vstack([[0], h, 0 * h, 0 * h]), table])
        values = cls(knots, table)(x).T
        values -= (means := values @ shares)[:, None]
        slopes = values[1:] @ (shares * values[0]) / (shares @ values[0] ** 2)
        # Beside a far outlier the functions are almost straight, so take the line out first.
        values = values[1:] - slopes[:, None] * values[0]
        table[0] = -means
        table = table[:, 1:] - table[:, :1] * slopes
        variances, axes = np.linalg.eigh((values * shares) @ values.T)
        axes = (axes * np.where(bends[1] @ axes < 0, -1, 1))[:, ::-1]
        return cls(knots, table @ axes / np.sqrt(variances.sum()))

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        """Return the functions' values, (n, k - 2), with 0 where x is missing."""
        count, width = len(self.knots) - 1, self.table.shape[1]
        out = np.empty((len(x), width), order="F") if out is None else out
        starts, rates = self.knots[:-1, None], 1 / np.diff(self.knots)[:, None]
        size = max(_BLOCK_ELEMENTS // len(self.table), 256)

        def fill(span: range) -> None:
            buffer = np.empty((len(self.table), min(size, len(span))))
            buffer[0] = 1
            for part in blocks(span, size):
                powers = buffer[:, : part.stop - part.start]
                t, squares, cubes = powers[1:].reshape(3, count, -1)
                np.subtract(x[part], starts, out=t)
                t *= rates
                t.clip(0, 1, out=t)
                np.multiply(np.square(t, out=squares), t, out=cubes)
                np.matmul(self.table.T, powers, out=out[part].T)

        with serial_blas():
            map_spans(fill, len(x), len(self.table))
        out[np.flatnonzero(np.isnan(x))] = 0
        return out
