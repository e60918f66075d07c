"""Operations on matrices that may be sparse, without the copies that SciPy would make."""

from collections.abc import Sequence

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.validation import is_sparse


def row_range(X: Array, start: int, stop: int) -> Array:
    """Return a view of consecutive rows of an array or a CSR matrix."""
    if not is_sparse(X):
        return X[start:stop]
    # Slicing, and the usual constructor, would copy the entries.
    part, pointers = type(X)((stop - start, X.shape[1]), dtype=X.dtype), X.indptr[start : stop + 1]
    entries = slice(pointers[0], pointers[-1])
    part.data, part.indices = X.data[entries], X.indices[entries]
    part.indptr = pointers - pointers[0]
    return part


def shifted(X: Array, origin: Array) -> Array:
    """Return a float64 copy of X less `origin`, which is sparse if X is."""
    if not is_sparse(X):
        return np.subtract(X, origin, dtype=np.float64)
    from scipy import sparse

    if not origin.any():
        return X.astype(np.float64)
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None, :])


def stack_rows(matrices: Sequence[Array]) -> Array:
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
