"""The one decomposition, X̃ = U diag(d) V', that every statistic is written against.

X̃ is X centred, with rows multiplied by √w and columns divided by their scales.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ridgekit.backend.arrays import Array, host, like, namespace, take
from ridgekit.data.centre import Centre
from ridgekit.model.shrinkage import kept, relative_removed, removed
from ridgekit.numerics.tolerances import TOLERANCE


class Directions(Protocol):
    """V, or something that multiplies like it. On wide data V is as large as X."""

    def __matmul__(self, other: Array) -> Array: ...

    @property
    def T(self) -> Directions: ...


class LeftVectors(NamedTuple):
    """Rows of U, and of what least squares leaves over.

    Attributes:
        U: (b, r).
        residuals: (b, k), √w times the least-squares residuals.
        complement: (b,), 1 - h at alpha = 0. Exactly 0 for a row that is always interpolated.
    """

    U: Array
    residuals: Array
    complement: Array

    def take(self, rows: Any) -> LeftVectors:
        return LeftVectors(*(take(member, rows) for member in self))

    def complement_at(self, S: Array) -> Array:
        """Return 1 - h, (b, m), given the share S, (r, m), that each penalty removes."""
        return (self.U * self.U) @ S + self.complement[:, None]


class Accuracy(NamedTuple):
    """The absolute error in d², the least d², and the least alpha that an estimate serves."""

    noise: float
    least: float
    reach: float
    tolerance: float = TOLERANCE

    def error(self, alpha: float) -> float:
        """Estimate the relative error of results at this alpha."""
        return self.noise and self.noise / (self.least + alpha)

    def serves(self, alpha: float) -> bool:
        return self.error(alpha) <= self.tolerance and alpha >= self.reach


@dataclass(frozen=True, eq=False)
class Reduction:
    """How q reduced coefficients γ, whose penalty is ‖γ‖², give the scaled coefficients.

    They are (inverse_root - free @ overlap) γ + free @ z.

    Attributes:
        free: (p, f), unpenalised directions whose fits are orthonormal.
        z: (f, k), the targets along those fits.
        overlap: (f, q), the reduced columns along those fits.
        count: The rank of the penalty.
        root, inverse_root: As in `Penalty`.
    """

    free: Array
    z: Array
    overlap: Array
    count: int
    root: Array | None
    inverse_root: Array | None


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A decomposition of rank r, with the targets projected on it.

    Attributes:
        d: (r,), positive and descending.
        z: (r, k), U'y.
        rss: (k,), the residual sum of squares of least squares.
        right: V, (p, r). A constant column's row is exactly zero.
        left: All the rows of U, if the route produced them.
        scale: (p,).
        n: The number of observations.
        free: The number of unpenalised parameters.
        route: How it was computed.
        noise: The absolute error in d², or 0 if every d is as accurate as the data allow.
        reduction: Set under a generalised penalty. V is then in the reduced coordinates.
        repeats: Rows left out of n, because they repeat others and would pass for an exact fit.
        floor: The least alpha that a search may consider.
        tolerance: The relative error that its use allows.
    """

    d: Array
    z: Array
    rss: Array
    right: Directions
    left: LeftVectors | None
    centre: Centre
    scale: Array
    n: int
    free: int
    route: str
    noise: float = 0.0
    reduction: Reduction | None = None
    repeats: int = 0
    floor: float = 0.0
    tolerance: float = TOLERANCE

    is_estimate: ClassVar[bool] = False

    @property
    def rank(self) -> int:
        return int(self.d.shape[0])

    @property
    def residual_df(self) -> float:
        """The residual degrees of freedom of least squares. At 0 it interpolates."""
        return self.n - self.free - self.rank

    @property
    def is_saturated(self) -> bool:
        """Whether every row has leverage 1 at alpha = 0."""
        return not (self.residual_df or self.repeats)

    def trace(self, function: Callable[[Array], Array]) -> Array:
        """Sum over the singular values a function that maps (r,) of them to (r, m)."""
        return namespace(self.d).sum(function(self.d), axis=0)

    def within_reach(self, alphas: Array) -> Array:
        """Return the penalties whose scores stand for these."""
        return alphas

    def df(self, alphas: Array) -> Array:
        """Return the effective degrees of freedom, without the free parameters, (m,)."""
        return self.trace(lambda d: kept(d, alphas))

    def rss_at(self, alphas: Array) -> Array:
        """Return the weighted residual sum of squares, RSS₀ + ΣS²z², with shape (m, k)."""
        return self.rss + (removed(self.d, alphas) ** 2).T @ self.z**2

    @property
    def shares(self) -> Callable[[Array, Array], Array]:
        """S, or S rescaled if least squares interpolates, where only its ratios matter."""
        return removed if self.residual_df else relative_removed

    def gcv(self, alphas: Array) -> Array:
        """Return generalised cross-validation's n·RSS/(n - free - df)², with shape (m, k)."""
        S = self.shares(self.d, alphas)
        df = self.residual_df + self.trace(lambda d: self.shares(d, alphas))
        return self.n * (self.rss + (S * S).T @ self.z**2) / df[:, None] ** 2

    @property
    def nullity(self) -> int:
        """The number of penalised directions that the data do not reach."""
        return (self.reduction.count if self.reduction else int(self.scale.shape[0])) - self.rank

    @cached_property
    def V(self) -> Array:
        return self.right @ like(np.eye(self.rank), self.d) if self.reads_rows else self.right

    @property
    def reads_rows(self) -> bool:
        """Whether V is read off X whenever it is used, so that X must not have changed."""
        return not hasattr(self.right, "shape")

    @property
    def accuracy(self) -> Accuracy:
        least = float(self.d[-1]) ** 2 if self.noise else 0.0
        return Accuracy(self.noise, least, 0.0, self.tolerance)

    def detached(self) -> Spectrum:
        """Return the spectrum with V formed, so that it no longer reads X."""
        return replace(self, right=self.V) if self.reads_rows else self

    def moved(self, move: Callable[[Array], Array]) -> Spectrum:
        """Return the spectrum with `move` applied to each array, to change their device."""
        return _moved(self.detached(), move)

    def expand(self, reduced: Array) -> Array:
        """Map (q, m) reduced coefficients to (p, m) coefficients in the original units."""
        if self.reduction is not None:
            T, free = self.reduction.inverse_root, self.reduction.free
            along = free @ (self.reduction.overlap @ reduced)
            reduced = (reduced if T is None else T @ reduced) - along
        is_large = reduced.shape[0] * reduced.shape[1] > 2**16
        return (
            reduced if is_large and (host(self.scale) == 1).all() else reduced / self.scale[:, None]
        )

    def reduce(self, X: Array) -> Array:
        """Map (m, p) centred rows to the (m, q) reduced columns. It is `expand` transposed."""
        X = X / self.scale
        if self.reduction is not None:
            T, free = self.reduction.inverse_root, self.reduction.free
            X = (X if T is None else X @ T) - (X @ free) @ self.reduction.overlap
        return X

    @cached_property
    def whitened(self) -> Array:
        """Directions (p, f + r) whose fits are orthonormal: the unpenalised ones, then V/d."""
        basis = self.expand(self.V) / self.d
        if self.reduction is None:
            return basis
        return namespace(basis).concat([self.reduction.free / self.scale[:, None], basis], axis=1)

    @property
    def all_z(self) -> Array:
        """The targets along the fits of `whitened`, with shape (f + r, k)."""
        return namespace(self.z).concat([self.reduction.z, self.z]) if self.reduction else self.z

    @property
    def total_ss(self) -> Array:
        """Each target's centred sum of squares, (k,)."""
        return self.rss + namespace(self.z).sum(self.all_z**2, axis=0)

    @property
    def intercepts(self) -> int:
        """1 if the whitened coordinates begin with the intercept's, and otherwise 0."""
        return self.free - (self.reduction.free.shape[1] if self.reduction else 0)

    def factors(self, alphas: Array) -> Array:
        """Return κ, the share of each whitened coordinate that is kept, (free + r, m)."""
        return np.vstack([np.ones((self.free, len(alphas))), kept(self.d, alphas)])

    def targets(self, part: slice) -> Spectrum:
        """Return the same decomposition for some of the targets."""
        some = replace(
            self,
            z=self.z[:, part],
            rss=self.rss[part],
            left=self.left and self.left._replace(residuals=self.left.residuals[:, part]),
            centre=self.centre.targets(part),
            reduction=self.reduction and replace(self.reduction, z=self.reduction.z[:, part]),
        )
        vars(some).update({key: vars(self)[key] for key in {"V", "whitened"} & vars(self).keys()})
        return some

    def leading(self, rank: int) -> Spectrum:
        """Keep the first directions. The others then count as beyond the data's reach."""
        parts = (self.d[:rank], self.z[:rank], self.rss, self.V[:, :rank], None, self.centre)
        return Spectrum(*parts, self.scale, self.n, self.free, self.route, reduction=self.reduction)

    def _with_free(self, coef: Array) -> Array:
        if self.reduction is None:
            return coef
        return coef + self.reduction.free @ self.reduction.z / self.scale[:, None]

    def gain(self, alphas: Array) -> Array:
        """Return d/(d² + alpha), with shape (r, m)."""
        d = self.d[:, None]
        return d / (d * abs(d) + like(alphas, d))

    def coef(self, alphas: Array) -> Array:
        """Return β = V diag(d/(d² + alpha)) z, (p, k), for one alpha or one per target."""
        return self._with_free(self.expand(self.right @ (self.gain(alphas) * self.z)))

    def coef_path(self, alphas: Array) -> Array:
        """Return every target's coefficients at each of m alphas, with shape (m, p, k)."""
        xp = namespace(self.d)
        m, k = alphas.shape[0], self.z.shape[1]
        components = self.gain(alphas)[:, :, None] * self.z[:, None, :]
        coef = self.expand(self.right @ xp.reshape(components, (self.rank, m * k)))
        return self._with_free(xp.permute_dims(xp.reshape(coef, (coef.shape[0], m, k)), (1, 0, 2)))


def _moved(value: Any, move: Callable[[Array], Array]) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        moved = {f.name: _moved(getattr(value, f.name), move) for f in fields(value)}
        return replace(value, **moved)
    if isinstance(value, LeftVectors):
        return LeftVectors(*map(move, value))
    return move(value) if getattr(value, "ndim", 0) else value
