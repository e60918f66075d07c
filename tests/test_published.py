"""Tables as they are published give the clean table's model, or a message that settles them."""

import bz2
import csv
import gzip
import lzma
import time
import zipfile
from compression import zstd
from datetime import datetime, timedelta

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from datasets import houses
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.tables import stored
from ridgekit.tables.dates import Calendar, dates_of

FRAME = houses().drop(columns="garden").replace({"town": {"Bath": "Bath, Spa"}})
ROW = np.arange(len(FRAME))
TEXT = FRAME.to_csv(index=False).encode()
CLOCK = pd.date_range("2024-10-20 06:00", periods=len(FRAME), freq="9h", tz="America/New_York")


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv", **how):
        if not isinstance(content, bytes | str):
            content = content.to_csv(**{"index": False} | how)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def assert_reads_as(data, twin, **options):
    got, want = rk.fit(data, "price", **options), rk.fit(twin, "price")
    assert sorted(got.feature_names) == sorted(want.feature_names)
    for fit, rows in ((got, twin), (got, data)):
        assert_allclose(fit.predict(rows), want.predict(twin), rtol=1e-7)
    return got


def marked(column, marker, every=7):
    """Return the table with a marker in some cells, and with gaps there."""
    rows, values = ROW % every == 1, FRAME[column]
    written = values.astype(object).mask(rows, marker)
    return FRAME.assign(**{column: written}), FRAME.assign(**{column: values.mask(rows)})


@pytest.mark.parametrize("sep", [",", "\t", " "])
@pytest.mark.parametrize(
    "names",
    [ROW + 1, [f"no {i}" for i in ROW], [f"{i}.1" for i in ROW], CLOCK.strftime("%F %R")],
    ids=["count", "words", "repeats", "dates"],
)
def test_a_header_with_no_field_for_the_row_names(save, sep, names):
    twin = FRAME[["price", "rooms", "town", "area"]].assign(area=FRAME.area.mask(ROW < 2))
    how = {"sep": sep, "index": True, "index_label": False, "quoting": csv.QUOTE_NONNUMERIC}
    assert_reads_as(save(twin.set_axis(names), **how), twin)


def test_row_names_cannot_hide_behind_an_empty_last_column(save):
    rows = [f"{i},{i % 7},{'5' * (i > 150)}" for i in range(200)]
    with pytest.raises(ValueError, match="Line 153 .* one more cell"):
        rk.fit(save("\n".join(["price,area", *rows])), "price")


@pytest.mark.parametrize(
    ("missing", "written", "how"),
    [
        (-200, "-200,0", {"sep": ";", "decimal": ","}),
        ("-200,0", "-200", {"sep": ";", "decimal": ","}),
        (-9999, "-9,999.00", {}),
        ("1e20", "1e+20", {}),
    ],
)
def test_a_numeric_marker_matches_by_value(save, missing, written, how):
    twin = FRAME[["area", "rooms", "price"]]
    assert_reads_as(save(twin, na_rep=written, **how), twin, missing=missing)


def test_a_marker_matches_in_single_precision():
    twin = FRAME.astype({"area": "float32"})
    assert_reads_as(twin.fillna({"area": -99.9}), twin, missing=-99.9)


@pytest.mark.parametrize("marker", [".", "?"])
def test_many_dots_do_not_make_a_category(save, marker):
    written, twin = marked("rooms", marker, every=2)
    with pytest.raises(ValueError, match=f"'rooms' holds numbers, but has '[{marker}]'"):
        rk.fit(save(written), "price")
    assert_reads_as(save(written), twin, missing=marker)
    assert_reads_as(save(written), twin, numeric="Rooms")


@pytest.mark.parametrize("code", [-999, -888.0, 9999, -99.9, 1111])
def test_a_far_code_must_be_settled(save, tmp_path, code):
    written, twin = marked("area", code)
    for data in (save(written), written.infer_objects()):
        with pytest.raises(ValueError, match=f"'{code:g}' at .* 8 more.*--missing.*--numeric"):
            rk.fit(data, "price")
        assert_reads_as(data, twin, missing=code)
        with pytest.raises(ValueError, match="far from its other values"):
            rk.fit(twin, "price").predict(data)
    rk.fit(data, "price", numeric="area").save(tmp_path / "model")
    fit, new = rk.load(tmp_path / "model"), data[1:2]
    step = fit.predict(data)[1] - fit.predict(new.assign(area=0.0))
    assert_allclose(step, code * fit.coef[0])


