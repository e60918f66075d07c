"""Spreads, exports, the correlation scorer, options of bands, and batches of labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from datasets import problem, weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.model_selection import KFold, LeaveOneOut

import ridgekit as rk
from ridgekit.estimators import centres

ALPHAS = np.logspace(-1, 7, 9)


@pytest.mark.parametrize("shape", [(50, 5), (20, 40)])
@pytest.mark.parametrize("way", ["dense", "sparse", "batches"])
def test_the_spread_is_that_of_the_posterior(shape, way):
    (X, Y), w, new = problem(0, *shape, 2), weights(0, shape[0]), problem(1, 7, shape[1])[0]
    model, store = (
        rk.Ridge([2.0, 9.0], store_covariance=True),
        sparse.csr_array if way == "sparse" else np.asarray,
    )
    if way == "batches":
        for rows in np.array_split(np.arange(shape[0]), 3):
            model.partial_fit(X[rows], Y[rows], w[rows])
    else:
        model.fit(store(X), Y, w)
    mean, std = pickle.loads(pickle.dumps(model)).predict(store(new), return_std=True)
    assert_allclose(mean, model.predict(new))
    centre = w @ X / w.sum()
    gram, residuals = (X - centre).T * w @ (X - centre), Y - model.predict(X)
    for j, alpha in enumerate([2.0, 9.0]):
        A, rss = np.linalg.inv(gram + alpha * np.eye(shape[1])), w @ residuals[:, j] ** 2
        noise = rss / (shape[0] - 1 - np.trace(A @ gram))
        if shape[0] < shape[1]:
            noise = (rss + alpha * model.coef_[j] @ model.coef_[j]) / (shape[0] - 1)
        spread = np.diag((new - centre) @ A @ (new - centre).T)
        assert_allclose(std[:, j], np.sqrt(noise * (1 + 1 / w.sum() + spread)))


def test_a_tuned_spread_covers_new_rows_and_must_be_asked_for():
    X, y = problem(0, 4100, 10)
    model = rk.RidgeCV(store_covariance=True).fit(X[:100].astype(np.float32), y[:100])
    mean, std = model.predict(X[100:].astype(np.float32), return_std=True)
    assert std.dtype == mean.dtype == np.float32
    assert 0.9 < np.mean(np.abs(y[100:] - mean) < 1.96 * std) < 0.99
    with pytest.raises(ValueError, match="store_covariance=True"):
        model.set_params(store_covariance=False).fit(X, y).predict(X, return_std=True)
    with pytest.raises(ValueError, match="positive=True"):
        rk.Ridge(positive=True, store_covariance=True).fit(X, y)


REGRESSORS = [
    rk.Ridge(standardize=True),
    rk.Ridge(fit_intercept=False),
    rk.RidgeCV(alpha_per_target=True),
    rk.BandedRidgeCV([0, 0, 1, 1]),
    rk.KernelRidge(),
    rk.KernelRidgeCV(),
    rk.KernelRidge(kernel="rbf", gamma=0.2),
    rk.KernelRidgeCV(kernel="poly", gamma=[0.1, 1]),
    rk.KernelRidgeCV(kernel="rbf"),
    rk.KernelRidgeCV(kernel="rbf", n_components=9),
    rk.KernelRidge(n_components=3),
]


@pytest.mark.parametrize("model", REGRESSORS, ids=str)
@pytest.mark.parametrize("k", [None, 3])
def test_an_exported_regressor_predicts_the_same(model, k):
    X, y = problem(0, 40, 4, k)
    X = pd.DataFrame(X, columns=[*"abcd"])
    model = clone(model).fit(X, y)
    theirs = model.to_sklearn()
    assert b"ridgekit" not in pickle.dumps(theirs)
    assert_allclose(theirs.predict(X + 1), model.predict(X + 1), rtol=1e-6, strict=True)


@pytest.mark.parametrize("kernel", ["chi2", "rbf", lambda a, b, gamma: (a @ b + gamma) ** 2])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_exported_kernel_has_the_parameters_of_the_fit(kernel, fit_intercept):
    X, y = problem(0, 20, 3)
    model = rk.KernelRidge(kernel=kernel, kernel_params={"gamma": 5}, fit_intercept=fit_intercept)
    model.fit(X := np.abs(X), y)
    assert_allclose(model.to_sklearn().predict(X), model.predict(X), rtol=1e-6)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_a_classifier_is_exported_and_fitted_in_batches(kind):
    X, Y = problem(0, 60, 4, 3)
    Y -= np.median(Y, axis=0)
    codes = (Y[:, 0] > 0) * 1 if kind == "binary" else Y.argmax(axis=1)
    y = (Y > 0) * 1 if kind == "multilabel" else np.array(["ant", "bee", "cow"])[codes]
    options = {} if kind == "multilabel" else {"class_weight": {"ant": 3}}
    whole, model = rk.RidgeClassifier(**options).fit(X, y), rk.RidgeClassifier(**options)
    for rows in np.array_split(np.argsort(codes), 6):
        model.partial_fit(X[rows], y[rows], classes=None if kind == "multilabel" else np.unique(y))
    assert_allclose(model.decision_function(X), whole.decision_function(X), atol=1e-10)
    for one in (model, rk.RidgeClassifierCV().fit(X, y)):
        assert_array_equal(one.to_sklearn().predict(X), one.predict(X))


def test_bad_batches_of_labels_lose_nothing():
    X, model = problem(0, 4, 2)[0], rk.RidgeClassifier()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, [0, 1, 0, 1])
    want = model.partial_fit(X, [0, 1, 0, 1], classes={0, 1, 2}).coef_
    with pytest.raises(ValueError, match="label 7"):
        model.partial_fit(X, [0, 1, 7, 1])
    with pytest.raises(ValueError, match="those of the first batch"):
        model.partial_fit(X, [0, 1, 0, 1], classes=[0, 1])
    assert_array_equal(model.coef_, want)


def test_coefficients_set_by_hand_are_used():
    X, y = problem(0, 10, 2)
    for model in (rk.Ridge(), rk.RidgeCV().fit(X, y), rk.Ridge().partial_fit(X, y)):
        model.coef_ = [1.0, -2.0]
        assert hasattr(model, "intercept_") == hasattr(model, "n_features_in_")
        model.intercept_ = 5.0
        assert_allclose(model.predict(X), X @ [1, -2] + 5)
    model = rk.RidgeClassifier()
    model.coef_, model.intercept_, model.classes_ = np.array([1.0, 0]), 0.0, ["no", "yes"]
    assert_array_equal(model.predict(X), np.where(X[:, 0] > 0, "yes", "no"))


def test_classes_and_a_row_of_coefficients_set_by_hand_are_used():
    X = problem(0, 10, 2)[0]
    X -= X.mean(axis=0)
    for model in (rk.RidgeClassifier(), rk.RidgeClassifier().fit(X, X[:, 1] > 0)):
        model.coef_, model.intercept_ = np.array([[1.0, 0]]), np.zeros(1)
        model.classes_ = np.array(["low", "high"])
        assert_allclose(model.decision_function(X), X[:, 0], strict=True)
        for one in (model, model.to_sklearn()):
            assert_array_equal(one.predict(X), np.where(X[:, 0] > 0, "high", "low"))


@pytest.mark.parametrize("class_weight", [None, {0: 2}])
def test_a_batch_of_labels_may_have_no_weight_but_not_another_form(class_weight):
    X, model = problem(0, 3, 2)[0], rk.RidgeClassifier(class_weight=class_weight)
    want = model.partial_fit(X, [0, 1, 2], classes=[0, 1, 2]).coef_
    assert_allclose(model.partial_fit(X, [1, 1, 0], sample_weight=np.zeros(3)).coef_, want)
    with pytest.raises(ValueError, match="in every batch"):
        model.partial_fit(X, np.eye(3))
    for y in ([0, 1, 2], np.eye(3)):
        with pytest.raises(ValueError, match="zero in every row"):
            model.fit(X, y, np.zeros(3))


def pearson(y, fitted, w):
    covariance = np.cov(y, fitted, aweights=w)
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])


@pytest.mark.filterwarnings("ignore:The best alpha lies outside")
@pytest.mark.parametrize("shape", [(90, 6), (30, 50)])
@pytest.mark.parametrize("cv", [3, 10, None, LeaveOneOut()], ids=str)
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"penalty": "free"}], ids=str)
def test_the_correlation_scorer_matches_refitting(shape, cv, options):
    (X, Y), w = problem(1, *shape, 3, noise=4), weights(1, shape[0])
    options = {"penalty": np.arange(shape[1]) > 0} if "penalty" in options else options
    is_pooled = not isinstance(cv, int)
    if is_pooled and options.get("standardize"):
        X, options = X / X.std(axis=0), {}
    splits, scores = list((LeaveOneOut() if is_pooled else KFold(cv)).split(X)), []
    for alpha in ALPHAS[::2]:
        fitted = np.vstack(
            [rk.Ridge(alpha, **options).fit(X[a], Y[a], w[a]).predict(X[b]) for a, b in splits]
        )
        tests = [slice(None)] if is_pooled else [test for _, test in splits]
        scores.append(
            [np.mean([pearson(Y[t, j], fitted[t, j], w[t]) for t in tests]) for j in range(3)]
        )
    model = rk.RidgeCV(ALPHAS[::2], cv=cv, scoring="correlation", alpha_per_target=True, **options)
    assert_allclose(model.fit(X, Y, w).best_score_, np.max(scores, axis=0), atol=1e-7)


def best_correlations(X, Y, alphas, cv, fit_intercept):
    """Refit each fold, and leave out the intercept, whose rounding would hide the rest."""
    scores = np.zeros((len(alphas), Y.shape[1]))
    for train, test in KFold(cv).split(X):
        for i, alpha in enumerate(alphas):
            coef = rk.Ridge(alpha, fit_intercept=fit_intercept).fit(X[train], Y[train]).coef_
            scores[i] += [
                pearson(y, X[test] @ b, None) for y, b in zip(Y[test].T, coef, strict=True)
            ]
    return scores.max(axis=0) / cv


@pytest.mark.filterwarnings("ignore:The best alpha lies outside")
@pytest.mark.parametrize(("shape", "cv"), [((300, 5), 3), ((60, 20), 15), ((40, 90), 10)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("offset", [1, 1e6])
def test_noise_is_not_correlated_by_its_mean_or_by_rounding(shape, cv, fit_intercept, offset):
    rng, alphas = np.random.default_rng(0), np.logspace(1, 21, 11)
    X, Y = rng.normal(1, 1, shape), rng.normal(offset, 1, (shape[0], 20))
    model = rk.RidgeCV(alphas, cv=cv, scoring="correlation", alpha_per_target=True)
    model.set_params(fit_intercept=fit_intercept).fit(X, Y)
    assert_allclose(
        model.best_score_, best_correlations(X, Y, alphas, cv, fit_intercept), atol=1e-5
    )


@pytest.mark.parametrize("cv", [3, 10])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_decisions_that_are_only_rounding_have_no_ranks(cv, fit_intercept):
    X, y = problem(0, 90, 200)[0], np.arange(90) % 3 > 0
    for alpha in (1e18, 1e19, 1e20, np.inf):
        model = rk.RidgeClassifierCV([alpha], scoring="roc_auc", cv=cv, fit_intercept=fit_intercept)
        assert model.fit(X, y).best_score_ == 0.5


def test_a_constant_target_has_no_correlation():
    X, Y = problem(2, 60, 5, 2)
    model = rk.RidgeCV(cv=3, scoring="correlation", alpha_per_target=True).fit(X, Y * [1, 0] + 0.1)
    assert model.best_score_[0] > 0.8 and model.best_score_[1] == 0


@pytest.mark.parametrize(
    "scoring",
    [
        "correlation",
        "neg_mean_absolute_error",
        make_scorer(mean_absolute_error, greater_is_better=False),
    ],
    ids=["r", "name", "scorer"],
)
@pytest.mark.parametrize(("shape", "cv"), [((60, 8), 3), ((24, 40), 3), ((60, 8), None)])
def test_bands_take_a_grid_and_a_scorer(scoring, shape, cv):
    (X, Y), bands = problem(3, *shape, 2), np.arange(shape[1]) % 2
    model = rk.BandedRidgeCV(bands, alphas=ALPHAS, scoring=scoring, cv=cv, n_iter=6).fit(X, Y)
    assert np.isin(model.alphas_.min(axis=1), ALPHAS).all()
    for j, alphas in enumerate(model.alphas_):
        want = rk.RidgeCV([1.0], penalty=alphas[bands], scoring=scoring, cv=cv).fit(X, Y[:, j])
        assert model.best_score_[j] == pytest.approx(want.best_score_)
        assert_allclose(model.coef_[j], want.coef_, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"cv": 3, "n_iter": 4}], ids=str)
def test_precomputed_kernels_are_their_bands(options):
    (X, Y), bands = problem(4, 50, 63, 2), np.repeat([0, 1], [3, 60])
    kernels = np.array([X[:, bands == b] @ X[:40, bands == b].T for b in (0, 1)])
    model = rk.BandedRidgeCV("precomputed", **options).fit(kernels[:, :40], Y[:40])
    for j, alphas in enumerate(model.alphas_):
        want = rk.Ridge(penalty=np.minimum(alphas, 1e30)[bands]).fit(X[:40], Y[:40, j])
        assert_allclose(model.predict(kernels)[:, j], want.predict(X), atol=1e-6)
    assert_allclose(
        model.predict_bands(kernels).sum(axis=0) + model.intercept_, model.predict(kernels)
    )
    if not options:
        assert_allclose(model.best_score_, rk.BandedRidgeCV(bands).fit(X[:40], Y[:40]).best_score_)


def test_a_smooth_kernel_does_not_crowd_out_the_other_candidates():
    rng = np.random.default_rng(0)
    A, z = rng.standard_normal((100, 5)), rng.standard_normal((100, 1))
    y = A.sum(axis=1) + 2 * np.sin(2 * z[:, 0]) + 0.1 * rng.standard_normal(100)
    kernels = np.array([A @ A.T, rbf_kernel(z)]) * np.array([1e-7, 1])[:, None, None]
    model = rk.BandedRidgeCV("precomputed", cv=3, n_iter=4).fit(kernels, y)
    assert model.best_score_ > 0.95
    # The second candidate gives the kernels equal traces about their means.
    traces = [np.trace(K) - K.sum() / len(K) for K in kernels]
    assert model.alphas_[0] / model.alphas_[1] == pytest.approx(traces[0] / traces[1])
    assert_allclose(model.to_sklearn().predict(np.hstack(kernels)), model.predict(kernels))


def test_precomputed_kernels_may_be_singular_but_not_indefinite():
    X, y = problem(5, 200, 1)
    kernels = np.array([rbf_kernel(X, X[:150], 0.5), np.zeros((200, 150))])
    model = rk.BandedRidgeCV("precomputed").fit(kernels[:, :150], np.sin(y[:150]))
    want = rk.KernelRidge(model.alphas_[0], kernel="precomputed", fit_intercept=True)
    assert_allclose(
        model.predict(kernels),
        want.fit(kernels[0, :150], np.sin(y[:150])).predict(kernels[0]),
        atol=1e-6,
    )
    with pytest.raises(ValueError, match="Kernel 0 must be symmetric and positive"):
        model.fit(kernels[:, :150] - 0.5, y[:150])
    with pytest.raises(ValueError, match=r"must have shape \(2, n, 150\)"):
        model.predict(kernels[:1])


@pytest.mark.parametrize("in_passes", [False, True])
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_centres_give_ridge_on_nystroms_columns(monkeypatch, in_passes, cv, store):
    monkeypatch.setattr(centres, "_MOST_KEPT", 0 if in_passes else 2**23)
    (X, Y), w = problem(6, 700, 3, 2), weights(6, 700) * (np.arange(700) % 9 > 0)
    model = rk.KernelRidgeCV(kernel="rbf", gamma=[9.0, 0.2], n_components=25, cv=cv)
    points = model.fit(store(X), Y, w).X_fit_
    root = np.linalg.cholesky(rbf_kernel(points, gamma=model.gamma_))
    columns = np.linalg.solve(root, rbf_kernel(points, X, model.gamma_)).T
    want = rk.RidgeCV(cv=cv).fit(columns, Y, w)
    assert (model.gamma_, model.dual_coef_.shape) == (0.2, (25, 2))
    assert_allclose([model.alpha_, model.best_score_], [want.alpha_, want.best_score_], 1e-5)
    assert_allclose(model.predict(store(X)), want.predict(columns), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "neg_mean_absolute_error"},
        {"scoring": "neg_mean_absolute_error", "cv": 3},
        {"scoring": "correlation", "cv": 3},
        {"cv": [(np.arange(9), np.arange(9, 400))] * 2},
        {"cv": LeaveOneOut()},
        {"store_cv_results": True, "fit_intercept": False},
    ],
)
def test_centres_computed_in_passes_give_the_fit_of_those_that_are_kept(monkeypatch, options):
    (X, Y), models = problem(6, 400, 3, 2), []
    for most in (0, 2**24):
        monkeypatch.setattr(centres, "_MOST_KEPT", most)
        model = rk.KernelRidgeCV(kernel="rbf", gamma=0.2, n_components=15, **options)
        models.append(model.fit(X, Y))
    for name in ("best_score_", "dual_coef_", "cv_results_"):
        assert_allclose(*(getattr(model, name, 0) for model in models), rtol=1e-5)


@pytest.mark.parametrize("most", [0, 2**24])
@pytest.mark.parametrize("kernel", ["poly", "sigmoid", "linear"])
def test_centres_of_a_singular_or_indefinite_kernel_use_its_positive_part(
    monkeypatch, most, kernel
):
    monkeypatch.setattr(centres, "_MOST_KEPT", most)
    X, y = np.random.default_rng(0).standard_normal((900, 4)), problem(8, 900, 3)[1]
    model = rk.KernelRidge(kernel=kernel, gamma=0.3, n_components=300).fit(X, y)
    K = pairwise_kernels(
        np.vstack([model.X_fit_, X]), model.X_fit_, kernel, filter_params=True, gamma=0.3
    )
    values, vectors = np.linalg.eigh(K[:300])
    real = values > 1e-12 * values.max()
    columns = K[300:] @ vectors[:, real] / np.sqrt(values[real])
    assert_allclose(
        model.predict(X), rk.Ridge(fit_intercept=False).fit(columns, y).predict(columns), atol=1e-6
    )


def test_every_row_as_a_centre_gives_the_exact_kernel():
    X, y = problem(7, 40, 3)
    exact, model = (rk.KernelRidge(kernel="rbf", n_components=m).fit(X, y) for m in (None, 99))
    assert_allclose(model.predict(X + 0.3), exact.predict(X + 0.3))
