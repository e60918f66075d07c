"""Debiased intervals and their kinds of error, against dense formulas and by simulation."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from datasets import problem, weights
from numpy.testing import assert_allclose
from oracle import scales
from scipy import signal, sparse, stats

import ridgekit as rk
from ridgekit.analysis import weighing
from ridgekit.cli import main
from ridgekit.inference import condensing, group_deletion
from ridgekit.solvers.routes import projected
from ridgekit.tables import frames


def series(rng, n, width, rho=0.8):
    return signal.lfilter([1], [1, -rho], rng.standard_normal((n + 30, width)), axis=0)[30:]


def dense_debiased(X, y, w, L, free=(), given=np.inf):
    """Return a, the leak, σ², df and the light fit's hat matrix, for combinations L."""
    A, root = np.column_stack([np.ones(len(X)), X]) * np.sqrt(w)[:, None], np.sqrt(w)
    is_free = np.isin(np.arange(A.shape[1]), [0, *(j + 1 for j in free)])
    N = np.linalg.svd(A[:, is_free])[0][:, is_free.sum() :]
    m, (e, U) = N.shape[1], np.linalg.eigh(N.T @ A[:, ~is_free] @ A[:, ~is_free].T @ N)
    e, alphas = np.where(e > 1e-9, e, 0)[:, None], np.exp(np.arange(-25, 30, 0.02))
    S = alphas / (e + alphas)
    Q = (U.T @ N.T @ (root * y)) ** 2 @ S
    logs = np.log(S).sum(axis=0) / 2 - m / 2 * np.log(Q) + np.log((1 - S).std(axis=0) + 1e-300)
    shares = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    noise, prior = shares @ Q / m, shares @ (Q / alphas) / m
    solver = np.linalg.solve(A.T @ A + np.diag(~is_free * min(noise / prior / 10, given)), A.T)
    a, F = L @ solver, L @ solver @ A
    f = np.where(L[:, is_free].any(axis=1), 1, (F * L).sum(axis=1) / (L * L).sum(axis=1))[:, None]
    df = m - (e / (e + noise / prior)).sum() * (e.min() == 0)
    return a / f, prior * ((F / f - L) ** 2).sum(axis=1), noise, df, A @ solver


@pytest.mark.parametrize("shape", [(60, 6), (30, 29), (24, 40)])
@pytest.mark.parametrize("free", [[], [1]], ids=["penalised", "free"])
@pytest.mark.parametrize("alpha", [None, 0.01, np.inf])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_errors_match_the_dense_formulas(shape, free, alpha, store):
    (X, y), w = problem(0, *shape, noise=3), weights(0, shape[0])
    fit = rk.fit(store(X), y, alpha, standardize=False, weights=w, unpenalized=free)
    L = np.eye(shape[1] + 1)
    a, leak, noise, df, H = dense_debiased(X, y, w, L, free, alpha or np.inf)
    e, frame = np.sqrt(w) * y - H @ (np.sqrt(w) * y), fit.to_frame("debiased", 0.9)
    error = np.sqrt(noise * (a * a).sum(axis=1) + leak)
    assert_allclose(frame.debiased, a @ (np.sqrt(w) * y), rtol=1e-4, atol=1e-5)
    assert_allclose(frame.std_error, error, rtol=1e-4)
    assert_allclose(frame.upper - frame.debiased, stats.t.ppf(0.95, df) * error, rtol=1e-4)
    assert_allclose(frame.p_value, 2 * stats.t.sf(abs(frame.debiased) / error, df), rtol=1e-2)
    assert_allclose(frame.estimate, [fit.intercept, *fit.coef])
    robust = np.sqrt(np.maximum((a * a) @ (e * e / (1 - H.diagonal())) + leak, error**2))
    assert_allclose(fit.to_frame("robust").std_error, robust, rtol=1e-4)
    bartlett = np.maximum(1 - abs(np.subtract.outer(*[np.arange(len(y))] * 2)) / 4, 0)
    serial = np.sqrt(np.diag(a * e @ bartlett @ (a * e).T) + leak)
    assert_allclose(fit.to_frame(lags=3).std_error, serial, rtol=1e-4)


