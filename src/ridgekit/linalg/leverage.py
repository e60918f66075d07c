"""The rows of U in blocks, and an exact treatment of rows whose leverage is near 1."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg import tall
from ridgekit.linalg.complete import Contrasts, complete_svd
from ridgekit.linalg.generalised import generalise
from ridgekit.linalg.route import standard_spectrum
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


def isolate(rows: Rows, chosen: Array) -> Spectrum:
    """Decompose the same problem anew, with accurate 1 - h and residuals for `chosen` rows.

    The other rows matter only through their mean and their own spectrum. With those in their
    place the problem is small enough for a complete SVD. Its left vectors are `chosen`'s alone.
    """
    spectrum = standard_spectrum(rows, np.inf)
    centre = spectrum.centre
    basis = spectrum.V / spectrum.scale[:, None]
    others = np.setdiff1d(np.arange(rows.n), chosen)
    compress = len(others) > rows.p + 2
    kept = chosen if compress else np.concatenate([chosen, others])
    X = np.subtract(rows.x(kept), centre.x_origin, dtype=np.float64)
    Y = np.subtract(rows.y(kept), centre.y_origin, dtype=np.float64)
    root = rows.root_weights(kept)
    rest = standard_spectrum(rows.take(others)) if compress else None
    if rest and rows.fit_intercept:
        X = np.vstack([X, rest.centre.x_origin - centre.x_origin + rest.centre.x_offset])
        Y = np.vstack([Y, rest.centre.y_origin - centre.y_origin + rest.centre.y_offset])
        root = np.append(root, rest.centre.weight**0.5)
    X, Y = (X - centre.x_offset) * root[:, None], (Y - centre.y_offset) * root[:, None]
    if rest:
        X = np.vstack([X, (rest.V * rest.d).T * rest.scale])
        Y = np.vstack([Y, rest.z])
        root = np.append(root, np.zeros(rest.rank))
    d, z, _, V, left = complete_svd(
        X @ basis, Y, Contrasts.of(root if rows.fit_intercept else None)
    )
    left = LeftVectors(*(member[: len(chosen)] for member in left))
    result = replace(spectrum, d=d, z=z, right=spectrum.V @ V, left=left)
    return generalise(result, rows.penalty) if rows.penalty and rows.is_generalised else result
