"""The rules that say what a column is, and how its cells are read."""

import math
import re
from dataclasses import replace

from ridgekit.tables.markers import Extremes
from ridgekit.tables.options import ReadOptions, option
from ridgekit.tables.readings import KINDS, unit_of
from ridgekit.tables.survey import Cell, Profile, Survey

NUMERIC_SHARE = 0.8
TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?totals?:?|sum:?")
YEAR_FIRST = f"If the year comes first, pass {option('dates', 'ymd')}."
_LEAST_ROWS_FOR_TOTAL = 6


def kind_of(profile: Profile, is_numeric: bool = False) -> str:
    """Return "number", "date", "boolean" or "category". Dates go first, as 20240131 is both."""
    if is_numeric or not profile.filled:
        return "number"
    if not profile.is_category:
        for kind, share in (("date", NUMERIC_SHARE), ("number", NUMERIC_SHARE), ("boolean", 1)):
            # Dots and dashes are likely gaps, however many there are.
            judged = profile.filled - profile.punctuation * (kind != "boolean")
            if profile.readable[kind] >= max(share * judged, 1):
                return kind
    return "category"


def numeric_kind_of(name: str, profile: Profile, is_numeric: bool) -> str:
    """Like `kind_of`, for a column that cannot be a category."""
    if (kind := kind_of(replace(profile, is_category=False), is_numeric)) != "category":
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
    spans: dict[str, tuple[float, ...]] | None = None,
) -> dict[str, str | None]:
    """Return the reading of each column in `kinds`, or None where every reading gives the same.

    A column that can be read in two ways follows the other columns, if they agree, and
    otherwise its reading in `known`.
    """
    order = options.dates if options.dates in KINDS["date"] else None
    asked = {"number": options.decimal, "date": order, "boolean": "boolean"}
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
    for name, kind in kinds.items():
        profile = survey.profiles[name]
        if kind == "date":
            _refuse_doubts(name, profile)
        elif kind == "number":
            _refuse_mixed_signs(name, profile)
            if not options.is_numeric(name):
                _refuse_codes(
                    name, profile.extremes.get(result[name] or "."), (spans or {}).get(name)
                )
    return result


def _refuse_doubts(name: str, profile: Profile) -> None:
    if cell := profile.doubts.get("first_year"):
        raise ValueError(
            f"Column {name!r} has two-digit years, and the century of {cell} is unclear. Give the "
            f"earliest year that they can mean, as in {option('first_year', 1930)}. {YEAR_FIRST}"
        )
    if cell := profile.doubts.get("timezone"):
        raise ValueError(
            f"Column {name!r} has {cell}, and the name of a time zone can have several meanings. "
            f"Give its place, as in {option('timezone', 'America/New_York')}, or its offset, as "
            "in 'EST=-05:00'."
        )


def _refuse_mixed_signs(name: str, profile: Profile) -> None:
    """A currency may be left unwritten, but 0.5 beside 50% is on another scale."""
    cells = [cell for sign, cell in profile.signs.items() if sign or "%" in profile.signs]
    if len(cells) > 1:
        raise ValueError(
            f"Column {name!r} mixes units: {cells[0]}, and {cells[1]}. Convert one, or, if these "
            f"are labels, pass {option('categorical', name)}."
        )


def _refuse_codes(name: str, extremes: Extremes | None, trained: tuple[float, ...] | None) -> None:
    """At prediction, the other values include those of training, if the model knows them."""
    if not extremes or not extremes.codes or trained == ():
        return
    if trained:
        extremes = extremes.merge(Extremes((trained[0], trained[1])))
    if found := extremes.far_code():
        count, cell = found
        raise ValueError(
            f"Column {name!r} has {cell}, and in {count - 1:,} more cell(s), far from its other "
            f"values. If that stands for a gap, pass {option('missing', cell.text)}. If it is a "
            f"real value, pass {option('numeric', name)}."
        )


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
    plain = f" If they are plain numbers, pass {option('numeric', name)}."
    return ValueError(
        f"Column {name!r} holds {kind}s, but has {cell}. {mend}, mark it as missing with "
        f"{option('missing', cell.text[:40])}, or, for a predictor that is a category, fit with "
        f"{option('categorical', name)}.{plain * (kind == 'date' and cell.text.isdecimal())}"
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
