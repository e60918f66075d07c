"""The criteria, and the search for their global minimum."""

import numpy as np
import pytest
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import refit_loo
from sklearn import linear_model

import ridgekit as rk
from ridgekit.selection import search
from ridgekit.solvers import target_blocks
from ridgekit.solvers.held_out import many_targets
from ridgekit.solvers.held_out.many_targets import ManyTargets

CRITERIA = ["loo", "gcv", "reml", "aicc", "bic"]


@pytest.mark.parametrize("shape", [(30, 5), (12, 20)])
def test_criteria_match_their_definitions(shape):
    X, y = problem(0, *shape)
    (n, p), alpha, path = shape, 40.0, rk.ridge_path(X, y)
    Z, centred = X - X.mean(axis=0), y - y.mean()
    H = 1 / n + Z @ np.linalg.solve(Z.T @ Z + alpha * np.eye(p), Z.T)
    rss, k, V = np.sum((y - H @ y) ** 2), np.trace(H), np.eye(n) + Z @ Z.T / alpha
    want = {
        "loo": np.mean(((y - H @ y) / (1 - H.diagonal())) ** 2),
        "gcv": n * rss / (n - k) ** 2,
        "reml": (n - 1) * np.log(centred @ np.linalg.solve(V, centred)) + np.linalg.slogdet(V)[1],
        "aicc": n * np.log(rss / n) + 2 * n * (k + 1) / (n - k - 2),
        "bic": n * np.log(rss / n) + k * np.log(n),
    }
    assert_allclose([path.score(alpha, name) for name in want], list(want.values()), rtol=1e-10)
    assert_allclose(path.leverage(alpha), H.diagonal(), rtol=1e-10)
    assert_allclose(path.df(alpha), k - 1)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(40))
def test_no_penalty_beats_the_chosen_one(criterion, seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(8, 40))
    p = int(rng.integers(1, n - 3 if criterion == "bic" else 50))
    X, y = problem(seed, n, p, noise=10 ** rng.uniform(-3, 2))
    path = rk.ridge_path(X * 10 ** rng.uniform(-2, 2, p), y)
    least = path.score(np.r_[0, np.logspace(-14, 12, 3000), np.inf], criterion).min()
    assert path.score(path.select(criterion), criterion) <= least + 1e-9 * abs(least)


@pytest.mark.parametrize("criterion", ["loo", "gcv", "reml"])
def test_the_ends_of_the_path_can_be_chosen(criterion):
    X, y = problem(1, 30, 3, noise=0)
    assert rk.RidgeCV(criterion=criterion).fit(X, y).alpha_ == 0
    noise = np.random.default_rng(1).standard_normal(30)
    noise -= rk.Ridge(0).fit(X, noise).predict(X) - 5
    model, path = rk.RidgeCV(criterion=criterion).fit(X, noise), rk.ridge_path(X, noise)
    assert path.select(criterion) == rk.fit(X, noise, criterion=criterion).alpha == np.inf
    assert_allclose(model.alpha_, 100 * path.singular_values[0] ** 2)
    assert_allclose([*model.coef_, model.intercept_], [0, 0, 0, 5], atol=1e-12)


def test_the_lower_of_two_basins_wins():
    def score(alphas):
        logs = np.log(np.clip(alphas, 1e-99, 1e99))[:, None]
        return 2 - np.exp(-((logs - 0.25) ** 2) / 4) * 1.001 - np.exp(-((logs - 20) ** 2) / 4)

    assert_allclose(
        search.minimize(score, search.Bracket(1e-3, 1e12)).alpha, np.exp(0.25), rtol=1e-7
    )


@pytest.mark.parametrize("shape", [(50, 6), (15, 30)])
@pytest.mark.parametrize("per_target", [False, True])
def test_a_grid_gives_the_result_of_scikit_learn(shape, per_target):
    X, y = problem(2, *shape, k=3, noise=4)
    options, w = {"alpha_per_target": per_target, "store_cv_results": True}, weights(2, len(X))
    ours, theirs = (
        make(np.logspace(-4, 6, 21), **options).fit(X, y, w)
        for make in (rk.RidgeCV, linear_model.RidgeCV)
    )
    for name in ("alpha_", "best_score_", "coef_", "intercept_", "cv_results_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"cv": 4}, {"criterion": "reml"}, {"scoring": "neg_mean_absolute_error"}]
)
def test_a_costly_edge_of_the_grid_is_reported(options):
    X, y = problem(3, 60, 40, noise=30)
    with pytest.warns(rk.RidgeWarning, match="outside the grid: 10, at its edge") as caught:
        assert rk.RidgeCV((0.1, 1, 10), **options).fit(X, y).alpha_ == 10
    assert caught[0].filename == __file__
    assert rk.RidgeCV((0.1, 1, 10), **options).fit(*problem(3, 2000, 3, noise=0.5)).alpha_ in (
        0.1,
        1,
        10,
    )


