"""The variance from noise of estimates Σaᵢyᵢ, when the noise is unequal or serial.

Each function takes one target's fit at alpha, and `weights`, (free + r, j), with a = Z weights.
It makes one pass, in memory or not, and returns j variances.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, column_dots
from ridgekit.backend.threads import blocks
from ridgekit.data.base import Data
from ridgekit.data.rows import Rows
from ridgekit.model.spectrum import Spectrum
from ridgekit.solvers.held_out.whitening import Whitened, Whitening


def _pass[T](
    data: Data,
    spectrum: Spectrum,
    summarise: Callable[[Rows, slice, Whitened], T],
    merge: Callable[[T, T], T],
) -> T:
    whitening = Whitening(spectrum)

    def of_span(rows: Rows, span: range) -> T:
        parts = blocks(span, rows.block_rows)
        each = (summarise(rows, part, Whitened.of(whitening, rows, part)) for part in parts)
        return reduce(merge, each)

    return data.map_reduce(
        lambda rows: reduce(merge, rows.spans(partial(of_span, rows), rows.p)), merge
    )


def robust(data: Data, spectrum: Spectrum, alpha: float, weights: Array) -> Array:
    """Return HC2, Σa²e²/(1 - h)."""
    influence = Whitening(spectrum, weights)

    def squares(rows: Rows, part: slice, block: Whitened) -> Array:
        a = influence(rows, part)
        return block.standardised(alpha) ** 2 @ np.square(a, out=a)

    return _pass(data, spectrum, squares, operator.add)


def robust_scatters(data: Data, spectrum: Spectrum, alpha: float) -> Array:
    """Return the matrices whose quadratic forms in the weights are HC2 and HC3."""

    def products(rows: Rows, part: slice, block: Whitened) -> Array:
        e, complement = block.residuals(alpha), block.complement(alpha)
        each = (block.Z * (e / complement**power)[:, None] for power in (0.5, 1))
        return np.array([scores.T @ scores for scores in each])

    return _pass(data, spectrum, products, operator.add)


def newey_west(data: Data, spectrum: Spectrum, alpha: float, weights: Array, lags: int) -> Array:
    """Return Newey and West's variance: Bartlett's weights, and no small-sample factor."""
    influence = Whitening(spectrum, weights)

    def run(rows: Rows, part: slice, block: Whitened) -> _Run:
        scores = influence(rows, part) * block.residuals(alpha)[:, None]
        return _Run(scores[:lags].copy(), _last(scores, lags), _bartlett(scores, lags))

    def merge(a: _Run, b: _Run) -> _Run:
        seam = _bartlett(np.vstack([a.tail, b.head]), lags)
        across = seam - _bartlett(a.tail, lags) - _bartlett(b.head, lags)
        head, tail = np.vstack([a.head, b.head])[:lags], _last(np.vstack([a.tail, b.tail]), lags)
        return _Run(head, tail, a.total + b.total + across)

    return _pass(data, spectrum, run, merge).total


class _Run(NamedTuple):
    """Consecutive scores: those within reach of their neighbours, and the variance of all."""

    head: Array
    tail: Array
    total: Array


def _last(scores: Array, count: int) -> Array:
    return scores[max(len(scores) - count, 0) :].copy()


def _bartlett(scores: Array, lags: int) -> Array:
    """Bartlett's weighted autocovariances add up to the mean square of the moving sums."""
    sums = np.cumsum(np.pad(scores, ((lags + 1, lags), (0, 0))), axis=0)
    moving = sums[lags + 1 :] - sums[: -lags - 1]
    return column_dots(moving, moving) / (lags + 1)
