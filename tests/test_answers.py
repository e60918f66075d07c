"""Term tests, importance, effects, contrasts and validation, against plain formulas."""

import base64
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from datasets import plots, problem
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit

import ridgekit as rk

TABLE = plots(1)
MODEL = "y ~ s(x) + z + site + soil + arm"


def squares(X, y):
    return np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2)


def test_a_free_term_gets_the_f_test():
    terms = rk.fit(TABLE, formula="y ~ free(soil) + free(u)").terms()
    soil, y = pd.get_dummies(TABLE.soil).to_numpy(float), TABLE.y.to_numpy()
    whole = squares(np.column_stack([soil, TABLE.u]), y)
    for name, rest, df in [("soil", np.column_stack([np.ones(300), TABLE.u]), 5), ("u", soil, 1)]:
        ratio = (squares(rest, y) - whole) / df / (whole / 293)
        assert terms.df[name] == df
        assert terms.p_value[name] == pytest.approx(stats.f.sf(ratio, df, 293))


@pytest.mark.parametrize("noise", ["equal", "unequal", "groups"])
def test_term_tests_and_limits_hold_their_level(noise):
    rng, found, covered, n = np.random.default_rng(0), [], [], 240
    for _ in range(70):
        shared = rng.standard_normal((30, 2))[np.arange(n) // 8] * (noise == "groups")
        x, idle = rng.uniform(0, 4, n), rng.standard_normal(n) + shared[:, 0]
        table = pd.DataFrame({"x": x, "idle": idle, "soil": rng.choice([*"abcdef"], n)})
        e = rng.standard_normal(n) * (np.abs(idle) if noise == "unequal" else 1) + shared[:, 1]
        groups = np.arange(n) // 8 if noise == "groups" else None
        fit = rk.fit(
            table.assign(y=np.sin(2 * x) + e), formula="y ~ s(x) + s(idle) + soil", groups=groups
        )
        found.append(fit.terms().p_value < 0.05)
        curve = fit.effect("x")
        truth = np.sin(2 * curve.value) - np.sin(2 * x).mean()
        covered.append(((curve.lower <= truth) & (truth <= curve.upper)).mean())
    rates = np.mean(found, axis=0)
    assert rates[0] > 0.95 and rates[1:].mean() < 0.09
    assert 0.92 < np.mean(covered) < 0.99


def test_importance_is_the_variance_of_each_contribution():
    fit = rk.fit(TABLE, formula="y ~ s(x) + free(arm) + site + z:site + u", weights="w")
    fitted, w, got = fit.predict(TABLE), TABLE.w, fit.importance()
    assert got.is_monotonic_decreasing
    for name, value in [("x", 3.0), ("arm", "new"), ("u", 0.0), ("z", 0.0)]:
        part = fitted - fit.predict(TABLE.assign(**{name: value}))
        want = np.cov(part, aweights=w, ddof=0) / np.cov(TABLE.y, aweights=w, ddof=0)
        assert got[name] == pytest.approx(want, rel=1e-6, abs=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": MODEL},
        {"formula": "y ~ s(log(x))"},
        {"formula": "y ~ log(x)"},
        {"target": "y", "smooth": True},
        {"target": "y"},
    ],
    ids=str,
)
def test_an_effect_is_the_centred_change_in_the_prediction(options):
    fit = rk.fit(TABLE, **options)
    effect, row = fit.effect("x"), TABLE[:1]
    along = fit.predict(pd.concat([row] * 100).assign(x=effect.value.to_numpy()))
    centre = fit.predict(pd.concat([row] * 300).assign(x=TABLE.x.to_numpy())).mean()
    assert_allclose(effect.effect, along - centre, atol=1e-9)
    assert ((effect.lower <= effect.effect) & (effect.effect <= effect.upper)).all()


