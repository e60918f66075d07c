"""Other libraries' arrays go in, and the same kind comes out on the same device."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import refit
from sklearn.base import clone

import ridgekit as rk
from ridgekit.backend import arrays
from ridgekit.backend.arrays import host
from ridgekit.data import rows
from ridgekit.solvers import target_blocks

MODELS = [
    rk.Ridge(),
    rk.Ridge(0, fit_intercept=False),
    rk.Ridge(standardize=True, penalty="free"),
    rk.Ridge(positive=True),
    rk.RidgeCV(),
    rk.RidgeCV(alpha_per_target=True, standardize=True),
    rk.RidgeCV(criterion="reml", alpha_per_target=True),
    rk.RidgeCV(cv=3, alpha_per_target=True),
    rk.RidgeCV(cv=3, scoring="neg_mean_absolute_error", store_cv_results=True),
    rk.BandedRidgeCV("bands", n_iter=5),
    rk.BandedRidgeCV("bands", n_iter=5, cv=3),
    rk.KernelRidge(0),
    rk.KernelRidgeCV(alpha_per_target=True),
    rk.KernelRidge(kernel="rbf"),
    rk.KernelRidge(kernel="laplacian", fit_intercept=True),
    rk.KernelRidgeCV(kernel="rbf", gamma=[0.01, 0.1], alpha_per_target=True),
    rk.KernelRidgeCV(kernel="poly", cv=3),
]


@pytest.fixture(params=["array_api_strict", "torch", "torch on cpu", "torch on cuda", "cupy"])
def move(request, monkeypatch):
    """A function that puts a NumPy array on the device."""
    name, _, device = request.param.partition(" on ")
    xp = pytest.importorskip(name)
    if device == "cpu":
        # Keep NumPy from sharing the tensors, so that they take the routes of a GPU.
        monkeypatch.setattr(arrays, "on_cpu", lambda _: False)
    if device == "cuda" and not xp.cuda.is_available():
        pytest.skip("there is no GPU")
    if name == "array_api_strict":
        # Make it immutable, as JAX is: `+=` then binds a new array, and assignment fails.
        for method in ("setitem", "iadd", "isub", "imul", "itruediv", "ipow"):
            monkeypatch.delattr(type(xp.asarray(0)), f"__{method}__")
    # This device refuses every silent conversion to NumPy.
    device = xp.Device("device1") if name == "array_api_strict" else device or None
    return lambda array: xp.asarray(array, device=device) if device else xp.asarray(array)


def assert_beside(result, X):
    assert (type(result), result.device, result.dtype) == (type(X), X.device, X.dtype)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("shape", [(60, 6), (18, 30)])
@pytest.mark.parametrize(("k", "weighted"), [(None, False), (14, True)])
def test_the_model_is_that_of_numpy(move, model, shape, k, weighted):
    X, y = problem(0, *shape, k=k, noise=3)
    w = weights(0, len(X)) * (np.arange(len(X)) != 3) if weighted else None
    given = {"penalty": np.r_[0, np.ones(shape[1] - 1)], "bands": np.arange(shape[1]) % 2}
    model = clone(model).set_params(
        **{name: value for name, value in given.items() if getattr(model, name, None)}
    )
    got, want = (
        clone(model).fit(move(X), move(y), move(w) if weighted else None),
        model.fit(X, y, w),
    )
    assert_beside(predictions := got.predict(move(X + 0.5)), move(X))
    assert_beside(getattr(got, "coef_", getattr(got, "dual_coef_", None)), move(X))
    assert_allclose(host(predictions), want.predict(X + 0.5), rtol=1e-5, atol=1e-5)
    assert_allclose(got.score(move(X), move(y)), want.score(X, y), rtol=1e-5)


@pytest.mark.parametrize("shape", [(60, 6), (18, 30)])
def test_hard_data_keeps_its_digits(move, shape):
    X, y = problem(1, *shape)
    X[:, 1], X[:, 2], X[:, 3] = 1.7e12 + 1e9 * X[:, 1], np.arange(len(X)) == 5, 7.0
    got, want = rk.RidgeCV().fit(move(X), move(y)), rk.RidgeCV().fit(X, y)
    assert_allclose(got.best_score_, want.best_score_, rtol=1e-9)
    assert_allclose(host(got.coef_), want.coef_, rtol=1e-6)


def test_float32_labels_and_bad_values(move):
    X, y = problem(2, 60, 6)
    X = (X + 1e3).astype(np.float32)
    got = rk.Ridge().fit(move(X), y)
    assert_beside(got.predict(move(X)), move(X))
    assert_allclose(host(got.coef_), rk.Ridge().fit(X, y).coef_, rtol=1e-6)
    labels = np.arange(60) % 3
    predictions = rk.RidgeClassifierCV().fit(move(X), move(labels)).predict(move(X))
    assert_beside(predictions, move(labels))
    assert_allclose(host(predictions), rk.RidgeClassifierCV().fit(X, labels).predict(X))
    X[4, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4, column 2"):
        rk.Ridge().fit(move(X), y)


def test_every_block_of_rows_and_of_targets_counts(move, monkeypatch):
    monkeypatch.setattr(rows, "_DEVICE_ELEMENTS", 1)
    monkeypatch.setattr(target_blocks, "_BLOCK_ELEMENTS", 1024 * 600)
    X, Y = problem(3, 2100, 3, k=1100)
    assert_allclose(host(rk.Ridge().fit(move(X), move(Y)).coef_).T, refit(X, Y, 1.0)[0], atol=1e-9)


@pytest.mark.parametrize("shape", [(60, 6), (18, 30)])
def test_a_column_that_only_rounding_moves(move, shape):
    X, y = problem(4, *shape)
    X[:, 0] = (X[:, 1] + 7.3) - X[:, 1]
    assert host(rk.Ridge(standardize=True).fit(move(X), move(y)).coef_)[0] == 0


@pytest.mark.parametrize(("shape", "route"), [((60, 6), "cholesky"), ((18, 30), "dual-cholesky")])
def test_one_alpha_takes_a_cholesky_route(move, shape, route):
    X, y = problem(6, *shape)
    model = rk.Ridge(2.0).fit(move(X), move(y))
    assert model.solver_ == route
    assert_allclose(host(model.coef_), refit(X, y, 2.0)[0], rtol=1e-9)


def test_a_trip_to_the_host_is_announced(monkeypatch):
    xp = pytest.importorskip("array_api_strict")
    monkeypatch.setattr(rows, "on_cpu", lambda _: False)
    X, y = map(xp.asarray, problem(6, 60, 6))
    rk.RidgeCV().fit(X, y)
    with pytest.warns(rk.RidgeWarning, match="copied from its device"):
        rk.Ridge(positive=True).fit(X, y)


@pytest.mark.parametrize(("model", "step"), [(rk.Ridge(), "cholesky"), (rk.RidgeCV(), "eigh")])
def test_running_out_of_device_memory_is_an_error(model, step, monkeypatch):
    def exhausted(*_):
        raise RuntimeError("CUDA out of memory")

    xp = pytest.importorskip("array_api_strict")
    monkeypatch.setattr(xp.linalg, step, exhausted)
    with pytest.raises(RuntimeError, match="out of memory"):
        model.fit(*map(xp.asarray, problem(6, 60, 6)))


def fit_with_jax(X, y):
    """Return the coefficients, and the type of the predictions, in 64-bit mode and without it."""
    import jax

    rows._DEVICE_ELEMENTS, results = 1, []
    for double in (True, False):
        jax.config.update("jax_enable_x64", double)
        model = rk.Ridge().fit(given := jax.numpy.asarray(X), jax.numpy.asarray(y))
        results.append((np.asarray(model.coef_), isinstance(model.predict(given), jax.Array)))
    return results


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
def test_jax():
    # In a process of its own, since JAX's threads make every later fork unsafe.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for shape in ((1100, 4), (9, 14)):
            X, y = problem(5, *shape)
            X, y = (X + 1e3).astype("f4"), y.astype("f4")
            coefs, stays = zip(*pool.submit(fit_with_jax, X, y).result(), strict=True)
            want = refit(X.astype(float), y.astype(float), 1.0)[0]
            assert_allclose(coefs, [want, want], rtol=1e-6)
            assert stays == (True, False)
