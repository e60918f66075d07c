"""`rk.fit`: from a table to a fitted model."""

from typing import Any

from ridgekit.analysis.arguments import is_named, target_names
from ridgekit.analysis.assembly import findings_of
from ridgekit.analysis.choosing import rereadable
from ridgekit.analysis.inputs import Shape, prepare
from ridgekit.analysis.request import Request, kept
from ridgekit.analysis.result import Fit
from ridgekit.backend import validation
from ridgekit.exceptions import warn
from ridgekit.tables.options import ReadOptions, listed
from ridgekit.tables.sources import is_table, paths_in
from ridgekit.terms.formula import Formula


def fit(
    data: Any,
    target: Any = None,
    alpha: Any = None,
    criterion: str | None = None,
    standardize: bool = True,
    *,
    formula: str | None = None,
    smooth: bool = False,
    bands: Any = None,
    bounds: Any = None,
    prior: Any = None,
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
        Text, Parquet, Excel, Feather, JSON lines, Stata, SPSS or SAS files, a folder of Parquet
        files, or a pandas, polars, Arrow or Dask table.
        An array's columns are named x0, x1 and so on.
    target : name, list of names or array
        Each target gets its own alpha, and keeps its rows when another has gaps.
    alpha : float, array of shape (n_targets,) or mapping, optional
        One penalty for all but the curves, if it is not to be chosen. A mapping from terms to
        penalties fixes those, and REML learns the rest.
    criterion : {"reml", "loo", "gcv", "aicc", "bic", "hkb", "lw"}, optional
        How alpha is chosen. By default it is REML for independent rows, grouped folds with
        `groups`, and consecutive blocks if the residuals are strongly autocorrelated. REML
        always sets the ratios between terms, and the others scale them together.
    standardize : bool
        Penalise numeric columns as if divided by their standard deviation. Those that
        hold only 0 and ±1 share one scale. Coefficients stay in the original units.
    formula : str, optional
        In place of `target` and `features`, as in `"log(y) ~ s(x) + g + z:g + free(w)"`.
    smooth : bool
        Give a curve to each number with ten or more distinct values.
    bands : mapping or False, optional
        Labels, each with the columns that share a penalty of their own. A category of five or
        more levels has its own already. False learns one penalty for all but the curves.
    bounds : mapping, optional
        The (low, high) of some coefficients, with None for no limit, in the original units.
    prior : mapping, optional
        What some coefficients are shrunk toward, in the original units.
    features, ignore : name or list of names
        The only columns to use, and columns to leave out.
    categorical : name or list of names
        Columns whose values are labels, even if they look like numbers.
    unpenalized : name or list of names
        Columns that are not shrunk.
    weights : name or array
        Precision weights. A row of weight zero is left out.
    groups : name or array
        Rows that depend on each other. Held-out scores leave out whole groups, and standard
        errors are clustered by them.
    cv : int, splitter or list of splits
        Choose alpha by the pooled errors of these folds, in place of `criterion`. A number
        gives that many sets of whole `groups`, or consecutive blocks of rows. A table that is
        sorted by its target is dealt to the folds in turn.
    stream : bool, optional
        Whether to read the table in passes, in constant memory. By default large files are.
    **reading
        `encoding`, `separator`, `header`, `sheet`, `decimal`, `dates`, `first_year`, `timezone`,
        `case`, `missing`, `numeric` and `skip_rows`.
        A message asks for each of these when a table needs it. `on_cluster=True` has Dask's
        workers read the files, one each.
    """
    validation.require_flags(standardize=standardize, smooth=smooth)
    options, parsed = ReadOptions.of(reading), _formula(formula, data, target, features)
    target = [one.column for one in parsed.targets] if parsed else target
    roles = {"target": target, "features": features, "ignore": ignore, "categorical": categorical}
    roles |= {"unpenalized": unpenalized, "weights": weights, "groups": groups}
    if hasattr(alpha, "iloc") and _is_by_target(alpha.index, target):
        alpha = alpha.to_numpy()
    request = Request(
        kept(alpha), criterion, rereadable(cv), kept(bounds), kept(prior), bool(parsed)
    )
    inputs = prepare(data, roles, options, Shape(standardize, stream, parsed, smooth, kept(bands)))
    result = Fit.of(findings_of(inputs, request))
    result.files, result.missing = [path.absolute() for path in paths_in(data)], options.missing
    result.reading = options.remembered
    named = criterion if alpha is None and cv is None else None
    if not all(part.solver.data.in_memory for part in inputs.parts):
        # Saving needs them, and by then the files or the cluster may be gone.
        result.errors()
    for response in result.responses:
        if named and response.choice.is_series:
            warn(
                f"The residuals of {response.name!r} are strongly autocorrelated in row order "
                f"(lag 1: {response.choice.autocorrelation:.2f}), and criterion={named!r} takes "
                "the rows as independent. With no criterion, the choice allows for that."
            )
    return result


def _is_by_target(labels: Any, target: Any) -> bool:
    """Tell whether a Series of alphas has one for each target, and is not labelled by term."""
    names = listed(target) if is_named(target) else target_names(target)
    return all(not isinstance(label, str | tuple) or label in names for label in labels)


def _formula(text: Any, data: Any, target: Any, features: Any) -> Formula | None:
    if text is None:
        if target is None:
            raise ValueError("Name the column to predict with target, or give a formula.")
        return None
    if target is not None or features is not None:
        raise ValueError("A formula names the target and the features. Give it without them.")
    if not is_table(data):
        raise ValueError("A formula needs a table or a file, whose columns have names.")
    return Formula.of(text)
