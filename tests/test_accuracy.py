"""Inputs on which other libraries lose digits, against a 300-digit oracle."""

import json

import numpy as np
import pytest
from datasets import conditioned, problem, shared
from oracle import Exact, digits, qr_fit, vector_digits

import ridgekit as rk
from ridgekit.data import base
from ridgekit.numerics import svd

DOORS = {
    "Ridge": lambda alpha, **options: rk.Ridge(alpha, **options),
    "RidgeCV": lambda alpha, **options: rk.RidgeCV([alpha], **options),
}
door = pytest.mark.parametrize("make", DOORS.values(), ids=DOORS)
SHAPES = {"tall": (60, 7), "wide": (12, 20)}
shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Also run with the cheaper corrections that large data gets."""
    if request.param == "large":
        monkeypatch.setattr(base, "_SMALL", 0)


def timestamp(X, unit):
    X[:, 3] = (1.7e9 + 3e7 * X[:, 3]) * unit


def graded(X):
    X *= np.random.default_rng(0).permutation(np.logspace(-8, 8, X.shape[1]))


def offset(X):
    X[:, 2] += 1.7e9


def one_large(X):
    X[:, 1] *= 1e7


UNITS = {
    "milliseconds": lambda X: timestamp(X, 1e3),
    "nanoseconds": lambda X: timestamp(X, 1e9),
    "graded": graded,
    "offset": offset,
    "one_large": one_large,
}


@door
@shape
@pytest.mark.parametrize("change", UNITS.values(), ids=UNITS)
@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("standardize", [False, True])
def test_units_and_offsets_cost_no_digits(make, shape, change, alpha, standardize, size):
    X, y = problem(1, *shape)
    change(X)
    exact = Exact(X, y, standardize=standardize)
    coef, intercept = exact.fit(alpha)
    model = make(alpha, standardize=standardize).fit(X, y)
    assert digits(model.coef_, coef) > 10
    assert digits(model.intercept_, intercept) > 10
    if hasattr(model, "best_score_"):
        assert digits(-model.best_score_, exact.loo(alpha)) > 10


@pytest.mark.parametrize("dimensions", [(50, 18), (18, 30)])
@pytest.mark.parametrize("units", [[1e7], [1e17], [1e7, 3e7], [1e5, 1e14]], ids=str)
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_deflating_large_columns_keeps_the_digits(dimensions, units, alpha, monkeypatch):
    monkeypatch.setattr(svd, "_LEAST_FOR_LEVELS", 0)
    X, y = problem(14, *dimensions)
    X[:, 3 : 3 + len(units)] *= units
    exact, path = Exact(X, y), rk.ridge_path(X, y)
    assert digits(path.coef(alpha), exact.fit(alpha)[0]) > 10
    assert digits(path.score(alpha), exact.loo(alpha)) > 10


@shape
@pytest.mark.parametrize("change", UNITS.values(), ids=UNITS)
def test_chosen_alpha_is_the_exact_optimum_in_any_units(shape, change):
    X, y = problem(2, *shape)
    change(X)
    exact, model = Exact(X, y), rk.RidgeCV().fit(X, y)
    alpha = min(model.alpha_, 1e80)
    assert digits(-model.best_score_, exact.loo(alpha)) > 10
    others = [alpha * 1.01, alpha / 1.01, 1e-6, 1e-2, 1, 1e2, 1e6]
    assert -model.best_score_ <= min(map(exact.loo, others)) * (1 + 1e-10)


@door
@pytest.mark.parametrize("cond", [1e4, 1e6, 1e8, 1e10])
@pytest.mark.parametrize("dimensions", [(80, 10), (10, 24)])
def test_ill_conditioned_data_gets_the_digits_of_qr(make, cond, dimensions, size):
    ours, theirs = [], []
    for seed in range(3):
        X, y = conditioned(seed, *dimensions, cond)
        coef, _ = Exact(X, y).fit(cond**-2)
        ours.append(vector_digits(make(cond**-2).fit(X, y).coef_, coef))
        theirs.append(vector_digits(qr_fit(X, y, cond**-2), coef))
    assert min(ours) > min(theirs) - 1


@door
@pytest.mark.parametrize("unit", [1.0, 1e7, 1e15])
def test_a_duplicated_column_gets_the_least_norm(make, unit, size):
    X, y = problem(3, 50, 5)
    X[:, 1] *= unit
    X = np.column_stack([X, X[:, 1]])
    assert digits(make(0.0).fit(X, y).coef_, Exact(X, y).fit(0)[0]) > 10


@door
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e9])
@pytest.mark.parametrize("alpha", [0.0, 1e-9])
def test_a_full_set_of_indicators_gets_the_least_norm(make, unit, alpha, size):
    X, y = problem(4, 60, 2)
    X = np.column_stack([X * unit, np.eye(4)[np.arange(60) % 4]])
    assert digits(make(alpha).fit(X, y).coef_, Exact(X, y).fit(alpha)[0]) > 10


@door
@shape
@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_column_gets_exactly_zero(make, shape, alpha, standardize, weighted):
    X, y = problem(5, *shape)
    w = np.linspace(0.3, 2, len(y)) if weighted else None
    model = make(alpha, standardize=standardize).fit(np.insert(X, 2, 1000.1, axis=1), y, w)
    assert model.coef_[2] == 0
    coef, _ = Exact(X, y, w, standardize=standardize).fit(alpha)
    assert digits(np.delete(model.coef_, 2), coef) > 10


@door
def test_float32_gives_the_float64_answer_rounded(make):
    X, y = problem(6, 200_000, 5, noise=0.1)
    X, y = (X + 1e4).astype(np.float32), y.astype(np.float32)
    single, double = make(1.0).fit(X, y), make(1.0).fit(X.astype(float), y.astype(float))
    assert single.coef_.dtype == single.intercept_.dtype == single.predict(X).dtype == np.float32
    np.testing.assert_allclose(single.coef_, double.coef_, rtol=1e-7)
    np.testing.assert_allclose(single.intercept_, double.intercept_, rtol=1e-7)
    assert single.score(X, y) > 0.99


@door
@shape
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, bool])
def test_integers_and_booleans_are_read_as_float64(make, shape, dtype):
    rng = np.random.default_rng(7)
    X = rng.integers(0, 2 if dtype is bool else 120, shape).astype(dtype)
    y = rng.integers(0, 120, len(X)).astype(np.uint8)
    assert digits(make(1.0).fit(X, y).coef_, Exact(X, y).fit(1.0)[0]) > 10


@pytest.mark.parametrize(("factor", "alpha"), [(1, 1e-12), (1e6, 1.0), (1, 0.0)])
@pytest.mark.parametrize("repeated_row", [False, True])
def test_leave_one_out_on_wide_data(factor, alpha, repeated_row):
    X, y = problem(8, 12, 20)
    if repeated_row:
        X[5] = X[2]
    model = rk.RidgeCV([alpha]).fit(X * factor, y)
    assert digits(-model.best_score_, Exact(X * factor, y).loo(alpha)) > 10


@pytest.mark.parametrize("alpha", [0.0, 1e-12, 1e-6, 1.0])
@pytest.mark.parametrize("standardize", [False, True])
def test_leave_one_out_with_categories_seen_once(alpha, standardize):
    X, y = problem(9, 50, 3)
    X = np.column_stack([X, np.eye(5)[np.r_[3, 4, np.arange(48) % 3]]])
    model = rk.RidgeCV([alpha], standardize=standardize).fit(X, y)
    assert digits(-model.best_score_, Exact(X, y, standardize=standardize).loo(alpha)) > 10


@shape
@pytest.mark.parametrize("alpha", [0.0, 1e-3, 1.0])
@pytest.mark.parametrize("heavy", [[4], [1, 4, 9]])
def test_leave_one_out_with_huge_weights(shape, alpha, heavy):
    X, y = problem(10, *shape)
    w = np.ones(len(y))
    w[heavy] = 1e12
    exact, model = Exact(X, y, w), rk.RidgeCV([alpha]).fit(X, y, w)
    assert digits(-model.best_score_, exact.loo(alpha)) > 8
    assert vector_digits(model.coef_, exact.fit(alpha)[0]) > 8
    assert vector_digits(rk.Ridge(alpha).fit(X, y, w).coef_, exact.fit(alpha)[0]) > 8


def test_leave_one_out_with_a_wild_row():
    X, y = problem(11, 40, 4)
    X[7] *= 1e6
    assert digits(-rk.RidgeCV([1.0]).fit(X, y).best_score_, Exact(X, y).loo(1.0)) > 8


@shape
@pytest.mark.parametrize("broken", [["eigh"], ["eigh", "svd"]])
def test_another_factorisation_finishes_when_one_fails(shape, broken, monkeypatch):
    def fail(*args, **kwargs):
        raise np.linalg.LinAlgError("did not converge")

    for name in broken:
        monkeypatch.setattr(np.linalg, name, fail)
    X, y = problem(12, *shape)
    assert digits(rk.RidgeCV([1.0]).fit(X, y).coef_, Exact(X, y).fit(1.0)[0]) > 10


@door
@pytest.mark.parametrize("noise", [0, 1e7])
def test_polynomials_keep_every_coefficient(make, noise):
    rng = np.random.default_rng(13)
    X = rng.permutation(21.0 - np.arange(21))[:, None] ** np.arange(1, 6)
    y = X.sum(axis=1) + 1 + np.round(noise * rng.standard_normal(21))
    coef, intercept = Exact(X, y).fit(0)
    model = make(0.0).fit(X, y)
    assert digits([model.intercept_, *model.coef_], [intercept, *coef]) > 13


NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


@door
@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_nist(make, name, standardize, order):
    case = json.loads(shared("nist/certified.json").read_text())[name]
    data = np.loadtxt(shared(f"nist/{case['file']}"), delimiter=",", skiprows=1)[::order]
    X = np.hstack([data[:, 1:] ** power for power in range(1, case["degree"] + 1)])
    model = make(0.0, fit_intercept=case["intercept"], standardize=standardize).fit(X, data[:, 0])
    got = [model.intercept_] * case["intercept"] + list(model.coef_)
    need = {"Filip": 7, "Wampler5": 9.5}.get(name, 11.5)
    assert digits(got, [float(value) for value in case["coefficients"]]) >= need


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("way", ["rows", "columns", "float32", "batches"])
def test_a_coefficient_near_zero_has_its_own_digits(seed, fit_intercept, way):
    X, y = problem(seed, 200, 6)
    X = (X + 4).astype(np.float32) if way == "float32" else X + 4
    model = rk.Ridge(0.5, fit_intercept=fit_intercept)
    # The fit is linear in y, so this leaves the third coefficient at 1e-7 of its size.
    share = model.fit(X * 1.0, y).coef_[2] / model.fit(X * 1.0, X[:, 2]).coef_[2]
    y = y - X[:, 2].astype(float) * float(share) * (1 - 1e-7)
    if way == "batches":
        # On this grid, taking a batch about the stream's origin rounds nothing.
        X, y = np.round(X * 2**20) / 2**20, np.round(y * 2**30) / 2**30
        model = rk.Ridge(0.5, fit_intercept=fit_intercept)
        for rows in np.split(np.arange(200), [16, 90]):
            model.partial_fit(X[rows], y[rows])
    else:
        model.fit(np.asfortranarray(X) if way == "columns" else X, y)
    want = Exact(X, y, fit_intercept=fit_intercept).fit(0.5)[0]
    assert abs(want[2]) < 1e-4
    assert digits(model.coef_, want) > (7 if way == "float32" else 11)
