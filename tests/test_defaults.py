"""What `rk.fit` does unasked: its folds, each target's rows, indicators' scales, and notes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from datasets import houses, problem, table
from numpy.testing import assert_allclose, assert_array_equal
from oracle import refit
from scipy import signal, sparse
from sklearn.model_selection import KFold

import ridgekit as rk
from ridgekit.tables import frames


def series(rng, n, width, rho=0.9):
    return signal.lfilter([1], [1, -rho], rng.standard_normal((n, width)), axis=0)


def words(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("count", [3, 12])
def test_groups_choose_alpha_on_their_own_folds(count):
    (X, y), groups = problem(0, 60, 4, noise=4), np.arange(60) % count
    fit = rk.fit(X, y, groups=groups)
    assert fit.alpha == rk.fit(X, y, groups=groups, cv=min(count, 5)).alpha
    assert f"over {min(count, 5)} grouped folds" in words(fit)
    asked = rk.fit(X, y, criterion="reml", groups=groups)
    assert asked.alpha == rk.fit(X, y).alpha
    assert "takes the rows as independent" in asked.notes[0]


def test_a_single_group_is_no_grouping():
    X, y = problem(0, 60, 4)
    fit = rk.fit(X, y, groups=np.zeros(60))
    assert fit.alpha == rk.fit(X, y).alpha
    assert "one group" in fit.notes[0]


def test_a_series_chooses_alpha_on_blocks():
    rng, scores = np.random.default_rng(1), []
    for _ in range(12):
        X = series(rng, 1200, 25, 0.95)
        y = 0.15 * X[:, :5].sum(axis=1) + series(rng, 1200, 1, 0.95)[:, 0]
        fit = rk.fit(X[:300], y[:300])
        assert fit.alpha == rk.fit(X[:300], y[:300], cv=KFold(5)).alpha
        with pytest.warns(rk.RidgeWarning, match="autocorrelated.*criterion='reml'"):
            reml = rk.fit(X[:300], y[:300], criterion="reml")
        assert reml.alpha == rk.ridge_path(X[:300], y[:300], standardize=True).select("reml")
        scores.append([np.mean((one.predict(X[300:]) - y[300:]) ** 2) for one in (fit, reml)])
    assert np.mean(scores, axis=0)[0] < 0.8 * np.mean(scores, axis=0)[1]
    assert "5 consecutive blocks" in words(fit)
    assert "leave-one-out" not in words(fit)


def test_pairs_with_their_own_levels_are_no_series():
    rng, pair = np.random.default_rng(2), np.arange(300) // 2
    x = rng.standard_normal(300)
    data = {"pair": pair, "x": x, "y": x + 5 * rng.standard_normal(150)[pair] + x[::-1]}
    assert "chosen by REML" in words(rk.fit(data, "y", categorical="pair"))


@pytest.mark.parametrize("options", [{}, {"groups": "store", "categorical": "store"}], ids=str)
def test_folds_do_not_erase_the_levels_that_they_would_hold_out(options):
    rng, store = np.random.default_rng(10), np.repeat(np.arange(20), 40)
    noise = series(rng, 40, 20, 0.7).T.ravel()
    data = {"store": np.array([f"store {i}" for i in store]), "x": rng.standard_normal(800)}
    fit = rk.fit(data | {"y": 3 * rng.standard_normal(20)[store] + noise}, "y", **options)
    assert "chosen by REML" in words(fit)
    assert fit.r_squared > 0.7
    assert np.mean(fit.to_frame().p_value.filter(like="store") < 0.05) > 0.5


def test_an_unseen_level_has_a_finite_interval_when_folds_choose_no_penalty():
    rng, level = np.random.default_rng(11), np.array([*"ab"])[np.arange(100) % 2]
    x = rng.standard_normal(100)
    # The held-out rows have a steeper slope than the others, so any shrinkage hurts.
    y = x * np.repeat([1, 2], 50) + (level == "a") + 0.1 * rng.standard_normal(100)
    fit = rk.fit({"x": x, "c": level, "y": y}, "y", cv=[(np.arange(50), np.arange(50, 100))])
    with pytest.warns(rk.RidgeWarning, match="unseen"):
        width = np.diff(fit.predict_interval({"x": 0.0, "c": "new"})).item()
    assert fit.alpha == 0
    assert 2 < width < 30


def test_prediction_intervals_cover_new_groups():
    rng, groups, covered = np.random.default_rng(3), np.arange(360) // 15, []
    for _ in range(100):
        X = rng.standard_normal((24, 6))[groups] + 0.3 * rng.standard_normal((360, 6))
        y = X.sum(axis=1) + rng.standard_normal(24)[groups] + 0.3 * rng.standard_normal(360)
        lower, upper = rk.fit(X[:240], y[:240], groups=groups[:240]).predict_interval(X[240:]).T
        covered.append((lower < y[240:]) & (y[240:] < upper))
    assert 0.91 < np.mean(covered) < 0.97


ORDERS = {
    "rising": lambda y, rng: np.argsort(y),
    "falling": lambda y, rng: np.argsort(-y),
    "rounded": lambda y, rng: np.argsort(np.round(y / y.std()), kind="stable"),
    "nearly": lambda y, rng: np.argsort(y + 0.3 * y.std() * rng.standard_normal(len(y))),
    "within thirds": lambda y, rng: np.lexsort((y, np.arange(len(y)) % 3)),
    "with an appendix": lambda y, rng: np.append(np.argsort(y[:-9]), np.arange(-9, 0)),
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("shape", [(300, 10), (40_000, 4), (200, 220)])
def test_a_table_sorted_by_its_target_is_as_good_as_shuffled(order, shape):
    X, y = problem(4, *shape, noise=shape[1] ** 0.5)
    rows = order(y, np.random.default_rng(4))
    got, want = rk.fit(X[rows], y[rows]), rk.fit(X, y)
    assert_allclose(got.to_frame(), want.to_frame(), rtol=1e-5)
    assert "sorted by 'y'" in got.notes[0]
    got, want = rk.fit(X[rows], y[rows], cv=5), rk.fit(X, y, cv=5)
    assert got.cv_r_squared == pytest.approx(want.cv_r_squared, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["trend", "walks", "noisy clock", "cumulative"])
def test_a_rising_series_keeps_its_blocks(seed, kind):
    rng, t = np.random.default_rng(seed), np.arange(300.0)
    X, noise = rng.standard_normal((300, 4)), rng.standard_normal(300)
    if kind == "trend":
        y = t / 20 + X[:, 0] + X[:, 1] + noise
    elif kind == "noisy clock":
        X += t[:, None] / 50
        y = X.sum(axis=1) + 2 * noise
    else:
        X = np.cumsum(X + 0.3, axis=0)
        y = X[:, 0] + np.cumsum(noise + 0.5) if kind == "walks" else np.cumsum(abs(noise))
    fit = rk.fit(X, y, cv=4)
    assert (fit.alpha, fit.notes) == (rk.fit(X, y, cv=KFold(4)).alpha, [])


def test_a_short_series_with_its_years_keeps_its_blocks():
    assert "consecutive blocks" in words(rk.fit(table("longley.csv"), "Employed", cv=4))


def with_gaps():
    rng, frame = np.random.default_rng(5), houses(300).dropna(subset="area")
    frame = frame.assign(rent=frame.price / 200 + 50 * rng.standard_normal(len(frame)))
    frame["tax"], frame["street"] = frame.rent * frame.rooms, np.arange(len(frame)) % 17
    frame.loc[rng.random(len(frame)) < 0.3, ["price", "tax"]] = np.nan
    frame.loc[40:150, "rent"] = np.nan
    return frame.reset_index(drop=True)


@pytest.mark.parametrize("options", [{}, {"cv": 4}, {"groups": "street"}, {"alpha": 2.0}], ids=str)
@pytest.mark.parametrize("source", ["frame", "streamed", "dask"])
def test_each_target_keeps_its_own_rows(options, source, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "batch_rows", lambda _: 37)
    frame, names = with_gaps(), ["price", "rent", "tax"]
    frame.to_parquet(file := tmp_path / "a.parquet")
    data = {"frame": frame, "streamed": file, "dask": dd.from_pandas(frame, npartitions=5)}[source]
    fit = rk.fit(data, names, stream=source != "frame", **options)
    assert fit.rows == frame[names].notna().any(axis=1).sum()
    for j, name in enumerate(names):
        alone = rk.fit(frame, name, ignore=[other for other in names if other != name], **options)
        assert_allclose(fit.to_frame().loc[name], alone.to_frame(), rtol=1e-6)
        assert_allclose(fit.predict_interval(frame)[:, j], alone.predict_interval(frame), rtol=1e-6)
        assert_allclose(fit.loo_r_squared[j], alone.loo_r_squared, rtol=1e-6)
        assert fit.summary().overview[j + 1][-1] == str(frame[name].count())
    with pytest.raises(ValueError, match="no single path.*gaps in different rows"):
        _ = fit.path


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_arrays_of_targets_keep_their_own_rows(store, tmp_path):
    X, Y = problem(6, 50, 3, k=2)
    Y[:10, 0], Y[5:20, 1] = np.nan, np.nan
    fit = rk.fit(store(X), Y)
    assert (fit.rows, fit.notes) == (45, ["Left out 5 row(s) with no target."])
    assert_allclose(fit.coef[0], rk.fit(X[10:], Y[10:, 0]).coef)
    assert_array_equal(fit.diagnostics().loc["y1"].index, np.flatnonzero(~np.isnan(Y[:, 1])))
    fit.report(tmp_path / "report.html")
    Y[:, 1] = np.nan
    with pytest.raises(ValueError, match="'y1' has no value"):
        rk.fit(store(X), Y)


def test_a_streamed_target_may_have_few_rows(tmp_path):
    frame = with_gaps()
    frame.loc[9:, "rent"] = np.nan
    frame.to_parquet(file := tmp_path / "a.parquet")
    fits = (rk.fit(file, ["price", "rent"], groups="street", stream=s) for s in (True, False))
    assert_allclose(*(fit.to_frame() for fit in fits), rtol=1e-6)


@pytest.mark.parametrize("n", [30, 200])
@pytest.mark.parametrize("source", ["array", "sparse", "streamed"])
def test_indicators_share_one_scale(n, source, tmp_path):
    rng = np.random.default_rng(7)
    X = (rng.random((n, 40)) < np.geomspace(0.02, 0.5, 40)) * rng.choice([-1.0, 1.0], (n, 40))
    X[:, 0], X[:, 1], X[-1, 2] = rng.standard_normal(n), 2 * X[:, 39], 0.5
    y, w = X.sum(axis=1) + rng.standard_normal(n), rng.uniform(0.5, 2, n)
    variances = np.cov(X.T, aweights=w, ddof=0).diagonal().copy()
    variances[3:] = variances[3:][variances[3:] > 0].mean()
    if source == "streamed":
        pd.DataFrame(X).add_prefix("x").assign(y=y, w=w).to_csv(file := tmp_path / "a.csv")
        fit = rk.fit(file, "y", 9.0, weights="w", stream=True)
    else:
        fit = rk.fit(X if source == "array" else sparse.csr_array(X), y, 9.0, weights=w)
    assert_allclose(fit.coef, refit(X, y, 9.0, w, scale=np.sqrt(variances))[0], atol=1e-9)


def test_booleans_with_gaps_are_indicators_and_a_lone_one_is_standardised():
    X, y = problem(8, 80, 2)
    flags = pd.DataFrame({"a": X[:, 0] > np.sort(X[:, 0])[-4], "b": X[:, 1] > X[:, 1].mean()})
    lone = rk.fit(flags[["a"]].assign(x=X[:, 1]), y, 9.0)
    want = rk.Ridge(9.0, standardize=True).fit(np.column_stack([flags.a, X[:, 1]]), y)
    assert_allclose(lone.coef, want.coef_)
    gappy = flags.assign(a=flags.a.astype(float).where(np.arange(80) > 0))
    filled = np.column_stack([gappy.a.fillna(gappy.a.mean()), gappy.a.isna(), gappy.b])
    shared = np.sqrt(filled[:, [0, 2]].var(axis=0).mean())
    want = refit(filled, y, 9.0, scale=np.array([shared, 1, shared]))[0]
    assert_allclose(rk.fit(gappy, y, 9.0).coef, want)


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"unpenalized": "a"}], ids=str)
def test_exact_combinations_are_named(options):
    rng = np.random.default_rng(9)
    frame = pd.DataFrame(rng.standard_normal((90, 5)), columns=[*"abcdy"])
    town = rng.integers(0, 6, 90)
    frame = frame.assign(total=frame.a - 2 * frame.b, micro=1e6 * frame.c, fixed=3.0)
    frame = frame.assign(town=np.array([*"pqrstu"])[town], county=np.where(town < 2, "n", "s"))
    frame["colour"] = rng.choice(["red", "green", "blue"], 90)
    notes = [note for note in rk.fit(frame, "y", **options).notes if "exact combinations" in note]
    named = {note.split(": ")[1].split(".")[0] for note in notes}
    assert named == {"a, b, total", "c, micro", "town=p, town=q, county"}
    assert not any("exact combinations" in note for note in rk.fit(frame[:9], "y").notes)
    assert rk.fit(*problem(9, 10, 30)).notes == []
