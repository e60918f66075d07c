"""One training set's spectrum, and its errors on the rows held out from it.

With predictions P diag(1/(λ + alpha)) c and G = P'P, the squared error's quadratic term is
Σ Gᵢⱼcᵢcⱼ/((λᵢ + alpha)(λⱼ + alpha)). Partial fractions split each product into two single poles.
After one matrix product, any alpha then costs O(r) per target.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, host, like, namespace, take, zeros
from ridgekit.backend.threads import blas_for, blocks
from ridgekit.data.cross_products import CrossProducts
from ridgekit.data.rows import Rows
from ridgekit.model.spectrum import Spectrum
from ridgekit.numerics.tolerances import EPS

# Larger blocks take fewer calls, and more memory.
_BLOCK_ELEMENTS = 2**22
# Poles closer than this, relatively, count as one double pole. Either way the error is ~1e-11.
_CLOSE = 1e-5
# Past this relative error in the partial fractions, the residuals themselves are summed.
_TOLERANCE = 1e-10
# Values whose range is under this share of the numbers that they came from are constant.
_ROUNDING = 1e-11
# Under this share of the whole, a sum of squares about the mean has lost too many digits.
_LEAST_SPREAD = 1e-6
# Past this many times the largest eigenvalue, alpha changes only the predictions' scale.
_ONLY_SCALES = 1e7


class Moments(NamedTuple):
    """P'P (r, r), P'y (r, k) and y'y (k,) of held-out rows, and their weighted sums of P and y."""

    pp: Array
    py: Array
    yy: Array
    p: Array
    y: Array


def correlations(fitted: Array, y: Array, mean: Callable[[Array], Array]) -> Array:
    """Return Pearson's r, (m, k), of (n, m, k) predictions with (n, k) targets."""
    fitted, y = fitted - fitted[:1], (y - y[:1])[:, None, :]
    fitted, y = fitted - mean(fitted), y - mean(y)
    return _ratio(mean(fitted * y), mean(fitted * fitted) * mean(y * y))


def predictions(y: Array, residuals: Array) -> Array:
    """Return (n, k) targets less their (n, m, k) residuals.

    The rounding of that difference follows y. Where nothing else is left, a score that ignores
    scale would take it for skill, so those predictions are made constant.
    """
    fitted, size = y[:, None, :] - residuals, np.abs(y).max(axis=0) + np.abs(residuals[0])
    is_level = np.ptp(fitted, axis=0) <= _ROUNDING * size
    return np.where(is_level, fitted[0], fitted) if is_level.any() else fitted


def short_of_rounding(alphas: Array, spectrum: Spectrum) -> Array:
    """Return penalties with the same correlations, at which residuals still show predictions."""
    most = _ONLY_SCALES * float(np.abs(host(spectrum.d)).max(initial=0.0)) ** 2 or np.inf
    return np.where(alphas < np.inf, np.minimum(alphas, most), alphas)


def correlations_of(rows: Rows, positions: Any, residuals: Array) -> Array:
    y, weights = host(rows.y(positions)).astype(np.float64), host(rows.row_weights(positions))
    mean = partial(np.tensordot, weights / weights.sum(), axes=1)
    return correlations(predictions(y - y[0], residuals), y, mean)


