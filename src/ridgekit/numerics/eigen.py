"""The symmetric eigendecomposition, and when its last eigenvalues are only noise."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ridgekit.backend.arrays import Array, namespace
from ridgekit.backend.threads import blas_for

# From this order, a pass to confirm that directions are null costs less than an SVD.
_LEAST_TO_DROP = 256


@contextmanager
def unless_it_fails() -> Iterator[None]:
    """Pass over a factorisation's failure, in any library, but not over running out of memory."""
    try:
        yield
    except Exception as error:
        if not type(error).__name__.endswith("LinAlgError"):
            raise


def eigh(matrix: Array) -> tuple[Array, Array] | None:
    """Return descending eigenvalues and their vectors, or None if LAPACK does not converge."""
    xp = namespace(matrix)
    values = None
    with unless_it_fails(), blas_for(matrix.shape[0]):
        values, vectors = xp.linalg.eigh(matrix)
    if values is None:
        return None
    if xp is np:
        return values[::-1], vectors[:, ::-1].copy()
    return xp.flip(values), xp.flip(vectors, axis=1)


def may_drop(values: Array, rank: int, noise: float, vectors: Array) -> bool:
    """Tell whether the eigenvalues past `rank` are mere noise, in a matrix worth sparing an SVD."""
    large = len(values) >= _LEAST_TO_DROP and isinstance(vectors, np.ndarray)
    return bool(large and rank and values[rank] < 100 * noise)
