"""An estimated spectrum of data that is too large to decompose.

The targets, and seeded random probes, are solved for at a falling sequence of anchor penalties.
Projecting on each one's few solutions gives Ritz values that reproduce its fit at every alpha in
between. The probes' Ritz values, with their weights, stand for the true singular values in traces.

An estimate uses only the probes and anchors that it asks for, whatever else has been solved.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.progress import report_progress
from ridgekit.model.dual_operator import DualDesign
from ridgekit.model.problem import Problem
from ridgekit.model.spectrum import Accuracy, Spectrum
from ridgekit.numerics.conjugate_gradients import Limits, typical_square

# Anchors that are further apart take fewer solves, and interpolate less well.
_ANCHOR_STEP = 5.0
# Relative to a typical column's squares: where the anchors first stop, and the least of them.
# Each lower one takes more iterations than all those above it.
_FIRST_STOP, _LAST_STOP = 0.5, 1e-5
_ROUGH = Limits(tol=1e-3, max_iter=1000)


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatedSpectrum(Spectrum):
    """Its d, z and V serve only these targets' fits, and only down to `floor`.

    Attributes:
        nodes, counts: Estimated singular values, and how many true ones each stands for.
        anchors, ratios: Falling penalties, and leave-one-out's ratio to GCV at each, if measured.
    """

    nodes: Array
    counts: Array
    anchors: list[float]
    ratios: list[Array]

    is_estimate = True

    @property
    def residual_df(self) -> float:
        return max(self.n - self.free - float(self.counts.sum()), 1e-9)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(0.0, 0.0, 3 * self.floor)

    def trace(self, function: Callable[[Array], Array]) -> Array:
        return self.counts @ function(self.nodes)

    def within_reach(self, alphas: Array) -> Array:
        return np.maximum(alphas, self.floor)

    def leave_one_out(self, alphas: Array) -> Array:
        """Return GCV times its ratio to leave-one-out, which is smooth."""
        from scipy.interpolate import CubicSpline

        log_ratio = CubicSpline(np.log(self.anchors[::-1]), np.log(self.ratios[::-1]))
        inside = np.clip(alphas, self.anchors[-1], self.anchors[0])
        return self.gcv(alphas) * np.exp(log_ratio(np.log(inside)))


@dataclass(frozen=True, eq=False)
class _Primal:
    """V = X̃'A, never formed, since it is many times larger than A."""

    design: DualDesign
    A: Array

    def __matmul__(self, other: Array) -> Array:
        return self.design.coefficients(self.A @ other)

    @property
    def T(self) -> Array:
        return (self @ np.eye(self.A.shape[1])).T


