"""Linear predictions, in blocks and in float64."""

import numpy as np

from ridgekit import validation
from ridgekit.arrays import Array
from ridgekit.linalg.threads import blocks, map_spans


def predict(X: Array, coef: Array, intercept: Array, *, check: bool = True) -> Array:
    """Return X @ coef + intercept, (n, j), for coef (p, j). Refuse NaN and infinity in X."""
    n, p = X.shape
    if p != len(coef):
        raise ValueError(f"X has {p} columns, but the model was fitted on {len(coef)}.")
    coef = coef.astype(np.float64, copy=False)
    result = np.empty((n, coef.shape[1]))
    size = max(2**17 // p, 64 if coef.shape[1] < 8 else 1024)
    # A BLAS may skip a column whose coefficient is zero, and a NaN in it.
    unused = np.flatnonzero(~coef.any(axis=1)) if np.count_nonzero(coef) < coef.size else None

    def run(span: range) -> None:
        for part in blocks(span, size):
            block, out = X[part], result[part]
            if isinstance(block, np.ndarray):
                np.matmul(block.astype(np.float64, copy=False), coef, out=out)
            else:
                out[...] = block @ coef
            out += intercept
            if check and not np.isfinite(
                out.sum() + (0 if unused is None else block[:, unused].sum())
            ):
                dense = block if isinstance(block, np.ndarray) else block.toarray()
                validation.require_finite(dense, "X", np.arange(part.start, part.stop))

    with np.errstate(all="ignore"):
        map_spans(run, n, p + coef.shape[1])
    return result