@pytest.mark.parametrize(
    "values",
    [
        np.resize([499, 999, 1299, 750, 111], 60),
        np.resize([399, 999, 599], 60),
        np.append(-999, ROW[1:]),
        20_000_000 + 7919 * ROW,
        np.append(20240131, 19_000_000 + 50_000 * ROW[1:]),
    ],
    ids=["prices", "few prices", "once", "population", "one like a date"],
)
def test_real_numbers_stay_numbers(values):
    frame = FRAME.assign(area=values)[["area", "price"]]
    assert_allclose(rk.fit(frame, "price").coef, rk.fit(values[:, None], frame.price).coef)
    assert rk.fit(frame, "price").predict(frame.iloc[[1, 1, 2]]).shape == (3,)


def test_an_array_has_no_codes_or_dates():
    X = np.column_stack([np.where(ROW % 5, ROW, -999), 20240101 + ROW % 28, FRAME.area])
    fit = rk.fit(X, FRAME.price)
    assert fit.notes == ["Gave 5 missing cells in 1 column the mean and an indicator: x2."]
    assert np.isfinite(fit.predict(X)).all()


@pytest.mark.parametrize("as_folder", [False, True])
def test_partitioned_parquet_keeps_its_keys(tmp_path, as_folder):
    twin = FRAME.fillna({"town": "Z"}).sort_values(["rooms", "town"]).replace({"town": {"Z": None}})
    twin.to_parquet(folder := tmp_path / "t", partition_cols=["rooms", "town"], index=False)
    (folder / "_SUCCESS").touch()
    got = rk.fit(folder if as_folder else list(folder.rglob("*.parquet")), "price", alpha=1.0)
    assert_allclose(got.predict(FRAME), rk.fit(FRAME, "price", alpha=1.0).predict(FRAME))


def test_the_parts_of_a_folder_keep_their_order(tmp_path):
    dd.from_pandas(FRAME, npartitions=12).to_parquet(tmp_path, write_index=False)
    assert_reads_as(tmp_path, FRAME)


@pytest.mark.parametrize("index", [pd.RangeIndex(1900, 2020, 2), pd.Index(ROW**2)], ids=type)
def test_a_named_index_is_a_column_however_it_arrives(tmp_path, index):
    frame = FRAME.set_axis(index.rename("year"))
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.feather")
    for data in (*tmp_path.iterdir(), pa.table(frame), dd.from_pandas(frame, npartitions=3)):
        assert_reads_as(data, frame)


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%YM%m", "%b %Y", "%Y%m%d", "%d%b%Y"])
def test_short_dates(save, form):
    twin = FRAME.assign(sold=pd.date_range("1850-01", periods=20, freq="MS").repeat(3))
    assert_reads_as(save(twin, date_format=form), twin)


