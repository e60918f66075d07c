"""What a formula means, what it refuses, and that every way in gives the same model."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from datasets import plots
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.cli import main

TABLE = plots()
FULL = "log(y) ~ s(x) + free(z) + site + z:site + soil:arm + sqrt(x):u"


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("z + x", ["z", "x"]),
        ("1 + X + x", ["x"]),
        ("x * z", ["x", "z", "x:z"]),
        ("x:z + z:x", ["x:z"]),
        ("(x + z):u - z:u", ["x:u"]),
        (". - site - soil - w", ["x", "z", "u", "arm=new", "arm=old"]),
        ("log(x) + log1p(sqrt(w))", ["log(x)", "log1p(sqrt(w))"]),
        ("arm:x", ["arm=new:x", "arm=old:x"]),
        ("x + s(x, k = 4)", ["x", "s(x)[1]", "s(x)[2]"]),
        ("s(log(x),k=3)", ["log(x)", "s(log(x))[1]"]),
        ("free(x * z)", ["x", "z", "x:z"]),
    ],
)
def test_terms_are_expanded_as_in_r(right, names):
    assert rk.fit(TABLE, formula=f"y ~ {right}").feature_names == names


def test_a_formula_is_its_columns_made_by_hand():
    table = TABLE.assign(x=TABLE.x.mask(np.arange(300) < 9), code=np.arange(300) % 3)
    table = table.rename(columns={"z": "a (name)", "u": "Sepal.Length"})
    formula = "sqrt(y) ~ log(x) + free(`a (name)`):Sepal.Length + C(code):arm + free(Sepal.Length)"
    fit = rk.fit(table, formula=formula, alpha=3.0)
    made = {"log": np.log(table.x), "product": TABLE.z * TABLE.u, "u": TABLE.u}
    made = pd.DataFrame(made | {"cell": table.code.astype(str) + table.arm})
    want = rk.fit(made, np.sqrt(table.y), 3.0, unpenalized="u")
    assert_allclose(fit.predict(table), want.predict(made) ** 2)
    assert_allclose(fit.predict_interval(table), want.predict_interval(made) ** 2)
    assert fit.r_squared == pytest.approx(want.r_squared)
    assert "They estimate its median" in " ".join(str(fit.summary()).split())


def test_a_dot_leaves_out_what_has_another_role():
    table = TABLE.assign(id=[f"row {i}" for i in range(300)])
    fit = rk.fit(table, formula="y ~ . + s(x)", weights="w", groups="site", ignore="u")
    assert set(fit.importance().index) == {"x", "z", "soil", "arm"}


def test_a_long_formula_is_read():
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((8, 1501))).add_prefix("v")
    assert len(rk.fit(table, formula="v0 ~ " + " + ".join(table.columns[1:])).coef) == 1500


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ sit", "no column 'sit'. Did you mean 'site'"),
        ("why ~ x", "no column 'why'"),
        ("y ~ exp(x)", r"'exp\(x\)' has an unknown function"),
        ("y ~ log(u)", r"'log\(u\)' needs positive values, but column 'u' has -.* at row"),
        ("sqrt(u) ~ x", r"'sqrt\(u\)' needs values that are not negative"),
        ("y ~ log(x + 1)", "write log1p"),
        ("y ~ s(few)", r"'s\(few\)' has 10 knots, but only 4 distinct"),
        ("y ~ s(x, k=2)", "k must be 3 to"),
        ("y ~ s(x, bs='cr')", r"s takes only k="),
        ("y ~ s(x) + s(x, k=5)", "twice"),
        ("y ~ s(site)", "'site' is a category"),
        ("y ~ s(x):site", "crosses a curve"),
        ("y ~ x + s(empty)", "which is empty"),
        ("y ~ x + (1 | site)", r"For \(1 \| g\) write g"),
        ("y ~ x - 1", "always fits an intercept"),
        ("y ~ -1 + x", "always fits an intercept"),
        ("y ~ 0 + x", "always fits an intercept"),
        ("y ~ x^2", r"For a curve write s\(x\)"),
        ("y ~ x/z", "For a ratio"),
        ("y ~ few + C(few)", "both few and C"),
        ("y ~ y + x", "is the target"),
        ("y ~ 1", "no predictor"),
        ("y ~ x +", "cannot be read"),
        ("y ~ s(x", "cannot be read"),
        ("x + z", "must have a target"),
        ("s(y) ~ x", "left of the formula"),
        ("y ~ 900", "backticks"),
        (3, "must be text"),
    ],
)
def test_a_bad_formula_is_named(formula, message):
    with pytest.raises(ValueError, match=message):
        rk.fit(TABLE.assign(few=np.arange(300) % 4, empty=np.nan), formula=formula)


@pytest.mark.parametrize("code", ["{@}", "I(@)", "s(@)", "s(x, k=@)", "free(@)", "x[@]", "log(@)"])
def test_a_formula_runs_no_code(tmp_path, code):
    call = f"open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(ValueError, match="term|formula"):
        rk.fit(TABLE, formula="y ~ " + code.replace("@", call))
    assert not any(tmp_path.iterdir())


def test_a_formula_stands_alone():
    for options in ({"target": "y"}, {"features": "x"}):
        with pytest.raises(ValueError, match="without them"):
            rk.fit(TABLE, formula="y ~ x", **options)
    with pytest.raises(ValueError, match="needs a table"):
        rk.fit(np.eye(3), formula="x0 ~ x1")


def test_an_interaction_too_large_is_refused():
    a, b, y = np.random.default_rng(0).integers(0, 2000, (3, 9000))
    with pytest.raises(ValueError, match="'a:b' is too large to hold"):
        rk.fit({"a": a, "b": b, "y": y}, formula="y ~ C(a):C(b)")
    with pytest.raises(ValueError, match="interaction .* past the limit"):
        rk.fit(pd.DataFrame(np.eye(200)).add_prefix("v"), formula="v0 ~ .:.")


def test_new_rows_may_be_unlike_the_old():
    fit, row = rk.fit(TABLE, formula="y ~ s(x) + site + z:site"), TABLE[:1]
    far = fit.predict(pd.concat([row.assign(x=x) for x in (8.0, 9.0, 19.0)]))
    assert_allclose(np.diff(far) / [1, 10], fit.coef[0])
    with pytest.warns(rk.RidgeWarning, match="unseen"):
        limits = fit.predict_interval(
            pd.concat([row.assign(site="?", z=z) for z in (0, 30)]), of="mean"
        )
    spread = fit.terms().std_dev
    assert_allclose(
        np.diff(limits)[:, 0] / 2 / 1.97, np.hypot(spread["site"], [0, 30 * spread["z:site"]]), 0.1
    )
    with pytest.warns(rk.RidgeWarning, match="missing"):
        assert np.isfinite(fit.predict(row.assign(x=np.nan, z=np.nan))).all()


def answers(fit, table):
    found = [fit.terms(), fit.importance(), fit.effect("x").iloc[:, 1:], fit.to_frame()]
    found += [
        fit.effect("site").iloc[:, 1:],
        fit.contrast({"site=s001": 1, "site=s002": -1, "z": 2}),
    ]
    return [*(part.to_numpy(float) for part in found), fit.predict_interval(table, of="mean")]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"groups": "block"},
        {"bounds": {"z": (None, 0.01)}, "prior": {"sqrt(x):u": 1e-3}},
    ],
    ids=str,
)
@pytest.mark.parametrize("way", ["streamed", "dask", "polars", "saved", "pickled"])
def test_every_way_in_gives_the_same_answers(tmp_path, way, options):
    table = TABLE.assign(block=np.arange(300) // 10, v=(TABLE.y + TABLE.x).mask(TABLE.u > 60))
    options = {"formula": "v + " + FULL, **options}
    want = rk.fit(table, **options)
    if way == "streamed":
        for number, part in enumerate([table[:70], table[70:]]):
            part.to_parquet(tmp_path / f"{number}.parquet", index=False)
        got = rk.fit(sorted(tmp_path.iterdir()), stream=True, **options)
    elif way in ("dask", "polars"):
        got = rk.fit(
            dd.from_pandas(table, 3) if way == "dask" else pl.from_pandas(table), **options
        )
    elif way == "saved":
        want.save(tmp_path / "model")
        rk.load(tmp_path / "model").save(tmp_path / "model")
        got = rk.load(tmp_path / "model")
    else:
        got = pickle.loads(pickle.dumps(rk.fit(table, **options)))
    for ours, theirs in zip(answers(got, table), answers(want, table), strict=True):
        assert_allclose(ours, theirs, rtol=2e-4, atol=1e-8)
    if way == "saved":
        with pytest.raises(ValueError, match="needs the training rows"):
            got.validate()
    else:
        pd.testing.assert_frame_equal(got.validate(2), want.validate(2), rtol=1e-5)


def test_the_command_line_has_the_same_options(tmp_path):
    TABLE.to_csv(file := tmp_path / "plots.csv", index=False)
    options = {
        "bands": {"both": ["x", "z"]},
        "bounds": {"arm=new": (0.2, None)},
        "prior": {"u": -1},
    }
    flags = ["--band", "both=x,z", "--bound", "arm=new=0.2:", "--prior", "u=-1", "--smooth"]
    cases = [
        (["--target", "y", *flags], rk.fit(file, "y", smooth=True, **options)),
        (["--target", "y", "--no-bands"], rk.fit(file, "y", bands=False)),
        (["--formula", FULL], rk.fit(file, formula=FULL)),
    ]
    for flags, want in cases:
        command = ["fit", str(file), *flags, "--validate", "3"]
        got = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
        assert_allclose(list(got["coef"].values()), want.coef)
        assert_allclose([term["df"] for term in got["terms"].values()], want.terms().df)
        assert got["importance"] == pytest.approx(want.importance().to_dict())
        assert got["validation"]["ridge"]["rmse"] == pytest.approx(want.validate(3).rmse["ridge"])
    text = CliRunner().invoke(main, [*command, "--model", str(tmp_path / "model")]).stdout
    assert "least squares" in text and "held-out error" in text
    rows = CliRunner().invoke(main, ["predict", str(tmp_path / "model"), str(file)]).stdout.split()
    assert_allclose(np.array(rows[1:], float), want.predict(file))
    for flags in ([], ["--target", "y", "--bound", "x=1"], ["--target", "y", "--prior", "x"]):
        assert CliRunner().invoke(main, ["fit", str(file), *flags]).exit_code == 2
