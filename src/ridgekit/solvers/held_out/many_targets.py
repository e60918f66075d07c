"""Leave-one-out for many targets, evaluating only the penalties that could win.

An exact score costs a product with U for each penalty and target. One exact score per target,
at GCV's choice, bounds all its others closely, and most of those cannot be the least.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, concatenated, double, host, namespace, take
from ridgekit.backend.threads import blocks, map_spans
from ridgekit.data.base import Data
from ridgekit.data.rows import Rows
from ridgekit.model.shrinkage import relative_removed, removed
from ridgekit.model.spectrum import Spectrum
from ridgekit.solvers.held_out.leave_one_out import NEAR_ONE
from ridgekit.solvers.held_out.leverage import left_blocks

# With fewer targets or residuals, scoring every penalty costs less than the bounds.
_LEAST_TARGETS, _LEAST_RESIDUALS = 12, 2**13
# Larger blocks take fewer calls, and more memory.
_BLOCK_ELEMENTS, _BLOCK_ROWS = 2**20, 4096


@dataclass(frozen=True, eq=False)
class ManyTargets:
    """U in memory, with 1 - h and the residuals at alpha = 0, one row per target.

    With `from_y`, the residuals are those at alpha = ∞ instead.
    """

    spectrum: Spectrum
    U: Array
    complement: Array
    residuals: Array
    from_y: bool

    @classmethod
    def of(cls, rows: Data, spectrum: Spectrum, *, insist: bool = False) -> ManyTargets | None:
        """Return None if U cannot be held or is not worth it, or if a leverage is near 1."""
        n, r, xp = rows.n, spectrum.rank, namespace(spectrum.d)
        are_many = rows.k >= _LEAST_TARGETS and n * rows.k >= _LEAST_RESIDUALS
        pays = are_many and r and n * r <= max(2**25, 2 * n * rows.k)
        if not isinstance(rows, Rows) or spectrum.is_estimate or not (pays or insist):
            return None
        # On tall data, starting from y itself saves a product for the least-squares residuals.
        from_y = spectrum.left is None and spectrum.reduction is None
        some = slice(0, 1 if from_y else rows.k)
        part, own = rows.targets(some), spectrum.targets(some)
        spans = rows.spans(lambda span: list(left_blocks(part, own, span)), r + part.k)
        lefts = [left for span in spans for _, left in span]
        U = xp.concat([left.U for left in lefts])
        complement = xp.concat([left.complement for left in lefts])
        least = column_dots(U.T, U.T) if spectrum.is_saturated else complement
        if not insist and float(xp.min(least)) < NEAR_ONE:
            return None
        if not from_y:
            residuals = xp.concat([left.residuals.T for left in lefts], axis=1)
            return cls(spectrum, U, complement, residuals, from_y)

        def centred(some: slice) -> Array:
            Y = double(rows.with_targets(some).y()) - spectrum.centre.y_origin[some]
            return (Y - spectrum.centre.y_offset[some]).T * rows.root_weights()

        # Blocks of targets, so that each one's residuals lie together.
        parts = blocks(range(rows.k), max(_BLOCK_ELEMENTS // n, 64))
        return cls(spectrum, U, complement, concatenated(map(centred, parts), rows.k), from_y)

    def _weights(self, alphas: Array) -> tuple[Array, Array]:
        """Return S and 1/(1 - h)², each with one row per alpha."""
        S = (relative_removed if self.spectrum.is_saturated else removed)(self.spectrum.d, alphas).T
        each = (self.U[part, :] for part in blocks(range(self.U.shape[0]), _BLOCK_ROWS))
        removed_part = namespace(S).concat([S @ (U * U).T for U in each], axis=1)
        return S, 1 / (removed_part + self.complement) ** 2

    def _squares(self, S: Array, places: Array, targets: Array) -> Array:
        """Return the squared residuals for pairs of an alpha and a target, one row for each."""
        shares = take(S, places) - int(self.from_y)
        errors = (shares * take(self.spectrum.z, targets, 1).T) @ self.U.T
        errors += take(self.residuals, targets)
        errors *= errors
        return errors

    def _in_blocks(self, count: int, work: Callable[[slice], Array]) -> Array:
        n = self.U.shape[0]
        width = n if isinstance(self.U, np.ndarray) else 0  # A device does its own threading.
        size = max(_BLOCK_ELEMENTS // n, 128)
        spans = map_spans(lambda s: [host(work(b)) for b in blocks(s, size)], count, width)
        return np.concatenate([result for span in spans for result in span])

    def pairs(self, alphas: Array, targets: Array) -> Array:
        """Return the exact score of each target at its own alpha."""
        distinct, places = np.unique(alphas, return_inverse=True)
        S, weights = self._weights(distinct)

        def work(part: slice) -> Array:
            squares = self._squares(S, places[part], targets[part])
            return column_dots(squares.T, take(weights, places[part]).T)

        return self._in_blocks(len(targets), work) / self.U.shape[0]

    def bounds(self, alphas: Array, per_target: bool) -> tuple[Array, Array]:
        """Return approximate scores, (m, k), and the most by which each can be wrong.

        With w = 1/(1 - h)² = w̄ + δ, and residuals e + Δ that are e at the anchor, the sum is
        Σδe² + w̄·RSS + Σδ(2eΔ + Δ²). The last term is at most 2‖δe‖‖Δ‖ + max|δ|·‖Δ‖².
        """
        spectrum, (n, _), k = self.spectrum, self.U.shape, self.spectrum.z.shape[1]
        xp, (S, weights) = namespace(self.U), self._weights(alphas)
        mean = xp.mean(weights, axis=1, keepdims=True)
        delta, z2 = weights - mean, spectrum.z**2
        plain = host(mean * (spectrum.rss + (S * S) @ z2))
        anchors = plain.argmin(axis=0) if per_target else np.full(k, plain.sum(axis=1).argmin())
        both = xp.concat([delta, delta * delta]).T
        sums = self._in_blocks(
            k, lambda part: self._squares(S, anchors[part], np.arange(k)[part]) @ both
        ).T
        moved = np.empty_like(plain)
        for anchor in np.unique(anchors):
            targets = np.flatnonzero(anchors == anchor)
            moved[:, targets] = host((S - S[anchor, :]) ** 2 @ take(z2, targets, 1))
        scores = plain + sums[: len(alphas)]
        most = host(xp.max(abs(delta), axis=1))[:, None]
        doubt = 2 * np.sqrt(sums[len(alphas) :] * moved) + most * moved
        return scores / n, doubt / n