def test_the_effects_of_levels_are_those_of_the_table():
    fit = rk.fit(TABLE, formula=MODEL)
    effect, frame = fit.effect("site", 0.9), fit.to_frame(level=0.9).filter(like="site=", axis=0)
    assert list(effect.value) == sorted(set(TABLE.site))
    assert_allclose(effect[["effect", "lower", "upper"]], frame[["estimate", "lower", "upper"]])
    pd.testing.assert_frame_equal(fit.effect("s(x)"), fit.effect("x"))
    with pytest.raises(ValueError, match="no effect 'sit'"):
        fit.effect("sit")


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": np.arange(300) // 6}, {"weights": "w"}],
    ids=["plain", "groups", "weights"],
)
def test_a_contrast_of_one_coefficient_is_its_row(options):
    fit = rk.fit(TABLE, formula=MODEL, prior={"site=s003": 1}, **options)
    for name in ("intercept", "x", "z", "site=s003", "soil=a", "arm=old"):
        want = fit.to_frame().loc[name, ["debiased", "std_error", "lower", "upper", "p_value"]]
        assert_allclose(fit.contrast({name: 1}), want, rtol=1e-6)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_a_contrast_without_a_penalty_is_that_of_least_squares(is_grouped):
    (X, y), groups, c = problem(2, 60, 4), np.arange(60) // 4, np.array([0, 1, -2, 0, 0.5])
    fit = rk.fit(X, y, 0, groups=groups if is_grouped else None)
    A = np.column_stack([np.ones(60), X])
    coef = np.linalg.lstsq(A, y)[0]
    variance = squares(A, y) / 55 * c @ np.linalg.solve(A.T @ A, c)
    if is_grouped:
        others = [np.linalg.lstsq(A[groups != g], y[groups != g])[0] for g in range(15)]
        variance = (((others - coef) @ c) ** 2).sum()
    got = fit.contrast({"x0": 1, 1: -2, "x3": 0.5})
    assert_allclose(got[["estimate", "std_error"]], [c @ coef, variance**0.5])


@pytest.mark.parametrize(
    "cv", [3, KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(2), "groups"], ids=str
)
def test_validation_is_refitting_by_hand(cv):
    table = TABLE.assign(z=TABLE.z.mask(TABLE.u > 70), block=np.arange(300) % 20)
    options = {"formula": MODEL.replace("y", "log(y)"), "weights": "w"}
    options |= {"groups": "block"} if cv == "groups" else {}
    splitter = {3: KFold(3), "groups": GroupKFold(3)}.get(cv, cv)
    found, tests = [], []
    for train, test in splitter.split(table, groups=table.block if cv == "groups" else None):
        train, test = table.iloc[train], table.iloc[test]
        ridge = rk.fit(train, **options)
        plain = rk.fit(train, alpha=0 * np.isfinite(ridge.terms().alpha), **options)
        mean = np.exp(np.average(np.log(train.y), weights=train.w))
        found.append([ridge.predict(test), plain.predict(test), np.full(len(test), mean)])
        tests.append(test)
    fitted, (y, w) = np.hstack(found), pd.concat(tests)[["y", "w"]].to_numpy().T
    got = rk.fit(table, **options).validate(3 if cv == "groups" else cv)
    assert list(got.index) == ["ridge", "least squares", "mean"]
    assert_allclose(got.rmse, np.sqrt((fitted - y) ** 2 @ w / w.sum()), rtol=1e-6)
    total = np.cov(np.log(y), aweights=w, ddof=0) * w.sum()
    assert_allclose(got.r_squared, 1 - np.log(fitted / y) ** 2 @ w / total, rtol=1e-6)


