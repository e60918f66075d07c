"""The command line. Results go to stdout, and notes, warnings and progress to stderr."""

import csv
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import click

import ridgekit as rk
from ridgekit.backend.progress import show_progress

_FILE = click.Path(path_type=Path)
_LEVEL = click.FloatRange(0, 1, min_open=True, max_open=True)
_ERRORS = ("debiased", "robust", "cluster", "hac", "posterior", "sampling", "hc3")
_READING = (
    click.option("--encoding", metavar="NAME", help="Of text, if not UTF-8, UTF-16 or cp1252."),
    click.option("--separator", metavar="CHAR", help="Between cells, if not , ; | tabs or spaces."),
    click.option("--header/--no-header", default=True, help="With none, columns are V1, V2..."),
    click.option("--sheet", metavar="NAME", help="Of a workbook. The default is the first."),
    click.option(
        "--decimal", type=click.Choice(".,"), help="The decimal mark, if it is ambiguous."
    ),
    click.option(
        "--dates", type=click.Choice(["dmy", "mdy", "ymd"]), help="Their order, if it is ambiguous."
    ),
    click.option("--first-year", type=int, metavar="YEAR", help="The earliest of two-digit years."),
    click.option("--timezone", multiple=True, metavar="ZONE", help="What EST and the like mean."),
    click.option("--numeric", multiple=True, metavar="NAME", help="It holds no codes or dates."),
    click.option(
        "--missing", multiple=True, metavar="WORD", help="A further word for a missing value."
    ),
    click.option("--skip-rows", multiple=True, type=int, metavar="N", help="Leave out this line."),
)


