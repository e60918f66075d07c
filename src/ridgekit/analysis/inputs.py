"""Turning the data given to `rk.fit` into a problem for the engine."""

import operator
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ridgekit.analysis.arguments import as_roles, attach, is_named, target_names
from ridgekit.analysis.parts import Part, parts_of
from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host, is_dask
from ridgekit.backend.memory import require_memory
from ridgekit.backend.sparse import stack_rows
from ridgekit.backend.threads import blas_for_fit, serial_blas
from ridgekit.data.base import Data
from ridgekit.data.groups import as_labels
from ridgekit.data.partitions import Partitions, merge_present, partitioned
from ridgekit.data.rows import Rows
from ridgekit.model.problem import Problem
from ridgekit.solvers.chooser import can_stream
from ridgekit.tables import frames, sources
from ridgekit.tables import plan as planning
from ridgekit.tables.encoding import Column, Encoder
from ridgekit.tables.names import Header
from ridgekit.tables.one_pass import OnePass
from ridgekit.tables.options import ReadOptions, listed
from ridgekit.tables.plan import Plan
from ridgekit.tables.roles import Roles, require_same_columns, select
from ridgekit.tables.sheet import Stamp
from ridgekit.tables.table import Selection, Subset, Table
from ridgekit.terms.blocks import Factor
from ridgekit.terms.formula import Formula
from ridgekit.terms.layout import Layout
from ridgekit.terms.learning import with_terms

# A file is streamed when its design would have more elements than this.
_STREAM_ELEMENTS = 2**24
# Text files of this size may be too long to keep, so their first pass does all that it can.
_LONG_BYTES = 2**26
_CHANGED = "The data has changed since the fit. Fit again."


class Shape(NamedTuple):
    """The arguments of `rk.fit` that turn predictors into a design and its terms."""

    standardize: bool = False
    stream: bool | None = None
    formula: Formula | None = None
    smooth: bool = False
    bands: Any = None


@dataclass(frozen=True, eq=False)
class Inputs:
    """The problems to fit, and how they relate to the user's table.

    Attributes:
        targets: Their columns, and any transforms.
        data, used: All the rows that any target uses, and as in `Part`.
        unpenalized: The blocks that are not shrunk.
        unit: What the rows' names count: "line" or "row".
        array_width: The number of columns, if the data was an array.
        predicts_by_group: Whether the groups are also a predictor.
        own_terms: In a fold, the terms of the whole fit.
        source: What reads the table again. None if `data` is the caller's array.
    """

    parts: list[Part]
    encoder: Encoder
    targets: list[Factor]
    data: Data
    used: Array | None = None
    shape: Shape = Shape()  # noqa: RUF009
    unpenalized: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_groups: bool = False
    unit: str = "row"
    array_width: int | None = None
    predicts_by_group: bool = False
    own_terms: tuple[str, ...] = ()
    source: Source | None = None

    @cached_property
    def layout(self) -> Layout:
        formula = self.shape.formula
        named = {term.name for term in formula.terms} if formula else ()
        return Layout.of(self.encoder, self.unpenalized, self.shape.bands, named, self.own_terms)

    @property
    def names(self) -> list[str]:
        return [target.column for target in self.targets]

    @property
    def is_own(self) -> bool:
        """Whether the rows are a copy in memory, which nothing can change."""
        return self.source is not None and self.data.in_memory

    def subsets(self) -> Subsets:
        if not self.source:
            return self._subsets
        table = self.source.open()
        if self.data.in_memory:
            again, before = _in_memory(table, self.source.full)[0], self.data
            if again.checksum() != before.checksum():
                raise ValueError(_CHANGED)
        else:
            self.data.map_reduce(lambda _: 0, operator.add)  # Each pass checks its rows.
        return partial(self.source.subsets, table)

    def _subsets(self, train: Array, test: Array) -> tuple[Inputs, Data]:
        rows, positions = self.data.at_hand("This"), np.arange(self.data.n)
        some, others = (rows.take(np.repeat(positions, counts)) for counts in (train, test))
        penalty = self.encoder.penalty(self.unpenalized, self.shape.standardize)
        used, has_gaps = np.ones(some.n, dtype=bool), bool(np.isnan(some.y()).any())
        problem = Problem(some, penalty)
        parts = parts_of(problem, self.encoder, self.names, used, has_gaps, self.has_groups)
        return replace(self, parts=parts, data=some, used=used), others


# From how often each row is trained and tested on, to the training inputs and the test rows.
type Subsets = Callable[[Array, Array], tuple[Inputs, Data]]