def _ratio(products: Array, squares: Array) -> Array:
    """What does not vary has a correlation of 0."""
    return products / np.sqrt(np.where(squares > 0, squares, np.inf))


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """yy + Σ single/(λ + alpha) + Σ double/(λ + alpha)², with λ in units of `unit`.

    The double poles' terms are `own` times z², which is not kept, since new memory is slow to get.
    The poles at `crowded` add `shared`.
    """

    poles: Array
    unit: float
    yy: Array
    single: Array
    z: Array
    own: Array
    crowded: Array
    shared: Array

    @classmethod
    def of(cls, spectrum: Spectrum, moments: Moments) -> ErrorCurve:
        """The moments' P'y is overwritten. It is None for the squares of predictions alone."""
        xp, d, z = namespace(spectrum.d), spectrum.d, spectrum.z
        size = float(abs(d[0])) if spectrum.rank else 1.0
        poles, scale = d / size * abs(d / size), d / size / size
        G = moments.pp * scale * scale[:, None]
        gaps = poles - poles[:, None]
        close = abs(gaps) <= _CLOSE * abs(poles)[:, None]
        close = close & close.T
        single, py = (G * (2 / xp.where(close, xp.inf, gaps))) @ z, moments.py
        if py is not None:
            py *= 2 * scale[:, None]
            single -= py
        single *= z
        # Few poles have a close neighbour, and only those need a product.
        crowded, shared = np.flatnonzero(host(xp.count_nonzero(close, axis=1)) > 1), z[:0, :]
        if crowded.size:
            near = take(take(xp.where(close, G, 0.0), crowded), crowded, 1)
            shared = take(z, crowded)
            shared = shared * ((near * like(1 - np.eye(len(crowded)), G)) @ shared)
        return cls(poles, size**2, moments.yy, single, z, xp.linalg.diagonal(G), crowded, shared)

    @cached_property
    def _single_norms(self) -> Array:
        return column_dots(self.single, self.single) ** 0.5

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def __call__(self, alphas: Array, is_balanced: bool = False) -> Array | None:
        """Return the squared errors, (m, k), or None if they cancel too far to keep digits.

        With no y, the single poles add up to zero. `is_balanced` takes that sum out exactly.
        """
        xp, scaled = namespace(self.poles), like(alphas / self.unit, self.poles)[:, None]
        first = inverse = 1 / (scaled + self.poles)
        if is_balanced:
            first = inverse * (1 - self.poles) / (scaled + 1)
        sizes = errors = self.yy + (inverse**2 * self.own) @ (self.z * self.z)
        if self.crowded.size:
            second = take(inverse, self.crowded, 1) ** 2
            sizes, errors = sizes + second @ abs(self.shared), errors + second @ self.shared
        errors = errors + first @ self.single
        allowed = errors * (_TOLERANCE / (4 * EPS)) - sizes
        # Cauchy's bound on the terms' sizes mostly spares adding them up.
        bound = xp.linalg.vector_norm(first, axis=1)[:, None] * self._single_norms
        is_sound = xp.all(bound <= allowed) or xp.all(abs(first) @ abs(self.single) <= allowed)
        return host(errors) if bool(is_sound) else None


