"""The array type, and the array API namespace that formulas are written against.

Data and its products stay where the caller put them. Penalties, scores and row numbers are
always NumPy arrays, and cross over through `like` and `host`. Another library's arrays may be
immutable: nothing is assigned into them, and the result of `+=` is always kept.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from ridgekit.backend.shuffles import in_fixed_order

# Any array API array. The standard has no static type that covers its libraries.
type Array = Any

_NUMPY = (np.ndarray, np.generic)
_DLPACK_CPU = 1


def on_device(value: Any) -> bool:
    """Tell whether `value` belongs to an array library other than NumPy, such as PyTorch.

    A library without float64, as JAX is by default, does not count: its data is read into NumPy.
    """
    if isinstance(value, _NUMPY):
        return False
    return hasattr(value, "__dlpack__") and hasattr(value, "device") and _has_double(value)


def on_cpu(array: Array) -> bool:
    """Tell whether another library's array is in the host's memory, where NumPy can share it."""
    return bool(array.__dlpack_device__()[0] == _DLPACK_CPU)


def shared(value: Any) -> Any:
    """Return a PyTorch tensor on the CPU as NumPy's view of it, which has faster routes."""
    return host(value) if hasattr(value, "detach") and on_cpu(value) else value


def _has_double(array: Array) -> bool:
    if "float64" in str(array.dtype) or not hasattr(array, "__array_namespace__"):
        return True
    info = getattr(array.__array_namespace__(), "__array_namespace_info__", None)
    return info is None or "float64" in info().dtypes(kind="real floating")


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "npartitions")


def is_single(array: Array) -> bool:
    if type(array) is np.ndarray:
        return array.dtype.type is np.float32
    return bool(array.dtype == namespace(array).float32)


def namespace(array: Array) -> Any:
    """Return the array API namespace of `array`, which is NumPy for anything on the host."""
    if type(array) is np.ndarray or not on_device(array):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def like(values: Any, other: Array) -> Array:
    """Return `values` in the library and on the device of `other`."""
    if type(other) is np.ndarray or not on_device(other):
        return values if type(values) is np.ndarray else host(values)
    xp = namespace(other)
    if not (on_device(values) and namespace(values) is xp):
        values = np.array(host(values))
    return xp.asarray(values, device=other.device)


def host(array: Array) -> Array:
    """Return `array` as NumPy's, if it is another library's."""
    if type(array) is np.ndarray:
        return array
    if not on_device(array):
        return np.asarray(in_fixed_order(array).compute()) if is_dask(array) else array
    if hasattr(array, "detach"):
        # NumPy has no bfloat16.
        return (array.float() if "bfloat" in str(array.dtype) else array).detach().cpu().numpy()
    return np.from_dlpack(array, device="cpu")


def double(array: Array) -> Array:
    """Return `array` in float64, without a copy if it is already."""
    if type(array) is np.ndarray:
        return array.astype(np.float64, copy=False)
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def subtract(X: Array, origin: Array, out: Array) -> Array:
    """Write X less `origin` to `out`, converting first, since a ufunc is slow to convert."""
    if X.dtype != out.dtype:
        out[...], X = X, out
    return np.subtract(X, origin, out=out)


def take(array: Array, positions: Any, axis: int = 0) -> Array:
    """Index one axis by a slice, or by a NumPy array of positions."""
    if isinstance(positions, slice) or not on_device(array):
        return array[:, positions, ...] if axis else array[positions, ...]
    return namespace(array).take(array, like(positions, array), axis=axis)


def scatter(matrix: Array, positions: Array, length: int) -> Array:
    """Return `length` rows: those of `matrix` at `positions`, and zeros elsewhere."""
    if type(matrix) is np.ndarray:
        result = np.zeros((length, matrix.shape[1]))
        result[positions] = matrix
        return result
    places = np.full(length, len(positions))
    places[positions] = np.arange(len(positions))
    return take(namespace(matrix).concat([matrix, zeros((1, matrix.shape[1]), matrix)]), places)


def concatenated(parts: Iterable[Array], length: int) -> Array:
    """Join blocks of `length` rows in all. In NumPy, no more than one is held beside the result."""
    blocks = iter(parts)
    if on_device(first := next(blocks)):
        return namespace(first).concat([first, *blocks])
    result, done = np.empty((length, *first.shape[1:])), 0
    blocks = chain([first], blocks)
    del first
    for block in blocks:
        result[done : done + len(block)] = block
        done += len(block)
    return result


def grouped(labels: Array) -> list[Array]:
    """Return the positions of each distinct label, in the labels' sorted order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def column_dots(a: Array, b: Array) -> Array:
    """Return the sum of a·b down each column."""
    if type(a) is not np.ndarray and on_device(a):
        return namespace(a).sum(a * b, axis=0)
    # einsum spares a copy, but takes longer to start.
    return np.add.reduce(a * b) if a.size < 256 else np.einsum("ij,ij->j", a, b)


def diagonal(matrix: Array) -> Array:
    """Return the diagonal, on the host."""
    if type(matrix) is np.ndarray:
        return matrix.diagonal()
    return host(namespace(matrix).linalg.diagonal(matrix))


def zeros(shape: int | tuple[int, ...], other: Array) -> Array:
    """Return float64 zeros beside `other`."""
    if not on_device(other):
        return np.zeros(shape)
    xp = namespace(other)
    return xp.zeros(shape, dtype=xp.float64, device=other.device)


def in_precision(array: Array, single: bool) -> Array:
    xp = namespace(array)
    return xp.astype(array, xp.float32) if single else array
