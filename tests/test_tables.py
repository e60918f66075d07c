"""Tables as people save them give the clean model, or a message that names the cause."""

import gzip
import re
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from datasets import houses, shared, table
from numpy.testing import assert_allclose
from oracle import refit
from sklearn.model_selection import KFold

import ridgekit as rk
from ridgekit.tables import frames, levels

FRAME = houses()
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines()


def fit_text(tmp_path, content, name="houses.csv", **options):
    (path := tmp_path / name).write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return rk.fit(path, "price", **options)


def assert_same(got, want):
    assert [name.casefold() for name in got.feature_names] == [
        name.casefold() for name in want.feature_names
    ]
    assert_allclose(
        [got.alpha, got.intercept, *got.coef], [want.alpha, want.intercept, *want.coef], rtol=1e-7
    )


def with_cell(line, column, value):
    frame = FRAME.astype(object)
    frame.loc[line - 2, column] = value
    return frame.to_csv(index=False)


def with_line(number, text):
    return "\n".join([*LINES[: number - 1], text, *LINES[number - 1 :]]) + "\n"


def styled(column, style):
    return FRAME.assign(**{column: FRAME[column].map(style, na_action="ignore")})


def test_the_encoding_is_the_documented_one():
    fit = rk.fit(FRAME, "price", alpha=2.0)
    town = pd.get_dummies(FRAME.town).assign(missing=FRAME.town.isna())
    days = (FRAME.sold - pd.Timestamp(0)).dt.days
    X = np.column_stack(
        [
            FRAME.area.fillna(FRAME.area.mean()),
            FRAME.area.isna(),
            FRAME.rooms,
            town,
            days,
            FRAME.garden,
        ]
    ).astype(float)
    scale = np.where([1, 0, 1, 0, 0, 0, 0, 1, 1], X.std(axis=0), 1)
    assert_allclose(
        np.append(fit.coef, fit.intercept),
        np.append(*refit(X, FRAME.price.to_numpy(), 2.0, scale=scale)),
    )
    assert fit.feature_names == [
        "area",
        "area (missing)",
        "rooms",
        "town=Bath",
        "town=None",
        "town=Orléans",
        "town=(missing)",
        "sold",
        "garden",
    ]


