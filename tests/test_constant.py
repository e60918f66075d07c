"""A column that is constant but for rounding gets the fit of one that is exactly constant."""

import numpy as np
import pytest
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import Exact, digits, refit
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold

import ridgekit as rk
from ridgekit.solvers import chooser, compress

MODELS = [
    rk.Ridge(),
    rk.Ridge(0),
    rk.Ridge(standardize=True),
    rk.Ridge(standardize=True, positive=True),
    rk.RidgeCV(standardize=True),
    rk.RidgeCV(standardize=True, cv=3),
    rk.RidgeCV(standardize=True, criterion="reml"),
    rk.BandedRidgeCV(standardize=True),
]


def totals(n, dtype=np.float64):
    """Shares that add up to 1, give or take the last digits."""
    parts = np.random.default_rng(0).random((n, 7)).astype(dtype)
    column = (parts / parts.sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(column) > 0
    return column


def both(X, size=1.0):
    """X with a first column that is rounded, and with one that is exact."""
    column = totals(len(X), X.dtype) * X.dtype.type(size)
    return np.c_[column, X], np.c_[np.full_like(column, size), X]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("shape", [(50, 4), (3000, 30), (20, 45)])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("dtype", "size"), [("f8", 1), ("f8", -3e20), ("f8", 1e-9), ("f4", 1)])
def test_its_coefficient_is_zero(model, shape, store, dtype, size):
    X, y = problem(0, *shape)
    w = weights(0, len(y)) * (np.arange(len(y)) != 2) if size < 0 else None
    got, want = (clone(model).fit(store(A), y, w) for A in both(X.astype(dtype), size))
    assert got.coef_[0] == 0
    assert_allclose(got.coef_, want.coef_, rtol=1e-5, atol=1e-9)
    assert_allclose(got.intercept_, want.intercept_, rtol=1e-5)


@pytest.mark.parametrize("shape", [(400, 60), (60, 400)])
@pytest.mark.parametrize("most", [10, 5000], ids=["iterated", "factorised"])
def test_in_very_sparse_data(shape, most, monkeypatch):
    monkeypatch.setattr(chooser, "MOST_TO_FACTORISE", most)
    X, y = problem(1, *shape)
    X *= np.random.default_rng(1).random(shape) < 0.02
    got, want = (rk.Ridge(standardize=True).fit(sparse.csr_array(A), y) for A in both(X))
    assert got.coef_[0] == 0
    assert_allclose(got.coef_, want.coef_, atol=1e-7)


def test_with_a_float32_product_and_a_linear_kernel():
    X, y = problem(2, 1300, 300)
    rounded, exact = both(X)
    model = rk.Ridge(standardize=True).fit(rounded, y)
    assert (model.solver_, model.coef_[0]) == ("mixed-cholesky", 0)
    kernel = rk.KernelRidge(0, fit_intercept=True).fit(rounded, y)
    assert_allclose(kernel.predict(exact + 0.1), rk.Ridge(0).fit(exact, y).predict(exact + 0.1))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("stream", [False, True])
def test_in_the_path_and_in_fit(dtype, stream):
    X, y = problem(3, 80, 3)
    rounded, exact = both(X.astype(dtype))
    assert not rk.ridge_path(rounded, y, standardize=True).coef([0, 1])[:, 0].any()
    got, want = (rk.fit(A, y, stream=stream) for A in (rounded, exact))
    assert got.coef[0] == 0
    assert_allclose(got.coef, want.coef, rtol=1e-5)


@pytest.mark.parametrize("pending", [1, 2**20])
@pytest.mark.parametrize("batches", [2, 150])
@pytest.mark.parametrize("real", [False, True])
def test_batches_are_judged_together(pending, batches, real, monkeypatch):
    monkeypatch.setattr(compress, "_PENDING_ELEMENTS", pending)
    X, y = problem(4, 150, 3)
    X = np.c_[1.7e15 + np.arange(150) // 75 if real else np.sort(totals(150)), X]
    model = rk.Ridge(standardize=True)
    for rows in np.array_split(np.arange(150), batches):
        model.partial_fit(X[rows], y[rows])
    want = Exact(X[:, 1 - real :], y, standardize=True).fit(1.0)[0]
    assert_allclose(model.coef_, want if real else np.r_[0, want], rtol=1e-9)


@pytest.mark.parametrize("shape", [(90, 4), (18, 30)])
@pytest.mark.parametrize("remote", [False, True])
def test_inside_a_training_fold(shape, remote):
    X, y = problem(5, *shape)
    n, errors = len(y), []
    X = np.c_[np.r_[np.linspace(2, 3, n // 3), np.sort(totals(n)[n // 3 :])], X]
    for number, (train, test) in enumerate(KFold(3).split(X)):
        A = X[:, int(number == 0) :]
        coef, intercept = refit(A[train], y[train], 2.0, scale=A[train].std(axis=0))
        errors.append(np.mean((y[test] - A[test] @ coef - intercept) ** 2))
    if remote:
        X = pytest.importorskip("dask.array").from_array(X, (7, -1))
    model = rk.RidgeCV([2.0], cv=3, standardize=True, scoring="neg_mean_squared_error")
    assert_allclose(-model.fit(X, y).best_score_, np.mean(errors), rtol=1e-9)


REAL = {
    "tiny units": lambda steps: 1e-30 * (5 + steps),
    "microseconds in seconds": lambda steps: 1.7e9 + 1e-5 * steps,
    "round ends": lambda steps: 1e6 + np.linspace(0, 0.25, len(steps)),
    "round seconds": lambda steps: 1.7e9 + 128 * steps,
    "whole microseconds": lambda steps: 1.7e15 + steps % 2,
    "one late row": lambda steps: 1.7e15 + 3.0 * (np.arange(len(steps)) == len(steps) - 1),
    "whole numbers in float32": lambda steps: (1e7 + steps % 2).astype("f4"),
    "fractions in float32": lambda steps: (1e4 + steps / 100).astype("f4"),
}


@pytest.mark.parametrize("column", REAL.values(), ids=REAL)
@pytest.mark.parametrize("shape", [(100, 3), (10, 14)])
@pytest.mark.parametrize("heavy", [1, 1e8])
def test_a_real_column_stays(column, shape, heavy):
    X, y = problem(6, *shape)
    X[:, 0], w = column(np.arange(len(y)) % 5), np.r_[heavy, np.ones(len(y) - 1)]
    want = Exact(X, y, w, standardize=True).fit(1.0)[0]
    assert digits(rk.Ridge(standardize=True).fit(X, y, w).coef_, want) > 7


def test_batches_with_a_constant_column_and_no_negative_coefficient():
    X, y = problem(7, 60, 220)
    rounded, exact = both(X)
    model = rk.Ridge(positive=True, standardize=True)
    got = clone(model).partial_fit(rounded[:30], y[:30]).partial_fit(rounded[30:], y[30:])
    assert_allclose(got.coef_, model.fit(exact, y).coef_, atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_filling_the_gaps_of_a_constant_column_leaves_it_constant(weighted):
    X, y = problem(0, 9000, 2)
    X[:, 0] = np.where(np.arange(9000) % 3, 0.3, np.nan)
    assert rk.fit(X, y, weights=np.linspace(1, 2, 9000) if weighted else None).coef[0] == 0
