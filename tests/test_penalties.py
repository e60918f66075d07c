"""Per-column factors, unpenalised columns, penalty matrices, and the bound at zero."""

import numpy as np
import pytest
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import Exact, digits, penalty_root, refit, refit_loo, scales
from scipy import optimize, sparse

import ridgekit as rk


def second_differences(p):
    D = np.diff(np.eye(p), 2, axis=0)
    return D.T @ D


PENALTIES = {
    "factors": lambda p: np.linspace(0.1, 5, p),
    "free": lambda p: np.r_[0, 2, 0, np.ones(p - 3)],
    "definite": lambda p: np.eye(p) + 0.5,
    "smooth": second_differences,
}
every_penalty = pytest.mark.parametrize("make", PENALTIES.values(), ids=PENALTIES)
every_shape = pytest.mark.parametrize("shape", [(30, 7), (11, 10), (12, 20)])


@every_penalty
@every_shape
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_fits_and_leave_one_out_equal_refitting(make, shape, fit_intercept, standardize):
    X, y = problem(0, *shape, k=2)
    w, penalty = weights(0, len(X)), make(shape[1])
    setting = (0.8, w, fit_intercept, scales(X, w, fit_intercept) if standardize else None, penalty)
    coef, intercept = refit(X, y, *setting)
    model = rk.Ridge(
        0.8, fit_intercept=fit_intercept, standardize=standardize, penalty=penalty
    ).fit(X, y, w)
    path = rk.ridge_path(X, y, w, fit_intercept, standardize, penalty)
    assert_allclose([model.coef_, path.coef(0.8)], [coef.T, coef.T], rtol=1e-8)
    assert_allclose(model.intercept_, intercept, rtol=1e-8)
    assert_allclose(path.loo_residuals(0.8), refit_loo(X, y, *setting), rtol=1e-8)


@every_penalty
@every_shape
def test_inference_matches_the_dense_formulas(make, shape):
    X, y = problem(1, *shape)
    (n, p), penalty, alpha = shape, make(shape[1]), 2.0
    root, Z, truth = penalty_root(penalty, p), X - X.mean(axis=0), np.linspace(-1, 2, p) ** 3
    P, path = root.T @ root, rk.ridge_path(X, y, penalty=penalty)
    A = np.linalg.inv(Z.T @ Z + alpha * P)
    assert_allclose(path.covariance(alpha, "posterior", 3.0), 3 * A, atol=1e-10)
    assert_allclose(path.covariance(alpha, "sampling", 3.0), 3 * A @ Z.T @ Z @ A, atol=1e-10)
    assert_allclose(path.leverage(alpha), 1 / n + np.diag(Z @ A @ Z.T))
    errors = path.bias_variance(alpha, truth, 3.0)
    assert_allclose(errors.bias, -alpha * A @ P @ truth, atol=1e-10)
    assert_allclose(errors.variance, 3 * np.trace(A @ Z.T @ Z @ A))

    def reml(alpha):
        M, rank = Z.T @ Z + alpha * P, np.linalg.matrix_rank(P, 1e-10)
        Q = np.sum((y - y.mean()) ** 2) - y @ Z @ np.linalg.solve(M, Z.T @ y)
        return (n - 1 - p + rank) * np.log(Q) + np.linalg.slogdet(M)[1] - rank * np.log(alpha)

    assert_allclose(np.diff(path.score([1.0, 9.0], "reml")), reml(9.0) - reml(1.0), rtol=1e-8)


@every_shape
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_an_unpenalised_column_keeps_its_digits_in_any_units(shape, unit):
    X, y = problem(2, *shape)
    X[:, 1] = (X[:, 1] + 50) * unit
    exact = Exact(X, y)
    exact.penalty[1] = 0
    model = rk.RidgeCV([1.0], penalty=exact.penalty).fit(X, y)
    assert digits(model.coef_, exact.fit(1.0)[0]) > 9
    assert digits(-model.best_score_, exact.loo(1.0)) > 9