SAME = {
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "bom": "\ufeff" + CLEAN,
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed ends": CLEAN.replace("\n", "\r\n", 7),
    "no last newline": CLEAN.rstrip(),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "spaces and quotes": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "upper header": "\n".join([LINES[0].upper(), *LINES[1:]]),
    "blank rows": "\n\n" + with_line(9, "\n  \n,,,,,\n,,") + "\n\n",
    "title": "Houses, by price\n\nprice\nMade today,,,,,\n" + CLEAN,
    "title and semicolons": "Houses, sold\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
    "NA": FRAME.to_csv(index=False, na_rep="NA"),
    "n/a": FRAME.to_csv(index=False, na_rep="n/a"),
    "decomposed": CLEAN.replace("é", unicodedata.normalize("NFD", "é"), 3),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": styled("price", "{:,.0f}".format).to_csv(index=False),
    "thousands with dots": styled("price", lambda v: f"{v:,.0f}".replace(",", ".")).to_csv(
        index=False, sep=";", decimal=","
    ),
    "thousands with spaces": styled("price", lambda v: f"{v:,.0f}".replace(",", "\u202f")).to_csv(
        index=False
    ),
    "day first": FRAME.to_csv(index=False, date_format="%d.%m.%Y"),
    "month first": FRAME.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": FRAME.to_csv(index=False, date_format="%d %b %Y"),
    "times": FRAME.to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%SZ"),
    "row index": FRAME.to_csv(),
    "identifier": FRAME.assign(id=[f"h{i}" for i in FRAME.index]).to_csv(index=False),
    "empty column": CLEAN.replace("\n", ",\n"),
    "trailing separators": LINES[0] + "\n" + "".join(f"{line},\n" for line in LINES[1:]),
    "padded title": "Target:,price,,,,\n" + CLEAN,
    "separator after the header": CLEAN.replace("\n", ",\n", 1),
    "no target": with_line(5, "1,2,Nowhere,2020-01-01,True,"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_same_model_from_any_saving(tmp_path, content):
    fit, want = fit_text(tmp_path, content), rk.fit(FRAME, "price")
    assert_same(fit, want)
    if content not in (SAME["no target"], SAME["blank rows"]):
        assert_allclose(want.predict(tmp_path / "houses.csv"), want.predict(FRAME))


def test_every_container_gives_the_same_model(tmp_path):
    frame = FRAME.assign(area=FRAME.area / 3e9)
    want = rk.fit(frame, "price")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    frame[:25].to_csv(tmp_path / "first.csv", index=False)
    frame[25:].iloc[:, ::-1].to_parquet(tmp_path / "second.parquet", index=False)
    files = [tmp_path / name for name in ("a.parquet", "a.xlsx", "a.csv.gz")] + [
        [tmp_path / "first.csv", tmp_path / "second.parquet"]
    ]
    frames = [
        pl.from_pandas(frame),
        pa.table(frame),
        frame.astype({"town": "category", "rooms": "Int8"}),
        frame.astype(object),
        frame.set_index("area"),
        pl.from_pandas(frame).cast({"town": pl.Categorical}),
    ]
    for data in files + frames:
        assert_same(rk.fit(data, "price"), want)
    assert_same(rk.fit(frame.drop(columns="price"), frame.price), want)


TOTALS = f"{FRAME.area.sum()},{FRAME.rooms.sum()},{{}},,,{FRAME.price.sum()}"
AMBIGUOUS_DATES = styled(
    "sold", lambda day: f"{day.day % 12 + 1:02}/{day.month:02}/{day.year}"
).to_csv(index=False)
THOUSANDS_OR_DECIMALS = styled("price", lambda v: f"{v:,.0f}").drop(columns="area")
REFUSED = {
    "stray word": (
        with_cell(9, "area", "unknown"),
        "'area' holds numbers, but has 'unknown' at line 9 .*--missing",
        {"missing": "unknown"},
    ),
    "stray target": (
        with_cell(9, "price", "?"),
        "'price' holds numbers, but has '\\?' at line 9",
        {"missing": "?"},
    ),
    "stray date": (
        with_cell(7, "sold", "soon"),
        "'sold' holds dates, but has 'soon' at line 7",
        {"ignore": "sold"},
    ),
    "one unit": (with_cell(4, "area", "80 m2"), "'80 m2' at line 4", {"categorical": "area"}),
    "all units": (
        styled("area", "{} m2".format).to_csv(index=False),
        "numbers with the unit 'm2'.*line .*--categorical",
        {"categorical": "area"},
    ),
    "infinity": (with_cell(6, "area", "inf"), "'inf' at line 6.*--skip-rows 6", {"skip_rows": 6}),
    "labelled totals": (
        CLEAN + TOTALS.format("Total"),
        "totals row at line 62.*--skip-rows 62",
        {"skip_rows": 62},
    ),
    "bare totals": (
        CLEAN + TOTALS.format(""),
        "totals row at line 62.*--skip-rows 62",
        {"skip_rows": 62},
    ),
    "short row": (
        with_line(12, "\n1,2"),
        "Line 13 .* ragged: it has 2 cells.*--skip-rows 13",
        {"skip_rows": 13},
    ),
    "long row": (
        with_line(2, "1,2,3,4,5,6,7"),
        "Line 2 .* ragged: it has 7 cells",
        {"skip_rows": 2},
    ),
    "footer": (CLEAN + "Source: the registry\n", "Line 62 .* ragged", {"skip_rows": 62}),
    "duplicates": (
        CLEAN.replace("rooms", "area"),
        "duplicate column name: columns 1 and 2.*--ignore",
        {"ignore": "area"},
    ),
    "numbers": (
        THOUSANDS_OR_DECIMALS.to_csv(index=False),
        "'price' is ambiguous.*line 2.*--decimal",
        {"decimal": "."},
    ),
    "dotted numbers": (
        THOUSANDS_OR_DECIMALS.to_csv(index=False, sep=";").replace(",", "."),
        "'price' is ambiguous",
        {"decimal": ","},
    ),
    "mixed marks": (
        with_cell(8, "area", "80,5"),
        "'area' mixes two ways.*'80,5' at line 8",
        {"skip_rows": 8},
    ),
    "dates": (AMBIGUOUS_DATES, "'sold' is ambiguous.*line .*--dates", {"dates": "dmy"}),
    "case": (
        with_cell(3, "town", "BATH"),
        "differ only in case.*'BATH' at line 3.*--case",
        {"case": "merge"},
    ),
}


@pytest.mark.parametrize(("content", "message", "remedy"), REFUSED.values(), ids=REFUSED)
def test_a_message_names_the_cause_and_an_option_that_settles_it(
    tmp_path, content, message, remedy
):
    with pytest.raises(ValueError, match=message):
        fit_text(tmp_path, content)
    assert fit_text(tmp_path, content, **remedy).rows in (59, 60)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (LINES[0], {}, "has no rows"),
        (LINES[0] + "\n", {}, "has no rows"),
        (CLEAN.replace("price", "prices"), {}, "no column 'price'. Did you mean 'prices'"),
        (CLEAN, {"ignore": "twon"}, "Did you mean 'town'"),
        (CLEAN, {"weights": "area"}, "weights, column 'area', have no value at line"),
        (CLEAN, {"groups": "town"}, "groups, column 'town', have no value at line"),
        (CLEAN, {"features": "price"}, "is the target"),
        (CLEAN, {"alpha": 1, "cv": 3}, "not both"),
        ('price,note\n1,a\n2,"b\n3,c\n4,d\n', {}, "Line 3 .* stray quote"),
        ('x,g,price\n1,a,2\n2,",3\n3,",5\n4,a,6\n', {}, "Line 3 .* stray quote"),
        ('x,price,g\n1,2,a\n3,5,"a\n4,6,b\n\n', {}, "Line 3 .* stray quote"),
        (CLEAN + f"1,1,All,,,{FRAME.price.sum()}", {"ignore": "town"}, "totals row at line 62"),
        (CLEAN, {"dates": "ydm"}, "dates must be one of"),
        ("price\n1\n2\n", {}, "no predictor"),
        ("price," + "x," * 100_001, {}, "past the limit of 100,000"),
    ],
    ids=range(16),
)
def test_what_cannot_be_fitted(tmp_path, content, options, message):
    with pytest.raises(ValueError, match=message):
        fit_text(tmp_path, content, **options)


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(levels, "MOST_LEVELS", 2)
    with pytest.raises(ValueError, match="'town' has more than the limit of 2 levels"):
        rk.fit(FRAME, "price")


