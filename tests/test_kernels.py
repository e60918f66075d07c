"""Kernel ridge against scikit-learn and against solving the bordered system."""

import numpy as np
import pytest
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import Exact
from scipy import sparse
from sklearn import kernel_ridge, metrics
from sklearn import model_selection as ms

import ridgekit as rk
from ridgekit.solvers import chooser
from ridgekit.solvers.routes import kernel as kernel_routes

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha lies outside")
# The first is not definite, and scikit-learn cannot fit it with several alphas.
KERNELS = sorted(metrics.pairwise.kernel_metrics())
ALPHAS = np.array([0.013, 0.3, 7.0])


def data(n=30):
    X, _ = problem(0, n, 3)
    X = np.abs(X)
    return X, np.column_stack([np.sin(X).sum(axis=1), X[:, 0]]) + 0.2 * np.random.default_rng(
        0
    ).standard_normal((n, 2))


def bordered(K, y, w, alpha, train, test, fit_intercept):
    border = np.ones((len(train), 1)) * fit_intercept
    A = np.block(
        [
            [K[np.ix_(train, train)] + np.diag(alpha / w[train]), border],
            [border.T, np.array([[1 - fit_intercept]])],
        ]
    )
    solved = np.linalg.solve(A, np.vstack([y[train], np.zeros((1, y.shape[1]))]))
    return K[np.ix_(test, train)] @ solved[:-1] + solved[-1]


@pytest.mark.filterwarnings("ignore:Singular matrix")
@pytest.mark.parametrize("kernel", [*KERNELS[1:], lambda a, b: np.minimum(a, b).sum()])
@pytest.mark.parametrize("alpha", [0.3, [0.1, 2.0]])
def test_the_model_is_that_of_scikit_learn(kernel, alpha):
    X, y = data()
    ours, theirs = (
        make(alpha, kernel=kernel, gamma=0.4).fit(X, y, weights(0, 30))
        for make in (rk.KernelRidge, kernel_ridge.KernelRidge)
    )
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-8)
    assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("cv", [None, ms.KFold(2), ms.KFold(10), ms.TimeSeriesSplit(3)], ids=str)
def test_held_out_errors_equal_refitting(kernel, fit_intercept, cv):
    X, y = data()
    w, K = weights(0, 30), metrics.pairwise_kernels(X, metric=kernel, filter_params=True, gamma=0.4)
    w[4], used = 0, np.delete(np.arange(30), 4)
    splits = [
        (np.intersect1d(a, used), np.intersect1d(b, used))
        for a, b in (cv or ms.LeaveOneOut()).split(X)
    ]
    want = np.array(
        [
            [
                np.average(
                    (y[test] - bordered(K, y, w, alpha, train, test, fit_intercept)) ** 2,
                    0,
                    w[test],
                )
                * (1 if cv else w[test])
                for train, test in splits
                if test.size
            ]
            for alpha in ALPHAS
        ]
    ).mean(axis=1)
    options = {
        "cv": cv,
        "fit_intercept": fit_intercept,
        "scoring": cv and "neg_mean_squared_error",
        "alpha_per_target": True,
    }
    for model, given in (
        (rk.KernelRidgeCV(ALPHAS, kernel=kernel, gamma=0.4, **options), X),
        (rk.KernelRidgeCV(ALPHAS, kernel="precomputed", **options), K),
    ):
        model.fit(given, y, w)
        assert_allclose(-model.best_score_, want.min(axis=0), rtol=1e-7)
        for j, alpha in enumerate(ALPHAS[want.argmin(axis=0)]):
            assert_allclose(
                model.predict(given)[:, j],
                bordered(K, y, w, alpha, used, np.arange(30), fit_intercept)[:, j],
                atol=1e-7,
            )


@pytest.mark.parametrize("make", [rk.KernelRidge, rk.KernelRidgeCV])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_offsets_cost_nothing(make, kernel, store):
    X, y = data()
    X = (X + 1e6) - 1e6
    want = make(kernel=kernel, fit_intercept=True).fit(X, y).predict(X)
    got = (
        make(kernel=kernel, fit_intercept=True)
        .fit(store(X + 1e6), y + 1000)
        .predict(store(X + 1e6))
    )
    assert_allclose(got - 1000, want, atol=1e-8)


@pytest.mark.parametrize("shape", [(40, 4), (15, 30)])
@pytest.mark.parametrize("cv", [None, 3])
def test_the_linear_kernel_is_ridge(shape, cv):
    X, y = problem(1, *shape, noise=5)
    kernel, linear = rk.KernelRidgeCV(cv=cv).fit(X, y), rk.RidgeCV(cv=cv).fit(X, y)
    assert_allclose(kernel.predict(X + 1), linear.predict(X + 1), rtol=1e-5)
    assert_allclose(
        rk.KernelRidge(0, fit_intercept=True).fit(X, y).predict(X + 1),
        rk.Ridge(0).fit(X, y).predict(X + 1),
    )


def test_each_target_gets_its_best_gamma():
    X, y = data(80)
    gammas = [1e-4, 0.3, 30]
    model = rk.KernelRidgeCV(kernel="rbf", gamma=gammas, alpha_per_target=True).fit(X, y)
    for j in range(2):
        best = max(
            (rk.KernelRidgeCV(kernel="rbf", gamma=gamma).fit(X, y[:, j]) for gamma in gammas),
            key=lambda m: m.best_score_,
        )
        assert model.gamma_[j] == best.gamma_
        assert_allclose(model.predict(X)[:, j], best.predict(X), atol=1e-6)
    assert len(set(model.gamma_)) == 2