@every_shape
def test_infinite_alpha_leaves_least_squares_on_the_free_columns(shape):
    X, y = problem(3, *shape)
    X[:, 2] = X[:, 0]
    model = rk.Ridge(np.inf, penalty=np.r_[0, 0, 0, np.ones(shape[1] - 3)]).fit(X, y)
    assert_allclose(
        model.coef_, np.r_[refit(X[:, :3], y, 0)[0], np.zeros(shape[1] - 3)], atol=1e-12
    )


def test_a_penalty_of_zero_everywhere_is_least_squares():
    X, y = problem(4, 30, 4)
    assert_allclose(rk.RidgeCV(penalty=np.zeros(4)).fit(X, y).coef_, refit(X, y, 0)[0])


def test_a_row_that_alone_sets_a_free_coefficient_has_no_leave_one_out():
    X, y = problem(5, 30, 4)
    X[:, 0] = np.arange(30) == 6
    with pytest.raises(ValueError, match="row 6 alone determines"):
        rk.RidgeCV(penalty=[0, 1, 1, 1]).fit(X, y)


@every_shape
@pytest.mark.parametrize("name", [None, "free", "definite"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_positive_is_the_constrained_optimum(shape, name, store):
    X, y = problem(6, *shape)
    w, penalty = weights(6, len(X)), name and PENALTIES[name](shape[1])
    Z, centred = (np.sqrt(w) * (a - np.average(a, axis=0, weights=w)).T for a in (X, y))
    A = np.vstack([Z.T, 2**0.5 * penalty_root(penalty, shape[1])])
    want = optimize.nnls(A, np.r_[centred, np.zeros(shape[1])])[0]
    model = rk.Ridge(2.0, positive=True, penalty=penalty).fit(store(X), y, w)
    assert (want == 0).any()
    assert_allclose(model.coef_, want, atol=1e-10)
    assert_allclose(np.average(y - model.predict(X), weights=w), 0, atol=1e-10)


def one_column_explains_nearly_all():
    X, y = problem(7, 600, 230)
    X[:, 0] *= 1e9
    return X, y + X[:, 0], 1.0


def deconvolution():
    rng, places = np.random.default_rng(7), np.linspace(0, 1, 250)
    X = np.exp(-(((np.linspace(0, 1, 400)[:, None] - places) / 0.03) ** 2))
    return X, X @ (rng.random(250) < 0.04) + 1e-3 * rng.standard_normal(400), 1e-8


@pytest.mark.parametrize("make", [one_column_explains_nearly_all, deconvolution])
def test_positive_finds_the_active_columns_of_hard_problems(make):
    X, y, alpha = make()
    A = np.vstack([X - X.mean(axis=0), alpha**0.5 * np.eye(X.shape[1])])
    norms = np.linalg.norm(A, axis=0)
    want = optimize.nnls(A / norms, np.r_[y - y.mean(), 0 * norms], maxiter=10**4)[0] / norms
    assert_allclose(rk.Ridge(alpha, positive=True).fit(X, y).coef_, want, atol=1e-5)


def test_positive_settles_wide_data_on_which_plain_swaps_wander(monkeypatch):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((60, 2100)) + 0.7 * rng.standard_normal((60, 1))
    y, alpha = X @ rng.standard_normal(2100) / 45 + rng.standard_normal(60), 0.05
    # It is an error to turn to L-BFGS.
    monkeypatch.setattr(optimize, "minimize", None)
    model = rk.Ridge(alpha, positive=True).fit(X, y)
    pull = X.T @ (y - model.predict(X)) / alpha
    assert_allclose(model.coef_, np.maximum(pull, 0), atol=1e-8)


@pytest.mark.parametrize("p", [5, 230])
def test_positive_at_an_infinite_alpha_is_the_mean(p):
    X, y = problem(8, 300, p)
    model = rk.Ridge(np.inf, positive=True).fit(X, y)
    assert not model.coef_.any()
    assert_allclose(model.intercept_, y.mean())
