"""Saved models."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from datasets import ROOT, houses, problem
from numpy.testing import assert_allclose, assert_array_equal

import ridgekit as rk

FIXTURES = ROOT / "tests" / "fixtures"
FRAME = houses().assign(rent=lambda frame: frame.price / 200 + frame.rooms**2)
WIDE = problem(0, 15, 40)
CASES = {
    "table": (FRAME, "price", {"ignore": "rent"}),
    "two targets": (FRAME, ["price", "rent"], {"unpenalized": ["town", "area"], "cv": 3}),
    "own rows": (FRAME.assign(rent=FRAME.rent.where(FRAME.rooms > 1)), ["price", "rent"], {}),
    "groups": (FRAME, "price", {"ignore": "rent", "groups": "rooms"}),
    "least squares": (FRAME, "price", {"alpha": 0}),
    "mean": (FRAME, "price", {"alpha": np.inf}),
    "wide": (*WIDE, {"ignore": 3}),
    "float32": (WIDE[0].astype(np.float32), WIDE[1], {}),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "saved.model"


@pytest.mark.parametrize(("data", "target", "options"), CASES.values(), ids=CASES)
def test_a_loaded_model_does_what_the_original_does(file, data, target, options):
    fit = rk.fit(data, target, **options)
    fit.save(file)
    rk.load(file).save(file)
    loaded = rk.load(file)
    assert_array_equal(loaded.predict(data), fit.predict(data), strict=True)
    assert_allclose(loaded.predict_interval(data), fit.predict_interval(data), rtol=1e-12)
    pd.testing.assert_frame_equal(loaded.to_frame(), fit.to_frame(), rtol=1e-10)
    assert_array_equal(loaded.alpha, fit.alpha)
    assert loaded.rows == fit.rows
    pd.testing.assert_frame_equal(loaded.to_frame("debiased"), fit.to_frame("debiased"), rtol=1e-7)
    assert "needs the training rows" in " ".join(str(loaded.summary()).split())


def test_a_loaded_model_says_what_it_cannot_do(file):
    rk.fit(FRAME, "price").save(file)
    loaded = rk.load(file)
    jobs = [
        lambda: loaded.path,
        loaded.diagnostics,
        lambda: loaded.to_frame("hc3"),
        lambda: loaded.loo_r_squared,
    ]
    for job in [*jobs, lambda: loaded.predict_interval(FRAME, method="jackknife+")]:
        with pytest.raises(ValueError, match="needs the training rows"):
            job()


def test_the_covariance_can_be_cut_or_left_out(file):
    fit = rk.fit(*WIDE, alpha=5.0)
    widths = []
    for rank in (0, 5, 14):
        fit.save(file, covariance=rank)
        widths.append(np.diff(rk.load(file).predict_interval(WIDE[0])))
    assert (widths[0] > widths[1]).all()
    assert (widths[1] > widths[2]).all()
    assert_allclose(widths[2], np.diff(fit.predict_interval(WIDE[0])))
    fit.save(file, covariance=False)
    assert_array_equal(rk.load(file).predict(WIDE[0]), fit.predict(WIDE[0]))
    assert_array_equal(rk.load(file).to_frame().iloc[:, :-1], fit.to_frame().iloc[:, :-1])
    with pytest.raises(ValueError, match="saved without it"):
        rk.load(file).predict_interval(WIDE[0])


def test_the_size_does_not_grow_with_the_rows(file):
    rk.fit(houses(20_000), "price").save(file)
    assert file.stat().st_size < 8000


def test_any_damage_is_noticed_or_harmless(file):
    fit = rk.fit(FRAME, "price")
    fit.save(file)
    whole, want, noticed = file.read_bytes(), fit.predict_interval(FRAME), 0
    for place in range(0, len(whole), 13):
        for content in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :],
        ):
            file.write_bytes(content)
            try:
                loaded = rk.load(file)
            except ValueError as error:
                noticed += "damaged" in str(error)
            else:
                assert_allclose(loaded.predict_interval(FRAME), want)
    assert noticed > len(whole) / 13


def test_a_newer_file_asks_for_an_upgrade(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "ridgekit model", "version": 3}))
    with pytest.raises(ValueError, match="format version 3.*Upgrade"):
        rk.load(file)


def test_a_failed_save_keeps_the_old_file(file, monkeypatch):
    file.write_text("old")
    monkeypatch.setattr(np, "save", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rk.fit(FRAME, "price").save(file)
    assert [path.read_text() for path in file.parent.iterdir()] == ["old"]


def test_an_input_is_never_overwritten(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "data.csv")
    (tmp_path / "link").symlink_to(tmp_path / "data.csv")
    monkeypatch.chdir(tmp_path)
    fit = rk.fit("data.csv", "price")
    monkeypatch.chdir(ROOT)
    for write in (fit.save, fit.report):
        with pytest.raises(ValueError, match="is an input"):
            write(tmp_path / "link")


def test_a_version_1_file_still_opens_whole():
    """Never regenerate these two files. Every later release must pass this test as it is."""
    loaded, want = (
        rk.load(FIXTURES / "version-1.model"),
        json.loads((FIXTURES / "version-1.json").read_text()),
    )
    assert loaded.feature_names == want["feature_names"]
    assert_allclose(loaded.alpha, want["alpha"])
    assert_allclose(loaded.predict_interval(want["rows"]), want["intervals"], rtol=1e-10)
    assert_allclose(loaded.to_frame().std_error, want["std_error"], rtol=1e-8)


def test_a_version_1_file_can_be_saved_again(file):
    old = rk.load(FIXTURES / "version-1.model")
    old.save(file)
    assert str(rk.load(file).summary()) == str(old.summary())
    assert "credible intervals" in str(old.summary())
    assert np.isfinite(old.to_frame("debiased").p_value).all()
    assert np.isfinite([*old.terms().p_value, *old.importance()]).all()


def test_a_version_2_file_still_opens_whole():
    """Once released, never regenerate these two files."""
    loaded = rk.load(FIXTURES / "version-2.model")
    want = json.loads((FIXTURES / "version-2.json").read_text())
    assert loaded.feature_names == want["feature_names"]
    assert_allclose(loaded.alpha, np.array(want["alpha"], float))
    assert_allclose(loaded.predict_interval(want["rows"]), want["intervals"], rtol=1e-10)
    found = {"table": loaded.to_frame()[want["columns"]], "terms": loaded.terms()}
    found["contrast"] = loaded.contrast({"street=a": 1, "street=b": -1})
    for name, values in (found | {"effect": loaded.effect("area")[::25]}).items():
        assert_allclose(values, np.array(want[name], float), rtol=1e-6, atol=1e-12)
    assert "clustered by group" in str(loaded.summary())
