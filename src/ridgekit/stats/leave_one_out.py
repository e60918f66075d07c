"""Exact leave-one-out errors and leverages, in blocks of rows and for many penalties at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ridgekit.arrays import Array, column_dots, host, namespace, take, zeros
from ridgekit.exceptions import Undefined
from ridgekit.linalg.leverage import left_blocks, near_one
from ridgekit.linalg.problem import Chosen, Problem
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import LeftVectors, Spectrum
from ridgekit.linalg.threads import blocks
from ridgekit.stats.many_rows import press
from ridgekit.stats.shrinkage import relative_removed, removed

T = TypeVar("T")

# Where 1 - h is smaller, getting it by subtraction costs too many digits.
NEAR_ONE = 1e-3
_BLOCK_ELEMENTS = 2**19


@dataclass(frozen=True, slots=True)
class HeldOut:
    """A block of rows, ready to give its leave-one-out errors.

    Attributes:
        rows, positions: Where the block is.
        spectrum: The decomposition that `left` belongs to.
        S: (r, m), the share of each direction that each penalty removes.
        complement: (b, m), 1 - h. For interpolated rows S and this are rescaled alike.
    """

    rows: Rows
    positions: Array
    left: LeftVectors
    spectrum: Spectrum
    alphas: Array
    S: Array
    complement: Array

    @classmethod
    def of(
        cls,
        rows: Rows,
        positions: Array,
        left: LeftVectors,
        spectrum: Spectrum,
        alphas: Array,
        S: Array,
    ) -> "HeldOut":
        return cls(rows, positions, left, spectrum, alphas, S, left.complement_at(S))

    def take(self, chosen: Array) -> "HeldOut":
        return replace(
            self,
            positions=self.positions[chosen],
            left=_take(self.left, chosen),
            complement=take(self.complement, np.flatnonzero(chosen)),
        )

    @property
    def z(self) -> Array:
        return self.spectrum.z

    def leverage(self) -> Array:
        """Return h, with shape (b, m)."""
        if self.spectrum.left is None:
            return np.clip(1 - host(self.complement), 0, 1)
        return _leverage(self.left, removed(self.spectrum.d, self.alphas))

    def errors(self, alphas: slice = slice(None)) -> Array:
        """Return e/(1 - h), which is √w times the held-out residual, with shape (b, m, k)."""
        xp, S = namespace(self.z), self.S[:, alphas]
        (r, m), k = S.shape, self.z.shape[1]
        removed_parts = xp.reshape(S[:, :, None] * self.z[:, None, :], (r, m * k))
        errors = xp.reshape(self.left.U @ removed_parts, (-1, m, k))
        errors += self.left.residuals[:, None, :]
        errors /= self.complement[:, alphas, None]
        return errors

    def squared_errors(self) -> Array:
        """Return the squared errors summed over the rows, with shape (m, k)."""
        xp, (b, m) = namespace(self.z), self.complement.shape
        sums = []
        for part in blocks(range(m), max(_BLOCK_ELEMENTS // (b * self.z.shape[1]), 1)):
            errors = self.errors(part)
            errors *= errors
            ones = zeros(b, errors) + 1
            sums.append(xp.reshape(ones @ xp.reshape(errors, (b, -1)), errors.shape[1:]))
        return host(xp.concat(sums, axis=0))


def visit(
    problem: Problem, spectrum: Spectrum, alphas: Array, use: Callable[[HeldOut], T]
) -> list[T]:
    """Call `use` on blocks that cover every row once, from several threads or workers."""
    if problem.n <= spectrum.free:
        raise Undefined(
            f"Leave-one-out needs {spectrum.free + 1} rows, but X has {problem.n} sample(s)."
        )
    S = removed(spectrum.d, alphas)

    def run(rows: Rows, span: range) -> tuple[list[T], list[Array]]:
        results: list[T] = []
        doubtful = []
        for part, left in left_blocks(rows, spectrum, span, len(alphas) * rows.k):
            positions = np.arange(part.start, part.stop)
            if spectrum.left is not None:
                results += map(use, _exact(rows, positions, left, spectrum, alphas))
                continue
            block = HeldOut.of(rows, positions, left, spectrum, alphas, S)
            if (is_near := host(block.complement[:, int(np.argmin(alphas))]) < NEAR_ONE).any():
                doubtful.append(positions[is_near])
                block = block.take(~is_near)
            if block.positions.size:
                results.append(use(block))
        return results, doubtful

    def run_part(rows: Rows) -> tuple[list[T], Chosen]:
        spans = rows.spans(partial(run, rows), spectrum.rank + len(alphas) * rows.k)
        doubtful = [positions for _, some in spans for positions in some]
        chosen = {rows.start: np.concatenate(doubtful)} if doubtful else {}
        return [result for done, _ in spans for result in done], chosen

    results, chosen = problem.fold(run_part, lambda a, b: (a[0] + b[0], a[1] | b[1]))
    if chosen:
        rows, positions, isolated = near_one(problem, spectrum, chosen)
        assert isolated.left is not None
        results.extend(map(use, _exact(rows, positions, isolated.left, isolated, alphas)))
    return results


def _exact(
    rows: Rows, positions: Array, left: LeftVectors, spectrum: Spectrum, alphas: Array
) -> Iterator[HeldOut]:
    """Prepare rows whose 1 - h at alpha = 0 is known as a sum of positive terms."""
    if spectrum.reduction is not None:
        _refuse_pinned(rows, positions, left)
    # An interpolated row's error is U(Sz)/(U²S), which is 0/0 at alpha = 0 unless rescaled.
    interpolated = host(left.complement) == 0
    for chosen, shares in ((~interpolated, removed), (interpolated, relative_removed)):
        if chosen.any():
            S = shares(spectrum.d, alphas)
            yield HeldOut.of(rows, positions[chosen], _take(left, chosen), spectrum, alphas, S)


def _refuse_pinned(rows: Rows, positions: Array, left: LeftVectors) -> None:
    pinned = host(left.complement + column_dots(left.U.T, left.U.T)) < 1e-20
    if pinned.any():
        raise Undefined(
            f"Leave-one-out is undefined: row {rows.names(positions[pinned])[0]} "
            "alone determines an unpenalised coefficient. Use criterion='reml' or cv=."
        )


def _take(left: LeftVectors, chosen: Array) -> LeftVectors:
    return left if chosen.all() else left.take(np.flatnonzero(chosen))


def score(rows: Problem, spectrum: Spectrum, alphas: Array) -> Array:
    """Return the mean of w times the squared held-out residual, with shape (m, k)."""
    total = press(rows, spectrum, alphas)
    if total is None:
        total = sum(visit(rows, spectrum, alphas, HeldOut.squared_errors))
    return total / rows.n


def errors(rows: Rows, spectrum: Spectrum, alphas: Array) -> Array:
    """Return √w times the held-out residuals, with shape (n, m, k)."""
    result = np.empty((rows.n, len(alphas), rows.k))

    def store(block: HeldOut) -> None:
        result[block.positions] = host(block.errors())

    visit(rows, spectrum, alphas, store)
    return result


def leverage(rows: Rows, spectrum: Spectrum, alphas: Array) -> Array:
    """Return the diagonal of the hat matrix, free parameters included, with shape (n, m)."""
    S = removed(spectrum.d, alphas)

    def run(span: range) -> Array:
        parts = left_blocks(rows, spectrum, span)
        return np.vstack([_leverage(left, S) for _, left in parts])

    return np.vstack(rows.spans(run, rows.p))


def _leverage(left: LeftVectors, S: Array) -> Array:
    return np.clip(1 - host(left.complement_at(S)), 0, 1)