def trial(seed=0, n=90):
    rng = np.random.default_rng(seed)
    arm, site, x = rng.integers(0, 2, n), rng.integers(0, 5, n), rng.standard_normal(n)
    y = arm + np.linspace(-2, 2, 5)[site] + x + rng.standard_normal(n)
    table = pd.DataFrame({"arm": np.array([*"ab"])[arm], "site": np.array([*"pqrst"])[site]})
    return table.assign(x=x, y=y), np.column_stack([np.eye(2)[arm], np.eye(5)[site], x]), y


@pytest.mark.parametrize("free", [None, "arm"])
def test_a_level_is_a_contrast_with_the_mean_of_its_category(free):
    table, X, y = trial()
    L = np.eye(9)
    for levels in (slice(1, 3), slice(3, 8)):
        L[0, levels] = 1 / (levels.stop - levels.start)
        L[levels, levels] -= L[0, levels]
    if free:
        # With the first arm as the baseline, each is half their difference from the mean.
        X, L = X[:, 1:], np.delete(L, 1, axis=1)
    a, leak, noise, *_ = dense_debiased(X, y, np.ones(90), L, [0] * bool(free))
    frame = rk.fit(table, "y", standardize=False, unpenalized=free, bands=False).to_frame(
        "debiased"
    )
    assert_allclose(frame.debiased, a @ y, rtol=1e-4)
    assert_allclose(frame.std_error, np.sqrt(noise * (a * a).sum(axis=1) + leak), rtol=1e-4)


@pytest.mark.parametrize("free", [None, ["arm", "site"]])
def test_without_a_penalty_every_kind_is_that_of_least_squares(free):
    table, X, y = trial(1)
    groups, Z, y = np.arange(90) % 15, X - X.mean(axis=0), y - y.mean()
    a = np.linalg.pinv(Z, 1e-10)
    e, h = y - Z @ a @ y, np.diag(Z @ a) + 1 / 90
    plain = e @ e / 83 * (a * a).sum(axis=1)

    def without(group):
        rest = X[groups != group]
        return np.linalg.pinv(rest - rest.mean(axis=0), 1e-10) @ y[groups != group]

    variances = {
        "debiased": plain,
        "robust": np.maximum(plain, a * a @ (e * e / (1 - h))),
        "cluster": sum((a @ y - without(group)) ** 2 for group in range(15)),
    }
    fit = rk.fit(table, "y", 0, groups=groups, unpenalized=free)
    for kind, variance in variances.items():
        frame, df = fit.to_frame(kind).iloc[1:], 14 if kind == "cluster" else 83
        assert_allclose(frame.debiased, a @ y)
        assert_allclose(frame.std_error, np.sqrt(variance))
        assert_allclose(frame.p_value, 2 * stats.t.sf(abs(a @ y) / np.sqrt(variance), df))


def test_serial_errors_leave_out_runs_of_rows():
    X, y = problem(2, 125, 3)
    runs = np.repeat(np.arange(11), [12] * 4 + [11] * 7)
    pd.testing.assert_frame_equal(
        rk.fit(X, y, 0).to_frame("hac"), rk.fit(X, y, 0, groups=runs).to_frame()
    )


def test_fixed_effects_of_the_groups_leave_the_slopes_their_errors():
    (X, y), groups = problem(3, 80, 2), np.arange(80) // 8
    table = pd.DataFrame(X, columns=["a", "b"]).assign(g=groups, y=y)
    within = table - table.groupby("g").transform("mean")
    want = rk.fit(within[["a", "b", "y"]], "y", 0, groups=groups).to_frame().std_error.iloc[1:]
    got = rk.fit(table, "y", 0, groups="g", unpenalized="g").to_frame().std_error
    assert_allclose(got[["a", "b"]], want, rtol=1e-6)


def sample(kind, rng, n=240, p=6):
    X, noise, groups = rng.standard_normal((n, p)), rng.standard_normal(n), None
    if kind == "robust":
        noise *= X[:, 0] ** 2
    elif kind == "hac":
        X, noise = series(rng, n, p, 0.7), series(rng, n, 1, 0.7)[:, 0]
    elif kind == "cluster":
        groups = np.arange(n) % 40
        X, noise = X / 2 + X[groups], noise / 2 + noise[groups]
    return X, X[:, 1] + noise, groups


WORDS = {"debiased": "debiased errors", "robust": "robust errors", "hac": "HAC errors"}
WORDS["cluster"] = "clustered by group"


