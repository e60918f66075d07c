"""A penalty for each term, against the mixed model's dense formulas, mgcv and lme4."""

import json

import numpy as np
import pandas as pd
import pytest
from datasets import plots, problem, shared
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, linalg, optimize, sparse, stats
from threadpoolctl import threadpool_limits

import ridgekit as rk
from ridgekit.data.rows import Rows
from ridgekit.model.penalty import Penalty
from ridgekit.model.problem import Problem
from ridgekit.solvers.banded import Banded
from ridgekit.solvers.chooser import AutoSolver
from ridgekit.solvers.likelihood import dense
from ridgekit.solvers.likelihood import sparse as sparse_routes
from ridgekit.terms.spline import MOST_DISTINCT, Distinct, Spline


def indicators(labels):
    return pd.get_dummies(labels).to_numpy(float)


def standardised(X, w):
    X = np.asarray(X, float).reshape(len(w), -1)
    return X / np.sqrt(np.cov(X.T, aweights=w, ddof=0).reshape(X.shape[1], -1).diagonal())


def mixed_model(F, blocks, y, w, alphas):
    """Return the REML score, the fitted values, each block's df and the noise variance."""
    V = np.diag(1 / w) + sum(Z @ Z.T / alpha for Z, alpha in zip(blocks, alphas, strict=True))
    N = linalg.null_space(F.T)
    P, m = N @ np.linalg.solve(N.T @ V @ N, N.T), N.shape[1]
    score = m * np.log(y @ P @ y) + np.linalg.slogdet(N.T @ V @ N)[1]
    df = [np.trace(Z.T @ P @ Z) / alpha for Z, alpha in zip(blocks, alphas, strict=True)]
    return score, y - P @ y / w, np.array(df), y @ P @ y / m


def natural_spline(x, k):
    """The textbook's penalised columns: cardinal splines over the root of their penalty."""
    knots = np.quantile(np.unique(x), np.linspace(0, 1, k))
    cardinal = interpolate.CubicSpline(knots, np.eye(k), bc_type="natural")
    fine = np.linspace(knots[0], knots[-1], 200_001)
    bends = cardinal((fine[1:] + fine[:-1]) / 2, 2)
    values, vectors = np.linalg.eigh(bends.T @ bends)
    return cardinal(x) @ (vectors[:, 2:] / np.sqrt(values[2:]))


def as_curve(x, k, w):
    line, Z = np.column_stack([np.ones(len(x)), x]), natural_spline(x, k)
    Z = Z - line @ np.linalg.solve(line.T * w @ line, line.T * w @ Z)
    return Z / np.sqrt(w @ Z**2 @ np.ones(k - 2) / w.sum())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n", "sites"), [(70, 7), (45, 25)], ids=["tall", "wide"])
@threadpool_limits.wrap(1)
def test_reml_is_the_optimum_of_the_mixed_model(seed, n, sites):
    table = plots(seed, n, sites)
    fit = rk.fit(table, formula="y ~ s(x, k=7) + free(z) + site + z:site + soil + u", weights="w")
    terms, (y, w, z) = fit.terms(), table[["y", "w", "z"]].to_numpy().T
    assert list(terms.index) == ["s(x)", "z", "site", "z:site", "soil", "shared"]
    site, size = indicators(table.site), np.sqrt(w @ z**2 / w.sum())
    blocks = [as_curve(table.x.to_numpy(), 7, w), site, site * z[:, None] / size]
    blocks += [indicators(table.soil), standardised(table.u, w)]
    F, alphas = np.column_stack([np.ones(n), table.x, z]), terms.alpha.drop("z").to_numpy()
    score, fitted, df, noise = mixed_model(F, blocks, y, w, alphas)
    assert_allclose(fit.predict(table), fitted, rtol=1e-7)
    assert_allclose(terms.df.drop("z"), df + np.eye(5)[0], atol=1e-5)
    assert_allclose(fit.noise_variance, noise, rtol=1e-5)
    assert_allclose(terms.std_dev.drop("z"), np.sqrt(noise / alphas) / [1, 1, size, 1, 1], 1e-5)
    for start in (np.log(np.minimum(alphas, 1e9)), np.zeros(5)):
        best = optimize.minimize(
            lambda logs: mixed_model(F, blocks, y, w, np.exp(logs))[0], start, bounds=[(-9, 25)] * 5
        )
        assert score <= best.fun + 1e-6


