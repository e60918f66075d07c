"""A long text file is parsed once, and gives the model of the same table in memory."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.analysis import findings
from ridgekit.cli import main
from ridgekit.data.runs import may_be_sampled, sample_places
from ridgekit.tables import table, text_file
from ridgekit.tables.cells import parse

N = 9000
ROW = np.arange(N)


@pytest.fixture
def passes(monkeypatch):
    """Make a small file count as long, and list its passes."""
    seen, read = [], table.Selection.read
    monkeypatch.setattr(table, "KEPT_BYTES", 0)
    monkeypatch.setattr(text_file, "_block_size", lambda _: 40_000)
    monkeypatch.setattr(table.Selection, "read", lambda *given: seen.append(1) or read(*given))
    return seen


def long_frame(n=N, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((n, 3)).round(4), columns=["a", "b", "c"])
    frame = frame.assign(town=rng.choice(list("uvwxyz"), n), w=rng.integers(1, 4, n))
    noise = rng.standard_normal(n)
    return frame.assign(y=(frame.a - frame.b + (frame.town == "v") + noise).round(4))


FRAME = long_frame()
LATE = ROW > N - 500
CHANGES = {
    "plain": {},
    "late level": {"town": FRAME.town.mask(LATE & (ROW % 2 == 0), "a")},
    "dummies": {"d": (FRAME.a > 1) * 1, "e": (FRAME.b > 1).mask(LATE), "f": 0, "g": "same"},
    "late gaps": {"c": FRAME.c.mask(LATE), "town": FRAME.town.mask(ROW > N - 2000)},
    "early gaps": {"c": (FRAME.c + ROW / 1000 + 1e6).mask(ROW % 3 == 0)},
    "dates": {"c": (pd.Timestamp("2020-01-13") + pd.to_timedelta(ROW, "h")).strftime("%d/%m/%Y")},
    "identifier": {"id": [f"r{i}" for i in ROW]},
    "constant": {"c": np.where(ROW % 3, 0.3, 0.1 + 0.2)},
    "late fraction": {"w": FRAME.w.astype(object).mask(LATE, 2.5)},
}
CONTRADICTIONS = {
    "digits, then labels": {"town": FRAME.town.mask(ROW < 1500, "007")},
    "labels, then digits": {"town": FRAME.town.mask(ROW > 6000, "007")},
    "empty, then large": {"c": (1e9 + FRAME.c).mask(ROW < 3000)},
    "constant with gaps": {"c": np.where(ROW % 3, 0.3, np.nan)},
    "like an identifier": {"town": FRAME.town.mask(ROW < 30, ROW.astype(str) + "x")},
    "dates, then numbers": {"c": np.where(ROW < 1500, 20240101 + ROW % 28, 2e7 + 100 * ROW)},
}


def assert_same(path, frame, **options):
    got = rk.fit(path, "y", stream=True, **options)
    want = rk.fit(frame, "y", **options)
    assert got.feature_names == want.feature_names
    assert_allclose(got.predict(frame), want.predict(frame), atol=1e-6)
    assert_allclose(got.to_frame().std_error, want.to_frame().std_error, rtol=1e-4)
    return got


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_one_pass_gives_the_model(tmp_path, passes, change):
    (frame := FRAME.assign(**change)).to_csv(path := tmp_path / "a.csv", index=False, na_rep="NA")
    fit = rk.fit(path, "y", stream=True)
    predictions = fit.predict(path)
    assert len(passes) == 2
    assert_allclose(predictions, assert_same(path, frame).predict(frame))


@pytest.mark.parametrize("change", CONTRADICTIONS.values(), ids=CONTRADICTIONS)
def test_a_late_cell_may_contradict_the_start(tmp_path, passes, change):
    (frame := FRAME.assign(**change)).to_csv(path := tmp_path / "a.csv", index=False)
    assert_same(path, frame)


def test_weights_merged_labels_and_formulas(tmp_path, passes):
    frame = FRAME.assign(town=FRAME.town.mask(LATE, "V"), a=FRAME.a.mask(ROW % 5 == 0))
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    assert_same(path, frame, weights="w", case="merge")
    for formula in ("y ~ a + b", "y ~ s(b) + c", "log(w) ~ a + b"):
        got, want = (rk.fit(data, formula=formula, stream=True) for data in (path, frame))
        assert_allclose(got.predict(frame), want.predict(frame), atol=1e-6)


def test_a_late_cell_may_change_how_early_ones_are_read(tmp_path, passes):
    thousands = FRAME.w * 1000 + 234
    frame = pd.DataFrame({"x": thousands.mask(LATE, 1234567), "y": FRAME.w + ROW % 2})
    written = frame.assign(x=[f"{x:,}".replace(",", ".") for x in frame.x])
    written.to_csv(path := tmp_path / "a.csv", index=False)
    want = rk.fit(frame, "y")
    want.save(model := tmp_path / "model")
    assert_allclose(rk.fit(path, "y", stream=True).coef, want.coef)
    output = CliRunner().invoke(main, ["predict", str(model), str(path)]).stdout
    assert_allclose(np.array(output.split()[1:], float), want.predict(frame))


def test_a_late_error_leaves_no_predictions(tmp_path, passes):
    rk.fit(FRAME, "y").save(model := tmp_path / "model")
    FRAME.astype(object).mask(pd.Series(ROW == N - 3), "x", axis=0).to_csv(tmp_path / "a.csv")
    result = CliRunner().invoke(main, ["predict", str(model), str(tmp_path / "a.csv")])
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"'x' at line {N - 1}" in result.stderr


def test_a_change_after_the_only_pass_is_noticed(tmp_path, passes):
    FRAME.to_csv(path := tmp_path / "a.csv", index=False)
    fit, status = rk.fit(path, "y", stream=True), path.stat()
    path.write_bytes(path.read_bytes().replace(b",u,", b",v,", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ValueError, match="has changed"):
        fit.summary()


@pytest.mark.parametrize("stray", [None, "y", "a"])
def test_a_summary_reads_again_only_for_rows_that_stand_out(tmp_path, passes, monkeypatch, stray):
    monkeypatch.setattr(findings, "_LONG_ROWS", 0)
    monkeypatch.setattr(text_file, "_block_size", lambda _: 400_000)
    frame = long_frame(70_000)
    row = np.setdiff1d(np.arange(len(frame)), sample_places(len(frame), 10))[9000]
    if stray:
        frame.loc[row, stray] = 300
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    fit = rk.fit(path, "y", stream=True)
    before, facts = len(passes), dict(fit.summary().sections[0].facts)
    assert len(passes) - before == bool(stray)
    assert facts["influential rows"].startswith(f"line {row + 2} " if stray else "a sample")
    assert float(facts["leave-one-out R²"]) == pytest.approx(fit.loo_r_squared, abs=1e-4)


def test_a_pass_keeps_every_row_that_the_sample_will_want():
    rng = np.random.default_rng(0)
    for n, p in zip(10 ** rng.uniform(1, 10, 300), rng.integers(1, 300, 300), strict=True):
        places = sample_places(int(n), p)
        assert (np.diff(places, prepend=-1, append=int(n)) > 0).all()
        assert may_be_sampled(places, rng.integers(1, int(n) + 1), rng.integers(1, p + 1)).all()


@pytest.mark.filterwarnings("error")
def test_keeping_a_sample_of_labels_gives_no_warning():
    text = parse(pa.array(["a", "b", None, "c"]), "town", (), as_text=True)
    kept = text.take(np.array([2, 3])).compacted()
    assert (kept.codes.tolist(), kept.labels()) == ([-1, 0], ["c"])
