"""Learning from a table how to encode it, and saying what was done."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.data.rows import Rows
from ridgekit.tables import kinds
from ridgekit.tables.dates import USUAL_YEARS
from ridgekit.tables.encoding import Column, Encoder, Values, groups_of, numbers_of, weights_of
from ridgekit.tables.levels import Census
from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.readings import KINDS
from ridgekit.tables.roles import Roles
from ridgekit.tables.survey import Survey
from ridgekit.tables.table import Batch, Table

MOST_TERMS = 1_000_000
# What pandas, R and their readers call an exported row index.
_ROW_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1|row\.?names")


class Piece(NamedTuple):
    """Encoded rows."""

    X: Array
    Y: Array
    weights: Array | None
    groups: Array | None


@dataclass(frozen=True)
class Plan:
    """How to turn a table's batches into numbers, and notes on what that does.

    Attributes:
        has_gaps: Whether a target is missing in a row that another target uses.
        transforms: What a formula does to each target.
    """

    roles: Roles
    encoder: Encoder
    readings: dict[str, str]
    rows: int
    notes: list[str]
    has_gaps: bool
    transforms: tuple[Callable[[Values], Array], ...] = ()

    def piece(self, batch: Batch, out: Array | None = None) -> Piece:
        roles, readings = self.roles, self.readings
        given = Values({n: numbers_of(batch, n, readings[n]) for n in roles.targets}, batch)
        targets = [transform(given) for transform in self.transforms] or given.columns.values()
        return Piece(
            self.encoder.encode(batch, readings, out).X,
            np.column_stack(list(targets)),
            self.weights(batch),
            groups_of(batch, roles.groups) if roles.groups else None,
        )

    def rows_of(self, batch: Batch) -> Rows:
        X, Y, weights, groups = self.piece(batch)
        return Rows(X, Y, weights, start=batch.start, labels=batch.numbers, groups=groups)

    def weights(self, batch: Batch) -> Array | None:
        name = self.roles.weights
        return weights_of(batch, name, self.readings[name]) if name else None


class Decisions(NamedTuple):
    """What each predictor is, or why it is left out, and how each numeric column is read.

    Attributes:
        shown: The readings, with None where all of them give the same.
    """

    found: dict[str, str]
    dropped: dict[str, str]
    shown: dict[str, str | None]
    readings: dict[str, str]

    @property
    def categories(self) -> list[str]:
        return [name for name, kind in self.found.items() if kind == "category"]


class Gatherer(Protocol):
    """What works alongside the first pass, to spare later ones."""

    def add(self, batch: Batch, survey: Survey, decide: Callable[[Survey], Decisions]) -> None: ...
    def census(self, decisions: Decisions) -> Census | None: ...


def survey_of(table: Table, visit: Callable[[Batch, Survey], None] | None = None) -> Survey:
    """Pass over the table. `visit` is shown each batch in turn, with its own survey."""
    return table.map_reduce(partial(_survey, table.selection.as_text, visit), Survey.merge)


def _survey(
    labels: frozenset[str], visit: Callable[[Batch, Survey], None] | None, batch: Batch
) -> Survey:
    survey = Survey.of(batch, labels)
    if visit:
        visit(batch, survey)
    return survey


def reading_notes(table: Table, survey: Survey, readings: dict[str, str]) -> list[str]:
    notes = [note for sheet in table.sheets for note in sheet.notes]
    notes += [f"Left out {_count(n, 'row')} {why}." for why, n in survey.left_out.items() if n]
    profiles = {name: survey.profiles[name] for name in readings}
    if names := [name for name, profile in profiles.items() if "%" in profile.signs]:
        notes.append(f"Read percentages as written, so that 5% is 5: {', '.join(names)}.")
    if names := [name for name, profile in profiles.items() if "assumed" in profile.doubts]:
        notes.append(
            f"Read two-digit years as {USUAL_YEARS[0]} to {USUAL_YEARS[-1]}: {', '.join(names)}. "
            f"For others, pass {option('first_year', 1900)}."
            + f" {kinds.YEAR_FIRST}"
            * (table.selection.options.dates != "ymd")
        )
    return notes


def settle(readings: dict[str, str | None], found: dict[str, str]) -> dict[str, str]:
    return {name: reading or KINDS[found[name]][0] for name, reading in readings.items()}


def decide(table: Table, roles: Roles, named: set[str], survey: Survey) -> Decisions:
    options, profiles, features = table.selection.options, survey.profiles, roles.features or []
    dropped = {name: why for name in features if (why := _useless(name, survey, name in named))}
    found = {
        name: kinds.kind_of(profiles[name], options.is_numeric(name))
        for name in features
        if name not in dropped
    }
    numeric = {name: kind for name, kind in found.items() if kind != "category"}
    for name in filter(None, [*roles.targets, roles.weights]):
        numeric[name] = kinds.numeric_kind_of(name, profiles[name], options.is_numeric(name))
    shown = kinds.choose_readings(survey, numeric, options, table.has_semicolons)
    return Decisions(found, dropped, shown, settle(shown, numeric))


def learn(table: Table, roles: Roles, named: set[str], gatherer: Gatherer | None = None) -> Plan:
    """Decide what each column is. Those in `named` were asked for, and are not second-guessed."""
    options, deciding = table.selection.options, partial(decide, table, roles, named)
    survey = survey_of(table, partial(gatherer.add, decide=deciding) if gatherer else None)
    if not survey.rows:
        where = table.sheets[0].header.where
        raise ValueError(
            " ".join([f"{where} has no rows to fit.", *reading_notes(table, survey, {})])
        )
    found, dropped, shown, readings = decisions = deciding(survey)
    notes = reading_notes(table, survey, readings)
    if dated := [name for name in roles.targets if readings[name] in KINDS["date"]]:
        notes.append(f"The target is in days since 1970-01-01: {', '.join(dated)}.")
    table.read_as_text(decisions.categories)
    census = gatherer and gatherer.census(decisions)
    census = census or _census(table, survey, found, readings, roles.weights)
    for name, levels in census.levels.items():
        if name not in roles.categorical:
            levels.refuse_disguises(name)
        if name not in named and levels.is_identifier(survey.profiles[name].filled, survey.rows):
            dropped[name] = "identifier-like text"
    kinds.refuse_sums(survey, {name: readings[name] for name in roles.targets})
    columns = [
        _column(name, kind, survey, census, shown.get(name), options)
        for name, kind in found.items()
        if name not in dropped
    ]
    notes += _describe(columns, dropped, survey)
    if not columns:
        raise ValueError(" ".join(["The table has no predictor to fit.", *notes]))
    encoder = within_limit(Encoder(tuple(columns)))
    return Plan(roles, encoder, readings, survey.rows, notes, _has_gaps(survey, roles))


def relearn(table: Table, plan: Plan) -> Plan:
    """Keep what each column is, and learn its levels and its mean from these rows alone."""
    survey, options, columns = survey_of(table), table.selection.options, plan.encoder.columns
    found = {column.name: column.kind for column in columns}
    census = _census(table, survey, found, plan.readings, plan.roles.weights)
    encoder = Encoder(
        tuple(_column(c.name, c.kind, survey, census, None, options) for c in columns)
    )
    return replace(plan, encoder=encoder, rows=survey.rows, has_gaps=_has_gaps(survey, plan.roles))


def _has_gaps(survey: Survey, roles: Roles) -> bool:
    return any(survey.profiles[name].filled < survey.rows for name in roles.targets)


def _census(
    table: Table,
    survey: Survey,
    found: dict[str, str],
    readings: dict[str, str],
    weights: str | None,
) -> Census:
    """Pass over the table again, if it has categories or gaps."""
    categories = [name for name, kind in found.items() if kind == "category"]
    gappy = [
        name for name in found if name in readings and survey.profiles[name].filled < survey.rows
    ]
    if not (categories or gappy):
        return Census({}, {})
    table.read_as_text(categories)
    count = partial(
        Census.of, categories=categories, gappy=gappy, readings=readings, weights=weights
    )
    return table.map_reduce(count, Census.merge)


def _useless(name: str, survey: Survey, is_named: bool) -> str | None:
    profile, n = survey.profiles[name], survey.rows
    if not profile.filled:
        return "empty"
    counts_rows = n - 1 <= profile.last.get(".", -1) < n + survey.left_out.total()
    is_index = _ROW_INDEX.fullmatch(name) or (name == "index" and counts_rows)
    return "a row index" if is_index and not is_named else None


def _column(
    name: str, kind: str, survey: Survey, census: Census, reading: str | None, options: ReadOptions
) -> Column:
    has_missing = survey.profiles[name].filled < survey.rows
    if kind == "category":
        return Column(
            name, kind, has_missing, tuple(census.levels[name].spellings(name, options.case))
        )
    extremes = survey.profiles[name].extremes.get(reading or ".") if kind == "number" else None
    mean, span = census.mean(name) if has_missing else 0.0, extremes.whole if extremes else ()
    return Column(
        name, kind, has_missing, (), mean, None if reading in (".", "boolean") else reading, span
    )


def within_limit(encoder: Encoder) -> Encoder:
    if encoder.width > MOST_TERMS:
        widest = max(encoder.blocks, key=lambda block: block.width).name
        raise ValueError(
            f"The table makes {encoder.width:,} columns, past the limit of {MOST_TERMS:,}. Leave "
            f"out a term, such as {widest!r}, or a category with {option('ignore', 'NAME')}."
        )
    return encoder


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _describe(columns: list[Column], dropped: dict[str, str], survey: Survey) -> list[str]:
    notes = []
    for why in dict.fromkeys(dropped.values()):
        names = [name for name, reason in dropped.items() if reason == why]
        notes.append(f"Left out {_count(len(names), 'column')} as {why}: {', '.join(names)}.")
    categories = [column for column in columns if column.kind == "category"]
    others = [column for column in columns if column.kind != "category"]

    def gaps(some: list[Column]) -> str:
        cells = sum(survey.rows - survey.profiles[column.name].filled for column in some)
        return f"{_count(cells, 'missing cell')} in {_count(len(some), 'column')}"

    if categories:
        levels = sum(column.width for column in categories)
        notes.append(
            f"Read {_count(len(categories), 'column')} as categories, with {levels:,} levels: "
            f"{_some(categories)}."
        )
    if dates := [column for column in columns if column.kind == "date"]:
        notes.append(
            f"Read {_count(len(dates), 'column')} as days since 1970-01-01: {_some(dates)}."
        )
    if gappy := [column for column in others if column.has_missing]:
        notes.append(f"Gave {gaps(gappy)} the mean and an indicator: {_some(gappy)}.")
    if gappy := [column for column in categories if column.has_missing]:
        notes.append(f"Gave {gaps(gappy)} their own level: {_some(gappy)}.")
    return notes


def _some(columns: list[Column], most: int = 6) -> str:
    more = f" and {len(columns) - most} more" * (len(columns) > most)
    return ", ".join(column.name for column in columns[:most]) + more
