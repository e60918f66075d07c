"""The one decomposition, X̃ = U diag(d) V', that every statistic is written against.

X̃ is X centred, with rows multiplied by √w and columns divided by their scales.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from ridgekit.arrays import Array, namespace
from ridgekit.linalg.cross_products import Centre

# The estimated relative error that a route must stay under.
TOLERANCE = 2e-11
# The error at alpha = 0 under which a spectrum is still good enough to find a minimum's basin.
ROUGH = 1e-5
# A direction is null when X̃v is this small beside the columns that v combines.
RANK_TOLERANCE = 1e-13


class Directions(Protocol):
    """V, or something that multiplies like it. On wide data V is as large as X."""

    def __matmul__(self, other: Array) -> Array: ...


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
        n: The number of rows.
        free: The number of unpenalised parameters.
        route: How it was computed.
        noise: The absolute error in d², or 0 if every d is as accurate as the data allow.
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

    @property
    def rank(self) -> int:
        return int(self.d.shape[0])

    @property
    def spare(self) -> int:
        """The residual degrees of freedom of least squares. At 0 it interpolates."""
        return self.n - self.free - self.rank

    @cached_property
    def V(self) -> Array:
        if hasattr(self.right, "shape"):
            return self.right
        return self.right @ namespace(self.d).eye(self.rank, dtype=self.d.dtype)

    def error(self, alpha: float) -> float:
        """Estimate the relative error of results at this alpha."""
        return self.noise and self.noise / (float(self.d[-1]) ** 2 + alpha)

    def to_coef(self, components: Array) -> Array:
        """Map (r, m) components along V to (p, m) coefficients in the original units."""
        return (self.right @ components) / self.scale[:, None]

    def gain(self, alphas: Array) -> Array:
        """Return d/(d² + alpha), with shape (r, m)."""
        d = self.d[:, None]
        return d / (d * d + alphas)

    def coef(self, alphas: Array) -> Array:
        """Return β = V diag(d/(d² + alpha)) z, (p, k), for one alpha or one per target."""
        return self.to_coef(self.gain(alphas) * self.z)

    def coef_path(self, alphas: Array) -> Array:
        """Return every target's coefficients at each of m alphas, with shape (m, p, k)."""
        xp = namespace(self.d)
        m, k = alphas.shape[0], self.z.shape[1]
        components = self.gain(alphas)[:, :, None] * self.z[:, None, :]
        coef = self.to_coef(xp.reshape(components, (self.rank, m * k)))
        return xp.permute_dims(xp.reshape(coef, (-1, m, k)), (1, 0, 2))
