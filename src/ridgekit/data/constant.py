"""Columns that are constant but for rounding, as when 0.1 + 0.2 stands beside 0.3.

Scaled, or under no penalty, such a column would be fitted like any other, with a coefficient near
1e16. Its variance only makes it a suspect, since weights or a rare value can hide a real spread.
Its extent decides: an array (3, p) of each column's least value, its greatest, and 1 if float32
holds them all. A column that plainly varies has no bounds. None stands for an extent where all do.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from ridgekit.backend.arrays import Array, host, like, namespace, take
from ridgekit.backend.sparse import shifted
from ridgekit.backend.threads import blocks
from ridgekit.data.base import Data
from ridgekit.data.rows import Rows
from ridgekit.numerics.tolerances import EPS, SINGLE_EPS, SMALLEST

# The widest spread that rounding explains, relative to the values.
_DOUBLE, _SINGLE = 8 * EPS, 4 * SINGLE_EPS
# Only a variance under this share of the squared mean can be rounding.
SUSPECT = _SINGLE**2
# More first rows clear more suspects before all the rows must be read.
_FIRST_ROWS = 64
_UNBOUNDED = np.array([[-np.inf], [np.inf], [0]])


@np.errstate(all="ignore")
def is_level(extent: Array) -> Array:
    """Tell which columns stay within rounding of one value."""
    low, high, single = extent
    size, spread = np.maximum(-low, high), high - low
    # Among whole numbers such as timestamps, a step of 1 is real however large they are.
    whole = (spread >= 1) & (size <= 2 / EPS)
    return (spread <= np.where(single, _SINGLE, _DOUBLE) * size) & ~whole & (spread < np.inf)


def only_rounding(extent: Array | None) -> Array:
    """Return the columns that vary, but by rounding alone."""
    if extent is None:
        return np.zeros(0, dtype=np.intp)
    return np.flatnonzero(is_level(extent) & (extent[0] < extent[1]))


def joined(a: Array | None, b: Array | None) -> Array | None:
    """Return the extent of two sets of rows together."""
    if a is None or b is None:
        return None
    return np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1]), a[2] * b[2]])


def extent_of(rows: Rows, means: Array, variances: Array, *, exact: bool = False) -> Array | None:
    """Return the extent of the suspects. Unless `exact`, the moments may be those of a sample."""
    if not rows.fit_intercept:
        return None
    means = means if rows.shift is None else means + rows.shift
    if not np.count_nonzero(suspect := variances < SUSPECT * (means * means)):
        return None
    extent = np.where(suspect, _extent(means[None, :]), _UNBOUNDED)
    unknown = np.flatnonzero(suspect & (variances != 0) if exact else suspect)
    # Most suspects are real columns with an offset, which a few rows clear.
    for stop in (_FIRST_ROWS, rows.n) if rows.n > _FIRST_ROWS else (rows.n,):
        if unknown.size:
            level = is_level(found := _measured(rows, unknown, range(stop)))
            extent[:, unknown], unknown = np.where(level, found, _UNBOUNDED), unknown[level]
    return extent


@np.errstate(all="ignore")
def _extent(X: Array) -> Array:
    # The values tell whether they were once float32, whatever they have been copied into since.
    single = (X.astype(np.float32) == X).all(axis=0)
    return np.array([X.min(axis=0), X.max(axis=0), single], dtype=np.float64)


def _measured(rows: Rows, columns: Array, span: range) -> Array:
    """Return the extent of `columns` over the rows in `span`."""
    extents = []
    for part in blocks(span, rows.block_rows):
        if rows.is_sparse:
            X = rows.stored(part)[:, columns].toarray()
        else:
            X = host(take(rows.x(part), columns, 1))
        extents.append(_extent(X if rows.shift is None else X + rows.shift[columns]))
    return reduce(joined, extents)


def levelled(rows: Rows, extent: Array | None) -> Rows:
    """Return a copy in which rounding is gone from the constant columns, if there is any."""
    if not (columns := only_rounding(extent)).size:
        return rows
    assert extent is not None
    chosen, values = np.zeros(rows.p, dtype=bool), np.zeros(rows.p)
    chosen[columns], values[columns] = True, extent[0, columns]
    values = values if rows.shift is None else values - rows.shift
    if rows.is_sparse:
        others = rows.X.multiply(~chosen).tocsr()
        return replace(rows, X=shifted(others, -values * chosen))
    xp = namespace(rows.X)
    values = xp.astype(like(values, rows.X), rows.X.dtype)
    return replace(rows, X=xp.where(like(chosen, rows.X), values, rows.X))


def refuse_underflow(data: Data, columns: Array) -> None:
    """Refuse to take for constant those `columns` whose squares merely underflowed."""
    if data.products and np.isin(columns, data.products.known.constants).all():
        return
    extent = data.map_reduce(lambda part: _measured(part, columns, range(part.n)), joined)
    assert extent is not None
    varies = ~is_level(extent) if data.fit_intercept else extent[:2].any(axis=0)
    if varies.any():
        raise ValueError(
            f"X varies by less than the limit of {SMALLEST:g} in column "
            f"{columns[varies][0]} (counting from 0). Rescale it."
        )
