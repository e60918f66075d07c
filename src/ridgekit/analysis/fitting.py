"""`rk.fit`: from a table to a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from ridgekit import validation
from ridgekit.analysis.inputs import Inputs, prepare
from ridgekit.analysis.response import Choice, Quality, Response
from ridgekit.analysis.result import Fit, Training
from ridgekit.analysis.splits import folds_of
from ridgekit.arrays import Array
from ridgekit.exceptions import warn
from ridgekit.linalg.iterative import design_of
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.route import decompose, solve, standard_spectrum
from ridgekit.linalg.watched import Watched, output_dtype
from ridgekit.stats import diagnostics, selection
from ridgekit.stats.criteria import CRITERIA
from ridgekit.stats.folds import Folds
from ridgekit.stats.rules import RULES
from ridgekit.tables.encoding import Encoder
from ridgekit.tables.options import ReadOptions
from ridgekit.tables.sources import paths_in

_GROUPS_UNUSED = (
    "Alpha was chosen as if the rows were independent. "
    "To choose it on folds that keep the groups together, add cv=5 (--cv 5)."
)


def fit(
    data: Any,
    target: Any,
    alpha: Any = None,
    criterion: str = "reml",
    standardize: bool = True,
    *,
    features: Any = None,
    ignore: Any = None,
    categorical: Any = None,
    unpenalized: Any = None,
    weights: Any = None,
    groups: Any = None,
    cv: Any = None,
    stream: bool | None = None,
    **reading: Any,
) -> Fit:
    """Fit a ridge regression to a table, choosing the penalty from the data.

    Parameters
    ----------
    data : path, list of paths, table or 2-D array
        CSV, TSV, Parquet or Excel files, or a pandas, polars, Arrow or Dask table.
        An array's columns are named x0, x1 and so on.
    target : name, list of names or array
        Each target gets its own alpha.
    alpha : float or array of shape (n_targets,), optional
        The penalty, if it is not to be chosen.
    criterion : {"reml", "loo", "gcv", "aicc", "bic", "hkb", "lw"}
        How alpha is chosen.
    standardize : bool
        Penalise numeric columns as if divided by their standard deviation.
        Coefficients stay in the original units.
    features, ignore : name or list of names
        The only columns to use, and columns to leave out.
    categorical : name or list of names
        Columns whose values are labels, even if they look like numbers.
    unpenalized : name or list of names
        Columns that are not shrunk.
    weights : name or array
        Precision weights. A row of weight zero is left out.
    groups : name or array
        Rows that depend on each other. Folds keep them together, and `errors="cluster"`
        clusters by them.
    cv : int, splitter or list of splits
        Choose alpha by the mean R² of these folds, in place of `criterion`. A number gives
        that many consecutive blocks of rows, or that many sets of whole `groups`.
    stream : bool, optional
        Whether to read the table in passes, in constant memory. By default large files are.
    **reading
        `encoding`, `separator`, `sheet`, `decimal`, `dates`, `case`, `missing` and `skip_rows`.
        A message asks for each of these when a table needs it. `on_cluster=True` has Dask's
        workers read the files, one each.
    """
    validation.require_choice(criterion, "criterion", CRITERIA + RULES)
    validation.require_flags(standardize=standardize)
    ways = {"alpha": alpha is not None, "cv": cv is not None, "criterion": criterion != "reml"}
    if len(given := [way for way, is_given in ways.items() if is_given]) > 1:
        raise ValueError(f"Give {given[0]} or {given[1]}, not both: each decides the penalty.")
    alphas = None if alpha is None else validation.as_alphas(alpha).reshape(-1)
    options = ReadOptions.of(reading)
    roles = {"target": target, "features": features, "ignore": ignore, "categorical": categorical}
    roles |= {"unpenalized": unpenalized, "weights": weights, "groups": groups}
    inputs = prepare(data, roles, options, standardize, stream)
    with inputs.problem.threads():
        folds = None if cv is None else Folds(*folds_of(inputs, cv))
        result = analyse(inputs, _choose(inputs.problem, alphas, criterion, folds), options, folds)
    result.files = [path.absolute() for path in paths_in(data)]
    if groups is not None and alpha is None and cv is None:
        result.notes = [*result.notes, _GROUPS_UNUSED]
    for response in result.responses:
        if response.choice.method not in ("given", "cv") and (note := response.dependence()):
            warn(note)
    return result


def _choose(
    problem: Problem, alphas: Array | None, criterion: str, folds: Folds | None
) -> list[Choice]:
    if alphas is not None:
        validation.require_one_or_each(alphas, problem.k)
        return [Choice(float(alpha), "given") for alpha in np.broadcast_to(alphas, problem.k)]
    if folds is None:
        return [
            Choice(float(alpha), criterion) for alpha in selection.choose(problem, criterion, True)
        ]
    best = folds.minimize(folds.unexplained, None)
    return [
        Choice(float(alpha), "cv", 1 - float(score)) for alpha, score in zip(*best, strict=True)
    ]


def analyse(
    inputs: Inputs, choices: list[Choice], options: ReadOptions, folds: Folds | None = None
) -> Fit:
    """Fit at the chosen penalties, and gather what the result will need."""
    problem, alphas = inputs.problem, np.array([choice.alpha for choice in choices])
    spectrum = decompose(problem, float(alphas.min()))
    solution = solve(problem, alphas)
    if spectrum.is_estimate:
        squares = design_of(problem.gather()[0]).unscaled_squares
    else:
        base = standard_spectrum(problem, np.inf)
        squares = np.einsum("ij,ij,j->i", base.V, base.V, base.d**2) * base.scale**2
        _ = spectrum.whitened  # Formed once, for all targets, while X is sure to be unchanged.
    lagged = diagnostics.autocorrelation(problem, spectrum, alphas, solution)
    responses = []
    for j, (name, choice) in enumerate(zip(inputs.targets, choices, strict=True)):
        own = spectrum.targets(slice(j, j + 1))
        quality = Quality.of(own, choice.alpha, float(lagged[j]))
        if own.is_estimate:
            # With no direction known, each has its prior variance, which is an upper bound.
            own, choice = own.leading(0), choice._replace(is_estimate=True)
        coef, intercept = solution.coef[:, j], float(solution.intercept[j])
        responses.append(Response(name, choice, coef, intercept, quality, own, choice.is_estimate))
    centre = spectrum.centre
    encoder = _with_means(inputs.encoder, centre.x_origin + centre.x_offset)
    return Fit(
        responses,
        encoder,
        spread=np.sqrt(squares / centre.weight),
        unpenalized=inputs.unpenalized,
        standardize=problem.standardize,
        notes=inputs.notes,
        missing=options.missing,
        array_width=inputs.array_width,
        dtype=np.dtype(output_dtype(problem)).name,
        training=Training(Watched(problem), inputs.used, inputs.groups, inputs.unit, folds),
    )


def _with_means(encoder: Encoder, means: Array) -> Encoder:
    """Record the mean of every numeric column, in case it has gaps at prediction."""
    pairs = zip(encoder.columns, means[encoder.starts[:-1]].tolist(), strict=True)
    return Encoder(
        tuple(c if c.kind == "category" or c.has_missing else replace(c, mean=m) for c, m in pairs)
    )
