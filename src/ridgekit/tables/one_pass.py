"""Gathering in a long file's first pass what its later passes would, on a guess from its start.

Whatever a later cell contradicts is thrown away, and an ordinary pass then finds it again.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.constant import is_level
from ridgekit.data.cross_products import MOST_CANCELLATION, CrossProducts, Known, read_products
from ridgekit.data.runs import may_be_sampled
from ridgekit.tables.cells import Numbers, Text
from ridgekit.tables.encoding import Column, Encoder
from ridgekit.tables.levels import Census, Levels
from ridgekit.tables.plan import Decisions, Plan
from ridgekit.tables.roles import Roles
from ridgekit.tables.survey import Survey
from ridgekit.tables.table import Batch

# Past this many columns, adding up every batch's products costs more than parsing again.
_MOST_COLUMNS = 1000


class OnePass:
    """Counts levels, adds up cross-products and keeps a sample, batch by batch.

    The products are those of a provisional design. Its levels are in the order in which they came,
    and its gaps hold the first batch's means, so the final design is a linear map of it.
    """

    def __init__(self, roles: Roles, forms_products: bool) -> None:
        self._roles, self._forms_products = roles, forms_products
        self._guess: Decisions | None = None
        self._census: Census | None = None
        self._encoder, self._has_begun = Encoder(()), False
        self._products: CrossProducts | None = None
        self._not_binary: set[str] = set()
        self._held: list[tuple[Array, Batch]] = []

    def add(self, batch: Batch, survey: Survey, decide: Callable[[Survey], Decisions]) -> None:
        """Take in a batch, with its own survey. Any error is left for the ordinary passes."""
        if not len(batch):
            return
        profiles = survey.profiles.items()
        self._not_binary |= {name for name, p in profiles if p.readable["boolean"] < p.filled}
        is_first, self._has_begun = not self._has_begun, True
        guess, self._guess = self._guess, None
        with suppress(ValueError):
            if guess := decide(survey) if is_first else guess:
                batch = _with_labels(batch, guess.categories)
                self._count(batch, guess)
                if is_first:
                    self._encoder = self._first_encoder(guess, survey)
                self._hold(batch)
                self._guess = guess
                self._multiply(batch, survey, guess)

    def census(self, decisions: Decisions) -> Census | None:
        """Return the levels and the means, if the guess was right."""
        guess = self._guess
        is_right = guess and (guess.found, guess.readings) == (decisions.found, decisions.readings)
        if not is_right:
            self._guess = None
        return self._census if is_right else None

    def products(self, plan: Plan) -> CrossProducts | None:
        if not (self._guess and self._forms_products and self._products) or plan.transforms:
            return None
        products = _converted(self._products, self._encoder, plan.encoder)
        return products and replace(products, known=self._known(plan.encoder))

    def _known(self, encoder: Encoder) -> Known:
        starts = list(zip(encoder.columns, encoder.starts, strict=False))
        return Known(
            tuple(span for block, span in encoder.compounds if block.width > 1),
            tuple(start for column, start in starts if column.name not in self._not_binary),
            tuple(start for column, start in starts if _is_constant(column)),
        )

    def held(self) -> list[tuple[Array, Batch]]:
        """Return some batches of rows with their positions, among which is the sample."""
        return self._held if self._guess else []

    def _count(self, batch: Batch, guess: Decisions) -> None:
        levels = self._census.levels if self._census else {}
        counted = [name for name in guess.categories if not levels.get(name, Levels()).overflow]
        numbers = [name for name in guess.found if name in guess.readings]
        census = Census.of(batch, counted, numbers, guess.readings, self._roles.weights)
        self._census = self._census.merge(census) if self._census else census

    def _first_encoder(self, guess: Decisions, survey: Survey) -> Encoder:
        assert self._census
        columns = []
        for name, kind in guess.found.items():
            levels, filled = self._census.levels.get(name), survey.profiles[name].filled
            if not (levels and levels.is_identifier(filled, survey.rows)):
                columns.append(Column(name, kind, mean=self._census.mean(name)))
        return Encoder(tuple(columns))

    def _hold(self, batch: Batch) -> None:
        n, p = batch.start + len(batch), max(len(self._encoder.columns), 1)
        held, self._held = [*self._held, (np.arange(batch.start, n), batch)], []
        for places, some in held:
            if (kept := may_be_sampled(places, n, p)).any():
                self._held.append((places, some) if kept.all() else (places[kept], some.take(kept)))

    def _multiply(self, batch: Batch, survey: Survey, guess: Decisions) -> None:
        if not self._forms_products:
            return
        self._forms_products = False
        before = self._encoder
        encoder = Encoder(tuple(self._grown(column, survey) for column in before.columns))
        if not 0 < encoder.width <= _MOST_COLUMNS:
            return
        if self._products and encoder != before:
            if not (widened := _converted(self._products, before, encoder)):
                return
            self._products = widened
        self._encoder = before if encoder == before else encoder
        plan = Plan(self._roles, self._encoder, guess.readings, len(batch), [], False)
        products = read_products(plan.rows_of(batch))
        self._products = self._products.merge(products) if self._products else products
        self._forms_products = True

    def _grown(self, column: Column, survey: Survey) -> Column:
        assert self._census
        if survey.profiles[column.name].filled < survey.rows:
            column = replace(column, has_missing=True)
        if not column.has_levels:
            return column
        return replace(column, levels=tuple(self._census.levels[column.name].counts))


def _is_constant(column: Column) -> bool:
    if column.has_levels:
        return column.width == 1
    return bool(column.span and is_level(np.array([*column.span, 0])))


def _with_labels(batch: Batch, categories: list[str]) -> Batch:
    """A category's cells have been parsed as numbers if they are all empty, or all digits."""
    cells = dict(batch.cells)
    for name in categories:
        if isinstance(column := cells[name], Numbers):
            if column.filled.any():
                raise ValueError("Their spelling is lost.")
            cells[name] = Text.empty(len(batch))
    return replace(batch, cells=cells)


def _converted(products: CrossProducts, old: Encoder, new: Encoder) -> CrossProducts | None:
    """Return the products for another encoding of the same rows, unless digits would be lost."""
    spans = {block.name: (block, span) for block, span in old.spans()}
    if new.derived or any(column.name not in spans for column in new.columns):
        return None
    moves, refills = np.zeros((2, old.width, new.width))
    extent = np.tile([[-np.inf], [np.inf], [0]], new.width)
    for column, start in zip(new.columns, new.starts, strict=False):
        before, span = spans[column.name]
        places = [column.position(label) for label in before.levels] if column.has_levels else [0]
        places += [column.width - 1] * before.has_missing
        moves[np.arange(span.start, span.stop), start + np.array(places, dtype=np.intp)] = 1
        if not column.has_levels:
            if before.has_missing:
                refills[span.stop - 1, start] = column.mean - before.mean
            if products.extent is not None:
                extent[:, start] = products.extent[:, span.start]
    both, centre = moves + refills, products.centre
    xx, offset = both.T @ products.xx @ both, centre.x_offset @ both + centre.x_origin @ refills
    refilled = refills.any(axis=0)
    sizes, left = (products.squares @ both**2)[refilled], xx.diagonal()[refilled]
    if (sizes >= MOST_CANCELLATION * left).any() or is_level(extent)[refilled].any():
        return None
    return CrossProducts(
        replace(centre, x_origin=centre.x_origin @ moves, x_offset=offset),
        (xx + xx.T) / 2,
        both.T @ products.xy,
        products.yy,
        products.cancellation * float((sizes / left).max(initial=1.0)),
        None if products.extent is None else extent,
    )