@dataclass(eq=False)
class Fold:
    spectrum: Spectrum
    test: Rows

    def squared_errors(self, alphas: Array) -> Array:
        """Return the weighted sum of squared held-out residuals, with shape (m, k)."""
        if not self.spectrum.is_estimate and (errors := self.curve(alphas)) is not None:
            return errors
        xp = namespace(self.spectrum.d)
        size = max(_BLOCK_ELEMENTS // (max(self.test.p, 1024) * self.test.k), 1)
        sums = [
            sum(xp.sum(errors * errors, axis=0) for errors in self._errors(alphas[part]))
            for part in blocks(range(len(alphas)), size)
        ]
        return host(xp.concat(sums))

    def correlations(self, alphas: Array) -> Array:
        """Return the correlation of the predictions with the targets, with shape (m, k)."""
        spectrum = self.spectrum
        if not (spectrum.is_estimate or spectrum.reduction) and self._about_means:
            (curve, products, sums, yy), gain = self._about_means, spectrum.gain(alphas).T
            squares = curve(alphas, is_balanced=True)
            if squares is not None and (squares >= _LEAST_SPREAD * host(gain @ sums) ** 2).all():
                return _ratio(host(gain @ products), squares * yy)
        alphas = short_of_rounding(alphas, spectrum)
        size = max(_BLOCK_ELEMENTS // (max(self.test.p, self.test.n) * self.test.k), 1)
        each = (self.residuals(alphas[part]) for part in blocks(range(len(alphas)), size))
        return np.vstack([correlations_of(self.test, slice(None), some) for some in each])

    @cached_property
    def _about_means(self) -> tuple[ErrorCurve, Array, Array, Array] | None:
        """The predictions' squares, each direction's product with y and with 1, and y's squares.

        There are none if a target is too far from the training centre to keep its spread.
        """
        # With no intercept, cross-products are about zero and do not hold the rows' sums.
        pp, py, yy, p, y = self._moments(by_rows=not self.test.fit_intercept)
        weight = float(host(self.test.row_weights()).sum())
        squares, z = host(yy - y * y / weight), self.spectrum.z
        if (lost := squares < _LEAST_SPREAD * host(yy)).any():
            Y = host(self.test.y())[:, lost]
            if (np.ptp(Y, axis=0) > _ROUNDING * np.abs(Y[0])).any():
                return None
        curve = ErrorCurve.of(self.spectrum, Moments(pp - p[:, None] * p / weight, None, 0.0, p, y))
        products, sums = (py - p[:, None] * y / weight) * z, p[:, None] * z / weight**0.5
        return curve, products, sums, np.where(lost, 0.0, squares)

    def residuals(self, alphas: Array) -> Array:
        """Return the held-out residuals, with shape (n, m, k)."""
        errors = namespace(self.spectrum.d).concat(list(self._errors(alphas)))
        return host(errors) / host(self.test.root_weights())[:, None, None]

    def _errors(self, alphas: Array) -> Iterator[Array]:
        xp, test = namespace(self.spectrum.d), self.test
        coef = xp.reshape(xp.permute_dims(self.spectrum.coef_path(alphas), (1, 0, 2)), (test.p, -1))
        for _, fitted, Y, _ in self.spectrum.centre.fitted(test, range(test.n), coef):
            yield Y[:, None, :] - xp.reshape(fitted, (-1, len(alphas), test.k))

    @cached_property
    def curve(self) -> ErrorCurve:
        with blas_for(self.spectrum.rank if self.test.k < 256 else 0):
            return ErrorCurve.of(self.spectrum, self._moments())

    def _moments(self, by_rows: bool = False) -> Moments:
        spectrum, basis = self.spectrum, self.spectrum.expand(self.spectrum.V)
        # Cross-products serve only where they served for the training rows too.
        if self.test.products and spectrum.noise and not (spectrum.reduction or by_rows):
            return self._from_products(basis, self.test.products)
        return self._from_rows(basis)

    def _from_products(self, basis: Array, products: CrossProducts) -> Moments:
        dx, dy = self.spectrum.centre.gap_to(products.centre)
        along, weight = dx @ basis, products.centre.weight
        return Moments(
            basis.T @ (products.xx @ basis) + weight * along[:, None] * along,
            basis.T @ products.xy + weight * along[:, None] * dy,
            products.yy + weight * dy * dy,
            weight * along,
            weight * dy,
        )

    def _from_rows(self, basis: Array) -> Moments:
        r, reduction, scale = self.spectrum.rank, self.spectrum.reduction, self.spectrum.scale
        if reduction is not None:
            basis = namespace(basis).concat([basis, reduction.free / scale[:, None]], axis=1)

        def sums(span: range) -> Moments:
            parts = self.spectrum.centre.fitted(self.test, span, basis)
            return reduce(_add, (self._of_block(r, P, Y, root) for _, P, Y, root in parts))

        spans = self.test.spans(sums, self.test.p + self.test.k, 2 * r * (r + self.test.k))
        return reduce(_add, spans)

    def _of_block(self, rank: int, P: Array, Y: Array, root: Array) -> Moments:
        if reduction := self.spectrum.reduction:
            P, Y = P[:, :rank], Y - P[:, rank:] @ reduction.z
        roots = (zeros((P.shape[0], 1), P) + root)[:, 0]
        return Moments(P.T @ P, P.T @ Y, column_dots(Y, Y), roots @ P, roots @ Y)


def _add(a: Moments, b: Moments) -> Moments:
    return Moments(*map(operator.add, a, b, strict=True))