@pytest.mark.parametrize(
    "form",
    [
        *("%b-%d-%Y", "%b  %d %Y", "%b %d, %y", "%Y-%b-%d", "%d/%b/%Y", "%Y %b", "%d%b%Y:%H:%M:%S"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%A, %B %d, %Y", "%YQ%q", "%Y-Q%q", "Q%q %Y"),
    ],
)
def test_dates_with_names_or_quarters(save, form):
    quarters = pd.period_range("1995Q1", periods=60, freq="Q")
    written = quarters.asfreq("D", "start").strftime(form)
    twin = FRAME.assign(sold=quarters.to_timestamp())
    assert_reads_as(save(FRAME.assign(sold=written)), twin)


@pytest.mark.parametrize("form", ["%y-%m-%d", "%y.%m.%d 00:00"])
def test_a_two_digit_year_may_come_first(save, tmp_path, form):
    twin = FRAME.assign(sold=pd.date_range("2010-01-01", periods=60, freq="MS"))
    path = save(twin, date_format=form)
    assert any("--dates 'ymd'" in note for note in rk.fit(path, "price").notes)
    assert_reads_as(path, twin, dates="ymd").save(tmp_path / "model")
    assert_allclose(rk.load(tmp_path / "model").predict(path), rk.fit(twin, "price").predict(twin))


@pytest.mark.parametrize("dtype", ["int64", "float64", "str"])
def test_a_date_as_an_integer(dtype):
    frame = FRAME.assign(sold=FRAME.sold.dt.strftime("%Y%m%d").astype(dtype))
    assert_reads_as(frame, FRAME)
    assert not any("days" in note for note in rk.fit(frame, "price", numeric="sold").notes)


def test_a_target_that_is_read_as_dates_says_so():
    frame = FRAME.assign(price=20240101 + ROW % 28)
    assert "The target is in days since 1970-01-01: price." in rk.fit(frame, "price").notes


def test_periods_are_dates():
    months = pd.period_range("2001-01", periods=60, freq="M", name="sold")
    twin = FRAME.assign(sold=months.to_timestamp())
    assert_reads_as(FRAME.drop(columns="sold").set_axis(months), twin)


def test_two_digit_years(save, tmp_path):
    twin = FRAME.assign(sold=pd.date_range("1955-03-15", periods=60, freq="400D"))
    path = save(twin, date_format="%m/%d/%y")
    with pytest.raises(ValueError, match="two-digit years.*'03/15/55'.*--first-year"):
        rk.fit(path, "price")
    assert_reads_as(path, twin, first_year=1950).save(tmp_path / "model")
    assert_allclose(rk.load(tmp_path / "model").predict(path), rk.fit(twin, "price").predict(twin))
    recent = assert_reads_as(save(FRAME, date_format="%m/%d/%y"), FRAME)
    assert any("as 1970 to 2029" in note for note in recent.notes)


@pytest.mark.parametrize("local", ["UTC0", "EST-10"])
@pytest.mark.parametrize("zone", ["America/New_York", {"EST": "-05:00", "EDT": "-4"}], ids=type)
def test_named_zones(save, monkeypatch, local, zone):
    twin = FRAME.assign(sold=CLOCK)
    path = save(twin, date_format="%Y-%m-%d %H:%M %Z")
    try:
        monkeypatch.setenv("TZ", local)
        time.tzset()
        assert_reads_as(path, twin, timezone=zone)
        for wrong in ((), "Europe/Paris", "-05:00"):
            with pytest.raises(ValueError, match="EDT.*--timezone"):
                rk.fit(path, "price", timezone=wrong)
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize(
    ("form", "east"),
    [
        ("%Y-%m-%d %H:%M:%S.%f", 0),
        ("%Y/%m/%dT%H:%M:%S,%fZ", 0),
        ("%d.%m.%Y %H:%M:%S.%f GMT+3", 3),
        ("%d/%m/%Y %I:%M:%S.%f %p", 0),
        ("%B %d, %Y %H:%M:%S.%f-0530", -5.5),
        ("%d-%b-%Y, %I:%M:%S.%f%p UTC", 0),
    ],
)
def test_dates_agree_with_the_standard_library(form, east):
    seconds = np.random.default_rng(0).integers(-4e9, 4e9, 500) + 0.25
    clocks = (datetime(1970, 1, 1) + timedelta(hours=east, seconds=s) for s in seconds)
    words = [clock.strftime(form) for clock in clocks]
    assert_allclose(dates_of(pa.array(words), Calendar()).dmy * 86400, seconds, 0, 1e-5)
    impossible = pa.array(
        [
            "2023-02-29",
            "31/04/2020",
            "2020-01-01 24:30",
            "2020-13",
            "Marble 2020",
            "Jan 31 10:00:05",
        ]
    )
    assert np.isnan(dates_of(impossible, Calendar())[:2]).all()


def test_typed_cells_of_a_workbook_are_not_parsed_again(tmp_path):
    twin = FRAME.assign(area=(1.001 + ROW / 50).round(3), rooms=FRAME.rooms * 1000 + 234.0)
    mixed = twin.area.astype(object).mask(ROW == 3, "1,061")
    written = twin.assign(area=mixed, rooms=twin.rooms.map(lambda v: f"{v / 1000:.3f}"))
    written.to_excel(path := tmp_path / "a.xlsx", index=False)
    got = rk.fit(path, "price", decimal=",")
    assert_allclose(got.coef, rk.fit(twin, "price").coef)


@pytest.mark.parametrize("first", [10**10, 360_610_001_001_000])
def test_long_codes_match_between_a_file_and_a_frame(save, first):
    frame = FRAME.assign(rooms=(FRAME.rooms % 3 + first).mask(ROW == 5))
    path = save(frame.astype({"rooms": "Int64"}))
    for train, new in ((frame, path), (path, frame)):
        fit = rk.fit(train, "price", categorical="rooms")
        assert f"rooms={first + 1}" in fit.feature_names
        assert_allclose(fit.predict(new), fit.predict(train))


@pytest.mark.parametrize("form", ["${:,.2f}", "{:.2f} €", "{}%", "£ {:.1f}"])
def test_currency_and_percent_signs(save, form):
    twin = FRAME.assign(area=37.5 * ROW - 200)
    written = twin.area.map(form.format).replace({"$-200.00": "($200.00)", "$-50.00": "-$50.00"})
    assert_reads_as(save(twin.assign(area=written)), twin)


def test_an_accountants_dash_does_not_make_a_category():
    frame = FRAME.assign(area=np.where(ROW % 2, [f" ${i}.50 " for i in ROW], " $-   "))
    with pytest.raises(ValueError, match=r"'area' holds numbers, but has '\$-'"):
        rk.fit(frame, "price")


@pytest.mark.parametrize("cells", [("$5", "€7"), ("0.5", "50%")])
def test_mixed_signs_are_refused(cells):
    with pytest.raises(ValueError, match="'area' mixes units"):
        rk.fit(FRAME.assign(area=np.resize(cells, 60)), "price")


@pytest.mark.parametrize("town", ["Bath", '"Bath,  Spa"'])
def test_text_aligned_with_spaces(save, town):
    frame = FRAME.replace({"town": {"Bath, Spa": town}})
    twin = FRAME.replace({"town": {"Bath, Spa": town.strip('"')}})
    assert_reads_as(save(frame.to_string(index=False)), twin)
    assert_reads_as(save(frame.to_string().replace("\n", " \r\n")), twin)


PLAIN = FRAME[["price", "rooms", "area"]].fillna(50.5).round(2)


@pytest.mark.parametrize(
    "above", ["# price is in euros\n# area is in metres", "The price of it\n" * 2]
)
def test_comments_that_name_the_target_are_no_header(save, above):
    assert_reads_as(save(f"{above}\n{PLAIN.to_csv(index=False)}"), PLAIN)


def test_a_wide_title_above_aligned_text(save):
    title = "Table of the price data here\nsource is the city office there\n\n"
    assert_reads_as(save(title + PLAIN.to_string(index=False)), PLAIN)


def test_counted_row_names_beside_an_empty_last_column(save):
    rows = [f'"{i + 1}",{p},{r},{a},' for i, (p, r, a) in enumerate(PLAIN.to_numpy())]
    assert_reads_as(save("\n".join(['"price","rooms","area","notes"', *rows])), PLAIN)


@pytest.mark.parametrize("form", ["{}   {}\t{}", "\t{} {} {}", "{} {} {}\t"])
def test_tabs_among_spaces(save, form):
    lines = [form.format(*row) for row in (PLAIN.columns, *PLAIN.to_numpy())]
    assert_reads_as(save("\n".join(lines)), PLAIN)
    got = rk.fit(save("\n".join(lines[1:])), "V1", header=False)
    assert_allclose(got.coef, rk.fit(PLAIN, "price").coef)


@pytest.mark.parametrize("cells", [ROW % 3 + 0.5, ROW % 3 + 100])
@pytest.mark.parametrize("sep", ["\t", ","])
def test_a_cell_may_hold_numbers_and_a_space(save, cells, sep):
    twin = PLAIN.assign(place=[f"1 {cell}" for cell in cells])
    assert_reads_as(save(twin, sep=sep), twin)


@pytest.mark.parametrize("names", [["price", "area"], ["price", "rooms", "area"]])
def test_decimal_commas_between_spaces_with_no_header(save, names):
    got = rk.fit(save(PLAIN[names], sep=" ", decimal=",", header=False), "V1", header=False)
    assert_allclose(got.coef, rk.fit(PLAIN[names], "price").coef)


def test_the_header_that_numpy_writes(tmp_path):
    np.savetxt(path := tmp_path / "a.txt", PLAIN, header=" ".join(PLAIN))
    assert_reads_as(path, PLAIN)


def test_a_name_of_two_words_does_not_shift_the_header(save):
    twin = PLAIN.rename(columns={"area": "floor area"})
    with pytest.raises(ValueError, match="seems to hold a space"):
        rk.fit(save(twin.to_string()), "price")
    assert_reads_as(save(twin.to_string().replace("floor area", '"floor area"')), twin)


def test_utf_16_with_no_mark_is_suggested(save):
    with pytest.raises(ValueError, match="--encoding 'utf-16-le'"):
        rk.fit(path := save(TEXT.decode().encode("utf-16-le")), "price")
    assert_allclose(rk.fit(path, "price", encoding="utf-16-le").coef, rk.fit(FRAME, "price").coef)


def test_a_space_before_a_quote(save):
    rows = [FRAME.columns, *FRAME.astype(object).fillna("").to_numpy()]
    assert_reads_as(save("\n".join(", ".join(f'"{c}"' for c in row) for row in rows)), FRAME)


@pytest.mark.parametrize("how", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, None])
def test_no_header(save, tmp_path, how):
    twin = FRAME.set_axis(["V1", "V2", "V3", "V4", "V5"], axis=1)
    twin.to_excel(path := tmp_path / "a.xlsx", header=False, index=False)
    path = path if how is None else save("\ufeff" + twin.to_csv(header=False, index=False, **how))
    with pytest.raises(ValueError, match="--no-header"):
        rk.fit(path, "V5")
    got = rk.fit(path, "V5", header=False)
    assert_allclose(got.predict(path, header=False), rk.fit(twin, "V5").predict(twin))


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


