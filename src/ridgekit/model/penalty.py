"""Penalties as lists of terms, and the change of variables that makes them ‖γ‖²."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host, like, scatter
from ridgekit.data.base import Data
from ridgekit.data.constant import refuse_underflow
from ridgekit.numerics.tolerances import EPS, SMALLEST


class Root(NamedTuple):
    """A penalty matrix P = root'root on c columns.

    Attributes:
        root, inverse: (q, c), and its pseudo-inverse (c, q).
        null: (c, c - q), the directions that P leaves unpenalised.
    """

    root: Array
    inverse: Array
    null: Array


class Term(NamedTuple):
    """Columns whose penalty is ‖scale·β‖², or with a `matrix`, ‖root @ (scale·β)‖².

    Attributes:
        scale: Positive. Like `standardize`, it is one value, or one for each column.
        standardize: Whether the scale is in units of the column's standard deviation.
        is_free: Whether the columns are not penalised at all.
    """

    name: str
    columns: Array
    scale: Array = 1.0
    standardize: Array = False
    is_free: bool = False
    matrix: Root | None = None

    def as_root(self) -> Root:
        count = len(self.columns)
        if self.is_free:
            return Root(np.zeros((0, count)), np.zeros((count, 0)), np.eye(count))
        return self.matrix or Root(np.eye(count), np.eye(count), np.zeros((count, 0)))


@dataclass(frozen=True, eq=False)
class Penalty:
    """The sum of its terms, which between them have each column once."""

    terms: tuple[Term, ...]

    @classmethod
    def of_columns(
        cls, scale: Array, standardize: Array, is_free: Array, bands: Array = None
    ) -> Penalty:
        """Make a term of each band's penalised columns, in order, and then one of the free ones."""
        standardize = np.full(len(scale), standardize)
        sets = {"shared": ~is_free}
        if bands is not None:
            sets = {f"band {band}": ~is_free & (bands == band) for band in range(bands.max() + 1)}
        sets |= {"free": is_free} if is_free.any() else {}
        each = ((name, np.flatnonzero(some)) for name, some in sets.items())
        return cls(tuple(Term(n, c, scale[c], standardize[c], n == "free") for n, c in each))

    @classmethod
    def of_factors(cls, factors: Array, standardize: Array = False) -> Penalty:
        """Multiply each column's penalty by a factor. Zero leaves it free."""
        scale = np.sqrt(np.where(factors > 0, factors, 1.0))
        return cls.of_columns(scale, standardize, factors == 0)

    @classmethod
    def of_matrix(cls, matrix: Array, standardize: bool, rounding: float) -> Penalty:
        # A unit diagonal makes the rank independent of the columns' units.
        scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
        unit = matrix / np.outer(scale, scale)
        if np.abs(unit - unit.T).max() > rounding**0.5:
            raise ValueError("penalty must be a symmetric matrix.")
        values, vectors = np.linalg.eigh((unit + unit.T) / 2)
        if values[0] < -(rounding**0.5) * values[-1] or values[-1] <= 0:
            raise ValueError(
                "penalty must be positive semi-definite, but has a negative eigenvalue."
            )
        positive = values > 8 * rounding * values[-1]
        roots, kept = np.sqrt(values[positive]), vectors[:, positive]
        root = Root((kept * roots).T, kept / roots, vectors[:, ~positive])
        return cls((Term("matrix", np.arange(len(scale)), scale, standardize, matrix=root),))

    def with_term(self, new: Term) -> Penalty:
        """Move some columns, which must be under no matrix, into a term of their own."""
        terms = [new]
        for term in self.terms:
            if len(rest := np.setdiff1d(term.columns, new.columns)) < len(term.columns):
                term = Term(
                    term.name, rest, self.scale[rest], self.standardized[rest], term.is_free
                )
            terms.append(term)
        return Penalty(tuple(terms))

    def reweighted(self, factors: Array) -> Penalty:
        """Multiply the penalty of each of the first terms by a factor."""
        pairs = zip(self.terms, np.sqrt(factors), strict=False)
        changed = tuple(term._replace(scale=term.scale * root) for term, root in pairs)
        return Penalty(changed + self.terms[len(changed) :])

    @cached_property
    def p(self) -> int:
        return sum(len(term.columns) for term in self.terms)

    @cached_property
    def is_diagonal(self) -> bool:
        return not any(term.matrix for term in self.terms)

    @cached_property
    def is_scaling(self) -> bool:
        """Whether rescaling the columns is all that it takes to make it ‖γ‖²."""
        return self.is_diagonal and not any(term.is_free for term in self.terms)

    @cached_property
    def standardizes(self) -> bool:
        return any(np.count_nonzero(term.standardize) for term in self.terms)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is ‖β‖² already."""
        return self.is_scaling and not self.standardizes and bool((self.scale == 1).all())

    @cached_property
    def scale(self) -> Array:
        return self._by_column([term.scale for term in self.terms], float)

    @cached_property
    def standardized(self) -> Array:
        return self._by_column([term.standardize for term in self.terms], bool)

    @cached_property
    def free_columns(self) -> Array:
        """Whether each column has a part in an unpenalised direction."""
        return np.zeros(self.p, dtype=bool) if self.is_scaling else self.null.any(axis=1)

    @cached_property
    def null(self) -> Array:
        """The unpenalised directions of the scaled columns, (p, f)."""
        terms = [term for term in self.terms if term.is_free or term.matrix]
        return self._side_by_side(terms, lambda root: root.null)

    @cached_property
    def root(self) -> Array | None:
        """From scaled coefficients to γ, (q, p), or None if the penalty is diagonal."""
        return None if self.is_diagonal else self._side_by_side(self.terms, lambda r: r.root.T).T

    @cached_property
    def inverse_root(self) -> Array | None:
        return None if self.is_diagonal else self._side_by_side(self.terms, lambda r: r.inverse)

    def _by_column(self, values: list[Array], dtype: type) -> Array:
        result: Array = np.empty(self.p, dtype)
        for term, value in zip(self.terms, values, strict=True):
            result[term.columns] = value
        return result

    def _side_by_side(self, terms: Iterable[Term], part: Callable[[Root], Array]) -> Array:
        each = (scatter(part(term.as_root()), term.columns, self.p) for term in terms)
        return np.hstack([np.zeros((self.p, 0)), *each])

    def scales(self, squares: Array, weight: float, columns: slice = slice(None)) -> Array:
        """Return what `columns` are divided by, given their centred sums of squares."""
        given, squares = squares, host(squares)
        spread = np.ones(len(squares))
        if self.standardizes:
            wanted = self.standardized[columns] & (squares > SMALLEST**2)
            np.sqrt(squares / weight, out=spread, where=wanted)
        return like(spread * self.scale[columns], given)

    def column_scales(self, data: Data, squares: Array, weight: float) -> tuple[Array, Array]:
        """Like `scales`, but first return which columns vary, and refuse any that underflowed."""
        varies = squares > SMALLEST**2
        count = np.count_nonzero(varies)
        if count < data.p and (doubted := ~varies & (self.standardized | (not count))).any():
            refuse_underflow(data, np.flatnonzero(doubted))
        return varies, self.scales(squares, weight)


@lru_cache(maxsize=4)
def uniform(p: int, standardize: bool = False) -> Penalty:
    """Return ‖β‖². Small fits would notice the time that it takes to make."""
    return Penalty((Term("shared", np.arange(p), standardize=standardize),))


def as_penalty(penalty: Any, p: int, standardize: bool) -> Penalty:
    """Validate a vector of per-column factors, or a positive semi-definite matrix."""
    if penalty is None:
        return uniform(p, standardize)
    penalty = penalty.toarray() if validation.is_sparse(penalty) else penalty
    values = validation.as_real(penalty, "penalty")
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
        return Penalty.of_factors(diagonal, standardize)
    return Penalty.of_matrix(values, standardize, rounding)
