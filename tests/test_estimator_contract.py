"""scikit-learn's rules for estimators, and its tools that rely on them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from datasets import problem
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import ridgekit as rk

ESTIMATORS = [
    rk.Ridge(),
    rk.Ridge(standardize=True),
    rk.RidgeCV(),
    rk.RidgeCV(criterion="reml"),
    rk.RidgeCV(cv=3),
    rk.RidgeClassifier(),
    rk.RidgeClassifierCV(),
    rk.KernelRidge(),
    rk.KernelRidgeCV(),
    rk.BandedRidgeCV(),
]


def expected_failures(estimator):
    if getattr(estimator, "criterion", None) != "reml" or isinstance(estimator, rk.BandedRidgeCV):
        return {}
    reason = "The check sets cv, which cannot be combined with a criterion."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore:partial_fit does not continue")
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:partial_fit does not continue")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names_are_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_pipeline_in_a_parallel_grid_search():
    X, y = problem(0, 80, 5)
    grid = {"ridge__alpha": [0.01, 1e4]}
    search = GridSearchCV(make_pipeline(StandardScaler(), rk.Ridge()), grid, n_jobs=2).fit(X, y)
    assert search.best_params_ == {"ridge__alpha": 0.01}
    np.testing.assert_allclose(
        search.predict(X), rk.Ridge(0.01, standardize=True).fit(X, y).predict(X)
    )


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_failed_fit_leaves_the_earlier_model(estimator):
    X, y = problem(1, 30, 4)
    frame, y = pd.DataFrame(X, columns=list("abcd")), (y > y.mean()) * 1
    model = clone(estimator).fit(frame, y)
    before = model.predict(frame)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((30, 2), np.nan), y)
    np.testing.assert_array_equal(model.predict(frame), before)


def test_a_pickled_linear_model_holds_no_rows():
    X, y = problem(2, 5000, 10)
    assert len(pickle.dumps(rk.RidgeCV().fit(X, y))) < 2000