def crossed(seed, n, free):
    """Sparse rows with a large category, a small one, and numbers, of which one is far from 0."""
    rng = np.random.default_rng(seed)
    large, small = rng.integers(0, 320, n), rng.integers(0, 7, n)
    numbers = rng.standard_normal((n, 3)) * [1, 30, 1] + [0, 0, 1e4]
    X = np.hstack([np.eye(7)[small], np.eye(320)[large], numbers])
    y = X @ rng.normal(0, 0.5, 330) + rng.standard_normal(n)
    is_free = np.isin(np.arange(330), free)
    penalty = Penalty.of_columns(
        np.ones(330), np.arange(330) > 326, is_free, np.repeat([0, 1, 2], [7, 320, 3])
    )
    w = rng.uniform(0.5, 2, n)
    return [
        Banded(Problem(Rows.of(store(X), y, w), penalty))
        for store in (np.asarray, sparse.csr_array)
    ]


@pytest.mark.parametrize("free", [[], [329], [0, 1, 328]], ids=str)
def test_the_routes_to_the_likelihood_agree(free):
    full, thin = crossed(0, 1500, free)
    routes = dense.factorised(full), sparse_routes.eliminated(thin), sparse_routes.iterated(thin)
    alphas = np.array([3.0, 5.0, 0.2])
    want, got, rough = (route.evaluate(0, alphas) for route in routes)
    assert routes[0].df == routes[1].df == routes[2].df
    for name in ("Q", "df", "cost", "coupling"):
        assert_allclose(getattr(got, name), getattr(want, name), rtol=1e-7, atol=1e-9)
        assert_allclose(getattr(rough, name), getattr(want, name), rtol=0.1, atol=1e-3)
    assert_allclose(got.squares[::2, ::2], want.squares[::2, ::2], rtol=1e-7, atol=1e-10)
    rises = [
        route.evaluate(0, 3 * alphas).log_det - route.evaluate(0, alphas).log_det
        for route in routes[:2]
    ]
    assert rises[0] == pytest.approx(rises[1])


@pytest.mark.parametrize("free", [[], [0, 1, 328]], ids=str)
def test_the_spectrum_for_errors_has_seven_digits(free):
    given = crossed(1, 1500, free)[1].problem
    penalty, alphas = given.penalty.reweighted(np.array([1e6, 1, 1e-2])), np.array([2.0])
    want, got = (
        AutoSolver(Problem(given.data, penalty, is_for_errors=flag)).spectrum(2.0)
        for flag in (False, True)
    )
    assert (got.route, got.free) == ("gram-eigh", want.free) != (want.route, want.free)
    assert_allclose(got.coef(alphas), want.coef(alphas), rtol=1e-7, atol=1e-9)
    variances = [s.whitened**2 @ s.factors(alphas)[1:, 0] for s in (got, want)]
    assert_allclose(variances[0][327:], variances[1][327:], rtol=1e-7)
    assert_allclose(
        [got.df(alphas), got.rss_at(alphas)[0]], [want.df(alphas), want.rss_at(alphas)[0]], 1e-9
    )


@pytest.mark.parametrize("levels", [(700, 9), (6000, 5200)], ids=["eliminated", "iterated"])
def test_large_categories_recover_their_variances(levels):
    rng, n = np.random.default_rng(0), 8 * levels[0]
    a, b = (rng.integers(0, count, n) for count in levels)
    effects = rng.normal(0, 1, levels[0]), rng.normal(0, 0.4, levels[1])
    table = pd.DataFrame({"a": a, "b": b, "y": effects[0][a] + effects[1][b] + rng.normal(0, 1, n)})
    fit = rk.fit(table, formula="y ~ C(a) + C(b)")
    assert_allclose(fit.terms().std_dev, [one.std(ddof=1) for one in effects], rtol=0.1)
    assert list(fit.importance().index) == ["a", "b"]


