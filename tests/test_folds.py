"""Every fast cross-validation against brute-force refitting."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import refit, scales
from sklearn import linear_model, metrics
from sklearn import model_selection as ms

import ridgekit as rk
from ridgekit.estimators.scoring import FROM_RESIDUALS

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha lies outside")
ALPHAS = np.array([1e-3, 0.3, 5, 100])
SPLITTERS = {
    "kfold": ms.KFold(4),
    "shuffled": ms.KFold(3, shuffle=True, random_state=0),
    "grouped": ms.GroupKFold(3),
    "each group": ms.LeaveOneGroupOut(),
    "time": ms.TimeSeriesSplit(3, gap=2),
    "repeated": ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "random": ms.ShuffleSplit(5, test_size=0.3, train_size=0.5, random_state=0),
}


def held_out(X, y, w, splits, alpha, standardize=False, **options):
    for train, test in splits:
        scale = (
            scales(X[train], w[train], options.get("fit_intercept", True)) if standardize else None
        )
        coef, intercept = refit(X[train], y[train], alpha, w[train], scale=scale, **options)
        yield test, X[test] @ coef + intercept


def brute_scores(X, y, w, splits, metric, alphas=ALPHAS, **options):
    return np.array(
        [
            np.mean(
                [
                    metric(y[test], fitted, sample_weight=w[test], multioutput="raw_values")
                    for test, fitted in held_out(X, y, w, splits, alpha, **options)
                ],
                axis=0,
            )
            for alpha in alphas
        ]
    )


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize("cv", SPLITTERS.values(), ids=SPLITTERS)
@pytest.mark.parametrize("shape", [(300, 5), (36, 6), (36, 30), (24, 50)])
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"fit_intercept": False}, {"penalty": "free"}], ids=str
)
def test_folds_equal_refitting(cv, shape, options):
    X, y = problem(0, *shape, k=3, noise=np.array([0.5, 3, 9]))
    w, groups = weights(0, len(X)), np.arange(len(X)) % 8
    if "penalty" in options:
        options = {"penalty": np.r_[0, np.ones(shape[1] - 1)]}
    want = brute_scores(X, y, w, list(cv.split(X, y, groups)), metrics.r2_score, **options)
    each = rk.RidgeCV(ALPHAS, cv=cv, alpha_per_target=True, **options).fit(X, y, w, groups=groups)
    assert_allclose(each.best_score_, want.max(axis=0), rtol=1e-8)
    assert_allclose(each.alpha_, ALPHAS[want.argmax(axis=0)])
    for alpha, scores in zip(ALPHAS, want, strict=True):
        assert_allclose(
            rk.RidgeCV([alpha], cv=cv, **options).fit(X, y, w, groups=groups).best_score_,
            scores.mean(),
            rtol=1e-8,
        )


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("neg_mean_squared_error", metrics.mean_squared_error),
        ("neg_root_mean_squared_error", metrics.root_mean_squared_error),
        ("neg_mean_absolute_error", metrics.mean_absolute_error),
        (
            metrics.make_scorer(metrics.mean_pinball_loss, greater_is_better=False),
            metrics.mean_pinball_loss,
        ),
    ],
)
@pytest.mark.parametrize("cv", [ms.KFold(4), ms.LeaveOneOut()], ids=["kfold", "one"])
@pytest.mark.parametrize("per_target", [False, True])
def test_scorers_equal_refitting(scoring, metric, cv, per_target):
    X, y = problem(1, 20, 6, k=2, noise=np.array([0.5, 5]))
    w = weights(1, len(X))
    want = brute_scores(X, y, w, list(cv.split(X)), metric)
    model = rk.RidgeCV(ALPHAS, cv=cv, scoring=scoring, alpha_per_target=per_target).fit(X, y, w)
    assert_allclose(
        -model.best_score_, (want if per_target else want.mean(axis=1)).min(axis=0), rtol=1e-9
    )


@pytest.mark.parametrize("shape", [(60, 8), (24, 50)])
@pytest.mark.parametrize("seed", range(5))
def test_no_penalty_beats_the_chosen_one(shape, seed):
    X, y = problem(seed, *shape, noise=4)
    w, splits = np.ones(len(X)), list(ms.KFold(4).split(X))
    model = rk.RidgeCV(cv=4).fit(X, y)
    scores = brute_scores(
        X, y, w, splits, metrics.r2_score, [min(model.alpha_, 1e14), *np.logspace(-4, 6, 40)]
    )
    assert_allclose(model.best_score_, scores.max(), rtol=1e-8)


@pytest.mark.parametrize("kind", ["repeated eigenvalues", "exact fit", "timestamp", "rare level"])
@pytest.mark.parametrize("cv", [ms.KFold(3), ms.KFold(30)], ids=["large", "small"])
def test_hard_designs_keep_their_digits(kind, cv):
    X, y = problem(2, 120, 8, noise=1e-7 if kind == "exact fit" else 1)
    if kind == "repeated eigenvalues":
        X = np.eye(8)[np.arange(120) % 8]
    elif kind == "timestamp":
        X[:, 3] = 1.7e12 + 1e6 * X[:, 3]
    elif kind == "rare level":
        X[:, 0] = np.arange(120) < 2
    for alpha in (0.0, 1.0):
        # The oracle needs small, centred numbers.
        want = brute_scores(
            X - X[5], y, np.ones(120), list(cv.split(X)), metrics.mean_squared_error, [alpha]
        )
        model = rk.RidgeCV([alpha], cv=cv, scoring="neg_mean_squared_error").fit(X, y)
        assert_allclose(-model.best_score_, want[0, 0], rtol=1e-6 if kind == "exact fit" else 1e-8)


@pytest.mark.parametrize("scoring", [None, "r2", metrics.make_scorer(metrics.r2_score)])
@pytest.mark.parametrize("standardize", [False, True])
def test_folds_of_one_row_pool_their_predictions(scoring, standardize):
    X, y = problem(3, 25, 6, noise=4)
    w, splits = weights(3, 25), list(ms.LeaveOneOut().split(X))
    want = [
        metrics.r2_score(
            y,
            np.concatenate([fitted for _, fitted in held_out(X, y, w, splits, alpha, standardize)]),
            sample_weight=w,
        )
        for alpha in ALPHAS
    ]
    model = rk.RidgeCV(ALPHAS, cv=ms.LeaveOneOut(), scoring=scoring, standardize=standardize).fit(
        X, y, w
    )
    assert_allclose([model.alpha_, model.best_score_], [ALPHAS[np.argmax(want)], max(want)])


def test_a_plain_function_gets_a_fitted_model_and_the_rows():
    X, y = problem(4, 40, 5, noise=3)
    frame = pd.DataFrame(X, columns=list("abcde"))

    def scorer(model, rows, y):
        return (
            -np.abs(y - model.predict(rows[list("abcde")])).mean() - 0.1 * np.abs(model.coef_).sum()
        )

    ours, theirs = (
        make(ALPHAS, cv=4, scoring=scorer).fit(frame, y)
        for make in (rk.RidgeCV, linear_model.RidgeCV)
    )
    assert_allclose([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_])


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_stored_results_are_the_held_out_ones(scoring):
    X, y = problem(5, 40, 5, k=2)
    w, cv = weights(5, 40), ms.TimeSeriesSplit(3)
    model = rk.RidgeCV(ALPHAS, cv=cv, scoring=scoring, store_cv_results=True).fit(X, y, w)
    want = np.full((40, 2, len(ALPHAS)), np.nan)
    for i, alpha in enumerate(ALPHAS):
        for test, fitted in held_out(X, y, w, cv.split(X), alpha):
            want[test, :, i] = fitted if scoring else w[test, None] * (y[test] - fitted) ** 2
    assert_allclose(model.cv_results_, want, rtol=1e-8)
    free = rk.RidgeCV(cv=cv, store_cv_results=True).fit(X, y)
    assert free.cv_results_.shape == (40, 2, len(free.cv_alphas_))


def test_a_number_of_folds_keeps_groups_together():
    X, y = problem(6, 40, 5)
    groups = np.arange(40) % 7
    want = rk.RidgeCV(cv=ms.GroupKFold(3)).fit(X, y, groups=groups).best_score_
    assert rk.RidgeCV(cv=3).fit(X, y, groups=groups).best_score_ == want
    with pytest.raises(ValueError, match="groups has no effect without cv"):
        rk.RidgeCV().fit(X, y, groups=groups)


@pytest.mark.parametrize("wanted", [True, False, "importance"])
def test_metadata_is_routed(wanted):
    X, y = problem(7, 40, 5, noise=3)
    params = {"sample_weight": weights(7, 40), "groups": np.arange(40) % 5}
    if wanted == "importance":
        params["importance"] = weights(8, 40)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = metrics.get_scorer("neg_mean_squared_error").set_score_request(
            sample_weight=wanted
        )
        ours, theirs = (
            make(ALPHAS, cv=ms.GroupKFold(3), scoring=scorer).fit(X, y, **params)
            for make in (rk.RidgeCV, linear_model.RidgeCV)
        )
    assert_allclose([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_])


@pytest.mark.parametrize("grouped", [False, True])
def test_rk_fit_takes_folds(grouped):
    X, y = problem(8, 43, 5, noise=3)
    groups = np.repeat(np.arange(6), [3, 5, 6, 8, 10, 11]) if grouped else None
    cv = ms.GroupKFold(3) if grouped else ms.KFold(3)

    def pooled(alpha):
        model = rk.Ridge(alpha, standardize=True)
        return np.mean((ms.cross_val_predict(model, X, y, groups=groups, cv=cv) - y) ** 2) / y.var()

    fit = rk.fit(X, y, cv=3, groups=groups)
    assert_allclose(1 - fit.cv_r_squared, pooled(fit.alpha))
    assert pooled(fit.alpha) < min(pooled(fit.alpha * 1.01), pooled(fit.alpha / 1.01))
    for given in (cv, cv.split(X, y, groups)):
        assert_allclose(rk.fit(X, y, cv=given, groups=groups).alpha, fit.alpha)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("label", [int, "id {}".format])
def test_a_number_of_folds_is_cut_as_scikit_learn_cuts_them(seed, label):
    rng = np.random.default_rng(seed)
    X, y = problem(seed, 90, 5, noise=4)
    groups = np.array(list(map(label, rng.integers(0, 25, 90))))
    splits = list(ms.GroupKFold(4).split(X, y, groups))
    assert (
        rk.RidgeCV(cv=4).fit(X, y, groups=groups).alpha_ == rk.RidgeCV(cv=splits).fit(X, y).alpha_
    )
    assert rk.RidgeCV(cv=4).fit(X, y).alpha_ == rk.RidgeCV(cv=ms.KFold(4)).fit(X, y).alpha_
    table = {**{f"x{j}": X[:, j] for j in range(5)}, "g": groups, "y": y}
    for fit in (rk.fit(X, y, groups=groups, cv=4), rk.fit(table, "y", groups="g", cv=4)):
        assert_allclose(fit.alpha, rk.fit(X, y, cv=splits).alpha)


@pytest.mark.parametrize("scoring", ["explained_variance", lambda model, X, y: model.score(X, y)])
def test_a_scorer_that_cannot_judge_one_row_is_pooled(scoring):
    X, y = problem(9, 25, 6, noise=4)
    got = rk.RidgeCV(ALPHAS, cv=ms.LeaveOneOut(), scoring=scoring).fit(X, y)
    want = rk.RidgeCV(ALPHAS, scoring=scoring).fit(X, y)
    assert_allclose([got.alpha_, got.best_score_], [want.alpha_, want.best_score_])


def test_a_splitter_sees_the_rows():
    class BySize(ms.KFold):
        def split(self, X, y=None, groups=None):
            order = np.argsort(X.sum(axis=1))
            return ((order[train], order[test]) for train, test in super().split(X))

    X, y = problem(10, 30, 4, noise=3)
    want = rk.RidgeCV(cv=list(BySize(3).split(X)), standardize=True).fit(X, y).alpha_
    assert rk.RidgeCV(cv=BySize(3), standardize=True).fit(X, y).alpha_ == want
    assert rk.fit(X, y, cv=BySize(3)).alpha == rk.fit(X, y, cv=BySize(3).split(X)).alpha


def test_grouped_folds_are_cut_without_the_rows_of_zero_weight():
    X, y = problem(11, 60, 4, noise=3)
    groups, w = np.arange(60) // 7, (np.arange(60) > 16) * 1.0
    want = rk.RidgeCV(cv=4).fit(X[17:], y[17:], groups=groups[17:]).alpha_
    assert_allclose(rk.RidgeCV(cv=4).fit(X, y, w, groups=groups).alpha_, want)


@pytest.mark.parametrize("name", sorted(FROM_RESIDUALS.keys() - {"correlation"}))
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("constant", [False, True])
def test_named_scorers_score_as_their_objects_do(name, cv, per_target, constant):
    X, y = problem(11, 30, 4, k=2, noise=3)
    y[:, 1] = 2.0 if constant else y[:, 1]
    w = weights(11, 30) * (np.arange(30) != 4)
    named, plain = (
        rk.RidgeCV(ALPHAS, scoring=scoring, cv=cv, alpha_per_target=per_target).fit(X, y, w)
        for scoring in (name, metrics.get_scorer(name))
    )
    assert_allclose(named.best_score_, plain.best_score_, rtol=1e-9)