@dataclass(frozen=True, eq=False)
class Source:
    """A table as it was given, and how it was encoded: as it stands, and with its `full` terms."""

    data: Any
    selection: Selection
    plan: Plan
    full: Plan
    shape: Shape
    stamps: list[Stamp | None]

    def open(self) -> Table:
        table = sources.open_table(self.data, self.plan.roles.targets, self.selection)
        is_same = self.stamps == [sheet.stamp for sheet in table.sheets]
        if not is_same or table.map_reduce(len, operator.add) != self.plan.rows:
            raise ValueError(_CHANGED)
        return table

    def subsets(self, table: Table, train: Array, test: Array) -> tuple[Inputs, Data]:
        """Learn the encoding from the training rows alone."""
        some, shape = Subset(table, train), self.shape
        plan = planning.relearn(some, self.plan)
        plan, free = with_terms(some, plan, shape.formula, shape.smooth, is_fold=True)
        others = _data(Subset(table, test), replace(plan, rows=int(test.sum())), shape.stream)[0]
        return _planned(some, plan, free, self), others


def prepare(data: Any, roles: dict[str, Any], options: ReadOptions, shape: Shape) -> Inputs:
    """`roles` has the arguments of `rk.fit` that name columns, or hold their values."""
    if sources.is_table(data):
        return _from_table(*attach(data, roles), options, shape)
    for role in ("features", "ignore", "categorical", "unpenalized"):
        if roles[role] is not None:
            given = listed(roles[role])
            roles[role] = [f"x{n}" if isinstance(n, int | np.integer) else n for n in given]
    if is_dask(data):
        from ridgekit.tables.cluster import as_frame

        frame, roles = as_frame(data, roles, array_names(data.shape[-1]))
        framed = prepare(frame, roles, _plain(options, frame.columns, roles), shape)
        return replace(framed, array_width=data.shape[-1])
    X = validation.as_matrix(host(data), "data")
    names = array_names(X.shape[1])
    if not shape.smooth and (inputs := _from_array(X, roles, shape)):
        return inputs
    if validation.is_sparse(X):
        raise ValueError("Sparse data can have no missing value, categorical column or curve.")
    table = attach(dict(zip(names, X.T, strict=True)), roles)
    options = _plain(options, table[0].column_names, vars(table[1]))
    return replace(_from_table(*table, options, shape), array_width=len(names))


def _plain(options: ReadOptions, names: Any, roles: dict[str, Any]) -> ReadOptions:
    """An array's values are never codes or dates, with gaps as without."""
    labels = {*listed(roles["categorical"]), roles["groups"]}
    return replace(options, numeric=[name for name in names if name not in labels])


def array_names(width: int) -> list[str]:
    return [f"x{place}" for place in range(width)]


def _from_array(X: Array, given: dict[str, Any], shape: Shape) -> Inputs | None:
    """Use a complete numeric array in place. Return None if it needs a table's treatment."""
    has_names = any(isinstance(given[role], str) for role in ("weights", "groups"))
    if has_names or is_named(given["target"]) or given["categorical"]:
        return None
    n, p = X.shape
    y = validation.as_targets(given["target"], n, "target")
    names = array_names(p)
    header = Header([*names, "y"], "The array", limit=None)
    roles = as_roles(given | {"target": "y", "weights": None, "groups": None}).spelt(header)
    if roles.features != names:
        X = validation.as_matrix(X[:, [int(name[1:]) for name in roles.features or ()]], "data")
    encoder = Encoder(tuple(Column(name, "number") for name in roles.features or ()))
    weights = validation.as_weights(given["weights"], n, "weights")
    groups = None if given["groups"] is None else as_labels(given["groups"], n)
    rows = Rows.of(X, y, weights, groups=groups)
    penalty = encoder.penalty(roles.unpenalized, shape.standardize)
    used, gaps = np.ones(n, dtype=bool) if weights is None else weights > 0, np.isnan(rows.y())
    notes = [f"Left out {n - rows.n:,} row(s) with zero weight."] * (rows.n < n)
    if (is_bare := gaps.all(axis=1)).any() and not is_bare.all():
        used[used], rows = ~is_bare, rows.take(np.flatnonzero(~is_bare))
        notes.append(f"Left out {np.count_nonzero(is_bare):,} row(s) with no target.")
    targets = target_names(given["target"])
    has_gaps = bool(np.isnan(rows.y()).any())
    parts = parts_of(Problem(rows, penalty), encoder, targets, used, has_gaps, groups is not None)
    try:
        # The fit needs this pass anyway, and it finds any NaN.
        for part in parts:
            part.solver.spectrum(np.inf)
    except ValueError:
        with np.errstate(all="ignore"):
            if np.isnan(X.sum()):
                return None
        raise
    found = parts, encoder, list(map(Factor, targets)), rows, used, shape, roles.unpenalized
    return Inputs(*found, notes, groups is not None, array_width=p)