@pytest.mark.parametrize("name", ["ames_smooth", "hitters_smooth", "ames_mixed"])
def test_mgcv_and_lme4_agree(name):
    want = json.loads(shared("reference/terms.json").read_text())[name]
    table = pd.read_csv(shared("data") / want["file"])
    fit = rk.fit(table, formula=want["formula"])
    terms, first = fit.terms(), table.dropna(subset=fit.targets)[:25]
    assert_allclose(np.log(fit.predict(first)), want["fitted"], atol=1e-4)
    if name == "ames_mixed":
        assert_allclose(
            [*terms.std_dev[want["term"][:3]], fit.noise_variance**0.5], want["std_dev"], 1e-5
        )
        assert_allclose(fit.to_frame("posterior").std_error[:2], want["free_std_error"], 1e-5)
        return
    assert_allclose(terms.df.drop("Overall_Qual", errors="ignore"), want["term_df"], atol=2e-3)
    half = np.diff(np.log(fit.predict_interval(first, of="mean")))[:, 0] / 2
    assert_allclose(
        half / stats.t.ppf(0.975, fit.rows - terms.df.sum() - 1), want["fitted_se"], 1e-3
    )
    assert (terms.p_value < 1e-3).all()


def test_insteval_has_lme4s_effects():
    want = json.loads(shared("reference/lme4_insteval.json").read_text())
    fit = rk.fit(shared("data/insteval.csv"), formula="y ~ C(student) + C(lecturer)")
    coef = pd.Series(fit.coef, fit.feature_names)
    assert fit.alpha == pytest.approx(want["student"]["alpha"], rel=1e-4)
    for name in ("student", "lecturer"):
        assert_allclose(
            coef[[f"{name}={level}" for level in want[name]["levels"]]],
            want[name]["coef"],
            atol=1e-4,
        )


def test_a_category_is_neither_erased_nor_left_unshrunk():
    rng = np.random.default_rng(0)
    numbers, level = rng.standard_normal((200, 150)), rng.integers(0, 10, 200)
    table = pd.DataFrame(numbers).add_prefix("x").assign(g=np.array([*"abcdefghij"])[level])
    noise = rng.standard_normal(200)
    assert rk.fit(table, level + noise).terms().df["g"] > 8.5
    strong = rk.fit(table[["x0", "x1", "g"]], 20 * numbers[:, 0] + noise).terms()
    assert strong.df["g"] < 4 and strong.df["shared"] > 1.99


def test_the_order_of_rows_and_columns_does_not_show():
    table = plots(1).drop(columns="w")
    fit = rk.fit(table, "y", smooth=True)
    other = rk.fit(table.sample(frac=1, random_state=0).iloc[:, ::-1], "y", smooth=True)
    assert list(fit.terms().index) == ["curves", "site", "soil", "shared"]
    pd.testing.assert_frame_equal(other.terms().loc[fit.terms().index], fit.terms(), rtol=1e-5)
    assert_allclose(other.predict(table), fit.predict(table), rtol=1e-8)


@pytest.mark.parametrize("targets", ["y", "y + log(w)"])
@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"criterion": "loo"}], ids=str)
def test_the_terms_alphas_repeat_a_fit(targets, options):
    table, formula = plots(2), f"{targets} ~ s(x) + free(z) + site + soil + u"
    fit, reml = rk.fit(table, formula=formula, **options), rk.fit(table, formula=formula)
    again = rk.fit(table, formula=formula, alpha=fit.terms()["alpha"])
    assert_allclose(again.coef, fit.coef, rtol=1e-6, atol=1e-9)
    assert_array_equal(again.terms().alpha, fit.terms().alpha)
    if targets == "y":
        ratios = (fit.terms().alpha / reml.terms().alpha)[["s(x)", "site"]]
        assert ratios.iloc[0] == pytest.approx(ratios.iloc[1])