@pytest.mark.parametrize("kind", WORDS)
def test_the_default_follows_the_data_and_holds_its_level(kind):
    rng, found, named = np.random.default_rng(4), [], []
    for _ in range(150):
        X, y, groups = sample(kind, rng)
        fit = rk.fit(X, y, groups=groups)
        found.append(fit.to_frame().p_value.iloc[1:] < 0.05)
        named.append(WORDS[kind] in " ".join(str(fit.summary()).split()))
    rates = np.mean(found, axis=0)
    assert np.mean(named) > 0.93
    assert rates[1] > 0.95
    assert np.delete(rates, 1).max() < 0.11
    assert 0.02 < np.delete(rates, 1).mean() < 0.075


@pytest.mark.parametrize(("n", "p"), [(80, 30), (40, 40), (40, 100)])
def test_the_largest_coefficients_are_covered(n, p):
    rng, covered = np.random.default_rng(5), []
    truth = np.append([3.0, -3.0, 2.0, -2.0], np.zeros(p - 4))
    for _ in range(150):
        X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
        frame = rk.fit(X, X @ truth + rng.standard_normal(n)).to_frame().iloc[1:]
        covered.append((frame.lower < truth) & (truth < frame.upper))
    assert np.mean(covered, axis=0)[:4].mean() > 0.92
    assert 0.93 < np.mean(covered) < 0.975


def test_a_significant_but_slight_difference_keeps_the_plain_errors():
    rng = np.random.default_rng(6)
    X = rng.standard_normal((30_000, 3))
    for noise in (series(rng, 30_000, 1, 0.04)[:, 0], np.exp(X[:, 0] / 12) * X[::-1, 2]):
        assert "debiased errors" in str(rk.fit(X, X[:, 1] + noise).summary())


@pytest.mark.parametrize("kind", WORDS)
@pytest.mark.parametrize("n", [400, 40_000])
def test_a_streamed_fit_has_the_errors_of_one_in_memory(kind, n, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "batch_rows", lambda _: n // 11)
    X, y, groups = sample(kind, np.random.default_rng(7), n)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, **({} if groups is None else {"g": groups}))
    table.to_parquet(file := tmp_path / "a.parquet")
    options = {} if groups is None else {"groups": "g"}
    got, want = (rk.fit(file, "y", stream=stream, **options) for stream in (True, False))
    assert_allclose(got.to_frame(lags=50), want.to_frame(lags=50), rtol=1e-6)
    assert str(got.summary()) == str(want.summary())
    fit = rk.fit(file, "y", stream=True, **options)
    file.unlink()
    fit.save(tmp_path / "model")
    assert_allclose(rk.load(tmp_path / "model").to_frame(), want.to_frame(kind), rtol=1e-6)


def test_scattered_groups_take_more_passes_and_not_more_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "batch_rows", lambda _: 50)
    monkeypatch.setattr(group_deletion, "WAITING_ELEMENTS", 200)
    table = trial(8, 600)[0].assign(g=np.random.default_rng(8).geometric(0.05, 600))
    table.to_parquet(file := tmp_path / "a.parquet")
    got, want = (rk.fit(file, "y", groups="g", stream=stream) for stream in (True, False))
    assert_allclose(got.to_frame(), want.to_frame(), rtol=1e-7)
    assert_allclose(got.loo_r_squared, want.loo_r_squared)


def test_errors_do_not_depend_on_units_or_storage():
    rng = np.random.default_rng(9)
    X = rng.standard_normal((600, 30)) * (rng.random((600, 30)) < 0.05)
    y, groups = X.sum(axis=1) + rng.standard_normal(600), np.arange(600) // 7
    want = rk.fit(X / scales(X), y, groups=groups)
    for data in (sparse.csr_array(X), X + 1e6):
        for kind in WORDS:
            got = rk.fit(data, y, groups=groups).to_frame(kind)
            assert_allclose(got.p_value.iloc[1:], want.to_frame(kind).p_value.iloc[1:], rtol=1e-5)


