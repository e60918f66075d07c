"""Text as days since 1970-01-01 in UTC, whatever the machine's zone and today's date."""

import re
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgekit.backend.arrays import Array
from ridgekit.tables.arrow import floats, matching, strings

# The least and greatest numbers that are taken for dates, as 20240131 is.
COMPACT = (18000101, 21991231)
# Two-digit years in this range need no `first_year`: few tables that avoid the rest span it.
USUAL_YEARS = range(1970, 2030)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR, _FULL_YEAR = r"(?P<day>\d\d?)", r"(?P<year>\d\d|\d{4})", r"(?P<year>\d{4})"
_CENTURY = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_TIME = (
    r"(?:[ T,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>[^\d:.,].*)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.,]? )?"
# Where the day and the month can change places, they are called "first" and "next".
_FORMS = (
    rf"{_FULL_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}{_TIME}",
    rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}{_TIME}",
    rf"(?P<first>\d\d?)\.(?P<next>\d\d?)\.{_FULL_YEAR}{_TIME}",
    rf"(?P<first>\d\d)\.(?P<next>\d\d)\.(?P<year>\d\d){_TIME}",
    rf"{_WEEKDAY}{_DAY}[-/ ]?{_NAME}[-/ ,]*{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_NAME}[-/ ] ?{_DAY},?[-/ ]{_YEAR}{_TIME}",
    rf"{_DAY}{_NAME}{_YEAR}:(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:\.\d+)?)",
    rf"{_FULL_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}{_TIME}",
    rf"(?P<year>(?:1[89]|2[01])\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:\.0+)?{_TIME}",
    rf"{_CENTURY}[-/m](?P<month>\d\d)",
    rf"(?P<month>\d\d?)/{_CENTURY}",
    rf"{_CENTURY}[- ]{_NAME}",
    rf"{_CENTURY}[- ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[- ]{_CENTURY}",
    rf"{_NAME}[- ]{_CENTURY}",
)
# Only if asked, as 24-01-31 is also 24 January 2031. It comes last, to overrule the others.
_YEAR_FIRST = rf"(?P<year>\d\d)[-/.](?P<month>\d\d?)[-/.]{_DAY}{_TIME}"
_OFFSET = re.compile(r"(?i)(?:Z|UTC?|GMT)?\s?(?:([-+])(\d\d?):?([0-5]\d)?)?(?: \(.*\))?")


class Calendar(NamedTuple):
    """What settles a two-digit year, and a zone's abbreviation."""

    first_year: int | None = None
    zones: tuple[str, ...] = ()
    is_year_first: bool = False


class Dates(NamedTuple):
    """Each word's days, with the day first and with the month first, or NaN.

    Attributes:
        doubts: The words whose century is "assumed", or which need "first_year" or "timezone".
    """

    dmy: Array
    mdy: Array
    doubts: dict[str, Array]


def dates_of(words: Any, calendar: Calendar) -> Dates:
    n = len(words)
    doubts = {doubt: np.zeros(n, dtype=bool) for doubt in ("assumed", "first_year", "timezone")}
    result = Dates(np.full(n, np.nan), np.full(n, np.nan), doubts)
    forms = (*_FORMS, _YEAR_FIRST) if calendar.is_year_first else _FORMS
    places, words = matching(words, _any_of(forms))
    if places.size and (days := _iso(words)) is not None:
        result.dmy[places] = result.mdy[places] = days
        return result
    for form in forms if places.size else ():
        some, chosen = matching(words, pattern := f"(?i)^{form}$")
        if some.size:
            found = pc.extract_regex(chosen, pattern)
            fields = dict(zip(found.type.names, found.flatten(), strict=True))
            _fill(result, places[some], fields, calendar)
    return result


@cache
def _any_of(forms: tuple[str, ...]) -> str:
    return "(?i)^(?:" + re.sub(r"\?P<\w+>", "?:", "|".join(forms)) + ")$"


def _iso(words: Any) -> Array | None:
    try:
        # A failed cast still visits every cell, so try a few first.
        words[:16].cast(pa.timestamp("us"))
        return floats(words.cast(pa.timestamp("us")).cast(pa.int64())) / 86400e6
    except pa.ArrowInvalid:
        return None


