"""One training set's spectrum, and its errors on the rows held out from it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ridgekit.arrays import Array, column_dots, host, namespace
from ridgekit.linalg.cross_products import CrossProducts
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.linalg.threads import blas_for, blocks
from ridgekit.stats.error_curve import ErrorCurve, Moments

_BLOCK_ELEMENTS = 2**22


@dataclass(eq=False)
class Fold:
    spectrum: Spectrum
    test: Rows
    # Not a cached_property: in Python 3.11 that takes one lock for all folds.
    curve: ErrorCurve | None = None

    def squared_errors(self, alphas: Array) -> Array:
        """Return the weighted sum of squared held-out residuals, with shape (m, k)."""
        errors = None if self.spectrum.is_estimate else (self.curve or self.add_curve())(alphas)
        if errors is not None:
            return errors
        xp = namespace(self.spectrum.d)
        size = max(_BLOCK_ELEMENTS // (max(self.test.p, 1024) * self.test.k), 1)
        sums = [
            sum(xp.sum(errors * errors, axis=0) for errors in self._errors(alphas[part]))
            for part in blocks(range(len(alphas)), size)
        ]
        return host(xp.concat(sums))

    def residuals(self, alphas: Array) -> Array:
        """Return the held-out residuals, with shape (n, m, k)."""
        errors = namespace(self.spectrum.d).concat(list(self._errors(alphas)))
        return host(errors) / host(self.test.root_weights())[:, None, None]

    def _products(self, coef: Array, span: range) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of X coef and of y, about the training centre and times √w."""
        centre = self.spectrum.centre
        offset = centre.x_offset @ coef
        for _, X, Y, root in self.test.blocks(span, centre.x_origin, centre.y_origin, sparse=True):
            fitted, column = X @ coef, root[:, None] if self.test.weights is not None else 1.0
            fitted -= column * offset
            Y -= column * centre.y_offset
            yield fitted, Y

    def _errors(self, alphas: Array) -> Iterator[Array]:
        xp, test = namespace(self.spectrum.d), self.test
        coef = xp.reshape(xp.permute_dims(self.spectrum.coef_path(alphas), (1, 0, 2)), (test.p, -1))
        for fitted, Y in self._products(coef, range(test.n)):
            yield Y[:, None, :] - xp.reshape(fitted, (-1, len(alphas), test.k))

    def add_curve(self) -> ErrorCurve:
        spectrum, r = self.spectrum, self.spectrum.rank
        basis, products = spectrum.expand(spectrum.V), self.test.cache.get("cross_products")
        with blas_for(r if self.test.k < 256 else 0):
            # Cross-products serve only where they served for the training rows too.
            if products and spectrum.noise:
                self.curve = ErrorCurve.of(spectrum, self._from_products(basis, products))
            else:
                self.curve = ErrorCurve.of(spectrum, self._from_rows(basis))
        return self.curve

    def _from_products(self, basis: Array, products: CrossProducts) -> Moments:
        dx, dy = self.spectrum.centre.gap_to(products.centre)
        along, weight = dx @ basis, products.centre.weight
        return Moments(
            basis.T @ (products.xx @ basis) + weight * along[:, None] * along,
            basis.T @ products.xy + weight * along[:, None] * dy,
            products.yy + weight * dy * dy,
        )

    def _from_rows(self, basis: Array) -> Moments:
        spectrum, r, reduction = self.spectrum, self.spectrum.rank, self.spectrum.reduction
        if reduction is not None:
            basis = namespace(basis).concat(
                [basis, reduction.free / spectrum.scale[:, None]], axis=1
            )

        def sums(span: range) -> Moments:
            total = Moments(0.0, 0.0, 0.0)
            for P, Y in self._products(basis, span):
                if reduction is not None:
                    P, Y = P[:, :r], Y - P[:, r:] @ reduction.z
                total = Moments(
                    total.pp + P.T @ P, total.py + P.T @ Y, total.yy + column_dots(Y, Y)
                )
            return total

        spans = self.test.spans(sums, self.test.p + self.test.k, 2 * r * (r + self.test.k))
        return Moments(*(sum(parts) for parts in zip(*spans, strict=True)))