def test_late_cells_count_like_early_ones(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "count": rng.integers(0, 9, 400_000) * 1.0,
            "kind": "abcdefghijklmnopq",
            "price": rng.integers(0, 99, 400_000),
        }
    )
    frame.loc[399_990:, ["count", "kind"]] = [2.7, "é"]
    frame.loc[399_995, "count"] = np.nan
    text = frame.to_csv(index=False, float_format="%g")
    assert_same(fit_text(tmp_path, text, alpha=1.0), rk.fit(frame, "price", alpha=1.0))
    with pytest.raises(ValueError, match="not UTF-8 text, on line 399992"):
        fit_text(tmp_path, text.encode("cp1252"))
    with pytest.raises(ValueError, match="Line 400002 "):
        fit_text(tmp_path, text + "1,2\n")


@pytest.mark.parametrize(("words", "is_category"), [(12, False), (13, True)])
def test_a_column_is_numeric_from_four_fifths(words, is_category, monkeypatch):
    monkeypatch.setattr(frames, "batch_rows", lambda _: 16)
    frame = FRAME.assign(rooms=["1", "2"] * 23 + ["1"] + ["many"] * 13)
    frame.loc[47, "rooms"] = "many" if words == 13 else "1"
    if is_category:
        assert {"rooms=1", "rooms=many"} < set(rk.fit(frame, "price").feature_names)
    else:
        with pytest.raises(ValueError, match="'many' at row 48"):
            rk.fit(frame, "price")


def test_the_summary_says_what_was_done():
    frame = FRAME.assign(id=[f"h{i}" for i in FRAME.index], blank=None, w=[0, 0] + [1] * 58)
    frame.loc[2, "price"] = np.nan
    text = " ".join(str(rk.fit(frame, "price", weights="w").summary()).split())
    for part in (
        "1 row with no target",
        "2 rows with zero weight",
        "identifier-like text: id",
        "as empty: blank",
        "days since 1970",
    ):
        assert part in text
    assert re.search(r"\d+ missing cells in 1 column the mean and an indicator: area", text)


def test_a_zero_weight_is_a_dropped_row():
    w = np.arange(60) % 4
    frame = FRAME.assign(town=FRAME.town.where(w > 0, "Unseen"))
    assert_same(rk.fit(frame, "price", weights=w), rk.fit(FRAME[w > 0], "price", weights=w[w > 0]))


def test_numbers_as_labels_match_across_containers(tmp_path):
    fit = fit_text(tmp_path, CLEAN, categorical="rooms")
    assert "rooms=3" in fit.feature_names
    assert_allclose(
        fit.predict(FRAME.astype({"rooms": float})), fit.predict(tmp_path / "houses.csv")
    )


