"""Every solver, built by hand, against the oracle. None may decline a problem meant for it."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import penalty_root, refit, refit_loo, scales
from scipy import optimize, sparse

from ridgekit.data.kernel_rows import KernelRows
from ridgekit.data.rows import Rows
from ridgekit.model.penalty import Penalty, Term, as_penalty
from ridgekit.model.problem import Problem
from ridgekit.numerics.conjugate_gradients import Limits
from ridgekit.solvers import routes
from ridgekit.solvers.base import Decomposition, Solver
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut
from ridgekit.solvers.routes.cholesky import (
    DualCholesky,
    MixedCholesky,
    PrimalCholesky,
)
from ridgekit.solvers.routes.iterative import ExactIterative, Iterative
from ridgekit.solvers.routes.kernel import KernelCg, KernelCholesky, KernelEigh
from ridgekit.solvers.routes.positive import Nnls, Swaps, WarmSwaps
from ridgekit.solvers.routes.projected import ProjectedEigh
from ridgekit.solvers.routes.tall import FactorSvd, GramEigh, RoughFactorSvd
from ridgekit.solvers.routes.tiny import TinyCholesky
from ridgekit.solvers.routes.wide import CompleteSvd, DualEigh

ALPHA = 0.7
SHAPES = {"tall": (40, 6), "near-square": (13, 11), "square": (11, 11), "wide": (9, 25)}
PENALTIES = {
    "plain": lambda p: None,
    "standardize": lambda p: None,
    "factors": lambda p: np.linspace(0.5, 3, p),
    "free": lambda p: (np.arange(p) > 1) * 1.0,
    "matrix": lambda p: (D := np.diff(np.eye(p), axis=0)).T @ D,
}
TALL, WIDE = ("tall", "near-square"), ("square", "wide")
SCALING, DIAGONAL = list(PENALTIES)[:3], list(PENALTIES)[:4]

# For each solver: the shapes and the penalties that it is chosen for, and its `solver_`.
SOLVERS = {
    TinyCholesky: (["tall"], ["plain"], "cholesky"),
    PrimalCholesky: (TALL, DIAGONAL, "cholesky"),
    MixedCholesky: (TALL, DIAGONAL, "mixed-cholesky"),
    DualCholesky: (WIDE, SCALING, "dual-cholesky"),
    GramEigh: (["tall"], PENALTIES, "gram-eigh"),
    RoughFactorSvd: (["tall"], SCALING, "cholesky-svd"),
    FactorSvd: (TALL, PENALTIES, "cholesky-svd qr-svd"),
    DualEigh: (["wide"], PENALTIES, "dual-eigh"),
    CompleteSvd: (SHAPES, PENALTIES, "svd"),
    ExactIterative: (SHAPES, SCALING, "exact-cg"),
    Iterative: (SHAPES, DIAGONAL, "sparse-cg"),
    KernelCholesky: (SHAPES, ["plain"], "kernel-cholesky"),
    KernelEigh: (WIDE, ["plain"], "kernel-eigh"),
    Nnls: (SHAPES, PENALTIES, "nnls"),
    Swaps: (["tall"], DIAGONAL, "active-set"),
    WarmSwaps: (SHAPES, DIAGONAL, "active-set"),
}
CASES = [
    pytest.param(solver, shape, penalty, id=f"{solver.__name__}-{shape}-{penalty}")
    for solver, (shapes, penalties, _) in SOLVERS.items()
    for shape in shapes
    for penalty in penalties
]


def test_every_solver_is_listed():
    names = (f"{routes.__name__}.{one.name}" for one in pkgutil.iter_modules(routes.__path__))
    found = {
        value
        for module in map(importlib.import_module, names)
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, Solver) and not inspect.isabstract(value)
    }
    # One gives only a spectrum, and one needs many rows: see test_terms.py and test_kernels.py.
    assert found - {Solver, ProjectedEigh, KernelCg} == set(SOLVERS)


def constrained(X, Y, w, fit_intercept, scale, penalty):
    Z, Y = (np.sqrt(w) * (a - np.average(a, axis=0, weights=w) * fit_intercept).T for a in (X, Y))
    A = np.vstack([Z.T, ALPHA**0.5 * penalty_root(penalty, len(Z)) * scale])
    return np.column_stack([optimize.nnls(A, np.r_[y, np.zeros(len(Z))])[0] for y in Y])


@pytest.mark.parametrize(("kind", "shape", "name"), CASES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_solver_agrees_with_the_oracle(kind, shape, name, weighted, fit_intercept):
    X, Y = problem(0, *SHAPES[shape], k=2)
    (n, p), alphas, standardize = X.shape, np.array([ALPHA]), name == "standardize"
    w, penalty = weights(0, n) if weighted else np.ones(n), PENALTIES[name](p)
    scale = scales(X, w, fit_intercept) if standardize else np.ones(p)
    oracle = (w, fit_intercept, scale, penalty)
    is_kernel, is_positive = "Kernel" in kind.__name__, kind in (Nnls, Swaps, WarmSwaps)
    stored = X @ X.T if is_kernel else sparse.csr_array(X) if "Iter" in kind.__name__ else X
    rows = (KernelRows if is_kernel else Rows).of(
        stored, Y, w if weighted else None, fit_intercept=fit_intercept
    )
    task = Problem(rows, as_penalty(penalty, rows.p, standardize), is_positive, Limits(1e-12))
    solver = kind(task, AutoSolver) if is_positive else kind(task)

    solution = solver.solve(alphas)
    want = constrained(X, Y, *oracle) if is_positive else refit(X, Y, ALPHA, *oracle)[0]
    assert solution.route in SOLVERS[kind][2].split()
    assert_allclose(X.T @ solution.coef if is_kernel else solution.coef, want, 1e-9, 1e-10)
    gap = np.average(Y - X @ want, axis=0, weights=w) * fit_intercept
    assert_allclose(solution.intercept, gap, 1e-9, 1e-9)
    assert not is_positive or (want == 0).any()

    if isinstance(solver, Decomposition):
        spectrum = solver.spectrum(ALPHA)
        held_out = LeaveOneOut(AutoSolver(task), spectrum)
        assert_allclose(held_out.residuals(alphas)[:, 0], refit_loo(X, Y, ALPHA, *oracle), 1e-7)
        coef, intercept = refit(X, np.eye(n), ALPHA, *oracle)
        assert_allclose(spectrum.df(alphas) + spectrum.free, np.trace(X @ coef + intercept))


@pytest.mark.parametrize("n", [8, 40])
def test_a_penalty_is_the_sum_of_its_terms(n):
    X, y = problem(1, n, 9)
    D = np.diff(np.eye(4), axis=0)
    curve = as_penalty(D.T @ D, 4, False).terms[0]._replace(columns=np.array([1, 3, 5, 7]))
    others = Term("shared", np.array([0, 2, 4]), 2.0), Term("free", np.array([6, 8]), is_free=True)
    matrix = np.diag(np.isin(np.arange(9), [0, 2, 4]) * 4.0)
    matrix[1::2, 1::2] = 5 * D.T @ D
    penalty = Penalty((curve, *others)).reweighted(np.array([5.0]))
    solution = AutoSolver(Problem(Rows.of(X, y, None), penalty)).solve(np.array([ALPHA]))
    assert_allclose(solution.coef[:, 0], refit(X, y, ALPHA, penalty=matrix)[0], rtol=1e-9)


def test_a_new_term_leaves_the_others_as_they_were():
    D = np.diff(np.eye(3), axis=0)
    curve = as_penalty(D.T @ D, 3, False).terms[0]
    penalty = Penalty((curve, Term("shared", np.arange(3, 7), np.arange(1.0, 5), True)))
    split = penalty.with_term(Term("own", np.array([4, 6]), 9.0))
    assert_allclose(split.scale, [*curve.scale, 1, 9, 3, 9])
    assert split.standardized.tolist() == [False, False, False, True, False, True, False]
    assert_allclose(split.root.T @ split.root, penalty.root.T @ penalty.root, atol=1e-15)
