"""Turning the data given to `rk.fit` into a problem for the engine."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ridgekit import validation
from ridgekit.analysis.arguments import as_roles, attach, is_named, target_names
from ridgekit.arrays import Array, host, is_dask
from ridgekit.linalg.partitions import merge_present, partitioned
from ridgekit.linalg.penalty import Penalty
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.route import MOST_TO_FACTORISE, decompose
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.sparse import stack_rows
from ridgekit.linalg.threads import blas_for_fit
from ridgekit.memory import require_memory
from ridgekit.tables import plan as planning
from ridgekit.tables import sources
from ridgekit.tables.encoding import Column, Encoder
from ridgekit.tables.names import Header
from ridgekit.tables.options import ReadOptions, listed
from ridgekit.tables.plan import Plan
from ridgekit.tables.roles import Roles, require_same_columns, select
from ridgekit.tables.table import Batch, Selection, Table

# A file is streamed when its design would have more elements than this.
_STREAM_ELEMENTS = 2**24


@dataclass(frozen=True, eq=False)
class Inputs:
    """A problem, and how it relates to the user's table.

    Attributes:
        used: For each row of the table, whether it is in the problem. None if streamed.
        groups: (n,), a number for each row's group.
        unit: What the rows' names count: "line" or "row".
        array_width: The number of columns, if the data was an array.
    """

    problem: Problem
    encoder: Encoder
    targets: list[str]
    unpenalized: list[str]
    notes: list[str]
    used: Array | None = None
    groups: Array | None = None
    unit: str = "row"
    array_width: int | None = None
    table: Table | None = None
    plan: Plan | None = None


def prepare(
    data: Any, roles: dict[str, Any], options: ReadOptions, standardize: bool, stream: bool | None
) -> Inputs:
    """`roles` has the arguments of `rk.fit` that name columns, or hold their values."""
    if sources.is_table(data):
        return _from_table(*attach(data, roles), options, standardize, stream)
    for role in ("features", "ignore", "categorical", "unpenalized"):
        if roles[role] is not None:
            roles[role] = [
                f"x{n}" if isinstance(n, int | np.integer) else n for n in listed(roles[role])
            ]
    if is_dask(data):
        from ridgekit.tables.cluster import as_frame

        return replace(
            prepare(
                *as_frame(data, roles, array_names(data.shape[-1])), options, standardize, stream
            ),
            array_width=data.shape[-1],
        )
    X = validation.as_matrix(host(data), "data")
    names = array_names(X.shape[1])
    if inputs := _from_array(X, roles, standardize):
        return inputs
    if validation.is_sparse(X):
        raise ValueError("Sparse data can have no missing value and no categorical column.")
    inputs = _from_table(
        *attach(dict(zip(names, X.T, strict=True)), roles), options, standardize, stream
    )
    return replace(inputs, array_width=len(names))


def array_names(width: int) -> list[str]:
    return [f"x{place}" for place in range(width)]


def _from_array(X: Array, given: dict[str, Any], standardize: bool) -> Inputs | None:
    """Use a complete numeric array in place. Return None if it needs a table's treatment."""
    if (
        is_named(given["target"])
        or given["categorical"]
        or any(isinstance(given[r], str) for r in ("weights", "groups"))
    ):
        return None
    n, p = X.shape
    y = validation.as_targets(given["target"], n, "target")
    names = array_names(p)
    roles = as_roles(given | {"target": "y", "weights": None, "groups": None}).spelt(
        Header([*names, "y"], "The array", limit=None)
    )
    if roles.features != names:
        X = validation.as_matrix(X[:, [int(name[1:]) for name in roles.features or ()]], "data")
    encoder = Encoder(tuple(Column(name, "number") for name in roles.features or ()))
    weights = validation.as_weights(given["weights"], n, "weights")
    rows = Rows.of(X, y, weights, standardize=standardize, penalty=_penalty(encoder, roles))
    try:
        # The fit needs this pass anyway, and it finds any NaN.
        decompose(rows, np.inf)
    except ValueError:
        with np.errstate(all="ignore"):
            if np.isnan(X.sum() + y.sum()):
                return None
        raise
    used = np.ones(n, dtype=bool) if weights is None else weights > 0
    groups = None if given["groups"] is None else validation.as_groups(given["groups"], n)[used]
    notes = [f"Left out {n - rows.n:,} row(s) with zero weight."] * (rows.n < n)
    return Inputs(
        rows,
        encoder,
        target_names(given["target"]),
        roles.unpenalized,
        notes,
        used,
        groups,
        array_width=p,
    )


