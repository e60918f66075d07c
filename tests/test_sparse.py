"""Storage never changes the model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from datasets import weights
from numpy.testing import assert_allclose
from oracle import vector_digits
from scipy import sparse

import ridgekit as rk
from ridgekit.data.rows import Rows
from ridgekit.model import outer_products
from ridgekit.model.penalty import uniform
from ridgekit.model.problem import Problem
from ridgekit.solvers import chooser
from ridgekit.solvers.held_out.leave_one_out import LeaveOneOut
from ridgekit.solvers.held_out.many_rows import press
from ridgekit.solvers.routes.cholesky import PrimalCholesky
from ridgekit.solvers.routes.iterative import ExactIterative


def ratings(seed, n, levels, extra=None):
    """Two skewed categories, and perhaps a dense column."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, levels + 1)
    codes = rng.choice(levels, (n, 2), p=shares / shares.sum()) + np.array([0, levels])
    X = sparse.csr_array((np.ones(2 * n), codes.ravel(), np.arange(n + 1) * 2), (n, 2 * levels))
    y, column = (
        X @ rng.standard_normal(2 * levels) + rng.standard_normal(n) + 3,
        rng.standard_normal(n),
    )
    if extra is None:
        return X, y
    return sparse.hstack([X, (extra[0] + extra[1] * column)[:, None]], format="csr"), y + column


EXTRAS = {"indicators": None, "price": (2e5, 5e4), "offset": (1.7e9, 1), "timestamp": (1.7e12, 3e9)}
every_extra = pytest.mark.parametrize("extra", EXTRAS.values(), ids=EXTRAS)
OPTIONS = {
    "plain": {},
    "standardize": {"standardize": True},
    "no intercept": {"fit_intercept": False},
}


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(chooser, "MOST_TO_FACTORISE", 10)


@every_extra
@pytest.mark.parametrize("shape", [(500, 40), (60, 100)])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize(
    "make",
    [
        rk.Ridge,
        lambda **o: rk.Ridge(0, **o),
        rk.RidgeCV,
        lambda **o: rk.RidgeCV(cv=3, **o),
        rk.BandedRidgeCV,
    ],
    ids=["one alpha", "least squares", "loo", "folds", "bands"],
)
def test_the_exact_routes_match_dense(extra, shape, options, make):
    X, y = ratings(0, *shape, extra)
    w = weights(0, len(y)) * (np.arange(len(y)) % 9 > 0)
    got, want = make(**options).fit(X, y, w), make(**options).fit(X.toarray(), y, w)
    assert_allclose(
        got.predict(X), want.predict(X.toarray()), atol=1e-5 if extra == EXTRAS["offset"] else 1e-6
    )
    assert_allclose(getattr(got, "best_score_", 0), getattr(want, "best_score_", 0), rtol=1e-8)


@pytest.mark.parametrize(
    "kind", [sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix, "duplicates", np.float32, bool]
)
def test_every_format_is_read_and_left_alone(kind, iterative):
    X, y = ratings(1, 200, 40)
    if kind == "duplicates":
        given = sparse.csr_matrix(
            (np.full(800, 0.5), np.repeat(X.indices, 2), X.indptr * 2), X.shape
        )
    else:
        given = X.astype(kind) if kind in (np.float32, bool) else kind(X)
    entries = given.nnz
    assert (
        vector_digits(
            rk.Ridge(standardize=True).fit(given, y).coef_,
            rk.Ridge(standardize=True).fit(X.toarray(), y).coef_,
        )
        > 7
    )
    assert given.nnz == entries


@every_extra
@pytest.mark.parametrize("shape", [(3000, 150), (150, 300)])
@pytest.mark.parametrize("alpha", [0.0, 1e-3, 1.0, np.inf])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"penalty": "free"}], ids=str)
def test_iteration_meets_its_tolerance(extra, shape, alpha, options, iterative):
    X, y = ratings(2, *shape, extra)
    if "penalty" in options:
        options = {"penalty": np.r_[0, np.linspace(1, 2, X.shape[1] - 2), extra is None]}
    Y, w = np.column_stack([y, y**2, np.ones(len(y))]), weights(2, len(y))
    got, want = (
        rk.Ridge(alpha, **options).fit(X, Y, w),
        rk.Ridge(alpha, **options).fit(X.toarray(), Y, w),
    )
    assert got.solver_ == "sparse-cg"
    assert (
        np.linalg.norm(got.coef_ - want.coef_, axis=1) <= 1e-7 * np.linalg.norm(want.coef_, axis=1)
    ).all()


