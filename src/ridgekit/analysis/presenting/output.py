"""A fit as JSON, and its predictions as CSV."""

import csv
import io
import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa

from ridgekit.analysis.answering.answers import Answers
from ridgekit.analysis.answering.prediction import Predictor
from ridgekit.analysis.answering.validation import MODELS, Scores
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.presenting.files import write_all
from ridgekit.analysis.presenting.text import aligned, grid, printable
from ridgekit.backend.arrays import Array
from ridgekit.tables import matching

# Longer output waits on disk, not in memory.
_SPOOLED_BYTES = 2**26
# A spreadsheet would run a cell that begins so, unless it is only a number.
_FORMULA = re.compile(r"(?![-+][\d.,]+([eE][-+]?\d+)?\Z)([\t\r]|\s*[-=+@])")


def as_json(
    fit: Findings, errors: str | None, level: float, lags: int | None, scores: Scores | None
) -> str:
    """With several targets, each figure becomes an object with one entry per target."""
    figures = [_figures(fit, j, errors, level, lags) for j in range(len(fit.responses))]
    for own, columns in zip(figures, scores or (), strict=False):
        own["validation"] = _by_row(MODELS, columns)
    result = figures[0]
    if len(figures) > 1:
        result = {
            key: dict(zip(fit.targets, (f[key] for f in figures), strict=True)) for key in result
        }
    settings = {
        "criterion": [response.choice.method for response in fit.responses],
        "errors": [one.kind for one in fit.errors(errors, lags)],
    }
    for key, each in settings.items():
        result[key] = dict(zip(fit.targets, each, strict=True)) if len(set(each)) > 1 else each[0]
    result |= {"rows": fit.rows, "targets": fit.targets, "level": level, "notes": fit.notes}
    result["estimated"] = any(response.choice.is_estimate for response in fit.responses)
    return json.dumps(result, indent=2, allow_nan=False)


def _figures(
    fit: Findings, j: int, errors: str | None, level: float, lags: int | None
) -> dict[str, Any]:
    response, columns = fit.responses[j], fit.columns(j, errors, level, lags)
    columns = {"coef": columns.pop("estimate"), **columns}
    scalars = {"alpha": fit.lead_alpha(response), "intercept": response.intercept}
    scalars |= {
        name: getattr(response.quality, name) for name in ("df", "noise_variance", "r_squared")
    }
    score = response.choice.cv_r_squared
    scalars["cv_r_squared"] = math.nan if score is None else score
    scalars["target_rows"] = response.quality.rows
    by_name = {
        name: dict(zip(fit.encoder.names, map(_finite, values[1:].tolist()), strict=True))
        for name, values in columns.items()
    }
    answers = Answers(fit, j)
    by_name["terms"] = _by_row(fit.layout.names, answers.terms())
    by_name["importance"] = {name: _finite(share) for name, share in answers.importance().items()}
    return {name: _finite(value) for name, value in scalars.items()} | by_name


def _by_row(names: Iterable[str], columns: dict[str, Array]) -> dict[str, Any]:
    return {
        name: {key: _finite(values[place].item()) for key, values in columns.items()}
        for place, name in enumerate(names)
    }


def scores_text(fit: Findings, scores: Scores) -> str:
    tables = (aligned(grid("model", MODELS, columns)) for columns in scores)
    titles = (f"Held-out errors of {printable(name)}" for name in fit.targets)
    return "".join("\n".join(["\n", a, "", *b]) for a, b in zip(titles, tables, strict=True))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def write_predictions(
    predictor: Predictor, matched: matching.Matched, stream: BinaryIO
) -> list[str]:
    """Write one row per input row, and return notes on the reading and on any surprises."""
    parts = ["prediction", "lower", "upper"][: 1 if predictor.level is None else 3]
    targets, carried = predictor.fit.targets, matched.table.selection.carried
    names = (
        parts if len(targets) == 1 else [f"{part}_{target}" for target in targets for part in parts]
    )
    if clash := set(names) & set(carried):
        raise ValueError(f"Column {clash.pop()!r} cannot be kept: the output has one of that name.")

    def write(batches: Iterable[tuple[Any, Any]]) -> list[str]:
        draft.seek(0)
        draft.truncate()
        _write_rows(draft, [map(_cell, [*carried, *names])])
        surprises = Counter[tuple[str, str | None]]()
        for batch, encoded in batches:
            surprises += encoded.surprises
            values = predictor.values(encoded).reshape(len(batch), len(names)).T.tolist()
            kept = (map(_cell, _as_text(column)) for column in batch.carried.values())
            _write_rows(draft, zip(*kept, *(map(repr, some) for some in values), strict=True))
        return matching.describe(surprises)

    # A late cell may change how the early ones are read, so nothing is final before the end.
    draft: Any
    with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as draft:
        remarks, notes = matched.scan(write)
        draft.seek(0)
        while data := draft.read(2**20):
            write_all(stream, data)
    return notes + remarks


def _write_rows(stream: BinaryIO, rows: Iterable[Iterable[str]]) -> None:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    write_all(stream, text.getvalue().encode())


def _as_text(column: Any) -> list[str | None]:
    try:
        return column.cast(pa.string()).to_pylist()
    except pa.ArrowException:
        return [None if value is None else str(value) for value in column.to_pylist()]


def _cell(text: str | None) -> str:
    return f"'{text}" if text and _FORMULA.match(text) else text or ""
