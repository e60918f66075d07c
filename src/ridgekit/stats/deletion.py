"""How one target's fit changes when a row, or a group of rows, is left out.

Sandwich standard errors and the jackknife+ are both built from those changes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ridgekit.arrays import Array, grouped
from ridgekit.exceptions import warn
from ridgekit.linalg.route import solve
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import Spectrum
from ridgekit.linalg.threads import blocks
from ridgekit.stats import leave_one_out
from ridgekit.stats.covariance import Functionals, centre_rows, factors
from ridgekit.stats.groups import held_out_errors, whitened_rows

_BLOCK_ELEMENTS = 2**22


@dataclass(frozen=True, eq=False)
class Deletion:
    rows: Rows
    spectrum: Spectrum
    alpha: float

    @cached_property
    def errors(self) -> Array:
        """√w times each row's held-out residual."""
        return leave_one_out.errors(self.rows, self.spectrum, np.array([self.alpha]))[:, 0, 0]

    @cached_property
    def _factors(self) -> Array:
        return factors(self.spectrum, np.array([self.alpha]))[:, 0]

    @cached_property
    def _effects(self) -> Array:
        """What a unit of each whitened coordinate of y adds to the intercept and coefficients."""
        return (Functionals.coefficients(self.spectrum).coordinates * self._factors).T

    @cached_property
    def _fit(self) -> tuple[Array, Array]:
        coef = self.spectrum.coef(np.array([self.alpha]))
        return coef[:, 0], self.spectrum.centre.intercept(coef)

    def row_changes(self) -> Iterator[Array]:
        """Yield blocks (b, 1 + p): what each row adds to the intercept and the coefficients."""
        for part in blocks(range(self.rows.n), self.rows.block_rows):
            whitened = whitened_rows(self.rows, self.spectrum, part)
            yield (whitened * self.errors[part, None]) @ self._effects

    def hc3(self) -> Array:
        """Return the coefficients' HC3 covariance, with shape (p, p)."""
        return sum(block[:, 1:].T @ block[:, 1:] for block in self.row_changes())

    def group_changes(self, labels: Array) -> Iterator[Array]:
        """Like `row_changes`, for the groups numbered in `labels`."""
        groups = grouped(labels)
        for alike in grouped(np.array(list(map(len, groups)))):
            members = np.array([groups[i] for i in alike])
            for part in blocks(range(len(alike)), max(self.rows.block_rows // members.shape[1], 1)):
                yield from self._changes(members[part])

    def _changes(self, members: Array) -> Iterator[Array]:
        """Take groups of one size together, unless one among them must be refitted."""
        errors = held_out_errors(self.rows, self.spectrum, members, np.array([self.alpha]))
        if errors is not None:
            whitened = whitened_rows(self.rows, self.spectrum, members.ravel())
            whitened = whitened.reshape(*members.shape, whitened.shape[1])
            yield (errors[:, 0].mT @ whitened)[:, 0] @ self._effects
        elif len(members) == 1:
            yield self._refitted_change(members[0])[None, :]
        else:
            for half in np.array_split(members, 2):
                yield from self._changes(half)

    def _refitted_change(self, members: Array) -> Array:
        others = np.setdiff1d(np.arange(self.rows.n), members)
        rest = self.rows.with_scales(self.spectrum.scale).take(others)
        coef, intercept, *_ = solve(rest, np.array([self.alpha]))
        return np.append(self._fit[1] - intercept, self._fit[0] - coef[:, 0])

    def jackknife_plus(self, X: Array, level: float, weights: Array) -> Array:
        """Return the jackknife+ limits about the prediction for each row of X, with shape (j, 2).

        Barber, Candès, Ramdas and Tibshirani (2021). `weights` are the new rows' own.
        """
        n = self.rows.n
        rank = math.ceil(level * (n + 1) - 1e-9)
        if rank > n:
            warn(f"A {level:.4g} jackknife+ interval is unbounded with only {n} rows.")
            return np.tile([-np.inf, np.inf], (X.shape[0], 1))
        result = np.empty((X.shape[0], 2))
        for part in blocks(range(X.shape[0]), max(_BLOCK_ELEMENTS // max(n, self.rows.p), 4)):
            shifts = self._influence(X[part])
            shifts *= -self.errors
            spread = np.abs(self.errors) / np.sqrt(weights[part, None])
            result[part, 0] = np.partition(shifts - spread, n - rank)[:, n - rank]
            result[part, 1] = np.partition(shifts + spread, rank - 1)[:, rank - 1]
        return result

    def _influence(self, X: Array) -> Array:
        """Return √w(1/W + x'Axᵢ) for each new row x and each training row i, with shape (j, n)."""
        spectrum, centre = self.spectrum, self.spectrum.centre
        basis = spectrum.whitened
        along = (
            centre_rows(spectrum, X) @ basis * self._factors[len(self._factors) - basis.shape[1] :]
        )
        solved = along @ basis.T
        constant = self.rows.fit_intercept / centre.weight - solved @ centre.x_offset
        result = np.empty((len(solved), self.rows.n))
        for part, block, _, root in self.rows.blocks(
            range(self.rows.n), centre.x_origin, centre.y_origin, sparse=True
        ):
            result[:, part] = (block @ solved.T).T + constant[:, None] * root
        return result