def test_stopping_short_reports_the_error_reached(iterative):
    X, y = ratings(3, 3000, 150)
    with pytest.warns(
        rk.RidgeWarning, match="stopped after 5 iterations at an estimated relative error of"
    ) as caught:
        model = rk.Ridge(max_iter=5).fit(X, y)
    reported = float(str(caught[0].message).split("error of ")[1].split(",")[0])
    assert reported >= 10 ** -vector_digits(model.coef_, rk.Ridge().fit(X, y).coef_)
    assert model.n_iter_[0] == 5


@pytest.mark.parametrize("extra", [None, EXTRAS["timestamp"]], ids=["indicators", "timestamp"])
@pytest.mark.parametrize("shape", [(4000, 300), (500, 3000)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"criterion": "gcv"},
        {"criterion": "reml"},
        {"cv": 3},
        {"alphas": np.logspace(-2, 3, 11)},
    ],
    ids=str,
)
def test_an_estimated_alpha_is_nearly_as_good(extra, shape, options, iterative):
    X, y = ratings(4, *shape, extra)
    dense = X[:, X.sum(axis=0) > 0].toarray()
    got, want = rk.RidgeCV(**options).fit(X, y), rk.RidgeCV(**options).fit(dense, y)
    assert got.alpha_is_estimate_
    assert not want.alpha_is_estimate_
    achieved = rk.RidgeCV(**options | {"alphas": [got.alpha_]}).fit(dense, y)
    assert want.best_score_ - achieved.best_score_ < (
        1 if options.get("criterion") == "reml" else 0.004
    )
    assert_allclose(got.best_score_, achieved.best_score_, rtol=0.03)
    assert_allclose(got.predict(X), achieved.predict(dense), atol=1e-6)
    assert rk.RidgeCV(**options).fit(X, y).alpha_ == got.alpha_


def test_an_estimated_path(iterative):
    X, y = ratings(5, 4000, 300)
    got, want, alphas = rk.ridge_path(X, y), rk.ridge_path(X.toarray(), y), [0.3, 3, 300]
    assert got.is_estimate
    assert_allclose(got.coef(alphas), want.coef(alphas), atol=1e-7)
    assert_allclose(got.df(alphas), want.df(alphas), rtol=0.1)
    assert_allclose(got.score(alphas), want.score(alphas), rtol=0.01)
    with pytest.raises(ValueError, match="needs the whole decomposition"):
        got.leverage(1.0)


