"""Classifiers against scikit-learn, and their held-out scores against refitting."""

import numpy as np
import pytest
import sklearn
from datasets import problem, weights
from numpy.testing import assert_allclose, assert_array_equal
from oracle import refit_loo
from sklearn import linear_model, metrics

import ridgekit as rk

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha lies outside")
ALPHAS = [0.01, 1.0, 30.0, 300.0]


def labelled(kind, n=45):
    X, Y = problem(0, n, 6, k=3, noise=3)
    Y -= Y.mean(axis=0)
    if kind == "multilabel":
        return X, (Y > 0).astype(int)
    return X, np.array(["cat", "dog", "eel"])[Y[:, : 2 if kind == "binary" else 3].argmax(axis=1)]


every_kind = pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])


@every_kind
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RidgeClassifier", {}),
        ("RidgeClassifierCV", {"alphas": ALPHAS}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3}),
    ],
)
def test_the_model_is_that_of_scikit_learn(kind, class_weight, name, options):
    if "cv" in options and sklearn.__version__.startswith("1.6"):
        pytest.skip("scikit-learn 1.6 does not weight the scores of folds")
    X, y = labelled(kind)
    ours, theirs = (
        getattr(module, name)(class_weight=class_weight, **options).fit(X, y, weights(0, 45))
        for module in (rk, linear_model)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-10)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.classes_, theirs.classes_)
    assert (ours.coef_.shape, np.shape(ours.intercept_)) == (
        theirs.coef_.shape,
        np.shape(theirs.intercept_),
    )
    assert_allclose(getattr(ours, "best_score_", 0), getattr(theirs, "best_score_", 0))


@pytest.mark.parametrize(
    ("kind", "scoring"),
    [
        ("binary", "accuracy"),
        ("binary", "roc_auc"),
        ("multiclass", "accuracy"),
        ("multiclass", "f1_macro"),
        ("multilabel", "accuracy"),
        ("multilabel", "roc_auc"),
    ],
)
def test_leave_one_out_scores_are_the_brute_force_ones(kind, scoring):
    X, y = labelled(kind)
    classes = np.unique(y)
    Y = (
        2.0
        * (
            y
            if kind == "multilabel"
            else y == classes[1]
            if kind == "binary"
            else y[:, None] == classes
        )
        - 1
    )
    want = []
    for alpha in ALPHAS:
        decisions = Y - refit_loo(X, Y, alpha)
        labels = classes[decisions.argmax(axis=1) if kind == "multiclass" else (decisions > 0) * 1]
        if scoring == "roc_auc":
            want.append(metrics.roc_auc_score(y, decisions))
        else:
            want.append(
                metrics.accuracy_score(y, labels)
                if scoring == "accuracy"
                else metrics.f1_score(y, labels, average="macro")
            )
    model = rk.RidgeClassifierCV(ALPHAS, scoring=scoring).fit(X, y)
    assert_allclose([model.alpha_, model.best_score_], [ALPHAS[np.argmax(want)], max(want)])
    assert rk.RidgeClassifierCV(scoring=scoring).fit(X, y).best_score_ >= max(want) - 0.03


def test_a_row_of_zero_weight_does_not_count_in_the_balance():
    X, y = labelled("multiclass")
    w = (np.arange(45) % 3 > 0) * (y != "dog") * 1.0
    model = rk.RidgeClassifier(class_weight="balanced")
    assert_allclose(model.fit(X, y, w).coef_, model.fit(X[w > 0], y[w > 0]).coef_)