def test_validation_of_an_array_and_of_a_frame_that_has_changed():
    X, y = problem(3, 30, 25, noise=5)
    frame, bounds = pd.DataFrame(X).add_prefix("x").assign(y=y), {"x1": [-99, 99]}
    fit, want = rk.fit(frame, "y", bounds=bounds), rk.fit(X, y).validate()
    frame["x0"], frame["new"], bounds["x1"][0] = 0.0, y, 98
    pd.testing.assert_frame_equal(fit.validate(), want)
    assert want.rmse["ridge"] < want.rmse["least squares"]
    for stream in (False, True):
        fit = rk.fit({"x": X[:, 0], "y": y}, "y", smooth=True, stream=stream)
        y *= 2
        with pytest.raises(ValueError, match="has changed"):
            fit.validate()


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_fold_keeps_the_terms_and_makes_do_with_fewer_groups():
    level = np.array([*"abcd"] * 75)
    level[:3] = "e"
    table = TABLE.assign(k=level, y=TABLE.y + 9 * (level == "a"), block=np.arange(300) // 60)
    got = rk.fit(table, formula="y ~ k + z", alpha={"k": 0.01, "shared": 1e6}).validate()
    assert got.r_squared["ridge"] > 0.8
    for cv in (5, PredefinedSplit(table.block)):
        assert (
            rk.fit(table, formula="y ~ k + z", groups="block", cv=cv).validate().r_squared["ridge"]
            > 0.8
        )


def test_a_coefficient_at_its_bound_gives_no_evidence_anywhere():
    fit = rk.fit(TABLE, formula="y ~ z + u", bounds={"z": (None, 0)})
    assert fit.contrast({"z": 1}).to_dict() == pytest.approx(
        {"estimate": 0} | dict.fromkeys(["std_error", "lower", "upper", "p_value"], np.nan),
        nan_ok=True,
    )
    assert fit.effect("z").lower.isna().all()
    assert fit.terms().p_value["shared"] == fit.to_frame().p_value["u"]


def test_an_effect_stays_within_the_data():
    table = TABLE.assign(e=np.exp(2 * TABLE.z))
    for right in ("e", "sqrt(e) + log(e)"):
        value = rk.fit(table, formula=f"y ~ {right}").effect("e").value
        assert_allclose(value.iloc[[0, -1]], [table.e.min(), table.e.max()])


def test_posterior_limits_are_about_the_ridge_estimate():
    fit = rk.fit(TABLE, formula=MODEL)
    frame = fit.to_frame("posterior")
    want = frame.filter(like="site=", axis=0)[["lower", "upper"]]
    assert_allclose(fit.effect("site", errors="posterior")[["lower", "upper"]], want)
    assert_allclose(fit.contrast({"z": 1}, errors="posterior"), frame.loc["z"].drop("vif"))


@pytest.mark.parametrize("stream", [False, True])
def test_the_summary_leads_with_the_error_in_the_targets_units(stream):
    fit = rk.fit(TABLE, formula=MODEL.replace("y", "log(y)"), stream=stream)
    rows = rk.fit(TABLE, formula=MODEL.replace("y", "log(y)")).diagnostics()
    rmse = np.sqrt(np.mean((TABLE.y * (1 - np.exp(-rows.loo_residual))) ** 2))
    lines = str(fit.summary(max_terms=15)).splitlines()
    assert lines[2].startswith(f"held-out error      {rmse:.4g},")
    assert lines[3].startswith(f"matters most        {fit.importance().index[0]} ")
    assert not any(line.startswith(("site=", "s(x)[")) for line in lines)
    assert "site=s011" in str(fit.summary(max_terms=None))


def pictures(file):
    sources = re.findall(r'base64,([^"]+)"', file.read_text())
    return "".join(base64.b64decode(source).decode() for source in sources)


def test_the_report_draws_each_effect_and_folds_long_lists(tmp_path):
    table = TABLE.assign(site="<b>$" + TABLE.site + "$")
    rk.fit(table, formula=MODEL).report(file := tmp_path / "report.html")
    for title in ("x, with 95% limits", "soil, with", "Observed against predicted", "Importance"):
        assert title in pictures(file)
    assert "<details><summary>site (12 levels)" in file.read_text()
    assert "<b>" not in file.read_text() + pictures(file)


@pytest.mark.parametrize("is_smooth", [True, False])
def test_the_report_draws_a_spectrum_as_a_curve(tmp_path, is_smooth):
    X, y = problem(4, 25, 60)
    table = pd.DataFrame(X.cumsum(axis=1) if is_smooth else X, columns=range(900, 1020, 2))
    rk.fit(table.add_prefix("nm"), y).report(file := tmp_path / "report.html")
    assert ("60 coefficients" in pictures(file)) == is_smooth


def test_the_plot_of_an_effect_has_its_values():
    matplotlib.use("agg")
    fit = rk.fit(TABLE, formula=MODEL)
    assert_allclose(rk.plot.effect(fit, "x").lines[-1].get_ydata(), fit.effect("x").effect)
    assert_allclose(
        rk.plot.effect(fit, "site").lines[-1].get_xdata(), sorted(fit.effect("site").effect)
    )
    pyplot.close("all")
