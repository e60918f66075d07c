"""Encoding a new table for a model that was fitted on another."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from ridgekit.tables import kinds, plan
from ridgekit.tables.encoding import Encoded, Encoder
from ridgekit.tables.options import ReadOptions
from ridgekit.tables.sources import open_table
from ridgekit.tables.survey import Survey
from ridgekit.tables.table import Batch, Selection, Table


@dataclass(frozen=True)
class Matched:
    """A table whose columns have been found by name."""

    table: Table
    encoder: Encoder

    @classmethod
    def of(
        cls, data: Any, encoder: Encoder, options: ReadOptions, carried: Iterable[str] = ()
    ) -> Matched:
        names = tuple(column.name for column in encoder.columns)
        found = {c.name: c.kind for c in encoder.columns if c.kind != "category"}
        selection = Selection(names, options, frozenset(names).difference(found))
        table = open_table(data, list(names), selection)
        header = table.sheets[0].header
        kept = dict.fromkeys(map(header.spelling, carried))
        table.selection = replace(selection, carried=tuple(kept))
        for sheet in table.sheets:
            for name in names:
                sheet.header.place(name)
        return cls(table, encoder)

    def scan[T](self, use: Callable[[Iterator[tuple[Batch, Encoded]]], T]) -> tuple[T, list[str]]:
        """Give `use` the encoded batches, and return its result with notes on the reading.

        They are read as the first batch suggests. If a later one shows otherwise, or holds an
        error, `use` is called again or its result is dropped.
        """
        survey, guess = None, None

        def guessed() -> Iterator[tuple[Batch, Encoded]]:
            nonlocal survey, guess
            for batch in batches:
                own = Survey.of(batch, self.table.selection.as_text)
                survey = survey.merge(own) if survey else own
                guess = self._readings(own) if guess is None else guess
                yield batch, self.encoder.encode(batch, guess)

        with suppress(ValueError), closing(self.table.__iter__()) as batches:
            result = use(guessed())
            if survey and self._readings(survey) == guess:
                return result, plan.reading_notes(self.table, survey, guess)
        readings = self._readings(survey := plan.survey_of(self.table))
        with closing(self.table.__iter__()) as batches:
            result = use((batch, self.encoder.encode(batch, readings)) for batch in batches)
        return result, plan.reading_notes(self.table, survey, readings)

    def _readings(self, survey: Survey) -> dict[str, str]:
        table, columns = self.table, [c for c in self.encoder.columns if not c.has_levels]
        found, spans = {c.name: c.kind for c in columns}, {c.name: c.span for c in columns}
        known = {column.name: column.reading for column in columns if column.reading}
        options, semicolons = table.selection.options, table.has_semicolons
        shown = kinds.choose_readings(survey, found, options, semicolons, known, spans)
        return plan.settle(shown, found)


def describe(surprises: Counter[tuple[str, str | None]]) -> list[str]:
    """Say which cells the model had not met, and what was done with them."""
    notes = []
    for name in dict.fromkeys(name for name, _ in surprises):
        labels = {label: n for (column, label), n in surprises.items() if column == name}
        count = f"{sum(labels.values()):,} cell(s)"
        if None in labels:
            notes.append(
                f"Column {name!r} is missing in {count}, unlike in training. They got the mean."
            )
        else:
            shown = ", ".join(map(repr, list(labels)[:5])) + ", ..." * (len(labels) > 5)
            notes.append(
                f"Column {name!r} has a level unseen in training in {count}: {shown}. "
                "Such a level adds no effect, and widens the interval."
            )
    return notes
