"""Penalties other than ‖β‖², as a change of coordinates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgekit import validation
from ridgekit.arrays import EPS, Array


@dataclass(frozen=True, eq=False)
class Penalty:
    """β'Pβ = ‖root @ (stretch·β)‖², which is zero along the columns of `null`.

    Attributes:
        stretch: (p,), positive. It multiplies each column's scale.
        null: (p, f), the unpenalised directions.
        root: (q, p), or None when P is diagonal.
        inverse_root: (p, q), or None when P is diagonal.
        raw: (p,), true for the columns that `standardize` leaves alone, or None.
    """

    stretch: Array
    null: Array
    root: Array | None = None
    inverse_root: Array | None = None
    raw: Array | None = None

    @property
    def is_scaling(self) -> bool:
        """Whether rescaling the columns is all that it takes."""
        return self.root is None and not self.null.shape[1]

    @classmethod
    def of_factors(cls, factors: Array, raw: Array | None = None) -> "Penalty":
        free = np.flatnonzero(factors == 0)
        null = np.zeros((len(factors), len(free)))
        null[free, np.arange(len(free))] = 1
        return cls(np.sqrt(np.where(factors > 0, factors, 1.0)), null, raw=raw)

    @classmethod
    def of_matrix(cls, matrix: Array, rounding: float) -> "Penalty":
        # A unit diagonal makes the rank independent of the columns' units.
        stretch = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
        unit = matrix / np.outer(stretch, stretch)
        if np.abs(unit - unit.T).max() > rounding**0.5:
            raise ValueError("penalty must be a symmetric matrix.")
        values, vectors = np.linalg.eigh((unit + unit.T) / 2)
        if values[0] < -(rounding**0.5) * values[-1] or values[-1] <= 0:
            raise ValueError(
                "penalty must be positive semi-definite, but has a negative eigenvalue."
            )
        positive = values > 8 * rounding * values[-1]
        roots, kept = np.sqrt(values[positive]), vectors[:, positive]
        return cls(stretch, vectors[:, ~positive], (kept * roots).T, kept / roots)


def as_penalty(penalty: Any, p: int) -> Penalty | None:
    """Validate a vector of per-column factors, or a positive semi-definite matrix."""
    if penalty is None:
        return None
    values = validation.as_real(
        penalty.toarray() if validation.is_sparse(penalty) else penalty, "penalty"
    )
    if values.shape not in ((p,), (p, p)):
        raise ValueError(
            f"penalty must have shape ({p},) or ({p}, {p}) to match X, not {values.shape}."
        )
    rounding = float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else EPS
    values = values.astype(np.float64)
    validation.require_finite(values, "penalty")
    diagonal = values if values.ndim == 1 else values.diagonal()
    validation.refuse_any(diagonal < 0, "penalty", "has a negative factor")
    if np.count_nonzero(values) == np.count_nonzero(diagonal):
        return Penalty.of_factors(diagonal)
    return Penalty.of_matrix(values, rounding)