def test_a_given_alpha_fixes_its_terms_and_the_rest_are_learned():
    table, formula = plots(3), "y ~ s(x) + site + z + u"
    learned = rk.fit(table, formula=formula).terms().alpha
    some = rk.fit(table, formula=formula, alpha={"site": 50}).terms().alpha
    assert some["site"] == 50 and 0 < abs(np.log(some["shared"] / learned["shared"])) < 2
    for alpha in (0, 7.0, np.inf):
        one = rk.fit(table, formula=formula, alpha=alpha)
        assert one.alpha == one.terms().alpha["site"] == alpha
        assert 3 < one.terms().df["s(x)"] < 9
    X = np.column_stack([standardised(table.z, np.ones(300)), indicators(table.site)])
    for options in ({"alpha": 7.0}, {"bands": False}):
        fit = rk.fit(table, "y", features=["z", "site"], **options)
        assert_allclose(fit.predict(table), rk.Ridge(fit.alpha).fit(X, table.y).predict(X))
    assert fit.alpha == pytest.approx(rk.RidgeCV(criterion="reml").fit(X, table.y).alpha_)


def test_terms_with_no_penalty_give_the_limits_of_free_ones():
    table = plots(3)
    zero = rk.fit(table, formula="y ~ s(u) + site", alpha=pd.Series({"s(u)": 0, "site": 0}))
    free = rk.fit(table, formula="y ~ free(s(u) + site)")
    assert_allclose(zero.predict_interval(table), free.predict_interval(table))


@pytest.mark.parametrize("far", [1e10, 1e12, -1e15])
def test_a_far_outlier_does_not_break_a_curve(far):
    table = plots(3)
    table.loc[3, "x"] = far
    assert rk.fit(table, formula="y ~ s(x) + site + z").r_squared > 0.5


def test_the_path_passes_through_the_fit():
    fit = rk.fit(plots(4), formula="y ~ s(x) + site + soil + z", prior={"z": 1})
    assert_allclose(fit.path.coef(fit.alpha), fit.coef, atol=1e-7)