def test_an_unseen_level_is_a_level_with_no_data():
    fit, new = rk.fit(FRAME, "price", alpha=2.0), FRAME[:1].assign(town="Ely")
    with pytest.warns(rk.RidgeWarning, match="unseen in training in 1 cell.*'Ely'"):
        limits = fit.predict_interval(new)

    def encoded(frame):
        days = (frame.sold - pd.Timestamp(0)).dt.days
        numbers = np.column_stack(
            [frame.area.fillna(FRAME.area.mean()), frame.rooms, days, frame.garden]
        ).astype(float)
        return numbers, np.column_stack(
            [
                frame.area.isna(),
                frame.town.isna(),
                *(frame.town == t for t in ("Bath", "None", "Orléans", "Ely")),
            ]
        )

    scale = encoded(FRAME)[0].std(axis=0)
    X, x = (
        np.hstack([numbers / scale, indicators])
        for numbers, indicators in map(encoded, (FRAME, new))
    )
    assert_allclose(limits, rk.fit(X, FRAME.price, 2.0, standardize=False).predict_interval(x))
    assert np.diff(limits) > np.diff(fit.predict_interval(FRAME[:1]))


def test_a_new_gap_gets_the_mean():
    fit = rk.fit(FRAME, "price")
    with pytest.warns(rk.RidgeWarning, match="'rooms' is missing in 2 cell"):
        got = fit.predict(FRAME[:2].assign(rooms=None))
    assert_allclose(got, fit.predict(FRAME[:2].assign(rooms=FRAME.rooms.mean())))
    assert fit.predict(FRAME[:0]).shape == (0,)


def test_an_array_with_gaps_and_labels_is_a_table():
    X = FRAME[["area", "rooms", "garden"]].to_numpy(float)
    fit = rk.fit(X, FRAME.price, categorical=1, ignore="x2")
    want = rk.fit(FRAME, "price", features=["area", "rooms"], categorical="rooms")
    assert_allclose(fit.predict(X), want.predict(FRAME))


@pytest.mark.filterwarnings("ignore::ridgekit.RidgeWarning")
def test_ames():
    frame = pd.read_csv(shared("data/ames.csv"), keep_default_na=False, na_values=[""])
    options = {"target": "SalePrice", "ignore": ["Order", "PID"]}
    assert_same(rk.fit(shared("data/ames.csv"), **options), rk.fit(frame, **options))
    errors = [
        frame.SalePrice[test] - rk.fit(frame.iloc[train], **options).predict(frame.iloc[test])
        for train, test in KFold(10, shuffle=True, random_state=0).split(frame)
    ]
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) <= 29_300


@pytest.mark.parametrize(
    ("name", "target", "least"), [("hitters.csv", "Salary", 0.4), ("gasoline.csv", "octane", 0.97)]
)
def test_real_files_need_only_a_target(name, target, least):
    fit = rk.fit(shared(f"data/{name}"), target)
    assert fit.rows == table(name)[target].count()
    assert fit.loo_r_squared > least


def test_a_model_remembers_how_its_numbers_were_written(tmp_path):
    fit = fit_text(tmp_path, "x\tprice\n1.200\t1,3\n2.400\t2,5\n3.100\t3,1\n4.500\t4,7\n")
    assert_allclose(
        fit.predict(tmp_path / "houses.csv"), fit.predict({"x": [1200, 2400, 3100, 4500]})
    )


def test_bins_dates_as_labels_and_a_reset_index(tmp_path):
    frame = FRAME.assign(
        area=pd.cut(FRAME.area, 3), sold=FRAME.sold.dt.to_period("Y").dt.start_time
    ).reset_index()
    frame.loc[4, "price"] = np.nan
    fit = rk.fit(frame, "price", categorical="sold")
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert "index" not in fit.feature_names
    assert_allclose(fit.predict(tmp_path / "a.csv"), fit.predict(frame))


def test_text_may_span_lines(tmp_path):
    frame = FRAME.replace({"town": {"Bath": "1 High St,\nBath, Somerset\nUK"}})
    assert_same(fit_text(tmp_path, frame.to_csv(index=False)), rk.fit(frame, "price"))


@pytest.mark.parametrize("separator", [",", " "])
def test_a_level_named_like_the_target_is_not_the_header_of_a_file_from_r(tmp_path, separator):
    table = pd.DataFrame({"x": [1.5, 2.5, 1.1, 4, 3], "g": [*"ynynn"], "y": [2, 3, 2.4, 7, 5]})
    table.index += 1
    table.to_csv(file := tmp_path / "r.txt", sep=separator, index_label=False)
    assert_allclose(rk.fit(file, "y", 1.0).coef, rk.fit(table, "y", 1.0).coef)


def test_a_title_that_names_the_target_is_not_the_header_of_columns_named_by_years(tmp_path):
    (file := tmp_path / "years.csv").write_text("Response,y\ny,2019,2020\n1,2,3\n2,4,1\n5,1,2\n")
    want = refit(np.array([[2.0, 3], [4, 1], [1, 2]]), np.array([1.0, 2, 5]), 1.0)[0]
    assert_allclose(rk.fit(file, "y", 1.0, standardize=False).coef, want)
