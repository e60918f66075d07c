"""The command line."""

import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from datasets import DIABETES, houses
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.cli import main

COMMAND = [sys.executable, "-m", "ridgekit"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    houses().to_csv("houses.csv", index=False)


def test_json_is_the_model_of_rk_fit():
    result, want = (
        run("fit", DIABETES, "--target", "progression", "--json"),
        rk.fit(DIABETES, "progression"),
    )
    got = json.loads(result.stdout)
    assert (got["rows"], list(got["coef"])) == (442, want.feature_names)
    assert [got["alpha"], got["intercept"], *got["coef"].values()] == [
        want.alpha,
        want.intercept,
        *want.coef,
    ]
    assert_allclose(got["alpha"], 14.893602, rtol=1e-6)


def test_options_reach_rk_fit():
    flags = "--target price --ignore sold --categorical rooms --unpenalized area"
    flags += " --no-standardize --criterion gcv --json"
    want = rk.fit(
        "houses.csv",
        "price",
        None,
        "gcv",
        False,
        ignore="sold",
        categorical="rooms",
        unpenalized="area",
    )
    result = run("fit", "houses.csv", *flags.split())
    assert list(json.loads(result.stdout)["coef"].values()) == list(want.coef)
    assert "2 columns as categories" in result.stderr


def test_json_has_null_for_what_is_infinite_or_undefined():
    text = run(
        "fit", "houses.csv", "--target", "price", "--target", "rooms", "--alpha", "inf", "--json"
    ).stdout
    got = json.loads(text, parse_constant=pytest.fail)
    assert got["alpha"] == {"price": None, "rooms": None}
    assert got["cv_r_squared"] == {"price": None, "rooms": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv --target price", "no file absent.csv"),
        ("fit . --target price", "only Parquet files"),
        ("fit houses.csv --target prise", "Did you mean 'price'"),
        ("fit houses.csv --target town", "must be numbers, but column 'town'"),
        ("fit houses.csv --target price --alpha -1", "alpha == -1"),
        ("fit houses.csv --target price --errors cluster", "groups"),
        ("fit houses.csv --target price --model houses.csv", "is an input"),
        ("fit houses.csv --target price --report absent/a.html", "no folder absent"),
        ("fit houses.csv --target price --encoding klingon", "not a known text encoding"),
        ("predict houses.csv houses.csv", "not a ridgekit model"),
        ("predict houses.csv houses.csv --output houses.csv", "is an input"),
    ],
)
def test_an_error_is_one_line(arguments, message):
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert pd.Series(result.stderr.splitlines()[-1]).str.contains(f"^Error: .*(?:{message})").all()


def test_predictions_match_columns_by_name_and_keep_others():
    run("fit", "houses.csv", "--target", "price", "--model", "m")
    new = houses(8, seed=1).drop(columns="price").iloc[:, ::-1]
    new["id"] = ["007", "=1+1", "-3.5", "@x", "a,b", "+SUM(A1)", "", "NA"]
    new.to_csv("new.csv", index=False)
    assert (
        run(
            "predict", "m", "new.csv", "--interval", 0.9, "--keep", "ID", "--output", "out.csv"
        ).stdout
        == ""
    )
    got, fit = (
        pd.read_csv("out.csv", dtype={"id": str}, keep_default_na=False),
        rk.fit(houses(), "price"),
    )
    assert list(got.id) == ["007", "'=1+1", "-3.5", "'@x", "a,b", "'+SUM(A1)", "", "NA"]
    assert_allclose(
        got[["prediction", "lower", "upper"]],
        np.column_stack([fit.predict(new), fit.predict_interval(new, 0.9)]),
    )
    new.assign(town="Ely").to_csv("new.csv", index=False)
    result = run("predict", "m", "new.csv")
    assert pd.read_csv(io.StringIO(result.stdout)).shape == (8, 1)
    assert "unseen in training in 8 cell" in result.stderr
    new.drop(columns="rooms").to_csv("new.csv", index=False)
    assert "has no column 'rooms'" in run("predict", "m", "new.csv").stderr


def test_names_cannot_steer_the_terminal():
    houses().rename(columns={"town": "\x1b[2J[bold]town\u202e"}).to_csv("houses.csv", index=False)
    result = CliRunner().invoke(main, ["fit", "houses.csv", "--target", "price"], color=True)
    assert r"\x1b[2J[bold]town\u202e=Bath" in result.stdout
    assert "\x1b" not in result.output


def test_help_and_version():
    assert rk.__version__ in run("--version").stdout
    for command in ([], ["fit"], ["predict"]):
        assert "Examples:" in run(*command, "--help").stdout


def test_a_fit_imports_nothing_slow():
    arguments = [
        sys.executable,
        "-X",
        "importtime",
        *COMMAND[1:],
        "fit",
        "houses.csv",
        "--target",
        "price",
    ]
    log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert not loaded & {"sklearn", "pandas", "matplotlib", "scipy.stats", "scipy.optimize", "dask"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", ["pipe", "interrupt"])
def test_a_closed_pipe_or_ctrl_c_ends_cleanly(stop):
    run("fit", "houses.csv", "--target", "price", "--model", "m")
    houses(30_000).to_csv("new.csv", index=False)
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [*COMMAND, "predict", "m", "new.csv"], stdout=-1, stderr=-1, preexec_fn=restore
    ) as process:
        assert process.stdout.readline() == b"prediction\n"
        if stop == "pipe":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert process.stderr.read() == (b"" if stop == "pipe" else b"Interrupted.\n")
        assert process.wait() == (1 if stop == "pipe" else 130)
