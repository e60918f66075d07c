"""A fit as JSON, and its predictions as CSV."""

import csv
import json
import math
import re
from collections import Counter
from typing import Any, TextIO

import pyarrow as pa

from ridgekit.analysis.prediction import Predictor
from ridgekit.analysis.result import Fit
from ridgekit.tables import matching

# A spreadsheet would run a cell that begins so, unless it is only a number.
_FORMULA = re.compile(r"(?![-+][\d.,]+([eE][-+]?\d+)?\Z)([\t\r]|\s*[-=+@])")


def as_json(fit: Fit, errors: str, level: float) -> str:
    """With several targets, each figure becomes an object with one entry per target."""
    figures = [_figures(fit, j, errors, level) for j in range(len(fit.responses))]
    result = figures[0]
    if len(figures) > 1:
        result = {
            key: dict(zip(fit.targets, (f[key] for f in figures), strict=True)) for key in result
        }
    choice = fit.responses[0].choice
    shared = {
        "rows": fit.rows,
        "targets": fit.targets,
        "criterion": choice.method,
        "estimated": choice.is_estimate,
    }
    return json.dumps(
        result | shared | {"errors": errors, "level": level, "notes": fit.notes},
        indent=2,
        allow_nan=False,
    )


def _figures(fit: Fit, j: int, errors: str, level: float) -> dict[str, Any]:
    response, columns = fit.responses[j], fit.columns(j, errors, level)
    columns = {"coef": columns.pop("estimate"), **columns}
    scalars = {"alpha": response.choice.alpha, "intercept": response.intercept}
    scalars |= {
        name: getattr(response.quality, name) for name in ("df", "noise_variance", "r_squared")
    }
    score = response.choice.cv_r_squared
    scalars["cv_r_squared"] = math.nan if score is None else score
    by_name = {
        name: dict(zip(fit.encoder.terms, map(_finite, values[1:].tolist()), strict=True))
        for name, values in columns.items()
    }
    return {name: _finite(value) for name, value in scalars.items()} | by_name


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def write_predictions(predictor: Predictor, matched: matching.Matched, stream: TextIO) -> list[str]:
    """Write one row per input row, and return notes on the cells that the model had not met."""
    parts = ["prediction", "lower", "upper"][: 1 if predictor.level is None else 3]
    targets, carried = predictor.fit.targets, matched.table.selection.carried
    names = (
        parts if len(targets) == 1 else [f"{part}_{target}" for target in targets for part in parts]
    )
    if clash := set(names) & set(carried):
        raise ValueError(f"Column {clash.pop()!r} cannot be kept: the output has one of that name.")
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_inert, [*carried, *names]))
    surprises = Counter[tuple[str, str | None]]()
    for batch in matched.table:
        encoded = matched.encode(batch)
        surprises += encoded.surprises
        values = predictor.values(encoded).reshape(len(batch), len(names)).T.tolist()
        kept = (map(_inert, _as_text(column)) for column in batch.carried.values())
        writer.writerows(zip(*kept, *values, strict=True))
    return matching.describe(surprises)


def _as_text(column: Any) -> list[str | None]:
    try:
        return column.cast(pa.string()).to_pylist()
    except pa.ArrowException:
        return [None if value is None else str(value) for value in column.to_pylist()]


def _inert(text: str | None) -> str:
    return f"'{text}" if text and _FORMULA.match(text) else text or ""
