"""A matrix too large to hold, whose rows are computed whenever they are read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.numerics.cholesky import times_upper


@dataclass(frozen=True, eq=False)
class Computed:
    """`length` rows of `width` features, times any `basis`, which ends in an upper triangle."""

    features: Callable[[Any], Array]
    length: int
    width: int
    basis: Array | None = None

    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, self.width if self.basis is None else self.basis.shape[1]

    def __getitem__(self, key: Any) -> Array:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        features = self.features(rows)
        return (features if self.basis is None else times_upper(features, self.basis))[:, columns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self[:]