def test_estimated_bands(iterative):
    X, y = ratings(6, 3000, 100)
    y -= 0.8 * X[:, 100:] @ rk.Ridge().fit(X, y).coef_[100:]
    got, want = (
        rk.BandedRidgeCV(np.arange(200) // 100, n_iter=12).fit(data, y) for data in (X, X.toarray())
    )
    assert got.alphas_[1] > 3 * got.alphas_[0]
    assert got.score(X, y) > want.score(X, y) - 0.01


def many_levels():
    X, y = ratings(7, 6000, 500)
    return (
        pd.DataFrame(X.indices.reshape(-1, 2), columns=["user", "item"])
        .astype("category")
        .assign(y=y)
    )


def test_a_table_with_many_levels_is_sparse_and_exact():
    frame = many_levels()
    fit, X = rk.fit(frame, "y"), pd.get_dummies(frame[["user", "item"]]).to_numpy(float)
    want = rk.fit(X, frame.y, standardize=False, bands={"user": range(frame.user.nunique())})
    assert fit.path.solver.data.is_sparse
    errors = (np.sort(one.to_frame("posterior").std_error) for one in (fit, want))
    assert_allclose(*errors, rtol=1e-7)
    assert_allclose(fit.loo_r_squared, want.loo_r_squared)


def test_a_table_too_large_to_decompose_says_so(monkeypatch, tmp_path):
    frame = many_levels()
    want = rk.fit(frame, "y", bands=False)
    monkeypatch.setattr(chooser, "MOST_TO_FACTORISE", 10)
    fit = rk.fit(frame, "y", bands=False)
    fit.save(tmp_path / "m")
    fit.report(tmp_path / "a.html")
    assert_allclose(
        [fit.alpha, fit.noise_variance, fit.r_squared],
        [want.alpha, want.noise_variance, want.r_squared],
        rtol=0.05,
    )
    assert "a randomised estimate" in str(fit.summary())
    assert fit.to_frame().std_error.isna().all()
    assert (
        np.diff(rk.load(tmp_path / "m").predict_interval(frame))
        > np.diff(want.predict_interval(frame))
    ).all()


@pytest.mark.parametrize(("n", "levels"), [(200_000, 150), (300, 100_000), (40_000, 20_000)])
def test_nothing_is_made_dense_as_a_whole(n, levels):
    X, y = ratings(8, n, levels)
    tracemalloc.start()
    rk.RidgeCV(criterion="reml").fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * 2 * levels * 8 / 2


@pytest.mark.parametrize("cv", [None, 3])
def test_an_estimate_also_reports_a_costly_edge(cv, iterative):
    with pytest.warns(rk.RidgeWarning, match="outside the grid"):
        rk.RidgeCV([100, 1000], cv=cv).fit(*ratings(9, 3000, 100))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_short_sum_of_leave_one_out_keeps_its_digits(weighted):
    X, y = ratings(10, 6000, 140)
    path = rk.ridge_path(X, np.column_stack([y, y**2]), weights(10, len(y)) if weighted else None)
    alphas, spectrum = np.array([0.1, 1, 1e3, np.inf]), path.solver.spectrum()
    want = (LeaveOneOut(path.solver, spectrum).errors(alphas) ** 2).sum(axis=0)
    assert_allclose(press(path.solver.data, spectrum, alphas), want, rtol=1e-11)


@every_extra
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_iterating_in_place_of_a_large_factorisation_keeps_its_digits(extra, options):
    X, y = ratings(9, 6000, 1000, extra)
    rows = Rows.of(X, y, None, fit_intercept="fit_intercept" not in options)
    task, alphas = Problem(rows, uniform(rows.p, "standardize" in options)), np.array([5.0])
    iterated = ExactIterative(task).solve(alphas)
    # It must decline a column in huge units, whose rounding alpha could not stand against.
    is_huge = extra in (EXTRAS["price"], EXTRAS["timestamp"]) or (extra and not rows.fit_intercept)
    assert (iterated is None) == bool(is_huge and "standardize" not in options)
    model = rk.Ridge(5.0, **options).fit(X, y)
    assert (model.solver_ == "exact-cg") == (iterated is not None)
    if iterated:
        direct = PrimalCholesky(task).solve(alphas).coef[:, 0]
        assert vector_digits(model.coef_, direct) > 11
        assert_allclose(model.coef_[-1], direct[-1], rtol=1e-10)


def test_two_units_of_one_timestamp_share_its_effect_by_least_norm():
    X, y = ratings(9, 6000, 1000)
    seconds = 1.7e9 + np.round(3e7 * np.random.default_rng(9).random(6000))
    X = sparse.hstack([X, np.c_[seconds, 1000 * seconds]], format="csr")
    small, large = rk.Ridge(5.0).fit(X, y + seconds / 1e7).coef_[-2:]
    assert_allclose(large, 1000 * small, rtol=1e-8)


def answers(path):
    scores = [path.score(2.0, criterion) for criterion in ("gcv", "loo", "reml")]
    return [path.df(2.0), *scores, path.select("reml"), *path.coef(2.0)]


def test_an_estimated_path_forgets_what_it_was_asked(iterative):
    X, y = ratings(11, 1500, 100)
    fresh, used = rk.ridge_path(X, y), rk.ridge_path(X, y)
    used.select("loo"), used.score(1e-4), used.df(1e-4)
    assert answers(used) == answers(fresh)


def nearly_repeated_row():
    X, y = ratings(12, 60, 400)
    X = sparse.hstack([X, 1e-3 * sparse.eye_array(60)], format="csr")
    X = sparse.vstack([X, X[[0]] * (1 + 1e-3)], format="csr")
    return X, np.append(y, y[0])


def test_a_small_alpha_does_not_leave_wide_data_iterating(monkeypatch):
    monkeypatch.setattr(chooser, "_MOST_TO_DENSIFY", 0)
    X, y = nearly_repeated_row()
    used, exact = rk.ridge_path(X, y), rk.ridge_path(X.toarray(), y)
    assert used.is_estimate
    used.df(1e-9), used.score(1e-9)
    assert_allclose([used.df(2.0), used.score(2.0)], [exact.df(2.0), exact.score(2.0)], rtol=1e-9)
    assert_allclose(used.coef(2.0), exact.coef(2.0), atol=1e-9)
    for cv in (3, 30):
        got, want = (rk.RidgeCV([2.0], cv=cv).fit(A, y).best_score_ for A in (X, X.toarray()))
        assert_allclose(got, want, rtol=1e-3)


@pytest.mark.parametrize(
    "options", [{"store_cv_results": True}, {"scoring": "neg_mean_absolute_error"}]
)
def test_an_estimate_gives_no_row_its_own_error(options, monkeypatch):
    monkeypatch.setattr(chooser, "_MOST_TO_DENSIFY", 0)
    with pytest.raises(ValueError, match="Pass cv=5"):
        rk.RidgeCV([1e-9], **options).fit(*nearly_repeated_row())


@pytest.mark.parametrize("alpha", [1e-3, 1.0, 1e4])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"standardize": True}, {"penalty": np.arange(400) > 1}],
    ids=["plain", "origin", "scaled", "free"],
)
def test_very_wide_data_is_iterated_in_the_dual(monkeypatch, alpha, options):
    rng = np.random.default_rng(0)
    X = rng.random((60, 400)) * (rng.random((60, 400)) < np.geomspace(0.9, 0.003, 400))
    X[1], X[2] = X[0], 0
    Y, w = rng.standard_normal((60, 3)), rng.uniform(0.5, 2, 60)
    want = rk.Ridge(alpha, **options).fit(X, Y, w)
    monkeypatch.setattr(chooser, "MOST_TO_FACTORISE", 10)
    model = rk.Ridge(alpha, **options).fit(sparse.csr_array(X), Y, w)
    assert model.solver_ == "sparse-cg"
    assert np.linalg.norm(model.coef_ - want.coef_) < 1e-8 * np.linalg.norm(want.coef_)
    assert_allclose(model.intercept_, want.intercept_, atol=1e-7)


