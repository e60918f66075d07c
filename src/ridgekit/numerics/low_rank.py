"""A diagonal plus a few dense columns, as a preconditioner."""

from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import threaded_dot
from ridgekit.numerics.eigen import eigh


@dataclass(frozen=True, eq=False)
class LowRank:
    """FF' + c·diag(diagonal), inverted by Woodbury's identity for any c.

    It holds G, which is F over the diagonal's `root`, and the eigenpairs of G'G.
    """

    G: Array
    root: Array
    values: Array
    vectors: Array

    @classmethod
    def of(cls, F: Array, diagonal: Array) -> LowRank | None:
        """`diagonal` is a positive number, or a column of them. F is overwritten."""
        F /= (root := np.sqrt(diagonal))
        if not (np.isfinite(gram := F.T @ F).all() and (pair := eigh(gram))):
            return None
        return cls(F, root, np.maximum(pair[0], 0), pair[1])

    def solve(self, right: Array, c: Array = 1.0) -> Array:
        """`c` may differ between the columns of `right`."""
        along = self.vectors.T @ threaded_dot(self.G.T, result := right / self.root)
        result -= threaded_dot(self.G, self.vectors @ (along / (self.values[:, None] + c)))
        result /= self.root
        return result / c
