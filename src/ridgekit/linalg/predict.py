"""Linear predictions, in blocks and in float64."""

import numpy as np

from ridgekit import validation
from ridgekit.arrays import Array, double, host, like, namespace, on_device
from ridgekit.linalg.threads import blocks, map_spans


def predict(X: Array, coef: Array, intercept: Array, *, check: bool = True) -> Array:
    """Return X @ coef + intercept, (n, j), for coef (p, j). Refuse NaN and infinity in X."""
    n, p = X.shape
    if p != coef.shape[0]:
        raise ValueError(f"X has {p} columns, but the model was fitted on {coef.shape[0]}.")
    if on_device(X):
        return _on_device(X, coef, intercept)
    coef, intercept = host(coef), host(intercept)
    coef = coef.astype(np.float64, copy=False)
    result = np.empty((n, coef.shape[1]))
    size = max(
        2**17 * n // (X.nnz + n) * 8 if validation.is_sparse(X) else 2**17 // p,
        64 if coef.shape[1] < 8 else 1024,
    )
    # A BLAS may skip a column whose coefficient is zero, and a NaN in it.
    unused = (
        np.flatnonzero(~coef.any(axis=1)) if not (coef.all() or validation.is_sparse(X)) else None
    )

    def run(span: range) -> None:
        for part in blocks(span, size):
            block, out = X if part.stop - part.start == n else X[part], result[part]
            if isinstance(block, np.ndarray):
                np.matmul(block.astype(np.float64, copy=False), coef, out=out)
            else:
                out[...] = block @ coef
            out += intercept
            if check and not np.isfinite(
                out.sum() + (0 if unused is None else block[:, unused].sum())
            ):
                validation.require_finite(block, "X", np.arange(part.start, part.stop))

    with np.errstate(all="ignore"):
        map_spans(run, n, (X.nnz // max(n, 1) if validation.is_sparse(X) else p) + coef.shape[1])
    return result


def _on_device(X: Array, coef: Array, intercept: Array) -> Array:
    xp, coef = namespace(X), double(like(coef, X))
    if not bool(xp.all(xp.isfinite(X))):
        validation.require_finite(host(X), "X")
    parts = blocks(range(X.shape[0]), max(2**25 // X.shape[1], 1))
    return xp.concat([double(X[part, :]) @ coef for part in parts]) + double(like(intercept, X))