@pytest.mark.parametrize("shape", [(80, 9), (20, 40)])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_bands_are_those_of_the_estimator(shape, store):
    X, y = problem(5, *shape)
    fit = rk.fit(store(X), y, bands={"first": [0, 1, "x2"], "next": range(3, 6)})
    want = rk.BandedRidgeCV(np.minimum(np.arange(shape[1]) // 3, 2), standardize=True).fit(X, y)
    assert_allclose(fit.terms().alpha[["first", "next", "shared"]], want.alphas_, rtol=1e-5)
    assert_allclose(fit.coef, want.coef_, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("shape", "alpha"), [((60, 8), 0), ((60, 8), None), ((15, 30), 4.0)])
def test_bounds_and_priors_solve_their_quadratic_programme(seed, shape, alpha):
    (X, y), rng = problem(seed, *shape), np.random.default_rng(seed)
    low, high, prior = np.full(shape[1], -np.inf), np.full(shape[1], np.inf), np.zeros(shape[1])
    low[:4], high[2:6], prior[3:7] = (
        rng.uniform(-0.5, 0, 4),
        rng.uniform(0.1, 0.5, 4),
        rng.normal(size=4),
    )
    bounds = {j: (low[j], None if j < 2 else high[j]) for j in range(6)}
    fit = rk.fit(X, y, alpha, bounds=bounds, prior=dict(enumerate(prior[:7])), unpenalized=7)
    root = np.diag(X.std(axis=0) * np.sqrt(fit.alpha) * (np.arange(shape[1]) != 7))
    A, b = np.vstack([X - X.mean(axis=0), root]), np.append(y - y.mean(), root @ prior)
    want = optimize.lsq_linear(A, b, (low, high), "bvls", 1e-14)
    assert_allclose(fit.coef, want.x, atol=1e-9)
    residuals, frame = y - fit.predict(X), fit.to_frame()[1:]
    assert fit.r_squared == pytest.approx(1 - np.mean(residuals**2) / y.var())
    assert_allclose(fit.diagnostics().residual, residuals, atol=1e-9)
    assert_array_equal(frame.at_bound, want.active_mask != 0)
    assert_array_equal(frame.p_value.isna(), frame.at_bound)
    assert ("At a bound" in str(fit.summary())) == frame.at_bound.any()


def test_a_prior_is_an_offset():
    table = plots(6)
    options = {"features": ["x", "z", "site"], "cv": 4}
    fit = rk.fit(table, "y", prior={"z": 0.4}, **options)
    want = rk.fit(table.assign(y=table.y - 0.4 * table.z), "y", **options)
    shift = 0.4 * (fit.to_frame().index == "z")
    for column in ("estimate", "debiased", "lower"):
        assert_allclose(fit.to_frame()[column], want.to_frame()[column] + shift)
    rest = (1 - want.cv_r_squared) * (table.y - 0.4 * table.z).var() / table.y.var()
    assert fit.cv_r_squared == pytest.approx(1 - rest)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": {"a": ["x", "zz"]}}, "no column 'zz'"),
        ({"bands": {"a": "x", "b": "x"}}, "'x' is in two bands"),
        ({"bands": {"site": "x"}}, "name of another term"),
        ({"bands": {"a": "x"}, "unpenalized": "x"}, "is not penalised"),
        ({"bands": ["x"]}, "bands must map"),
        ({"alpha": {"sit": 1}}, "no term 'sit'. Did you mean 'site'"),
        ({"alpha": {"site": -1}}, "alpha"),
        ({"alpha": {"x": 1}, "unpenalized": "x"}, "its alpha must be 0"),
        ({"alpha": {"site": 1}, "cv": 3}, "alpha"),
        ({"bounds": {"x": (1, 0)}}, "bounds of 'x' must be"),
        ({"bounds": {"x": 0}}, "bounds of 'x' must be"),
        ({"bounds": {"site": (0, 1)}}, "no coefficient 'site'"),
        ({"prior": {"x": "big"}}, "prior of 'x' must be a number"),
        ({"prior": {"x": 1}, "unpenalized": "x"}, "can have no prior"),
        ({"prior": [1]}, "prior must map"),
    ],
    ids=str,
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        rk.fit(plots(), "y", **options)


@pytest.mark.parametrize("k", [3, 10, 40])
@pytest.mark.parametrize("skew", [0.1, 1.0])
def test_a_spline_is_the_textbooks(k, skew):
    rng = np.random.default_rng(k)
    x, w = 1e3 + np.exp(skew * rng.standard_normal(400)).round(3), rng.uniform(1, 2, 400)
    spline = Spline.of(Distinct.of(x, w), k)
    got, want = spline(x), as_curve(x, k, w)
    assert_allclose(got @ got.T, want @ want.T, atol=1e-4)
    assert_allclose(spline(np.array([0, 1e9])), spline(np.array([x.min(), x.max()])))


@pytest.mark.parametrize("digits", [4, 12])
def test_many_distinct_values_are_sampled_alike_in_any_order(digits):
    x = np.random.default_rng(0).standard_normal(60_000).round(digits)
    whole = Distinct.of(x, None)
    parts = [Distinct.of(part, np.ones(len(part))) for part in np.split(np.sort(x), [9, 35_000])]
    merged = parts[0].merge(parts[1]).merge(parts[2])
    assert_array_equal(np.array(merged), np.array(whole))
    assert MOST_DISTINCT <= len(whole.values) <= MOST_DISTINCT + 2
    assert_allclose(
        np.quantile(whole.values, [0, 0.3, 1]), np.quantile(np.unique(x), [0, 0.3, 1]), atol=0.05
    )
