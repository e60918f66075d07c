"""The rows of U in blocks, and an exact treatment of rows whose leverage is near 1."""

from collections.abc import Iterator

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg import tall
from ridgekit.linalg.complete import Complete, Contrasts, complete_svd
from ridgekit.linalg.route import decompose
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import LeftVectors, Spectrum
from ridgekit.linalg.threads import blocks


def left_blocks(rows: Rows, spectrum: Spectrum, span: range) -> Iterator[tuple[slice, LeftVectors]]:
    """Yield the left vectors of the rows in `span`, a block at a time."""
    if spectrum.left is None:
        yield from tall.left_blocks(rows, spectrum, span)
    else:
        for part in blocks(span, 512):
            yield part, LeftVectors(*(member[part] for member in spectrum.left))


def isolate(rows: Rows, spectrum: Spectrum, chosen: Array) -> Complete:
    """Decompose the same problem anew, with accurate 1 - h and residuals for `chosen` rows.

    The other rows matter only through their mean and their own spectrum. With those in their
    place the problem is small enough for a complete SVD. Its left vectors are `chosen`'s alone.
    """
    centre = spectrum.centre
    basis = spectrum.V / spectrum.scale[:, None]
    others = np.setdiff1d(np.arange(rows.n), chosen)
    compress = len(others) > rows.p + 2
    kept = chosen if compress else np.concatenate([chosen, others])
    X = np.subtract(rows.x(kept), centre.x_origin, dtype=np.float64)
    Y = np.subtract(rows.y(kept), centre.y_origin, dtype=np.float64)
    root = rows.root_weights(kept)
    rest = decompose(rows.take(others)) if compress else None
    if rest and rows.fit_intercept:
        X = np.vstack([X, rest.centre.x_origin - centre.x_origin + rest.centre.x_offset])
        Y = np.vstack([Y, rest.centre.y_origin - centre.y_origin + rest.centre.y_offset])
        root = np.append(root, rest.centre.weight**0.5)
    X, Y = (X - centre.x_offset) * root[:, None], (Y - centre.y_offset) * root[:, None]
    if rest:
        X = np.vstack([X, (rest.V * rest.d).T * rest.scale])
        Y = np.vstack([Y, rest.z])
        root = np.append(root, np.zeros(rest.rank))
    result = complete_svd(X @ basis, Y, Contrasts.of(root if rows.fit_intercept else None))
    return result._replace(left=LeftVectors(*(member[: len(chosen)] for member in result.left)))
