"""One more pass over a table, for what its derived blocks need: means, combinations and knots."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.backend.threads import map_spans, serial_blas
from ridgekit.tables.encoding import Block, Column, Values
from ridgekit.tables.levels import IDENTIFIER_SHARE, MOST_LEVELS
from ridgekit.tables.plan import MOST_TERMS, Plan, within_limit
from ridgekit.tables.table import Batch, Table
from ridgekit.terms.blocks import Crossing, Curve, Factor, Product
from ridgekit.terms.formula import FEWEST_KNOTS, Formula, Wanted
from ridgekit.terms.spline import Distinct, Spline

# What smooth=True gives a number that has enough distinct values.
SMOOTH_KNOTS, SMOOTH_VALUES = 8, 10


class _Seen(NamedTuple):
    """Σw, Σwx, Σwx² and the number of gaps; a crossing's combinations; a curve's values."""

    sums: Array = 0.0
    cells: Array = None
    distinct: Distinct | None = None

    @classmethod
    def of(cls, block: Product, values: Values, weights: Array | None) -> _Seen:
        if isinstance(block, Curve):
            return cls(distinct=Distinct.of(block.values(values), weights))
        gaps = np.isnan(x := block.values(values) + np.zeros(len(values.batch)))
        x, w = x[~gaps], np.ones(len(x))[~gaps] if weights is None else weights[~gaps]
        cells = np.unique(block.codes(values)) if isinstance(block, Crossing) else None
        return cls(np.array([w.sum(), w @ x, w @ (x * x), gaps.sum()]), cells)

    def merge(self, later: _Seen) -> _Seen:
        cells = self.cells
        if cells is not None and len(cells) <= MOST_LEVELS:
            cells = np.union1d(cells, later.cells)
        distinct = self.distinct and later.distinct and self.distinct.merge(later.distinct)
        return _Seen(self.sums + later.sums, cells, distinct)


def with_terms(
    table: Table, plan: Plan, formula: Formula | None, smooth: bool, is_fold: bool = False
) -> tuple[Plan, list[str]]:
    """Return the plan with the model's blocks, and the names of those that are not shrunk.

    A fold's curve makes do with as many knots as its rows allow.
    """
    if not (formula or smooth):
        return plan, plan.roles.unpenalized
    columns = {column.name: column for column in plan.encoder.columns}
    wanted, free = _wanted(formula, columns, smooth)
    drafts = [_draft(term, columns) for term in wanted]
    derived = [draft for draft in drafts if isinstance(draft, Product)]
    seen = iter(table.map_reduce(partial(_see, plan, derived), _merge) if derived else ())
    named = {term.name for term in formula.terms} if formula else set()
    blocks: list[Block | None] = []
    for term, draft in zip(wanted, drafts, strict=True):
        if isinstance(draft, Curve):
            blocks.append(_curve(draft, next(seen), term.knots, term.name in named, is_fold))
        elif isinstance(draft, Crossing):
            blocks.append(_crossing(draft, next(seen), term, columns, plan.rows))
        elif isinstance(draft, Product):
            weight, total, _, gaps = next(seen).sums.tolist()
            blocks.append(replace(draft, has_missing=gaps > 0, mean=total / (weight or 1.0)))
        else:
            blocks.append(draft)
    encoder = within_limit(replace(plan.encoder, derived=tuple(filter(None, blocks))))
    transforms = tuple(target.of for target in formula.targets) if formula else ()
    plan = replace(plan, encoder=encoder, transforms=transforms)
    return plan, list(dict.fromkeys([*plan.roles.unpenalized, *free]))


def _wanted(
    formula: Formula | None, columns: dict[str, Column], smooth: bool
) -> tuple[list[Wanted], list[str]]:
    """Put a straight line before each curve, and pass over the columns that were left out."""
    terms = formula.terms if formula else [Wanted((Factor(name),)) for name in columns]
    curved = {term.factors for term in terms if term.knots}
    wanted, free = [], []
    for term in terms:
        if absent := [factor.column for factor in term.factors if factor.column not in columns]:
            if formula and absent[0] in formula.named:
                raise ValueError(f"The term {term.name!r} needs {absent[0]!r}, which is empty.")
            continue
        if term.knots:
            wanted.append(Wanted(term.factors))
            free.append(wanted[-1].name)
        elif term.factors in curved:
            continue
        wanted.append(term)
        free += [term.name] * term.is_free
        is_number = len(term.factors) == 1 and not columns[term.factors[0].column].has_levels
        if smooth and is_number and not term.knots:
            wanted.append(Wanted(term.factors, SMOOTH_KNOTS))
    return wanted, free


def _draft(term: Wanted, columns: dict[str, Column]) -> Block:
    numbers = tuple(factor for factor in term.factors if not columns[factor.column].has_levels)
    categories = [factor for factor in term.factors if factor not in numbers]
    for factor in categories:
        if factor.functions or term.knots:
            raise ValueError(
                f"The term {term.name!r} needs numbers, but {factor.column!r} is a category."
            )
    if term.knots:
        return Curve(term.name, numbers)
    if len(term.factors) == 1 and not term.factors[0].functions:
        return columns[term.name]
    if not categories:
        return Product(term.name, numbers)
    names = tuple(factor.column for factor in categories)
    shape = tuple(columns[name].width for name in names)
    if math.prod(shape) > 2**62:
        raise ValueError(
            f"The interaction {term.name!r} is too large to hold. Cross fewer columns."
        )
    kind = "slope" if numbers else "category"
    return Crossing(term.name, numbers, kind=kind, categories=names, shape=shape)


def _see(plan: Plan, blocks: list[Product], batch: Batch) -> list[_Seen]:
    values, weights = plan.encoder.read(batch, plan.readings), plan.weights(batch)

    def see(span: range) -> list[_Seen]:
        return [_Seen.of(blocks[place], values, weights) for place in span]

    return [seen for some in map_spans(see, len(blocks), len(batch)) for seen in some]


def _merge(earlier: list[_Seen], later: list[_Seen]) -> list[_Seen]:
    return list(map(_Seen.merge, earlier, later, strict=True))


def _curve(draft: Curve, seen: _Seen, knots: int, is_named: bool, is_fold: bool) -> Curve | None:
    assert seen.distinct is not None
    count = len(seen.distinct.values)
    if is_named and count < knots and not is_fold:
        number = draft.numbers[0].name
        fewer = f"s({number}, k={count}), " * (count >= FEWEST_KNOTS)
        raise ValueError(
            f"The term {draft.name!r} has {knots} knots, but only {count} distinct value(s). "
            f"Write {fewer}{number} or C({draft.numbers[0].column})."
        )
    if count < (FEWEST_KNOTS if is_named else SMOOTH_VALUES):
        return None
    # The BLAS's threads would spin on through the passes that follow.
    with serial_blas():
        spline = Spline.of(seen.distinct, min(knots, count))
    table = tuple(map(tuple, spline.table.tolist()))
    return replace(draft, knots=tuple(spline.knots.tolist()), table=table)


def _crossing(
    draft: Crossing, seen: _Seen, term: Wanted, columns: dict[str, Column], rows: int
) -> Crossing:
    count, possible = len(seen.cells), math.prod(draft.shape)
    if count > MOST_LEVELS or (possible > MOST_TERMS and count > IDENTIFIER_SHARE * rows):
        raise ValueError(
            f"The interaction {draft.name!r} is too large to hold: the rows have {count:,} or more "
            f"of its {possible:,} combinations. The limit is {MOST_LEVELS:,}, and of over "
            f"{MOST_TERMS:,} possible ones, most must repeat. Group the levels, or leave it out."
        )
    places = dict(zip(draft.categories, np.unravel_index(seen.cells, draft.shape), strict=True))
    parts = [
        np.array(columns[f.column].names(), object)[places[f.column]]
        if f.column in places
        else [f.name] * count
        for f in term.factors
    ]
    levels = tuple(map(":".join, zip(*parts, strict=True)))
    weight, total, squares, _ = seen.sums.tolist()
    mean, scale = (total / weight, (squares / weight) ** 0.5) if weight else (0.0, 1.0)
    cells = tuple(seen.cells.tolist())
    return replace(draft, cells=cells, levels=levels, mean=mean, scale=scale or 1.0)
