"""Dense eigenvalue and singular value decompositions, as careful as the matrix needs."""

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from ridgekit.arrays import EPS, Array, namespace
from ridgekit.linalg.spectrum import TOLERANCE
from ridgekit.linalg.threads import blas_for

# Norms within this ratio of each other cost divide and conquer no more than a digit.
_UNGRADED = 30.0
_LEAST_TO_DROP = 256
_LEAST_TO_DEFLATE, _GAP = 64, 30.0


def eigh(matrix: Array) -> tuple[Array, Array] | None:
    """Return descending eigenvalues and their vectors, or None if LAPACK does not converge."""
    xp = namespace(matrix)
    try:
        with blas_for(matrix.shape[0]):
            values, vectors = xp.linalg.eigh(matrix)
    except (np.linalg.LinAlgError, RuntimeError):
        return None
    vectors = xp.flip(vectors, axis=1)
    return xp.flip(values), np.ascontiguousarray(vectors) if xp is np else vectors


def may_drop(values: Array, rank: int, noise: float, vectors: Array) -> bool:
    """Tell whether the eigenvalues past `rank` are mere noise, in a matrix worth sparing an SVD."""
    large = len(values) >= _LEAST_TO_DROP and isinstance(vectors, np.ndarray)
    return bool(large and rank and values[rank] < 100 * noise)


def quick_svd(A: Array) -> tuple[Array, Array, Array]:
    """Return U, d, V for A of full column rank. If A'A is fit for eigh, that halves the cost."""
    gram = A.T @ A
    diagonal = gram.diagonal()
    if gram.size and EPS * diagonal.max() < TOLERANCE * diagonal.min() and (pair := eigh(gram)):
        squares, V = pair
        if EPS * squares[0] < TOLERANCE / 100 * squares[-1]:
            return A @ (V / np.sqrt(squares)), np.sqrt(squares), V
    return graded_svd(A)


def is_real(d: Array, V: Array, norms: Array, tolerance: float) -> Array:
    """Tell which singular values stand out from the rounding of the columns that they combine."""
    real = d > tolerance * np.linalg.norm(V * norms[:, None], axis=0)
    # A singular vector that lies in zero columns has nothing to be measured against.
    return real & (d > tolerance * norms.min(initial=np.inf, where=norms > 0))


def graded_svd(A: Array, *, complete: bool = False) -> tuple[Array, Array, Array]:
    """Return U, d, V with A = U diag(d) V', whatever the scales of A's rows and columns.

    Divide and conquer errs by eps·d[0] in every singular value. One-sided Jacobi is slower,
    but keeps small values accurate. With `complete`, U is square.
    """
    m, p = A.shape
    if not A.size:
        return np.eye(m, m if complete else 0), np.zeros(0), np.zeros((p, 0))
    with blas_for(min(m, p)):
        if _LEAST_TO_DEFLATE <= m <= p and (deflated := _by_deflation(A)):
            return deflated
        spread = max(_spread(A, 0), _spread(A, 1))
        if spread * EPS < TOLERANCE:
            try:
                U, d, Vt = np.linalg.svd(A, full_matrices=complete and m > p)
                if spread < _UNGRADED or d[0] * EPS < TOLERANCE * d[-1]:
                    return U, d, Vt.T
            except np.linalg.LinAlgError:
                pass
        if m >= p:
            return _jacobi(A, complete)
        V, d, U = _jacobi(A.T, False)
        return U, d, V


def _by_deflation(A: Array) -> tuple[Array, Array, Array] | None:
    """Take out the directions of a few columns that dwarf the rest, such as a timestamp.

    What remains is often fit for a fast method. Return None if there are no such columns.
    """
    norms = np.sqrt(np.einsum("ij,ij->j", A, A))
    order = np.argsort(-norms)
    rest = np.sqrt(np.cumsum(norms[order][::-1] ** 2))[::-1]
    gaps = np.flatnonzero(norms[order][:-1] > _GAP * rest[1:])
    if not gaps.size or (count := gaps[0] + 1) > len(A) // 8:
        return None
    top, values, _ = np.linalg.svd(A[:, order[:count]], full_matrices=False)
    if values[-1] < _GAP * rest[count] or values[0] > 1e3 * values[-1]:
        return None
    # Each step of subspace iteration gains a factor of the gap squared.
    for _ in range(int(np.ceil(np.log(EPS) / np.log(max(rest[count] / values[-1], EPS)) / 2)) - 1):
        top = np.linalg.qr(A @ (A.T @ top))[0]
    Q = np.linalg.qr(top, mode="complete")[0]
    B = Q.T @ A
    rotation, d, _ = np.linalg.svd(B[:count], full_matrices=False)
    V, B = B[:count].T @ (rotation / d), B[count:]
    # The large columns leave rounding errors along V, first in B and then in its vectors.
    B -= (B @ V) @ V.T
    V_rest, d_rest, U_rest = quick_svd(B.T)
    V_rest -= V @ (V.T @ V_rest)
    return (
        np.hstack([Q[:, :count] @ rotation, Q[:, count:] @ U_rest]),
        np.append(d, d_rest),
        np.hstack([V, V_rest]),
    )


def _spread(A: Array, axis: int) -> float:
    norms = np.linalg.norm(A, axis=axis)
    norms = norms[norms > 0]
    return float(norms.max() / norms.min()) if norms.size else 1.0


def _jacobi(A: Array, complete: bool) -> tuple[Array, Array, Array]:
    # Householder QR is accurate row by row once the rows are sorted and the columns pivoted.
    order = np.argsort(-np.abs(A).max(axis=1), kind="stable")
    Q, R, pivots = scipy.linalg.qr(
        A[order], mode="full" if complete else "economic", pivoting=True, check_finite=False
    )
    p = A.shape[1]
    # joba=0 asks for relative accuracy in every singular value; jobr=0 and jobp=0 keep them all.
    d, V, U, work, _, info = lapack.dgejsv(R[:p].T, joba=0, jobr=0, jobp=0)
    if info == 0:
        d = d * (work[0] / work[1])
    else:
        V, d, Ut = scipy.linalg.svd(R[:p].T, lapack_driver="gesvd")
        U = Ut.T
    Q[:, :p] = Q[:, :p] @ U
    return Q[np.argsort(order)], d, V[np.argsort(pivots)]
