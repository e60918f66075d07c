"""The rules that say what a column is, and how its cells are read."""

import math
import re
from dataclasses import replace

from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.readings import KINDS, unit_of
from ridgekit.tables.survey import Cell, Profile, Survey

NUMERIC_SHARE = 0.8
TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?totals?:?|sum:?")
_LEAST_ROWS_FOR_TOTAL = 6


def kind_of(profile: Profile) -> str:
    """Return "number", "date", "boolean" or "category"."""
    if not profile.is_category:
        for kind, share in (("number", NUMERIC_SHARE), ("date", NUMERIC_SHARE), ("boolean", 1)):
            if profile.readable[kind] >= share * profile.filled:
                return kind
    return "category"


def numeric_kind_of(name: str, profile: Profile) -> str:
    """Like `kind_of`, for a column that cannot be a category."""
    if (kind := kind_of(replace(profile, is_category=False))) != "category":
        return kind
    cell = profile.misfits["number"]
    raise ValueError(
        f"The target and the weights must be numbers, but column {name!r} has {cell}. "
        f"If that stands for a gap, pass {option('missing', cell.text[:40])}."
    )


def choose_readings(
    survey: Survey,
    kinds: dict[str, str],
    options: ReadOptions,
    semicolons: bool,
    known: dict[str, str] | None = None,
) -> dict[str, str | None]:
    """Return the reading of each column in `kinds`, or None where every reading gives the same.

    A column that can be read in two ways follows the other columns, if they agree, and
    otherwise its reading in `known`.
    """
    asked = {"number": options.decimal, "date": options.dates, "boolean": "boolean"}
    possible = {name: _possible(name, survey.profiles[name], kind) for name, kind in kinds.items()}
    shown = {ways[0] for ways in possible.values() if len(ways) == 1}
    result: dict[str, str | None] = {}
    for name, kind in kinds.items():
        if kind == "date" and (cell := survey.profiles[name].misfits.get(options.dates or "")):
            raise ValueError(
                f"Column {name!r} has {cell}, which is not in the order {options.dates!r}."
            )
        cell = survey.profiles[name].ambiguous.get(kind)
        elsewhere = shown.intersection(KINDS[kind])
        if len(possible[name]) == 1 or cell is None:
            result[name] = possible[name][0] if len(possible[name]) == 1 else None
        elif asked[kind] or len(elsewhere) == 1:
            result[name] = asked[kind] or elsewhere.pop()
        elif known and name in known:
            result[name] = known[name]
        elif kind == "number" and "." in cell.text and not (semicolons or elsewhere):
            result[name] = "."
        else:
            raise _ambiguous(name, kind, cell)
    return result


def _possible(name: str, profile: Profile, kind: str) -> list[str]:
    if cell := profile.misfits.get(kind):
        raise stray(name, kind, cell)
    if ways := [way for way in KINDS[kind] if way not in profile.misfits]:
        return ways
    first, second = sorted((profile.misfits[way] for way in KINDS[kind]), key=lambda c: c.number)
    raise ValueError(
        f"Column {name!r} mixes two ways of writing a {kind}: {first}, and {second}. Mend one, "
        f"or leave its row out with {option('skip_rows', second.number)}."
    )


def stray(name: str, kind: str, cell: Cell) -> ValueError:
    if TOTAL.fullmatch(cell.text):
        return totals_row(cell, f"column {name!r} says {cell.text!r}")
    unit = unit_of(cell.text)
    mend = f"Remove the unit {unit!r}" if unit else "Mend it"
    return ValueError(
        f"Column {name!r} holds {kind}s, but has {cell}. {mend}, mark it as missing with "
        f"{option('missing', cell.text[:40])}, or, for a predictor that is a category, fit with "
        f"{option('categorical', name)}."
    )


def _ambiguous(name: str, kind: str, cell: Cell) -> ValueError:
    if kind == "number":
        question = "the mark may be a decimal one or a thousands separator"
        remedy = f"Name the decimal mark with {option('decimal', ',')} or --decimal '.'"
    else:
        question = "the day or the month may come first"
        remedy = f"Give the order with {option('dates', 'dmy')} or --dates 'mdy'"
    return ValueError(f"Column {name!r} is ambiguous: in {cell}, {question}. {remedy}.")


def totals_row(cell: Cell, evidence: str, other_remedy: str = "") -> ValueError:
    return ValueError(
        f"There seems to be a totals row at {cell.place}: {evidence}. Leave it out with "
        f"{option('skip_rows', cell.number)}.{other_remedy}"
    )


def refuse_sums(survey: Survey, targets: dict[str, str]) -> None:
    """Refuse a last row whose target is the sum of those above, and outweighs them all."""
    for name, reading in targets.items():
        profile = survey.profiles[name]
        if survey.last_row and survey.rows >= _LEAST_ROWS_FOR_TOTAL and reading in profile.last:
            last, (total, squares) = profile.last[reading], profile.totals[reading]
            if math.isclose(2 * last, total, rel_tol=5e-4) and 2 * last**2 > 1.001 * squares:
                remedy = " If it is data, move it to another place."
                raise totals_row(survey.last_row, f"its {name!r} is the sum of those above", remedy)
