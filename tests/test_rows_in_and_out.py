"""Every row of a file is accounted for, and output is whole or an error."""

import csv
import io
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import ridgekit as rk
from ridgekit.cli import main
from ridgekit.tables import text_file
from ridgekit.tables.quotes import ends_in_quotes

pytestmark = pytest.mark.filterwarnings("ignore::ridgekit.RidgeWarning")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
CROPS = pd.DataFrame({"rain": [3, 1, 4, 1, 5, 9], "sun": [2, 7, 1, 8, 2, 8], "crop": range(6)})
GAP = [None, None]


@pytest.fixture(autouse=True, params=[2**22, 1], ids=["one block", "many blocks"])
def fit(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text_file, "_block_size", lambda _: max(request.param, 24))
    fit = rk.fit(CROPS, "crop", alpha=1.0)
    fit.save("model")
    return fit


def once(test):
    return pytest.mark.parametrize("fit", [2**22], indirect=True, ids=[""])(test)


def predict(text, *options):
    with open("new.csv", "wb") as file:
        file.write(text.encode())
    result = CliRunner().invoke(main, ["predict", "model", "new.csv", *options])
    return list(csv.reader(io.StringIO(result.stdout_bytes.decode(), newline="")))[1:], result


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=repr)
def test_empty_cells_are_a_row_and_a_blank_line_is_not(fit, end):
    lines = ["rain,sun,id", ",,", "2,5,", "", ' , ,""', "  ", ",", '7,1,"a', "", 'b"', ",,", "", ""]
    rows, result = predict(end.join(lines))
    want = fit.predict(pd.DataFrame([GAP, [2, 5], GAP, GAP, [7, 1], GAP], columns=["rain", "sun"]))
    assert_allclose(np.array(rows, float)[:, 0], want)
    assert_allclose(fit.predict("new.csv"), want)
    assert "Left out 3 rows with no text" in result.stderr


def test_a_blank_line_is_a_row_of_one_column():
    fit = rk.fit(CROPS, "crop", alpha=1.0, features="rain")
    predict("rain\n\n2\n \n7\n\n")
    assert_allclose(fit.predict("new.csv"), fit.predict({"rain": [None, 2, None, 7, None]}))


@once
def test_an_empty_row_of_a_workbook_is_predicted(fit):
    new = pd.DataFrame([[2, 5], GAP, [7, 1]], columns=["rain", "sun"])
    new.to_excel("new.xlsx", index=False)
    assert_allclose(fit.predict("new.xlsx"), fit.predict(new))


@pytest.mark.parametrize("end", ["\n", "\r"], ids=repr)
@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('rain,sun,id\n1,1,a\n2,5,"b\n7,1,6"\n', "Line 3"),
        ('id,rain,sun\n"b,2,5\n6",7,1\n', "Line 2"),
        ('rain,id,sun\n2,"b,5\n\n3,c,3\n7,"d",1\n', "Line 2"),
        ('rain,sun,id\n1,1,a\n2,5,"b\n7,1,c', "Line 3"),
        ('rain,id,sun\n1,a,1\n2,"b,5\n7,c,1"\n', "Line 3"),
        ('rain,sun,"id\n2,5,b"\n7,1,c\n', "The header"),
    ],
)
def test_a_stray_quote_swallows_no_row(text, place, end):
    _, result = predict(text.replace("\n", end))
    assert result.exit_code == 1
    assert f"{place} of new.csv has a stray quote" in result.stderr


def test_kept_text_comes_back_as_it_was():
    notes = ["a\rb", "a\r\nb\n", 'say "hi"', "Mill Lane\nEly, Cambs, UK", "\nx, y", "\ufeffa\u2028"]
    notes += ["Dear Sir,\nrain, sun, hail\nYours", " a ", ""]
    text = pd.DataFrame({"rain": 1, "sun": 2, "id": notes}).to_csv(index=False, quoting=1)
    rows, _ = predict(text, "--keep", "id", "--keep", "ID")
    assert [row[0] for row in rows] == notes


@once
def test_rows_end_where_the_csv_module_ends_them():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        text = "".join(rng.choice(list('"",\na'), 9)) + "\n"
        last = list(csv.reader(io.StringIO(text + "end\n")))[-1]
        assert ends_in_quotes(text.encode(), ",") == (last != ["end"]), text


def test_every_row_left_out_is_counted():
    lines = CROPS.to_csv(index=False).splitlines()
    predict("\n".join([*lines[:3], "1,2", "", ",", "1,2,", *lines[3:], "The end"]))
    fit = rk.fit("new.csv", "crop", alpha=1.0, skip_rows=[2, 4, 12, 99])
    assert fit.rows == 5
    assert set(fit.notes) == {
        "Left out 2 rows with no cell filled.",
        "Left out 3 rows skipped as asked.",
        "Left out 1 row with no target.",
    }


@once
def test_no_thread_of_arrow_decodes_text(monkeypatch):
    """One that did so as the interpreter ended would abort the process."""
    from encodings import cp1252

    threads, decode = set(), cp1252.IncrementalDecoder.decode

    def spy(*arguments, **options):
        threads.add(type(threading.current_thread()))
        return decode(*arguments, **options)

    monkeypatch.setattr(cp1252.IncrementalDecoder, "decode", spy)
    CROPS.to_csv("new.csv", index=False)
    rk.fit("new.csv", "crop", alpha=1.0, encoding="cp1252")
    assert threads and threading._DummyThread not in threads


@once
@posix
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["predict model new.csv", "fit new.csv --target crop --json"])
def test_output_that_does_not_fit_is_an_error(command, unbuffered):
    import resource

    CROPS.to_csv("new.csv", index=False)
    with open("out", "wb") as out:
        done = subprocess.run(
            [sys.executable, "-B", "-m", "ridgekit", *command.split()],
            stdout=out,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40)),
        )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(b"Error: ")


@once
@posix
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("SIGTERM", "predict model new.csv --output out"),
        ("SIGHUP", "fit new.csv --target crop --model out"),
    ],
)
def test_a_signal_leaves_no_draft(name, command):
    CROPS.to_csv("new.csv", index=False)
    script = f"""if True:
        import os, signal
        from ridgekit.cli import main
        signal.signal(signal.{name}, signal.SIG_DFL)
        os.fsync = lambda _: signal.raise_signal(signal.{name})
        main()"""
    done = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True)
    assert done.returncode == -getattr(signal, name)
    assert sorted(os.listdir()) == ["model", "new.csv"]
