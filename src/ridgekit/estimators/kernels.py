"""Kernel matrices, in float64, from which an offset in X takes no digits."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, column_dots, double, host, like, namespace
from ridgekit.backend.sparse import shifted
from ridgekit.backend.threads import blocks, map_spans

_OF_PRODUCTS = ("linear", "poly", "polynomial", "sigmoid", "rbf")


@dataclass(frozen=True, eq=False)
class Kernel:
    """One of scikit-learn's kernels. `origin` is subtracted from X where that changes no fit."""

    name: Any
    gamma: float | None
    degree: float
    coef0: float
    params: dict[str, Any] | None
    origin: Array | None = None

    def __post_init__(self) -> None:
        if not callable(self.name):
            validation.require_choice(self.name, "kernel", (*kernel_metrics(), "precomputed"))
        gamma = 0 if self.gamma is None else self.gamma
        for name, value in {"gamma": gamma, "degree": self.degree}.items():
            if not (isinstance(value, numbers.Real) and 0 <= float(value) < np.inf):
                raise ValueError(f"{name} must be a non-negative number, not {value!r}.")

    def shifted(self, X: Array) -> Array:
        """Return X in float64, less the origin."""
        if validation.is_sparse(X):
            origin = np.zeros(X.shape[1]) if self.origin is None else host(self.origin)
            return shifted(X, origin)
        return double(X) if self.origin is None else double(X) - like(self.origin, X)

    @np.errstate(all="ignore")
    def __call__(self, X: Array, others: Array) -> Array:
        """Return the kernel between the rows of X and those of `others`."""
        if self.name == "precomputed":
            return X.toarray().astype(np.float64) if validation.is_sparse(X) else double(X)
        same, A = X is others, self.shifted(X)
        B = A if same else self.shifted(others if validation.is_sparse(others) else like(others, X))
        if self.name in _OF_PRODUCTS:
            return self._of_products(A, B)
        named = {} if self.gamma is None else {"gamma": self.gamma}
        params = self.params or {} if callable(self.name) else named
        pair = host(A), None if same else host(B)
        return like(pairwise_kernels(*pair, self.name, filter_params=True, **params), X)

    def finite(self, X: Array, others: Array) -> Array:
        """The same, but refuse a kernel that overflows."""
        K = self(X, others)
        if not np.isfinite(float(namespace(K).sum(K))):
            raise ValueError(
                f"The {self.name!r} kernel of X is not finite. Check gamma, degree and coef0."
            )
        return K

    def _of_products(self, A: Array, B: Array) -> Array:
        if self.name == "linear":
            return _products(A, B)
        gamma = 1 / A.shape[1] if self.gamma is None else float(self.gamma)
        is_tiled, symmetric = type(A) is np.ndarray and type(B) is np.ndarray, A is B
        a, b = (-gamma * _lengths(rows) for rows in (A, B))
        if is_tiled and self.name == "rbf":
            # Two more columns let the product add the lengths, which spares three passes.
            A = np.column_stack([2 * gamma * A, a, np.ones(len(a))])
            B = np.column_stack([B, np.ones(len(b)), b])

        def entries(rows: slice, columns: slice) -> Array:
            K = _products(A[rows, :], B[columns, :])
            xp = namespace(K)
            if self.name != "rbf":
                K = gamma * K + self.coef0
                return xp.tanh(K) if self.name == "sigmoid" else K**self.degree
            if not is_tiled:
                K *= 2 * gamma
                K += a[:, None]
                K += b
            if xp is np:
                return np.exp(np.minimum(K, 0.0, out=K), out=K)
            return xp.exp(xp.clip(K, None, 0.0))

        if not is_tiled:
            return entries(slice(None), slice(None))
        return _by_tiles(entries, (len(A), len(B)), max(A.shape[1], 64), symmetric=symmetric)


def _by_tiles(
    entries: Callable[[slice, slice], Array], shape: tuple[int, int], size: int, *, symmetric: bool
) -> Array:
    """Fill a matrix from tiles that stay in cache. Only half of a symmetric one is computed."""
    K, size = np.empty(shape), min(size if max(shape) < 512 else 4 * size, 1024)
    across = size if symmetric else max(size**2 // min(shape[0], size), size)
    tiles = [
        (rows, columns)
        for rows in blocks(range(shape[0]), size)
        for columns in blocks(range(rows.stop if symmetric else shape[1]), across)
    ]

    def fill(span: range) -> None:
        for rows, columns in tiles[span.start : span.stop]:
            K[rows, columns] = tile = entries(rows, columns)
            if symmetric and rows != columns:
                K[columns, rows] = tile.T

    # An entry costs several times as much as one of a pass.
    map_spans(fill, len(tiles), 4 * K.size // len(tiles))
    return K


def _products(A: Array, B: Array) -> Array:
    K = A @ B.T
    return K.toarray() if validation.is_sparse(K) else K


def _lengths(X: Array) -> Array:
    return (X * X).sum(axis=1) if validation.is_sparse(X) else column_dots(X.T, X.T)