class _Criteria(click.Choice[str]):
    """Looks up its choices when they are used, so that nothing else waits for NumPy."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from ridgekit.selection.criteria import CRITERIA, RULES

        return (*CRITERIA, *RULES)


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_READING):
        command = option(command)
    return command


def _names(flag: str, text: str, **others: Any) -> Callable[..., Any]:
    return click.option(flag, multiple=True, metavar="NAME", help=text, **others)


def _pairs(
    flag: str, name: str, form: str, read: Callable[[str], Any], text: str
) -> Callable[..., Any]:
    """An option that maps names to values. A level's name has an = of its own, and a label none."""

    def mapping(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
        pairs = [one.split("=", 1) if read is _members else one.rsplit("=", 1) for one in given]
        try:
            result = {key: read(value) for key, value in pairs}
        except ValueError:
            raise click.BadParameter(f"each must have the form {form}.") from None
        if len(result) < len(pairs):
            raise click.BadParameter("a name is given twice.")
        return result or None

    return click.option(flag, name, multiple=True, metavar=form, callback=mapping, help=text)


def _members(text: str) -> list[str]:
    return next(csv.reader([text]), [])


def _limits(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return low, high


def _note(text: object) -> None:
    from ridgekit.analysis.presenting.text import printable

    click.echo(printable(str(text)), err=True)


@contextmanager
def _reporting() -> Iterator[None]:
    """Turn warnings into notes, and errors into one line with no traceback."""
    try:
        with warnings.catch_warnings(), show_progress(sys.stderr.isatty()):
            warnings.showwarning = lambda message, *_: _note(f"Warning: {message}")
            yield
    except BrokenPipeError:
        raise  # click ends quietly.
    except KeyboardInterrupt:
        _note("Interrupted.")
        sys.exit(130)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        _note(f"Error: {error}")
        sys.exit(1)


def _stdout() -> BinaryIO:
    """Return stdout without its buffer, which would keep a failed write and retry it at exit."""
    if sys.stdout is None:
        raise OSError("Cannot write the result: stdout is closed.")
    return getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs Dask: pip install 'ridgekit[dask]'") from None
    return Client(address, timeout=10)  # type: ignore[no-untyped-call, unused-ignore]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(rk.__version__, prog_name="ridgekit")
def main() -> None:
    """Ridge regression on a table, with the penalty chosen for you.

    \b
    Examples:
      ridgekit fit houses.csv --target price --model houses.model --report houses.html
      ridgekit predict houses.model new.csv --interval 0.95 --keep id
    """


@main.command()
@click.argument("files", nargs=-1, required=True, type=_FILE)
@_names("--target", "The column to predict.")
@click.option("--formula", metavar="TEXT", help="Or a model, such as 'log(y) ~ s(x) + g'.")
@click.option("--smooth", is_flag=True, help="Give a curve to each number of ten or more values.")
@_pairs("--band", "bands", "LABEL=A,B", _members, "Give these columns a penalty of their own.")
@_pairs("--bound", "bounds", "NAME=LOW:HIGH", _limits, "Limit a coefficient. An end may be empty.")
@_pairs("--prior", "prior", "NAME=VALUE", float, "Shrink a coefficient toward this, and not 0.")
@click.option("--no-bands", is_flag=True, help="Learn one penalty for all but the curves.")
@click.option("--alpha", type=float, help="Use this penalty, instead of choosing one.")
@click.option(
    "--criterion",
    type=_Criteria(),
    help="How to choose it. By default REML, or folds if the rows depend on each other.",
)
@click.option("--cv", type=int, metavar="K", help="Choose it on K blocks of rows, or of --groups.")
@click.option(
    "--standardize/--no-standardize",
    default=True,
    help="Penalise numeric columns in standard units (the default).",
)
@_names("--features", "Use only the columns so named.")
@_names("--ignore", "Leave out this column.")
@_names("--categorical", "Read this column as labels.")
@_names("--unpenalized", "Do not shrink this column.")
@click.option("--weights", metavar="NAME", help="The column of precision weights.")
@click.option("--groups", metavar="NAME", help="The column that marks dependent rows.")
@click.option(
    "--errors",
    type=click.Choice(_ERRORS),
    help="The kind of standard error. By default, the one that the data call for.",
)
@click.option(
    "--lags", type=click.IntRange(0), metavar="L", help="Give Newey-West errors with L lags."
)
@click.option("--level", type=_LEVEL, default=0.95, show_default=True, help="Of the intervals.")
@click.option(
    "--all", "show_all", is_flag=True, help="Print every coefficient, not the 40 largest."
)
@click.option(
    "--validate", "folds", type=int, metavar="K", help="Compare with least squares on K folds."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--model", type=_FILE, help="Save the model here.")
@click.option(
    "--covariance/--no-covariance",
    default=True,
    help="Save what prediction intervals need (the default).",
)
@click.option("--report", type=_FILE, help="Write an HTML report here.")
@click.option(
    "--stream/--no-stream", default=None, help="Read in passes. By default, if the files are large."
)
@click.option("--scheduler", metavar="ADDRESS", help="Read the files on this running Dask cluster.")
@click.option(
    "--case", type=click.Choice(["merge", "keep"]), help="For labels that differ only in case."
)
@_reading_options
def fit(
    files: tuple[Path, ...],
    errors: str | None,
    lags: int | None,
    level: float,
    show_all: bool,
    no_bands: bool,
    folds: int | None,
    as_json: bool,
    model: Path | None,
    covariance: bool,
    report: Path | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Fit a model to FILES, and print it.

    They may be text, Parquet (also a folder), Excel, Feather, JSON lines, Stata, SPSS or SAS.

    Repeat an option to name several columns.

    \b
    Examples:
      ridgekit fit diabetes.csv --target progression
      ridgekit fit sales.xlsx --target price --ignore id --categorical zip --report sales.html
      ridgekit fit visits.csv --target score --groups patient --json
      ridgekit fit houses.csv --formula "log(price) ~ s(area) + district" --validate 5
    """
    if not options["target"] and options["formula"] is None:
        raise click.UsageError("Missing option '--target' or '--formula'.")
    if no_bands and options["bands"]:
        raise click.UsageError("Give --band or --no-bands, not both.")
    with _reporting(), ExitStack() as stack:
        from ridgekit.analysis.answering.validation import validate
        from ridgekit.analysis.presenting import output
        from ridgekit.analysis.presenting.files import require_writable, write_all
        from ridgekit.inference.errors import as_kind
        from ridgekit.tables.sources import paths_in

        as_kind(errors, lags)
        for file in filter(None, (model, report)):
            require_writable(file, paths_in(files))
        if model and report and model.resolve() == report.resolve():
            raise ValueError("--model and --report name the same file.")
        if scheduler:
            stack.enter_context(_client(scheduler))
        options.update(features=options["features"] or None, on_cluster=bool(scheduler))
        options.update(
            target=options["target"] or None, bands=False if no_bands else options["bands"]
        )
        result = rk.fit(files, **options)
        scores = None if folds is None else validate(result, folds)
        for note in result.notes:
            _note(note)
        if as_json:
            text = output.as_json(result, errors, level, lags, scores)
        else:
            summary = result.summary(errors, level, None if show_all else 40, lags)
            text = summary.text(data_notes=False) + (
                output.scores_text(result, scores) if scores else ""
            )
        if model:
            result.save(model, covariance)
        if report:
            result.report(report, errors, level, lags)
        text = f"{text}\n".replace("\n", os.linesep)
        write_all(_stdout(), text.encode(sys.stdout.encoding, "backslashreplace"))


@main.command()
@click.argument("model", type=_FILE)
@click.argument("files", nargs=-1, required=True, type=_FILE)
@click.option(
    "--interval", type=_LEVEL, metavar="LEVEL", help="Add prediction limits, such as 0.95."
)
@_names("--keep", "Copy this column to the output.")
@click.option("--output", "destination", type=_FILE, help="Write here, instead of to stdout.")
@_reading_options
def predict(
    model: Path,
    files: tuple[Path, ...],
    interval: float | None,
    keep: tuple[str, ...],
    destination: Path | None,
    **reading: Any,
) -> None:
    """Write a CSV row of predictions from MODEL for each row of FILES.

    Columns are matched by name.

    \b
    Examples:
      ridgekit predict houses.model new.csv
      ridgekit predict houses.model new.csv --interval 0.95 --keep id --output prices.csv
    """
    with _reporting(), ExitStack() as stack:
        from ridgekit.analysis.answering.prediction import Predictor
        from ridgekit.analysis.presenting import output
        from ridgekit.analysis.presenting.files import writing
        from ridgekit.tables.sources import paths_in

        inputs = [model, *paths_in(files)]
        stream = stack.enter_context(writing(destination, inputs)) if destination else _stdout()
        predictor = Predictor(rk.load(model), interval)
        matched = predictor.match(files, reading, keep)
        for note in output.write_predictions(predictor, matched, stream):
            _note(note)
