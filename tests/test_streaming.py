"""Batches, streamed files and mapped arrays give the model of one fit in memory."""

import pickle
import tracemalloc

import numpy as np
import pytest
from datasets import conditioned, houses, problem, weights
from numpy.testing import assert_allclose
from oracle import vector_digits
from scipy import sparse

import ridgekit as rk
from ridgekit.solvers import compress
from ridgekit.tables import frames, table

MODELS = {
    "plain": lambda: rk.Ridge(),
    "least squares": lambda: rk.Ridge(0.0),
    "no intercept": lambda: rk.Ridge(fit_intercept=False, standardize=True),
    "positive": lambda: rk.Ridge(positive=True),
    "reml": lambda: rk.RidgeCV(criterion="reml", standardize=True, alpha_per_target=True),
    "gcv": lambda: rk.RidgeCV(criterion="gcv", penalty=[0, 1, 1, 1, 1, 1, 1, 1]),
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(compress, "_PENDING_ELEMENTS", 0)
    monkeypatch.setattr(frames, "batch_rows", lambda _: 37)


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("size", [1, 7, 150])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_batches_of_any_size_give_one_fit(make, size, store):
    X, Y = problem(0, 300, 8, k=2, noise=3)
    X[:, 2], X[:, 4], X[:, 5] = 1.7e12 + 1e6 * X[:, 2], 1000.1, X[:, 6]
    X[:250, 7] = 0
    w, model = weights(0, 300) * (np.arange(300) > 9), make()
    for start in range(0, 300, size):
        part = slice(start, start + size)
        batch = X[part].copy()
        model.partial_fit(store(batch), Y[part], w[part])
        batch[:] = np.nan
        if start == 150:
            assert_allclose(
                pickle.loads(pickle.dumps(model)).coef_,
                make().fit(X[: part.stop], Y[: part.stop], w[: part.stop]).coef_,
                rtol=1e-6,
            )
    want = make().fit(X, Y, w)
    assert_allclose(model.coef_, want.coef_, rtol=1e-7)
    assert_allclose(model.intercept_, want.intercept_, rtol=1e-7)
    assert_allclose(getattr(model, "best_score_", 0), getattr(want, "best_score_", 0), rtol=1e-9)


@pytest.mark.parametrize("shape", [(400, 8), (12, 30)])
def test_batches_keep_the_digits_of_qr(shape):
    X, y = conditioned(1, *shape, 1e7)
    model = rk.Ridge(1e-14)
    for part in np.array_split(np.arange(len(X)), 6):
        model.partial_fit(X[part], y[part])
    assert vector_digits(model.coef_, rk.Ridge(1e-14).fit(X, y).coef_) > 7


def test_a_bad_batch_loses_nothing_and_a_good_one_solves_nothing():
    X, y = problem(2, 50, 3)
    model = rk.Ridge().partial_fit(X[:20], y[:20])
    for batch in ((X * np.nan, y), (X[:, :2], y), (X, X)):
        with pytest.raises(ValueError, match="NaN|features|targets"):
            model.partial_fit(*batch)
    assert "coef_" not in vars(model.partial_fit(X[20:], y[20:]))
    assert_allclose(model.set_params(alpha=9.0).coef_, rk.Ridge().fit(X, y).coef_)
    assert_allclose(
        model.set_params(alpha=1.0).fit(X[:9], y[:9]).coef_, rk.Ridge().fit(X[:9], y[:9]).coef_
    )
    with pytest.warns(rk.RidgeWarning, match="does not continue from fit"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("options", [{}, {"cv": 3}])
def test_a_criterion_that_needs_the_rows_has_no_partial_fit(options):
    assert not hasattr(rk.RidgeCV(**options), "partial_fit")
    with pytest.raises(AttributeError, match="Use criterion='reml' or 'gcv'"):
        rk.RidgeCV(**options).partial_fit(*problem(3, 9, 2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"criterion": "loo"},
        {"alpha": 0},
        {"cv": 4},
        {"cv": 3, "groups": "street"},
        {"groups": "street"},
        {"weights": "street", "unpenalized": "rooms"},
        {"standardize": False},
    ],
    ids=str,
)
def test_a_streamed_table_gives_the_analysis_in_memory(options, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "KEPT_BYTES", 0)
    frame = houses(400).assign(street=np.arange(400) % 23, stamp=1.7e15 + np.arange(400.0) ** 2)
    frame.loc[398, "town"], frame.loc[397, "rooms"], frame.loc[37:80, "price"] = (
        "Ely",
        np.nan,
        np.nan,
    )
    frame.to_parquet(file := tmp_path / "a.parquet")
    got, want = (rk.fit(file, "price", stream=stream, **options) for stream in (True, False))
    assert_allclose(got.to_frame(), want.to_frame(), rtol=1e-7)
    assert_allclose(got.loo_r_squared, want.loo_r_squared, rtol=1e-8)
    assert str(got.summary()) == str(want.summary())
    with pytest.raises(ValueError, match="needs the rows in memory.*stream=False"):
        got.to_frame("hc3")


def test_a_mapped_array_is_read_in_blocks(tmp_path):
    X, y = problem(4, 400_000, 40)
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    model = rk.RidgeCV([1.0]).fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes
    assert_allclose(model.coef_, rk.Ridge().fit(X, y).coef_, rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("drift", [0, 1e5])
def test_asking_after_every_batch_gives_the_fit_so_far(name, drift, monkeypatch):
    monkeypatch.setattr(compress, "_MOST_PIECES", 7)
    X, Y = problem(2, 150, 8, k=2, noise=3)
    # The origin comes from the first batch, which may be far from all the others.
    X[:3] += drift
    w, model = weights(2, 150) * np.where(np.arange(150) < 3, 1e-12, 1), MODELS[name]()
    model.partial_fit(X[:3], Y[:3], w[:3]).partial_fit(X[3:12], Y[3:12], w[3:12])
    for stop in range(18, 151, 6):
        model.partial_fit(X[stop - 6 : stop], Y[stop - 6 : stop], w[stop - 6 : stop])
        want = MODELS[name]().fit(X[:stop], Y[:stop], w[:stop])
        assert_allclose(model.predict(X[3:9]), want.predict(X[3:9]), rtol=1e-6)


def test_a_long_stream_of_collinear_columns_keeps_its_digits():
    X, y = conditioned(1, 900, 40, 1e5)
    model = rk.Ridge(1e-12)
    for stop in range(100, 901, 100):
        coef = model.partial_fit(X[stop - 100 : stop], y[stop - 100 : stop]).coef_
        assert vector_digits(coef, rk.Ridge(1e-12).fit(X[:stop], y[:stop]).coef_) > 9


@pytest.mark.parametrize("later", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_model_asked_after_every_batch_is_the_fit_so_far(monkeypatch, later, standardize):
    monkeypatch.setattr(compress, "_PENDING_ELEMENTS", 2**20)
    (X, Y), w = problem(2, 400, 5, k=2), weights(2, 400)
    X[:5] += 30
    model = rk.Ridge(standardize=standardize)
    for stop in range(5, 401, 5):
        part, store = slice(stop - 5, stop), later if stop > 100 else np.asarray
        model.partial_fit(store(X[part]), Y[part], w[part])
        want = rk.Ridge(standardize=standardize).fit(X[:stop], Y[:stop], w[:stop])
        assert_allclose(model.predict(X[:9]), want.predict(X[:9]), rtol=1e-9)


def test_a_target_far_from_its_first_batch_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(compress, "_PENDING_ELEMENTS", 2**20)
    (X, y), w = problem(3, 30_000, 5), np.ones(30_000)
    y[:10], w[:10] = y[:10] + 1e6, 1e-14
    model = rk.Ridge()
    for rows in np.split(np.arange(30_000), [10, 15_000]):
        model.partial_fit(X[rows], y[rows], w[rows])
    assert vector_digits(model.coef_, rk.Ridge().fit(X, y, w).coef_) > 11.5