@pytest.mark.parametrize("options", [{}, {"criterion": "reml"}, {"cv": 30}])
def test_centring_wide_data_beforehand_leaks_nothing(options):
    X, y = problem(4, 30, 100, noise=20)
    X, y = X - X.mean(axis=0), y - y.mean()
    with pytest.warns(rk.RidgeWarning, match="centred beforehand"):
        model = rk.RidgeCV(fit_intercept=False, **options).fit(X, y)
    honest = rk.RidgeCV(**options).fit(X, y)
    assert_allclose([model.alpha_, model.best_score_], [honest.alpha_, honest.best_score_])


@pytest.mark.parametrize("shape", [(80, 20), (25, 60)])
@pytest.mark.parametrize("alphas", [None, np.logspace(-6, 8, 29)])
@pytest.mark.parametrize("per_target", [False, True])
def test_screening_many_targets_changes_no_choice(shape, alphas, per_target, monkeypatch):
    monkeypatch.setattr(many_targets, "_LEAST_RESIDUALS", 0)
    X, Y = problem(5, *shape, k=60, noise=np.geomspace(0.3, 40, 60))
    Y[:, 7] = 2.0

    def fit():
        return rk.RidgeCV(alphas, alpha_per_target=per_target).fit(X, Y, weights(5, len(X)))

    got = fit()
    monkeypatch.setattr(ManyTargets, "of", lambda *_: None)
    want = fit()
    assert_allclose(got.best_score_, want.best_score_, rtol=1e-10)
    assert_allclose(got.alpha_, want.alpha_, rtol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        rk.Ridge(np.linspace(1, 2, 1100)),
        *(
            rk.RidgeCV(alpha_per_target=each, **options)
            for each in (False, True)
            for options in ({}, {"cv": 3}, {"criterion": "reml"})
        ),
        rk.BandedRidgeCV([0, 0, 1, 1], n_iter=4),
    ],
    ids=lambda model: type(model).__name__,
)
def test_blocks_of_targets_change_nothing(model, monkeypatch):
    X, Y = problem(6, 24, 4, k=1100, noise=2)
    want = model.fit(X, Y).predict(X)
    monkeypatch.setattr(target_blocks, "_BLOCK_ELEMENTS", 1024 * 400)
    assert len(target_blocks.target_blocks(rk.ridge_path(X, Y).solver.data)) == 3
    assert_allclose(model.fit(X, Y).predict(X), want, atol=1e-5)


def test_alpha_for_a_given_df_or_fraction():
    X, y = problem(7, 30, 8)
    path = rk.ridge_path(X, y)
    assert_allclose(
        path.df(path.alpha_for(df=[0, 0.01, 3, 7.99, 8])), [0, 0.01, 3, 7.99, 8], rtol=1e-12
    )
    norms = np.linalg.norm(path.coef(path.alpha_for(fraction=[0, 0.3, 1])), axis=1)
    assert_allclose(norms / np.linalg.norm(path.coef(0)), [0, 0.3, 1], rtol=1e-12)


def test_the_classical_rules():
    X, y = problem(8, 30, 5)
    Z, centred = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    coef, (rss,), *_ = np.linalg.lstsq(Z, centred)
    path, s2 = rk.ridge_path(X, y, standardize=True), rss / 24
    assert_allclose(path.select("hkb"), 3 * s2 / (coef @ coef))
    assert_allclose(path.select("lw"), 3 * s2 * 30 / np.sum((Z @ coef) ** 2))


@pytest.mark.parametrize("p", [25, 29, 60])
@pytest.mark.parametrize("criterion", ["reml", "gcv"])
def test_repeated_rows_do_not_pass_for_an_exact_fit(p, criterion):
    X, y = problem(9, 26, p, k=14, noise=10)
    counts = np.r_[2, 3, 2, 2, 2, 2, np.ones(20, int)]
    twice = np.repeat(np.arange(26), counts)
    got, want = (
        rk.fit(X[twice], y[twice, 0], None, criterion),
        rk.fit(X, y[:, 0], None, criterion, weights=counts),
    )
    assert got.alpha > 0
    assert got.rows == len(twice)
    assert_allclose(got.predict_interval(X + 1), want.predict_interval(X + 1), rtol=1e-6)
    held_out = refit_loo(X[twice], y[twice], 3.0)
    assert_allclose(-rk.RidgeCV([3.0]).fit(X[twice], y[twice]).best_score_, np.mean(held_out**2))