def _from_table(data: Any, roles: Roles, options: ReadOptions, shape: Shape) -> Inputs:
    data = frames.as_arrow(data) if sources.is_frame(data) else data
    table = sources.open_table(data, roles.targets, Selection((), options))
    header, formula = table.sheets[0].header, shape.formula
    if roles.features is None and (not formula or formula.has_dot):
        require_same_columns(table.sheets, roles.ignore)
    if formula:
        formula, roles = formula.resolved(header, roles)
    spelt = roles.spelt(header)
    table.selection = select(spelt, options)
    named = formula.named if formula else spelt.features or () if roles.features else ()
    if clash := [n for n in map(header.spelling, options.numeric) if n in table.selection.as_text]:
        raise ValueError(f"Column {clash[0]!r} cannot be both numeric and read as labels.")
    size, gathered = table.text_bytes, None
    if size and (size > _LONG_BYTES if shape.stream is None else shape.stream):
        gathered = OnePass(spelt, forms_products=not shape.smooth)
    # Spinning BLAS threads would slow the ones that parse.
    with serial_blas(gathered is not None):
        plan = planning.learn(
            table, spelt, {*spelt.categorical, *spelt.unpenalized, *named}, gathered
        )
    full, free = with_terms(table, plan, formula, shape.smooth)
    if (stream := shape.stream) is None:
        is_large = table.is_remote or _elements(full) > _STREAM_ELEMENTS
        stream = is_large and not sources.is_frame(data)
    shape, stamps = shape._replace(formula=formula, stream=stream), [s.stamp for s in table.sheets]
    if sources.is_frame(data):
        names = list(table.selection.names)
        data = data.select(list(map(header.place, names))).rename_columns(names)
    data = [stamp.path for stamp in stamps if stamp] or data
    source = Source(data, table.selection, plan, full, shape, stamps)
    return _planned(table, full, free, source, gathered)


def _planned(
    table: Table, plan: Plan, free: list[str], source: Source, gathered: OnePass | None = None
) -> Inputs:
    encoder, roles, shape = plan.encoder, plan.roles, source.shape
    data, used = _data(table, plan, shape.stream)
    if gathered and isinstance(data, Partitions):
        data.products = gathered.products(plan)
        if held := gathered.held():
            rows = Rows.stack([plan.rows_of(batch) for _, batch in held])
            data.held = rows, np.concatenate([places for places, _ in held])
    problem = Problem(data, encoder.penalty(free, shape.standardize))
    return Inputs(
        parts_of(problem, encoder, roles.targets, used, plan.has_gaps, bool(roles.groups)),
        encoder,
        list(shape.formula.targets if shape.formula else map(Factor, roles.targets)),
        data,
        used,
        shape,
        unpenalized=free,
        notes=plan.notes,
        has_groups=bool(roles.groups),
        unit="line" if table.sheets[0].separator else "row",
        predicts_by_group=roles.groups in (roles.features or ()),
        source=source,
    )


def _elements(plan: Plan) -> int:
    encoder = plan.encoder
    return plan.rows * (2 * encoder.entries if encoder.is_sparse else encoder.width)


def _data(table: Table, plan: Plan, stream: bool | None) -> tuple[Data, Array | None]:
    encoder = plan.encoder
    if stream and encoder.width + 1 < plan.rows and can_stream(encoder.width, encoder.is_sparse):
        shape = (plan.rows, encoder.width, len(plan.roles.targets))
        return partitioned(partial(_map_reduce_rows, table, plan), shape), None
    instead = "Pass a file, and let it be streamed."
    require_memory(_elements(plan), "Holding the table in memory", instead)
    return _in_memory(table, plan)


def _map_reduce_rows(
    table: Table, plan: Plan, summarise: Callable[[Rows], Any], merge: Callable[[Any, Any], Any]
) -> Any:
    # Spinning BLAS threads would slow the ones that parse.
    with nullcontext() if table.is_remote else blas_for_fit(plan.rows, plan.encoder.width, 1):
        return table.map_reduce(
            lambda batch: summarise(plan.rows_of(batch)) if len(batch) else None,
            partial(merge_present, merge),
        )


def _in_memory(table: Table, plan: Plan) -> tuple[Rows, Array]:
    X = None if plan.encoder.is_sparse else np.zeros((plan.rows, plan.encoder.width), order="F")
    pieces, labels, used = [], [], []
    for batch in table:
        room = None if X is None else X[batch.start : batch.start + len(batch)]
        pieces.append(plan.piece(batch, room))
        labels.append(batch.numbers)
        used.append(batch.used)
    matrices, *others = zip(*pieces, strict=True)
    Y, weights, groups = (None if parts[0] is None else np.concatenate(parts) for parts in others)
    X = stack_rows(matrices) if X is None else X
    rows = Rows(X, Y, weights, labels=np.concatenate(labels), groups=groups)
    return rows, np.concatenate(used)