@pytest.mark.parametrize("kernel", ["rbf", "sigmoid", "poly"])
def test_noiseless_data_gets_a_safe_alpha(kernel):
    X = np.linspace(0, 1, 200)[:, None]
    model = rk.KernelRidgeCV(kernel=kernel).fit(X, X[:, 0] ** 2)
    assert model.alpha_ > 0
    assert model.score(X + 0.002, (X[:, 0] + 0.002) ** 2) > (
        0.3 if kernel == "sigmoid" else 0.99999
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_rounding_of_a_float32_kernel_is_not_fitted(seed):
    X, y = problem(seed, 60, 6, noise=4)
    want = rk.KernelRidgeCV(kernel="precomputed").fit(X @ X.T, y).alpha_
    assert_allclose(
        rk.KernelRidgeCV(kernel="precomputed").fit((X @ X.T).astype("f4"), y).alpha_,
        want,
        rtol=0.01,
    )


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_kernel_of_many_tiles_is_that_of_scikit_learn(kernel):
    X, y = data(700)
    ours, theirs = (m.KernelRidge(kernel=kernel).fit(X, y) for m in (rk, kernel_ridge))
    for new in (X[:1], X[:300] + 0.1, np.tile(X, (2, 1))):
        assert_allclose(ours.predict(new), theirs.predict(new), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("shape", [(40, 4), (12, 18)])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_timestamp_costs_the_linear_kernel_no_digits(shape, fit_intercept, store):
    X, y = problem(2, *shape)
    X[:, 1], w = 1.7e12 + 3e10 * X[:, 1], weights(2, len(y))
    exact, options = Exact(X, y, w, fit_intercept), {"fit_intercept": fit_intercept}
    tuned = rk.KernelRidgeCV(**options).fit(store(X), y, w)
    assert_allclose(tuned.alpha_, rk.RidgeCV(**options).fit(X, y, w).alpha_, rtol=1e-5)
    assert_allclose(-tuned.best_score_, exact.loo(tuned.alpha_), rtol=1e-9)
    model, (coef, intercept) = rk.KernelRidge(2, **options).fit(store(X), y, w), exact.fit(2)
    assert_allclose(model.predict(store(X + 1)), (X + 1) @ coef + intercept, rtol=1e-9)
    assert_allclose(model.dual_coef_, w * (y - X @ coef - intercept) / 2, atol=1e-9)


@pytest.mark.parametrize("shape", [(20, 4), (12, 18)])
@pytest.mark.parametrize("alpha", [0, 1e-13, 0.5, np.inf])
def test_the_dual_coefficients_of_the_linear_kernel(shape, alpha):
    X, y = problem(3, *shape)
    w = np.r_[0, np.ones(len(y) - 1)]
    K, got = X[1:] @ X[1:].T, rk.KernelRidge(alpha).fit(X, y, w).dual_coef_
    values, vectors = np.linalg.eigh(K)
    values = np.where(values > 1e-9, values, 0 if alpha else np.inf)
    assert_allclose(got, np.r_[0, vectors @ (y[1:] @ vectors / (values + alpha))], rtol=1e-8)


@pytest.mark.parametrize("unit", [1, 1e9])
def test_a_linear_kernel_of_large_sparse_data(unit, monkeypatch):
    monkeypatch.setattr(chooser, "MOST_TO_FACTORISE", 10)
    X, y = problem(4, 60, 20)
    X[:, 0] *= unit
    model = rk.KernelRidge().fit(sparse.csr_array(X), y)
    assert_allclose(model.predict(X), X @ Exact(X, y, fit_intercept=False).fit(1)[0], atol=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_overwriting_the_training_rows_changes_no_prediction(kernel):
    X, y = data()
    model, new = rk.KernelRidge(kernel=kernel).fit(X, y), X + 0.1
    want = model.predict(new)
    X *= 3
    assert_allclose(model.predict(new), want)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("gamma", "alpha", "route"), [(0.2, 0.5, "cg"), (0.2, 1e-7, "cholesky"), (30, 0.01, "cholesky")]
)
def test_iterations_give_the_direct_solution_or_give_way(
    gamma, alpha, route, weighted, fit_intercept, monkeypatch
):
    for module in (chooser, kernel_routes):
        monkeypatch.setattr(module, "affordable_kernel_steps", lambda n, k: 30)
    X, Y = np.split(np.random.default_rng(0).standard_normal((700, 5)), [3], axis=1)
    w = weights(0, 700) if weighted else np.ones(700)
    model = rk.KernelRidge(alpha, kernel="rbf", gamma=gamma, fit_intercept=fit_intercept)
    model.fit(X, Y, w if weighted else None)
    K = metrics.pairwise.rbf_kernel(X, gamma=gamma) + np.diag(alpha / w)
    ones = np.ones((700, int(fit_intercept)))
    bordered = np.block([[K, ones], [ones.T, np.zeros((ones.shape[1],) * 2)]])
    want = np.linalg.solve(bordered, np.vstack([Y, 0 * Y[: ones.shape[1]]]))[:700]
    assert model.solver_ == f"kernel-{route}"
    assert np.abs(model.dual_coef_ - want).max() < 1e-11 / alpha * np.abs(want).max()


@pytest.mark.parametrize("n_components", [None, 8])
def test_a_kernel_of_huge_sparse_rows_takes_any_scorer(monkeypatch, n_components):
    monkeypatch.setattr(chooser, "MOST_TO_FACTORISE", 10)
    X, y = problem(0, 40, 20)
    options = {"scoring": "neg_mean_absolute_error", "store_cv_results": True}
    model = rk.KernelRidgeCV([0.1, 1, 10], kernel="rbf", n_components=n_components, **options)
    want = model.fit(X, y).cv_results_
    assert_allclose(model.fit(sparse.csr_array(X), y).cv_results_, want, rtol=1e-8)