DATED = FRAME.assign(sold=FRAME.sold.dt.date).fillna({"town": ""})
WRITERS = {
    "csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT)),
    "csv.bz2": lambda path: path.write_bytes(bz2.compress(TEXT.decode().encode("utf-16"))),
    "csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT.decode().encode("cp1252"))),
    "csv.zst": lambda path: path.write_bytes(zstd.compress(TEXT)),
    "zip": lambda path: zipped(path, **{"__MACOSX/._a.csv": "", "data/": "", "data/a.csv": TEXT}),
    "parquet.zip": lambda path: zipped(path, **{"a.parquet": FRAME.to_parquet()}),
    "parquet.gzip": lambda path: FRAME.to_parquet(path, compression="gzip"),
    "feather": FRAME.to_feather,
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "dta": lambda path: FRAME.astype({"town": "category"}).to_stata(path, write_index=False),
    "sav": lambda path: pyreadstat.write_sav(DATED, path),
    "xpt": lambda path: pyreadstat.write_xport(DATED, path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"table.{suffix}")
    assert_reads_as(path, FRAME)
    path.write_bytes(path.read_bytes()[:333])
    with pytest.raises(ValueError, match=f"table.{suffix} cannot be (read as|unpacked)"):
        rk.fit(path, "price")


def test_a_label_on_one_number_does_not_make_a_category(tmp_path):
    frame, path = DATED.assign(rooms=np.where(ROW % 9, FRAME.rooms, 99)), tmp_path / "a.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels={"rooms": {99: "refused"}})
    with pytest.raises(ValueError, match="'rooms' holds numbers, but has 'refused'"):
        rk.fit(path, "price")


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.rds", "is an R data file"), ("a.tar.gz", "tar, 7z"), ("a.bin", "is not UTF-8 text")],
)
def test_other_formats_are_named(save, name, message):
    with pytest.raises(ValueError, match=message):
        rk.fit(save(b"\x00\x01price\x00", name), "price")


def test_an_archive_holds_one_table_of_a_bounded_size(save, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="holds 2 files"):
        rk.fit(zipped(tmp_path / "a.zip", a=TEXT, b=TEXT), "price")
    monkeypatch.setattr(stored, "FREE_BYTES", 2**20)
    large = b"x,price\n" + b"1,2\n" * 2**20
    packed = (zipped(tmp_path / name, a=large) for name in ("b.zip", "b.xlsx"))
    for path in (*packed, save(lzma.compress(large, preset=1), "b.csv.xz")):
        with pytest.raises(ValueError, match="expands past the limit of 200 times"):
            rk.fit(path, "price")