def _fill(result: Dates, places: Array, fields: dict[str, Any], calendar: Calendar) -> None:
    def number(name: str, default: float = 0.0) -> Array:
        if name not in fields:
            return np.full(len(places), default)
        return floats(pc.utf8_lpad(pc.replace_substring(fields[name], ",", "."), 1, "0"))

    year, is_short = number("year"), floats(pc.binary_length(fields["year"])) == 2
    first = calendar.first_year or USUAL_YEARS.start
    year = np.where(is_short, first + (year - first) % 100, year)
    if not calendar.first_year:
        result.doubts["assumed"][places] = is_short
        result.doubts["first_year"][places] = is_short & (year >= USUAL_YEARS.stop)
    hour, minute, second = map(number, ("hour", "minute", "second"))
    is_time, east = (hour < 24) & (minute < 60) & (second < 61), 0.0
    if "zone" in fields:
        half = floats(pc.index_in(pc.utf8_lower(fields["half"]), strings(("a", "p"))))
        is_time &= np.isnan(half) | (hour <= 12)
        hour = np.where(np.isnan(half), hour, hour % 12 + 12 * half)
    month, day = number("month"), number("day", 1)
    if "name" in fields:
        short = pc.utf8_lower(pc.utf8_slice_codeunits(fields["name"], 0, 3))
        month = floats(pc.index_in(short, strings(_MONTHS))) + 1
    if "quarter" in fields:
        month = 3 * number("quarter") - 2
    orders = [(month, day)] * 2
    if "first" in fields:
        orders = [(number("next"), number("first")), (number("first"), number("next"))]
    if "zone" in fields:
        east = _seconds_east(fields["zone"], year, calendar.zones)
        result.doubts["timezone"][places] = np.isnan(east)
    seconds = np.where(is_time, 3600 * hour + 60 * minute + second - np.nan_to_num(east), np.nan)
    for days, order in zip(result[:2], orders, strict=True):
        days[places] = (_days(year, *order) * 86400 + seconds) / 86400


def _days(year: Array, month: Array, day: Array) -> Array:
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    start, stop = (
        m.astype("M8[D]").astype(float) for m in (months, months + np.timedelta64(1, "M"))
    )
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= stop - start)
    return np.where(is_real, start + day - 1, np.nan)


def compact_days(values: Array) -> Array:
    """Read numbers such as 20240131."""
    is_near = (values >= COMPACT[0]) & (values <= COMPACT[1]) & (values == np.rint(values))
    values = np.where(is_near, values, 0)
    return _days(values // 10_000, values // 100 % 100, values % 100)


def _seconds_east(zones: Any, years: Array, given: tuple[str, ...]) -> Array:
    """Return each word's offset from UTC, or NaN where its zone is unknown."""
    encoded = zones.dictionary_encode()
    names, codes = encoded.dictionary.to_pylist(), floats(encoded.indices).astype(np.intp)
    offsets = np.array([_offset(name) for name in names])
    east, named = offsets[codes], np.flatnonzero(np.isnan(offsets))
    for code in named if given else ():
        for year in np.unique(years[codes == code]):
            meant = _meaning(names[code], max(int(year), 1), given, len(named) == 1)
            east[(codes == code) & (years == year)] = meant
    return east


def _offset(text: str) -> float:
    """GMT+3 is three hours east, as people mean it, and not west, as POSIX does."""
    if not (found := _OFFSET.fullmatch(text)):
        return np.nan
    sign, hours, minutes = found.groups("0")
    return (-1 if sign == "-" else 1) * (3600 * int(hours) + 60 * int(minutes))


def _meaning(name: str, year: int, given: tuple[str, ...], is_only: bool) -> float:
    """Return what an abbreviation stands for, if the given zones say one thing."""
    offsets = set()
    for label, _, zone in (text.rpartition("=") for text in given):
        if not np.isnan(offset := _offset(zone)):
            offsets |= {offset} if label == name or (is_only and not label) else set()
            continue
        for month in (1, 7):
            moment = datetime(year, month, 15, tzinfo=ZoneInfo(zone))
            if name.upper() == moment.tzname() or name == label:
                offsets.add(moment.utcoffset().total_seconds())  # type: ignore[union-attr]
    return offsets.pop() if len(offsets) == 1 else np.nan


def require_zone(text: str) -> None:
    zone = text.rpartition("=")[2]
    try:
        if not zone or np.isnan(_offset(zone)):
            ZoneInfo(zone)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(
            f"timezone must be like 'America/New_York', '-05:00' or 'EST=-05:00', not {text!r}."
        ) from None