@pytest.mark.parametrize("cores", [1, 3, 64])
def test_strips_of_a_wide_product_cover_it(cores, monkeypatch):
    monkeypatch.setattr(outer_products, "thread_budget", lambda: cores)
    X = sparse.random_array((101, 400), density=0.15, format="csr", rng=0)
    assert_allclose(outer_products._sparse_outer(X), X.toarray() @ X.toarray().T)


@pytest.mark.parametrize("alpha", [1.0, [0.5, 1.0, 30.0, 1e4]], ids=["one", "each"])
@pytest.mark.parametrize("free", [False, True])
def test_common_words_and_a_free_timestamp_cost_few_iterations(alpha, free, iterative):
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 3001)
    counts = rng.multinomial(150, shares / shares.sum(), 400).astype(float)
    if free:
        counts[:, -1] = 1.7e9 + 3e7 * rng.standard_normal(400)
    Y, w = rng.standard_normal((400, 4)), weights(0, 400)
    model = rk.Ridge(alpha, penalty=np.arange(3000) < 2999 if free else None)
    got = model.fit(sparse.csr_array(counts), Y, w).coef_
    # The diagonal alone takes over 100.
    assert model.n_iter_.max() < 70
    root = np.sqrt(w)[:, None]
    fixed = np.column_stack([np.ones(400), counts[:, 2999 : 2999 + free] - 1.7e9]) * root
    Q, A = np.linalg.qr(fixed)[0], counts[:, : 3000 - free] * root
    A -= Q @ (Q.T @ A)
    for j, own in enumerate(np.broadcast_to(alpha, 4)):
        want = A.T @ np.linalg.solve(A @ A.T + own * np.eye(400), Y[:, j] * root[:, 0])
        assert vector_digits(got[j, : 3000 - free], want) > 8
