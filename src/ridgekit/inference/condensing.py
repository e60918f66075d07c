"""Fewer rows with the same cross-products, for groups that use few of the sparse columns."""

from itertools import pairwise

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.rows import Block, Rows

# A group whose whitened rows hold fewer numbers costs less to take as it is.
_LEAST_ELEMENTS = 2**14


def worth_condensing(rows: Rows, codes: Array, width: int) -> Array:
    """Tell for each row whether its group is large, and has twice as many rows as used columns."""
    sizes = np.bincount(codes)
    if not rows.stays_sparse or sizes.max() * width < _LEAST_ELEMENTS:
        return np.zeros(rows.n, dtype=bool)
    from scipy import sparse

    members = sparse.csr_array((np.ones(rows.n), (codes, np.arange(rows.n))))
    used = np.diff((members @ abs(rows.stored())).indptr)
    return ((sizes >= 2 * (used + 2)) & (sizes * width >= _LEAST_ELEMENTS))[codes]


def condensed(block: Block, codes: Array) -> tuple[Block, Array]:
    """Replace each group's rows of [√w X Y] by their triangular factor. `codes` must be sorted."""
    from scipy import sparse

    X, root = block.X, np.broadcast_to(block.root, (len(codes), 1))
    row_of = np.repeat(np.arange(len(codes)), np.diff(X.indptr))
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    ends, data, columns, lengths, heights = [], [], [], [], []
    for start, stop in pairwise([*starts, len(codes)]):
        entries = slice(X.indptr[start], X.indptr[stop])
        used, places = np.unique(X.indices[entries], return_inverse=True)
        A = np.zeros((stop - start, len(used) + 2))
        A[:, :1], A[:, -1:] = root[start:stop], block.Y[start:stop]
        A[row_of[entries] - start, places + 1] = X.data[entries]
        R = np.linalg.qr(A, mode="r")
        ends.append(R[:, [0, -1]])
        data.append(R[:, 1:-1].ravel())
        columns.append(np.tile(used, len(R)))
        lengths.append(len(used))
        heights.append(len(R))
    pointers = np.append(0, np.cumsum(np.repeat(lengths, heights)))
    parts = np.concatenate(data), np.concatenate(columns), pointers
    X = sparse.csr_array(parts, (sum(heights), X.shape[1]))
    root, Y = np.hsplit(np.vstack(ends), 2)
    return Block(None, X, Y, root), np.repeat(codes[starts], heights)
