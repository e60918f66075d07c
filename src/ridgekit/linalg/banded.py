"""A problem whose bands of columns can be reweighted without reading the rows again."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ridgekit.arrays import Array, grouped, host, like, namespace, take, zeros
from ridgekit.linalg.centre import column_scales
from ridgekit.linalg.cross_products import cross_products
from ridgekit.linalg.iterative import design_of
from ridgekit.linalg.kernel import KernelRows
from ridgekit.linalg.outer_products import OuterProducts, checked_products
from ridgekit.linalg.penalty import Penalty
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.refine import Solution
from ridgekit.linalg.route import is_iterative, solve


@dataclass(frozen=True, eq=False)
class Banded:
    """`bands` gives each column's band, numbered from 0."""

    problem: Problem
    bands: Array

    @cached_property
    def count(self) -> int:
        return int(self.bands.max()) + 1

    @cached_property
    def penalty(self) -> Penalty:
        return self.problem.penalty or Penalty.of_factors(np.ones(self.problem.p))

    @cached_property
    def is_free(self) -> Array:
        return self.penalty.null.any(axis=1)

    @cached_property
    def is_dual(self) -> bool:
        return self.problem.is_wide and not is_iterative(self.problem)

    @cached_property
    def products(self) -> list[OuterProducts]:
        """Each band's kernel, from its penalised columns."""
        return [self.outer((self.bands == band) & ~self.is_free) for band in range(self.count)]

    def outer(self, chosen: Array) -> OuterProducts:
        rows, columns = self.problem.gather()[0], np.flatnonzero(chosen)
        if not columns.size:
            return checked_products(
                replace(rows, X=zeros((rows.X.shape[0], 1), rows.X), penalty=None), whole=True
            )
        run = columns[-1] - columns[0] + 1 == len(columns)
        X = take(rows.X, slice(int(columns[0]), int(columns[-1]) + 1) if run else columns, 1)
        penalty = rows.penalty and Penalty.of_factors(rows.penalty.stretch[columns] ** 2)
        return checked_products(replace(rows, X=X, penalty=penalty), whole=True)

    @cached_property
    def traces(self) -> Array:
        """Each band's sum of squares, once scaled. A band that does not vary gets 1."""
        if self.is_dual:
            traces = np.array([host(products.xx).trace() for products in self.products])
            return np.where(traces > 0, traces, 1.0)
        if is_iterative(self.problem):
            squares = design_of(self.problem.gather()[0]).squares
        else:
            whole = cross_products(self.problem)
            squares = (
                whole.squares
                / column_scales(self.problem, whole.squares, whole.centre.weight)[1] ** 2
            )
        traces = np.bincount(self.bands, squares * ~self.is_free)
        return np.where(traces > 0, traces, 1.0)

    def reweighted(self, factors: Array, problem: Problem | None = None) -> Problem:
        """Multiply each band's penalty, in the whole problem or in a subset of its rows."""
        problem = problem or self.problem
        stretch = self.penalty.stretch * np.where(self.is_free, 1.0, np.sqrt(factors)[self.bands])
        result = replace(problem, penalty=replace(self.penalty, stretch=stretch))
        if "cross_products" in problem.cache:
            result.cache["cross_products"] = problem.cache["cross_products"]
        return result

    @property
    def has_kernels(self) -> bool:
        return self.is_dual and not self.is_free.any()

    @cached_property
    def _kernels(self) -> list[Array]:
        root = self.problem.gather()[0].root_weights()
        return [
            p.contrasts.expand(p.contrasts.expand(p.xx).T) / (root[:, None] * root)
            for p in self.products
        ]

    def as_kernel(self, factors: Array) -> KernelRows:
        """Return wide data under these factors as a sum of its bands' kernels."""
        rows = self.problem.gather()[0]
        K = sum(
            kernel / float(factor) for kernel, factor in zip(self._kernels, factors, strict=True)
        )
        return KernelRows(K, rows.y(), rows.weights, fit_intercept=rows.fit_intercept)

    def solve(self, factors: Array, choices: Array, alphas: Array) -> Solution:
        """Fit each target at its own alpha, under the row of `factors` that it chose."""
        groups = grouped(choices)
        build = self.as_kernel if self.has_kernels else self.reweighted
        parts = [
            solve(_with_targets(build(factors[choices[some[0]]]), some), alphas[some])
            for some in groups
        ]
        xp, back = namespace(parts[0].coef), np.argsort(np.concatenate(groups))
        coef = take(xp.concat([part.coef for part in parts], axis=1), back, 1)
        if self.has_kernels:
            return self._from_dual(coef, factors[choices])
        intercept = take(xp.concat([part.intercept for part in parts]), back)
        return Solution(coef, intercept, parts[0].route)

    def _from_dual(self, dual: Array, factors: Array) -> Solution:
        first, xp = self.products[0], namespace(dual)
        dual = first.contrasts.reduce(dual / first.rows.root_weights()[:, None])
        intercept, parts = first.centre.y_origin + first.centre.y_offset, []
        for band, products in enumerate(self.products):
            parts.append(
                products.transpose_times(dual / like(factors[:, band], dual))
                / products.scale[:, None]
            )
            intercept = (
                intercept
                - products.centre.x_origin @ parts[-1]
                - products.centre.x_offset @ parts[-1]
            )
        coef = take(xp.concat(parts), np.argsort(np.argsort(self.bands, kind="stable")))
        return Solution(coef, intercept, "band-kernels")


def _with_targets(problem: Problem, targets: Array) -> Problem:
    if len(targets) == problem.k:
        return problem
    result = problem.targets(targets)
    if products := problem.cache.get("cross_products"):
        result.cache["cross_products"] = products.targets(targets)
    return result