def _penalty(encoder: Encoder, roles: Roles) -> Penalty | None:
    raw, factors, spans = encoder.indicators(), np.ones(encoder.width), encoder.spans()
    for column in encoder.columns:
        if column.name in roles.unpenalized:
            # The indicator of a number's gaps stays penalised.
            start = spans[column.name].start
            factors[spans[column.name] if column.kind == "category" else start] = 0
    return Penalty.of_factors(factors, raw) if raw.any() or not factors.all() else None


def _from_table(
    data: Any, roles: Roles, options: ReadOptions, standardize: bool, stream: bool | None
) -> Inputs:
    table = sources.open_table(data, roles.targets, Selection((), options))
    spelt = roles.spelt(table.sheets[0].header)
    if roles.features is None:
        require_same_columns(table.sheets, roles.ignore)
    table.selection = select(spelt, options)
    named = {
        *spelt.categorical,
        *spelt.unpenalized,
        *(spelt.features or () if roles.features else ()),
    }
    plan = planning.learn(table, spelt, named)
    encoder, n = plan.encoder, plan.rows
    model: dict[str, Any] = {"standardize": standardize, "penalty": _penalty(encoder, spelt)}
    elements = n * (2 * len(encoder.columns) if encoder.is_sparse else encoder.width)
    # Iterating over a design too large to factorise needs it at hand, and sparse it is small.
    streams = encoder.width + 1 < n and not (
        encoder.is_sparse and encoder.width > MOST_TO_FACTORISE
    )
    if stream is None:
        stream = not sources.is_frame(data) and (table.is_remote or elements > _STREAM_ELEMENTS)
    unit = "line" if table.sheets[0].separator else "row"
    inputs = partial(
        Inputs,
        encoder=encoder,
        targets=spelt.targets,
        unpenalized=spelt.unpenalized,
        notes=plan.notes,
        unit=unit,
    )
    if stream and streams:
        shape = (n, encoder.width, len(spelt.targets))
        return inputs(
            partitioned(partial(_fold_rows, table, plan), shape, **model), table=table, plan=plan
        )
    require_memory(elements, "Holding the table in memory", "Pass a file, and let it be streamed.")
    rows, used, groups = _in_memory(table, plan)
    return inputs(replace(rows, **model), used=used, groups=groups)


def rows_of(plan: Plan, batch: Batch) -> Rows:
    piece = plan.piece(batch)
    return Rows(piece.X, piece.Y, piece.weights, start=batch.start, labels=batch.numbers)


def _fold_rows(
    table: Table, plan: Plan, summarise: Callable[[Rows], Any], merge: Callable[[Any, Any], Any]
) -> Any:
    # Spinning BLAS threads would slow the ones that parse.
    with nullcontext() if table.is_remote else blas_for_fit(plan.rows, plan.encoder.width, 1):
        return table.fold(
            lambda batch: summarise(rows_of(plan, batch)) if len(batch) else None,
            partial(merge_present, merge),
        )


def _in_memory(table: Table, plan: Plan) -> tuple[Rows, Array, Array | None]:
    X = None if plan.encoder.is_sparse else np.zeros((plan.rows, plan.encoder.width), order="F")
    pieces, labels, used = [], [], []
    for batch in table:
        pieces.append(
            plan.piece(batch, None if X is None else X[batch.start : batch.start + len(batch)])
        )
        labels.append(batch.numbers)
        used.append(batch.used)
    matrices, *others = zip(*pieces, strict=True)
    Y, weights, groups = (None if parts[0] is None else np.concatenate(parts) for parts in others)
    rows = Rows(stack_rows(matrices) if X is None else X, Y, weights, labels=np.concatenate(labels))
    return (
        rows,
        np.concatenate(used),
        None if groups is None else validation.as_groups(groups, rows.n),
    )
