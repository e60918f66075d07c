"""Bad input gets one error that names its cause and its place."""

import numpy as np
import pytest
from datasets import problem
from scipy import sparse

import ridgekit as rk

DOORS = {
    "Ridge": lambda *data: rk.Ridge().fit(*data),
    "partial_fit": lambda *data: rk.Ridge().partial_fit(*data),
    "RidgeCV": lambda *data: rk.RidgeCV().fit(*data),
    "folds": lambda *data: rk.RidgeCV(cv=3, standardize=True).fit(*data),
    "bands": lambda *data: rk.BandedRidgeCV().fit(*data),
    "kernel": lambda *data: rk.KernelRidge().fit(*data),
    "path": rk.ridge_path,
}
door = pytest.mark.parametrize("fit", DOORS.values(), ids=DOORS)


@door
@pytest.mark.parametrize("shape", [(30, 4), (9, 20), (1500, 300)])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_value_that_is_not_finite_is_located(fit, shape, value, word, store):
    X, y = problem(0, *shape)
    bad_X, bad_y, bad_w = X.copy(), y.copy(), np.ones(len(y))
    bad_X[7, 2] = bad_y[5] = bad_w[3] = value
    with pytest.raises(ValueError, match=f"X contains {word} at row 7, column 2"):
        fit(store(bad_X), y)
    with pytest.raises(ValueError, match=f"y contains {word} at row 5"):
        fit(store(X), bad_y)
    with pytest.raises(ValueError, match=f"sample_weight contains {word} at row 3"):
        fit(store(X), y, bad_w)


@door
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y[1:]), "X has 30 rows and y has 29"),
        (lambda X, y: (X, y, np.ones(3)), "X has 30 rows and sample_weight has 3"),
        (lambda X, y: (X, y, 4 - np.arange(30)), "sample_weight has a negative value at row 5"),
        (lambda X, y: (X[:0], y[:0]), "no rows|0 sample"),
        (lambda X, y: (X[:, 0], y), "reshape"),
        (lambda X, y: (X, ["a"] * 30), "y must be a regular array of numbers"),
        (lambda X, y: (X * 1j, y), "real numbers|Complex"),
        (lambda X, y: (np.ma.masked_greater(X, 1), y), "X has a masked value at row"),
    ],
)
def test_malformed_data(fit, change, message):
    with pytest.raises(ValueError, match=message):
        fit(*change(*problem(1, 30, 4)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (rk.Ridge(-1.0), "alpha == -1, must be >= 0"),
        (rk.Ridge(np.nan), "alpha == nan"),
        (rk.Ridge([1, 2]), "2 != 1"),
        (rk.Ridge(solver="magic"), "solver must be one of"),
        (rk.Ridge(standardize="yes"), "standardize must be True or False"),
        (rk.Ridge(max_iter=0), "max_iter must be a positive"),
        (rk.Ridge(penalty=[1, 1]), r"penalty must have shape \(4,\)"),
        (rk.Ridge(penalty=[1, -1, 1, 1]), "penalty has a negative factor"),
        (rk.Ridge(penalty=np.triu(np.ones((4, 4)))), "symmetric"),
        (rk.Ridge(penalty=2 - np.eye(4)), "positive semi-definite"),
        (rk.RidgeCV([1, -2]), r"alphas\[1\] == -2"),
        (rk.RidgeCV([]), "non-empty"),
        (rk.RidgeCV(criterion="aic"), "criterion must be one of"),
        (rk.RidgeCV(criterion="reml", cv=5), "cv or criterion='reml', not both"),
        (rk.RidgeCV(cv=[([0, 1], [99])]), "Split 0 of cv"),
        (rk.BandedRidgeCV([0, 1]), "one label for each of the 4 columns"),
        (rk.KernelRidge(kernel="gauss"), "kernel must be one of"),
        (rk.KernelRidge(kernel="precomputed"), "must be square"),
        (rk.KernelRidgeCV(kernel="rbf", gamma=[1, -1]), "gamma must be a non-negative"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*problem(2, 30, 4))


@pytest.mark.parametrize("shape", [(30, 4), (9, 20)])
@pytest.mark.parametrize(
    ("factor", "message"), [(1e160, "exceeds the limit"), (1e-170, "less than the limit")]
)
def test_values_whose_squares_leave_float64_are_refused(shape, factor, message):
    X, y = problem(3, *shape)
    with pytest.raises(ValueError, match=message):
        rk.Ridge(standardize=True).fit(X * factor, y)


def test_bic_is_refused_where_it_must_interpolate():
    with pytest.raises(ValueError, match="always chooses alpha = 0"):
        rk.RidgeCV(criterion="bic").fit(*problem(4, 9, 20))


def test_prediction_checks_its_rows():
    X, y = problem(5, 30, 4)
    model = rk.Ridge(np.inf).fit(X, y)
    X[2, 1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN at row 2, column 1"):
        model.predict(X)


def test_a_path_notices_that_its_data_was_overwritten():
    X, y = problem(6, 9, 20)
    path = rk.ridge_path(X, y)
    X *= 2
    with pytest.raises(ValueError, match="changed since the fit"):
        path.coef(1.0)


@pytest.mark.parametrize("make", [rk.KernelRidge, rk.KernelRidgeCV])
def test_a_kernel_too_large_for_memory_is_refused_at_once(make):
    X = np.broadcast_to(1.0, (1_000_000, 3))
    with pytest.raises(MemoryError, match="1,000,000 rows needs about [\\d,.]+ GiB.*n_components"):
        make(kernel="rbf").fit(X, X[:, 0])


def test_a_target_too_small_to_square_is_refused():
    X, y = problem(7, 30, 4)
    with pytest.raises(ValueError, match="y varies by less than the limit"):
        rk.RidgeCV().fit(X, y * 1e-170)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_cell_just_past_the_limit_is_refused_in_a_small_fit(fit_intercept):
    X, y = problem(0, 50, 4)
    X[40, 1] = 1e145
    with pytest.raises(ValueError, match=r"exceeds the limit .* row 40, column 1"):
        rk.Ridge(fit_intercept=fit_intercept).fit(X, y)
