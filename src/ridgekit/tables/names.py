"""Matching the names that users type to the names in a header."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral

from ridgekit.tables.options import option

MOST_COLUMNS = 100_000


def tidy(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().lstrip("\ufeff")


def key(name: object) -> str:
    return tidy(name).casefold()


def not_found(name: str, names: Sequence[str], where: str, noun: str = "column") -> ValueError:
    by_key = {key(other): other for other in names if other}
    if "," in name and all(key(part) in by_key for part in name.split(",")):
        hint = "For several columns, repeat the option, or in Python pass a list."
    elif close := difflib.get_close_matches(key(name), by_key, n=1):
        hint = f"Did you mean {by_key[close[0]]!r}?"
    elif not names:
        hint = "It has no columns at all."
    else:
        shown = ", ".join(repr(other[:40]) for other in names[:12])
        hint = f"Its {noun}s are {shown}{', ...' if len(names) > 12 else '.'}"
    return ValueError(f"{where} has no {noun} {name!r}. {hint}")


class Header:
    """Column names. Spaces around a name, its accents' form and its case do not matter."""

    def __init__(
        self,
        cells: Sequence[object],
        where: str,
        limit: int | None = MOST_COLUMNS,
        noun: str = "column",
    ) -> None:
        if limit and len(cells) > limit:
            raise ValueError(
                f"{where} has {len(cells):,} columns, past the limit of {limit:,} for a "
                "table. Pass the data as an array."
            )
        self.where, self.noun = where, noun
        self.names = [tidy(cell) or f"Unnamed: {place}" for place, cell in enumerate(cells)]
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(self.names):
            self._places[name.casefold()].append(place)

    def __contains__(self, name: object) -> bool:
        return key(name) in self._places

    def places(self, name: object) -> list[int]:
        """Return the places of the columns so named. An exact match beats another case."""
        if name not in self:
            raise not_found(tidy(name), self.names, self.where, self.noun)
        places = self._places[key(name)]
        return [place for place in places if self.names[place] == tidy(name)] or places

    def place(self, name: object) -> int:
        first, *others = self.places(name)
        if others:
            raise ValueError(
                f"{self.where} has a duplicate column name: columns {first + 1} and "
                f"{others[0] + 1} are both {tidy(name)!r}. Rename one, or leave both out with "
                f"{option('ignore', tidy(name))}."
            )
        return first

    def spelling(self, name: object) -> str:
        return self.names[self.place(name)]

    def numbered(self, name: object) -> object:
        """Return the name of an array's column, if `name` is its number."""
        return f"x{name}" if isinstance(name, Integral) and name not in self else name
