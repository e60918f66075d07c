"""The rows of U in blocks, and an exact treatment of rows whose leverage is near 1."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, host, scatter
from ridgekit.backend.threads import blocks
from ridgekit.data.base import Chosen
from ridgekit.data.residuals import residual_products
from ridgekit.data.rows import Rows
from ridgekit.model.spectrum import LeftVectors, Spectrum
from ridgekit.numerics.cholesky import probes
from ridgekit.numerics.contrasts import Contrasts, Helmert
from ridgekit.solvers.base import Wanted
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.generalised import generalise
from ridgekit.solvers.routes.wide import INTERPOLATED, complete_svd

# From this rank, a pass to confirm that rows are interpolated costs less than decomposing anew.
_LEAST_TO_CONFIRM = 128
# Larger blocks take fewer calls, and fall out of cache.
_CACHED_ELEMENTS = 2**17


def left_blocks(
    rows: Rows, spectrum: Spectrum, span: range, width: int = 0
) -> Iterator[tuple[slice, LeftVectors]]:
    """Yield the left vectors of the rows in `span`, in blocks that leave room for `width` more."""
    if spectrum.left is not None:
        yield from ((part, spectrum.left.take(part)) for part in blocks(span, 512))
        return
    centre, z = spectrum.centre, spectrum.all_z
    size = max(_CACHED_ELEMENTS // (rows.p + width + 8), 1024)
    for part, U, Y, root in centre.fitted(rows, span, spectrum.whitened, size):
        weights = 1.0 if rows.weights is None else root[:, 0] ** 2
        leverage = column_dots(U.T, U.T) + rows.fit_intercept / centre.weight * weights
        yield part, LeftVectors(U[:, z.shape[0] - spectrum.rank :], Y - U @ z, 1 - leverage)


def near_one(
    solver: AutoSolver, spectrum: Spectrum, chosen: Chosen
) -> tuple[Rows, Array, Spectrum]:
    """Find accurate 1 - h and residuals for `chosen` rows, whose leverage is near 1.

    Returns rows in memory, the positions of `chosen` there, and a spectrum with their left vectors.
    """
    large = spectrum.route == "gram-eigh" and spectrum.rank >= _LEAST_TO_CONFIRM
    if large and solver.data.in_memory and not (solver.data.on_device or spectrum.reduction):
        rows, positions = solver.data.gather(chosen)
        if left := _interpolated(rows, spectrum, positions):
            return rows, positions, replace(spectrum, left=left)
    return _isolate(solver, chosen)


def _interpolated(rows: Rows, spectrum: Spectrum, positions: Array) -> LeftVectors | None:
    """Confirm from X that least squares fits these rows whatever their targets.

    So it is with a level that is seen once. That spares two more decompositions.
    """
    some, count = rows.take(positions), len(positions)
    U = np.vstack([left.U for _, left in left_blocks(some, spectrum, range(count))])
    trials, root = probes(count), some.root_weights()
    Y = scatter(trials / root[:, None], rows.numbers(positions), rows.X.shape[0])
    mean = root @ trials / spectrum.centre.weight * rows.fit_intercept
    centre = replace(spectrum.centre, y_origin=0 * mean, y_offset=mean)
    basis = spectrum.whitened
    gradient, squares = residual_products(replace(rows, Y=Y), centre, basis @ (U.T @ trials))
    if (squares - ((basis.T @ gradient) ** 2).sum(axis=0) > INTERPOLATED).any():
        return None
    return LeftVectors(U, np.zeros((count, rows.k)), np.zeros(count))


def _isolate(solver: AutoSolver, chosen: Chosen) -> tuple[Rows, Array, Spectrum]:
    """Decompose the same problem anew.

    The other rows matter only through their mean and their own spectrum. With those in their
    place the problem is small enough for a complete SVD.
    """
    data, spectrum = (
        solver.data.to_host("Some rows have a leverage near 1"),
        solver.spectrum(np.inf, Wanted.COLUMNS).moved(host),
    )
    centre, basis = spectrum.centre, spectrum.V / spectrum.scale[:, None]
    (rows, positions), others = data.gather(chosen), data.without(chosen)
    compress = others.n > rows.p + 2
    kept = rows.take(positions)
    if others.n and not compress:
        kept = Rows.stack([kept, others.gather()[0]])
    root, count = kept.root_weights(), len(positions)
    rest = solver.on(others).spectrum(0.0, Wanted.COLUMNS) if compress else None
    # A chosen row may hold a huge cell, which must stay out of the others' origin and contrasts.
    origin = rest.centre.x_origin if rest else kept.x(slice(-1, None))[0] * rows.fit_intercept
    X = np.subtract(kept.x(), origin, dtype=np.float64)
    Y = np.subtract(kept.y(), centre.y_origin, dtype=np.float64)
    if rest and rows.fit_intercept:
        X = np.vstack([X, rest.centre.x_offset])
        Y = np.vstack([Y, rest.centre.y_origin - centre.y_origin + rest.centre.y_offset])
        root = np.append(root, rest.centre.weight**0.5)
    X, Y = X * root[:, None], (Y - centre.y_offset) * root[:, None]
    order = np.r_[count : len(X), np.argsort(np.abs(X[:count] / spectrum.scale).max(axis=1))]
    if rest:
        order = np.r_[order, len(X) : len(X) + rest.rank]
        X = np.vstack([X, (rest.V * rest.d).T * rest.scale])
        Y = np.vstack([Y, rest.z])
        root = np.append(root, np.zeros(rest.rank))
    contrasts = Helmert(root, order) if rows.fit_intercept else Contrasts.of(None)
    d, z, _, V, left = complete_svd(X @ basis, Y, contrasts)
    left = left.take(slice(len(positions)))
    result = replace(spectrum, d=d, z=z, right=spectrum.V @ V, left=left)
    if not solver.penalty.is_scaling:
        result = generalise(result, solver.penalty)
    return rows, positions, result
