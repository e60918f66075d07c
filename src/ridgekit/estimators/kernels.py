"""Kernel matrices, in float64, from which an offset in X takes no digits."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from ridgekit import validation
from ridgekit.arrays import Array, column_dots, double, host, like, namespace, on_device
from ridgekit.linalg.rows import shifted
from ridgekit.linalg.threads import blocks, map_spans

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
        for name, value in (
            ("gamma", 0 if self.gamma is None else self.gamma),
            ("degree", self.degree),
        ):
            if not (isinstance(value, numbers.Real) and 0 <= float(value) < np.inf):
                raise ValueError(f"{name} must be a non-negative number, not {value!r}.")

    def _shifted(self, X: Array) -> Array:
        if validation.is_sparse(X):
            origin = np.zeros(X.shape[1]) if self.origin is None else host(self.origin)
            return shifted(X, origin)
        return double(X) if self.origin is None else double(X) - like(self.origin, X)

    @np.errstate(all="ignore")
    def __call__(self, X: Array, others: Array) -> Array:
        """Return the kernel between the rows of X and those of `others`."""
        if self.name == "precomputed":
            return X.toarray().astype(np.float64) if validation.is_sparse(X) else double(X)
        same, A = X is others, self._shifted(X)
        B = (
            A
            if same
            else self._shifted(others if validation.is_sparse(others) else like(others, X))
        )
        if self.name in _OF_PRODUCTS:
            return self._of_products(A, B)
        params = (
            (self.params or {})
            if callable(self.name)
            else {"gamma": self.gamma}
            if self.gamma is not None
            else {}
        )
        return like(
            pairwise_kernels(
                host(A), None if same else host(B), self.name, filter_params=True, **params
            ),
            X,
        )

    def _of_products(self, A: Array, B: Array) -> Array:
        K = A @ B.T
        K = K.toarray() if validation.is_sparse(K) else K
        if self.name == "linear":
            return K
        xp, gamma = namespace(K), 1 / A.shape[1] if self.gamma is None else float(self.gamma)
        a, b = (-gamma * _lengths(rows) for rows in (A, B))

        def finish(span: range) -> None:
            for part in blocks(span, len(span) if on_device(K) else max(2**15 // K.shape[1], 1)):
                block = K[part, :]
                if self.name == "rbf":
                    K[part, :] = xp.exp(
                        xp.clip(2 * gamma * block + a[part][:, None] + b, None, 0.0)
                    )
                else:
                    block = gamma * block + self.coef0
                    K[part, :] = xp.tanh(block) if self.name == "sigmoid" else block**self.degree

        map_spans(finish, K.shape[0], 0 if on_device(K) else K.shape[1])
        return K


def _lengths(X: Array) -> Array:
    return (X * X).sum(axis=1) if validation.is_sparse(X) else column_dots(X.T, X.T)