def test_the_command_line_names_the_kind_and_takes_lags(tmp_path):
    X, y, _ = sample("hac", np.random.default_rng(10))
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, z=X[:, 0] + problem(0, 240, 1)[1])
    table.to_csv(file := tmp_path / "a.csv", index=False)
    command = ["fit", str(file), "--target", "y", "--json"]
    both = json.loads(CliRunner().invoke(main, [*command, "--target", "z"]).stdout)
    assert both["errors"] == {"y": "hac", "z": "debiased"}
    assert both["criterion"] == {"y": "cv", "z": "reml"}
    got = json.loads(CliRunner().invoke(main, [*command, "--lags", "4"]).stdout)
    want = rk.fit(table, "y").to_frame("hac", lags=4).iloc[1:]
    assert got["errors"] == "hac"
    for name in ("debiased", "std_error"):
        assert_allclose(list(got[name].values()), want[name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lags": -1}, "whole number"),
        ({"lags": 1.5}, "whole number"),
        ({"lags": 30}, "less than the number of rows"),
        ({"errors": "robust", "lags": 2}, "belongs to errors='hac'"),
        ({"errors": "cluster"}, "needs a fit with groups"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        rk.fit(*problem(11, 30, 2)).to_frame(**options)


@pytest.mark.parametrize("kind", ["hac", "cluster"])
def test_a_strong_effect_within_one_group_is_found_and_spoils_no_other(kind):
    X, y, _ = sample("hac", np.random.default_rng(12))
    level = np.array([*"ab"])[np.arange(240) % 2]
    level[103:107] = "c"
    table = {"x": X[:, 1], "level": level, "g": np.arange(240) // 12}
    options = {"groups": "g"} if kind == "cluster" else {"ignore": "g"}
    weak, strong = (
        rk.fit(table | {"y": y + effect * (level == "c")}, "y", 0.01, **options).to_frame()
        for effect in (0, 30)
    )
    assert strong.p_value["level=c"] < 1e-8
    assert_allclose(strong.std_error, weak.std_error, rtol=0.1)


@pytest.mark.parametrize("rows", [[5, 77], range(12, 24), range(24, 48)], ids=len)
def test_a_rare_indicator_holds_its_level_among_groups(rows):
    rng, groups, found = np.random.default_rng(13), np.arange(360) // 12, []
    for _ in range(200):
        X = np.column_stack([np.isin(np.arange(360), rows), rng.standard_normal(360)])
        y = X[:, 1] + rng.standard_normal(30)[groups] + rng.standard_normal(360)
        found.append(rk.fit(X, y, 0.01, groups=groups).to_frame().p_value["x0"] < 0.05)
    assert np.mean(found) < 0.1


def test_the_largest_effects_are_shown_when_alpha_is_infinite():
    X = np.random.default_rng(14).standard_normal((200, 60))
    summary = rk.fit(X, X[:, 57] + X[::-1, 0], np.inf).summary(max_terms=3)
    assert summary.sections[0].table[2][0] == "x57"


def panel(seed, firms=70):
    rng = np.random.default_rng(seed)
    firm = rng.permutation(np.repeat(np.arange(firms), rng.integers(1, 40, firms)))
    numbers = rng.standard_normal((len(firm), 2)) + np.array([0, 1e6])
    X = sparse.csr_array(np.hstack([numbers, np.eye(firms)[firm]]))
    y = numbers[:, 0] + rng.standard_normal(firms)[firm] + rng.standard_normal(len(firm))
    return X, y, firm


@pytest.mark.parametrize("alpha", [None, 0.0, 3.0])
@pytest.mark.parametrize("weighted", [False, True])
def test_condensed_groups_give_the_errors_of_their_rows(monkeypatch, alpha, weighted):
    X, y, firm = panel(3)
    w, errors, calls = weights(3, len(y)) if weighted else None, [], []
    real = group_deletion.condensed
    monkeypatch.setattr(group_deletion, "condensed", lambda *a: calls.append(1) or real(*a))
    for least in (0, np.inf):
        monkeypatch.setattr(condensing, "_LEAST_ELEMENTS", least)
        fit = rk.fit(X, y, alpha, groups=firm // 2, weights=w, standardize=False)
        errors.append(fit.to_frame("cluster").std_error)
        assert len(calls) == 1
    assert_allclose(*errors, rtol=1e-6, atol=1e-9)


def test_each_fold_of_a_panel_is_decomposed_once(monkeypatch):
    rng, orders, real = np.random.default_rng(0), [], projected.eigh
    monkeypatch.setattr(projected, "eigh", lambda A: orders.append(len(A)) or real(A))
    monkeypatch.setattr(weighing, "_DEAR", 0)
    firm, x = np.arange(30_000) % 300, rng.standard_normal(30_000)
    table = pd.DataFrame({"x": x, "firm": [f"firm {i}" for i in firm]})
    rk.fit(table.assign(y=x + rng.standard_normal(30_000)), "y", groups=firm)
    assert sum(order < 300 for order in orders) == 5