class Sketch:
    """Solutions at the anchors, for the targets and then `count` probes.

    Attributes:
        vectors: (n, k + count).
        solutions, fits: For each anchor, β or in the dual its a, and X̃β, (n, k + count).
    """

    def __init__(self, problem: Problem, count: int, with_leverages: bool) -> None:
        data, design = problem.data, problem.design
        signs = np.random.default_rng(0).integers(0, 2, (data.n, count)) * 2.0 - 1
        unit = design.root / design.centre.weight**0.5 * data.fit_intercept
        self.design, self.k, self.with_leverages = design, data.k, with_leverages
        self.vectors = np.hstack([design.y, design.project(signs - unit * (unit.T @ signs))])
        self.dual = DualDesign.of(design)
        self.right = None if self.dual else design.transpose_times(self.vectors)
        self.anchors, self.solutions, self.fits = list[float](), list[Array](), list[Array]()
        self._ratios, self._by_depth = list[Array](), dict[int, Spectrum]()

    def spectrum(self, least_alpha: float) -> Spectrum:
        if (depth := self._reach(least_alpha)) not in self._by_depth:
            self._by_depth[depth] = self._estimate(depth)
        return self._by_depth[depth]

    def _reach(self, alpha: float) -> int:
        """Count the anchors down to a step below `alpha`, or to the last affordable. Solve them."""
        typical = typical_square(self.design.squares)
        stop = max(min(alpha / _ANCHOR_STEP, _FIRST_STOP * typical), _LAST_STOP * typical)
        first = max(float(self.design.squares.max()), typical) * _ANCHOR_STEP
        with report_progress("Choosing alpha") as advance:
            while not self.anchors or self.anchors[-1] > stop:
                anchor = first / _ANCHOR_STEP ** (done := len(self.anchors))
                solution, fit = self._solve(np.full(self.vectors.shape[1], anchor))
                # The anchor goes last, so that an interrupted step is simply repeated.
                self.solutions[done:] = [solution]
                self.fits[done:] = [fit]
                self.anchors.append(anchor)
                advance(min(np.log(first / anchor) / np.log(first / stop), 1.0))
        return 1 + sum(anchor > stop for anchor in self.anchors)

    def _solve(self, alphas: Array) -> tuple[Array, Array]:
        if self.dual:
            solution = self.dual.dual(self.vectors, alphas, _ROUGH, rough=True).solution
            return solution, self.dual.normal(solution)
        solution = self.design.solve(self.right, alphas, _ROUGH, rough=True).solution
        return solution, self.design.times(solution)

    def _ritz(self, j: int, depth: int) -> tuple[Array, Array, Array]:
        """Return d, z and V for one vector, from the pencil of I and X̃'X̃ + alpha·I.

        V is in the form of the solutions.
        """
        B, XB = (
            np.column_stack([one[:, j] for one in some[:depth]])
            for some in (self.solutions, self.fits)
        )
        least, lengths = self.anchors[depth - 1], B.T @ (XB if self.dual else B)
        lengths = (lengths + lengths.T) / 2
        energy = XB.T @ XB + least * lengths
        unit = np.sqrt(np.maximum(energy.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(energy / np.outer(unit, unit))
        real = values > 1e-11
        basis = vectors[:, real] / np.sqrt(values[real]) / unit[:, None]
        inverses, rotation = np.linalg.eigh(basis.T @ lengths @ basis)
        inverses = np.maximum(inverses, 1e-16 / least)
        real = least * inverses < 1 - 1e-9
        mix = basis @ rotation[:, real] / np.sqrt(inverses[real])
        d = np.sqrt(1 / inverses[real] - least)
        return d, self.vectors[:, j] @ XB @ mix / d, B @ mix

    def _ratio(self, fit: Array) -> Array:
        """Return leave-one-out over GCV at one anchor, from randomised leverages."""
        residuals, k = self.vectors - fit, self.k
        squares = residuals[:, :k] ** 2 + 1e-300
        # For random signs w, each w·(I - H)w has the mean 1 - h.
        samples = residuals[:, k:] * self.vectors[:, k:]
        complement, variance = samples.mean(axis=1), samples.var(axis=1, ddof=1) / samples.shape[1]
        # The noise in 1 - h inflates 1/(1 - h)² by about three times its relative variance.
        weights = 1 / np.maximum(complement**2 + 3 * variance, 1e-12)
        return weights @ squares * complement.mean() ** 2 / squares.sum(axis=0)

    def _estimate(self, depth: int) -> Spectrum:
        design, k, totals = self.design, self.k, (self.vectors**2).sum(axis=0)
        d, z, V = zip(*(self._ritz(j, depth) for j in range(k)), strict=True)
        owners = np.repeat(np.arange(k), list(map(len, d)))
        order = np.argsort(-np.concatenate(d))
        all_z = (np.concatenate(z)[:, None] * (owners[:, None] == np.arange(k)))[order]
        rss = np.maximum(totals[:k] - (all_z**2).sum(axis=0), 1e-12 * totals[:k])
        probes = (self._ritz(j, depth)[:2] for j in range(k, len(totals)))
        nodes, sizes = np.hstack([np.zeros((2, 0)), *probes])
        if self.with_leverages:
            self._ratios += map(self._ratio, self.fits[len(self._ratios) : depth])
        right: Array = np.hstack(V)[:, order]
        right = _Primal(self.dual, right) if self.dual else right
        return EstimatedSpectrum(
            *(np.concatenate(d)[order], all_z, rss, right, None),
            *(design.centre, design.scale, design.n, design.free, "sparse-cg"),
            reduction=design.reduction,
            floor=self.anchors[depth - 1],
            nodes=nodes,
            counts=sizes**2 * (design.n - design.free) / max(totals[k:].sum(), 1e-300),
            anchors=self.anchors[:depth],
            ratios=self._ratios[:depth],
        )
