"""Held-out errors of the whole procedure, beside those of least squares and of the mean."""

import numbers
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgekit.analysis.assembly import findings_of
from ridgekit.analysis.choosing import FOLDS, fold_of, given_splits, rereadable
from ridgekit.analysis.findings import Findings
from ridgekit.analysis.inputs import Inputs
from ridgekit.analysis.parts import several_groups
from ridgekit.analysis.request import Request
from ridgekit.backend.arrays import Array
from ridgekit.backend.progress import report_progress
from ridgekit.data.rows import Rows
from ridgekit.data.splits import Split, splits_of
from ridgekit.model.solution import predict
from ridgekit.terms.blocks import Factor

MODELS = ("ridge", "least squares", "mean")
Scores = list[dict[str, Array]]


def validate(fit: Findings, cv: Any) -> Scores:
    """Return each target's `rmse` and `r_squared`, with an entry for each of `MODELS`."""
    fit.trained("Validation")
    assert fit.inputs and fit.request
    inputs, request = fit.inputs, replace(fit.request, is_fold=True)
    if isinstance(request.cv, list) or hasattr(request.cv, "test_fold"):
        # Those splits count the rows of the whole table.
        request = replace(request, cv=FOLDS)
    splits = _splits(inputs, rereadable(cv), fit.training[0].is_sorted)
    subsets, sums = inputs.subsets(), np.zeros((9, len(inputs.targets)))
    origin = None
    with report_progress("Validating") as advance:
        for done, split in enumerate(splits, 1):
            train, test = subsets(*(np.bincount(rows, minlength=inputs.data.n) for rows in split))
            coef, intercept = _models(replace(train, own_terms=tuple(fit.layout.names)), request)
            origin = intercept[2] if origin is None else origin
            score = partial(_errors, inputs.targets, coef, intercept, origin)
            sums += test.map_reduce(score, operator.add)
            advance(done / len(splits))
    (weight, total, squares), errors, own = np.split(sums, 3)
    with np.errstate(divide="ignore", invalid="ignore"):
        rmse, r_squared = np.sqrt(own / weight), 1 - errors / (squares - total**2 / weight)
    return [{"rmse": a, "r_squared": b} for a, b in zip(rmse.T, r_squared.T, strict=True)]


def _splits(inputs: Inputs, cv: Any, is_sorted: bool) -> list[Split]:
    data = inputs.data
    groups = several_groups(data) if inputs.has_groups else None
    if not isinstance(cv, numbers.Integral):
        return given_splits(data, groups, inputs.used, cv)
    folds = fold_of(data, groups, int(cv), is_sorted)
    return splits_of(np.concatenate(data.map_reduce(lambda rows: [folds(rows)], operator.add)))


def _models(inputs: Inputs, request: Request) -> tuple[Array, Array]:
    """Return the coefficients (3, p, k) and the intercepts (3, k) of `MODELS`."""
    coef = np.zeros((3, inputs.data.p, count := len(inputs.targets)))
    intercept = np.zeros((3, count))
    for j, response in enumerate(findings_of(inputs, request).responses):
        coef[0, :, j], intercept[0, j] = response.coef, response.intercept
    for part in inputs.parts:
        solution = part.solver.solve(np.zeros(1))
        coef[1][:, part.targets], intercept[1, part.targets] = solution[:2]
        sums = part.solver.data.map_reduce(_totals, operator.add)
        intercept[2, part.targets] = sums[1:] / sums[0]
    return coef, intercept


def _totals(rows: Rows) -> Array:
    return np.append(rows.row_weights().sum(), rows.row_weights() @ rows.y())


def _errors(
    targets: list[Factor], coef: Array, intercept: Array, origin: Array, rows: Rows
) -> Array:
    """Return Σw, Σwy and Σwy² about the origin, then each model's squared errors on both scales."""
    sums, X = np.zeros((9, len(targets))), rows.stored()
    for j, (target, y) in enumerate(zip(targets, rows.y().T, strict=True)):
        filled = ~np.isnan(y)
        fitted = predict(X, coef[:, :, j].T, intercept[:, j], check=False)[filled]
        y = y[filled, None]
        powers, own = (y - origin[j]) ** np.arange(3), target.invert(y) - target.invert(fitted)
        with np.errstate(over="ignore"):
            sums[:, j] = rows.row_weights()[filled] @ np.hstack([powers, (y - fitted) ** 2, own**2])
    return sums
