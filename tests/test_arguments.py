"""The ways in which people hand `rk.fit` its targets, and ask it for results."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from datasets import DIABETES, houses
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits

import ridgekit as rk
from ridgekit.cli import main
from ridgekit.tables import frames

FRAME = houses()


@pytest.mark.parametrize("leave_out", [{"ignore": "price"}, {"features": list(FRAME)[:-1]}])
def test_a_target_may_be_computed_from_a_column_that_is_left_out(leave_out):
    want = rk.fit(FRAME.assign(price=np.log(FRAME.price)), "price")
    assert_allclose(rk.fit(FRAME, np.log(FRAME.price), **leave_out).coef, want.coef)


@pytest.mark.parametrize("options", [{}, {"ignore": "area"}, {"features": ["area", "price"]}])
def test_a_target_is_not_predicted_from_its_own_column(options):
    with pytest.raises(ValueError, match="add ignore='price'"):
        rk.fit(FRAME, np.log(FRAME.price), **options)


@pytest.mark.parametrize("role", ["target", "weights", "groups"])
def test_a_shuffled_series_is_refused(role):
    data = FRAME.drop(columns="price")
    given = {"target": FRAME.price, role: FRAME.price.sample(frac=1, random_state=0)}
    with pytest.raises(ValueError, match=f"data and {role} have the same row labels"):
        rk.fit(data, **given)


@pytest.mark.parametrize(
    "index", [np.arange(60) + 7, np.arange(60) % 30, [np.arange(60)[::-1], np.zeros(60)]]
)
def test_a_frame_with_other_labels_is_paired_by_position(index):
    data = FRAME.drop(columns="price").set_index(index)
    assert rk.fit(data, FRAME.price).alpha == rk.fit(FRAME, "price").alpha


def test_an_index_of_columns_names_the_targets():
    assert rk.fit(FRAME, FRAME.columns[[1, 5]]).targets == ["rooms", "price"]


def test_one_row_is_a_dict_or_a_series():
    fit = rk.fit(FRAME, "price")
    for row in (FRAME.iloc[1], FRAME.iloc[1].to_dict() | {"tags": ["a", "b"]}):
        assert_allclose(fit.predict(row), fit.predict(FRAME)[1:2])


@pytest.mark.parametrize("from_file", [True, False])
def test_leading_zeros_do_not_part_a_file_from_its_frame(from_file, tmp_path):
    FRAME.assign(rooms=FRAME.rooms.map("{:03}".format)).to_csv(path := tmp_path / "a.csv")
    fit = rk.fit(path if from_file else FRAME, "price", categorical="rooms")
    assert_allclose(fit.predict(path), fit.predict(FRAME))


def test_levels_that_differ_in_leading_zeros_stay_apart():
    codes = np.array(["7", "07", "8"])[np.arange(60) % 3]
    data = pd.DataFrame({"code": codes, "y": 5.0 * (codes == "07")})
    fit = rk.fit(data, "y", alpha=0, categorical="code")
    assert_allclose(fit.predict(data[:3]), [0, 5, 0], atol=1e-12)
    with pytest.warns(rk.RidgeWarning, match="unseen.*'007'"):
        fit.predict({"code": "007"})


def test_the_cross_validated_score_is_that_of_refitting():
    data, fit = pd.read_csv(DIABETES), rk.fit(DIABETES, "progression", cv=5)
    model = rk.Ridge(fit.alpha, standardize=True)
    held_out = cross_val_predict(model, data.iloc[:, :-1], data.progression, cv=5)
    want = 1 - np.mean((held_out - data.progression) ** 2) / data.progression.var(ddof=0)
    command = ["fit", str(DIABETES), "--target", "progression", "--json", "--cv", "5"]
    printed = json.loads(CliRunner().invoke(main, command).stdout)["cv_r_squared"]
    assert_allclose([fit.cv_r_squared, printed], want, rtol=1e-9)
    assert np.isnan(rk.fit(data, "progression").cv_r_squared)


def test_several_targets_get_one_table(tmp_path):
    fit = rk.fit(FRAME.rename(columns={"rooms": "<b>"}), ["<b>", "price"], cv=3)
    heading, *rows = fit.summary().overview
    assert heading[:5] == ["target", "alpha", "df", "R²", "cross-validated R²"]
    assert_allclose([float(row[4]) for row in rows], fit.cv_r_squared, rtol=1e-3)
    fit.report(tmp_path / "report.html")
    for page in (fit.summary()._repr_html_(), (tmp_path / "report.html").read_text()):
        assert "All targets" in page
        assert "<b>" not in page


def test_a_bare_array_that_copies_a_column_is_refused():
    with pytest.raises(ValueError, match="also holds the target 'price'"):
        rk.fit(FRAME, FRAME.price.to_numpy())
    assert (
        rk.fit(FRAME, FRAME.price.to_numpy(), ignore="price").alpha == rk.fit(FRAME, "price").alpha
    )


def test_names_joined_by_commas_get_a_hint():
    with pytest.raises(ValueError, match="repeat the option"):
        rk.fit(FRAME, "price", ignore="area,rooms")


def test_reading_ahead_changes_no_fit_and_leaves_no_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "batch_rows", lambda _: 7)
    FRAME.to_parquet(path := tmp_path / "a.parquet")
    FRAME.assign(area=[[1]] * 60).to_parquet(bad := tmp_path / "b.parquet")
    before = set(threading.enumerate())
    with threadpool_limits(1):
        want = rk.fit(path, "price", stream=True).coef
    with threadpool_limits(2):
        assert_allclose(rk.fit(path, "price", stream=True).coef, want, rtol=1e-9)
        with pytest.raises(ValueError, match="cannot be used"):
            rk.fit([path, bad], "price")
    assert set(threading.enumerate()) <= before
