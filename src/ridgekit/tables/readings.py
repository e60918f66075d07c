"""The ways in which text can stand for a number. Each gives NaN for a word that it cannot read."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ridgekit.backend.arrays import Array
from ridgekit.tables.arrow import floats, matching
from ridgekit.tables.cells import Cells, Numbers, Text
from ridgekit.tables.dates import Dates, compact_days, dates_of

# The readings of each kind of column. The names are the values of the options that choose them.
KINDS = {"number": (".", ","), "date": ("dmy", "mdy"), "boolean": ("boolean",)}

_SPACES = " '\u00a0\u202f\u2009\u2019"
_CURRENCY, _SPACE = "[$€£¥₹]", "[ \u00a0\u202f]?"
SIGN = "[$€£¥₹%]"
_UNIT = re.compile(
    r"-?([$€£¥₹]|USD|EUR|GBP|CHF|JPY|)\s?[-+]?\d(?:[\d.,]|\s(?=\d))*\s?"
    r"([$€£¥₹%°]?(?:[^\W\d_](?:[^\W\d_]|[ /.])*[23]?)?)"
)


def _number(words: Any, point: str) -> Array:
    group = "," if point == "." else "."
    groups, mark = f"[{group}{_SPACES}]", f"[{point}]"
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" * (group == ",")
    whole = rf"(\d+|[1-9]\d{{0,2}}({groups}\d{{3}})+{lakhs})"
    digits, minus = rf"({whole}({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?", "[-+−]?"
    money = f"{_CURRENCY}{_SPACE}"
    forms = [f"{minus}({digits}({_SPACE}{SIGN})?|{money}{digits}|inf|infinity)"]
    # Accountants put a negative sum in brackets.
    forms += [f"{money}{minus}{digits}", rf"(\({money}|{money}\(){digits}\)"]
    result = np.full(len(words), np.nan)
    places, chosen = matching(words, f"(?i)^({'|'.join(forms)})$")
    chosen = pc.replace_substring_regex(chosen, rf"{groups}|{SIGN}|\)", "")
    chosen = pc.replace_substring_regex(chosen, r"[−(]", "-")
    result[places] = floats(pc.replace_substring(chosen, point, "."))
    return result


def _boolean(words: Any) -> Array:
    result = np.full(len(words), np.nan)
    places, chosen = matching(words, "(?i)^(true|false)$")
    result[places] = floats(pc.match_substring(chosen, "true", ignore_case=True))
    return result


def dates(text: Text) -> Dates:
    if "dates" not in text.known:
        text.known["dates"] = dates_of(text.words, text.calendar)
    return text.known["dates"]


def read(cells: Cells, reading: str) -> Array:
    """Return each cell's value, or NaN where it is missing or cannot be read so."""
    if isinstance(cells, Numbers):
        return _of_numbers(cells, reading)
    if reading in KINDS["date"]:
        values = cells.spread(getattr(dates(cells), reading), np.nan)
    else:
        if reading not in cells.known:
            words = cells.words
            cells.known[reading] = (
                _boolean(words) if reading == "boolean" else _number(words, reading)
            )
        values = cells.spread(cells.known[reading], np.nan)
    if cells.typed is None or reading not in KINDS["number"]:
        return values
    return np.where(np.isnan(cells.typed), values, cells.typed)


def _of_numbers(cells: Numbers, reading: str) -> Array:
    values = cells.values
    if cells.kind == "number":
        if reading == "," and not cells.is_typed:
            return np.where(values == np.rint(values), values, np.nan)
        if reading == "boolean":
            return np.where((values == 0) | (values == 1), values, np.nan)
        if reading in KINDS["date"]:
            return compact_days(values)
    return values if reading in KINDS[cells.kind] else np.full(len(values), np.nan)


def unit_of(word: str) -> str | None:
    """Return the unit of a word such as $5 or 12 kg: "" for none, None for no number."""
    match = _UNIT.fullmatch(word)
    return match[1] + match[2] if match else None
