"""The options that settle how a table is read."""

import codecs
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from ridgekit.backend.validation import require_choice, require_flags
from ridgekit.tables.dates import require_zone


@dataclass(frozen=True)
class ReadOptions:
    """Each of these is needed only after a message has asked for it.

    Attributes:
        encoding: That of a text file, if it is not UTF-8, UTF-16 or cp1252.
        header: Whether a file names its columns. If not, they are V1, V2 and so on.
        separator: The character between cells, if it is not one of , ; |, a tab or spaces.
        sheet: The name of a workbook's sheet.
        decimal: "." or ",", for numbers that can be read both ways.
        dates: "dmy" or "mdy", for dates that can be read both ways, or "ymd" for 24-01-31.
        case: "merge" or "keep", for labels that differ only in case.
        missing: Further words or numbers that stand for a missing value.
        numeric: Columns of plain numbers, though they look like codes or dates.
        first_year: The earliest year that two digits can mean.
        timezone: Zones or offsets that say what abbreviations such as EST mean.
        skip_rows: Lines or rows to leave out, numbered as in the messages.
        on_cluster: Whether Dask's workers read the files, one each.
    """

    encoding: str | None = None
    header: bool = True
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    case: str | None = None
    missing: Any = ()
    numeric: Any = ()
    first_year: int | None = None
    timezone: Any = ()
    skip_rows: Any = ()
    on_cluster: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> ReadOptions:
        if unknown := given.keys() - {field.name for field in fields(cls)}:
            raise TypeError(f"There is no option {unknown.pop()!r}.")
        return cls(**given)

    def __post_init__(self) -> None:
        require_choice(self.decimal, "decimal", (None, ".", ","))
        require_choice(self.dates, "dates", (None, "dmy", "mdy", "ymd"))
        require_choice(self.case, "case", (None, "merge", "keep"))
        try:
            if self.encoding is not None:
                "".encode(name := codecs.lookup(self.encoding).name)
                object.__setattr__(self, "encoding", name)
        except LookupError, TypeError:
            raise ValueError(f"encoding {self.encoding!r} is not a known text encoding.") from None
        if self.separator is not None and not (
            len(self.separator) == 1 and self.separator.isascii()
        ):
            raise ValueError(f"separator must be one ASCII character, not {self.separator!r}.")
        require_flags(header=self.header)
        if (year := self.first_year) is not None:
            if not (isinstance(year, Integral) and 1000 <= int(year) <= 9900):
                raise ValueError(f"first_year must be a year such as 1925, not {year!r}.")
            object.__setattr__(self, "first_year", int(year))
        if isinstance(self.timezone, Mapping):
            object.__setattr__(self, "timezone", [f"{k}={v}" for k, v in self.timezone.items()])
        for name in ("missing", "numeric", "timezone"):
            words = tuple(str(word).strip() for word in listed(getattr(self, name)))
            object.__setattr__(self, name, words)
        for zone in self.timezone:
            require_zone(zone)
        object.__setattr__(self, "skip_rows", tuple(map(int, listed(self.skip_rows))))

    @property
    def remembered(self) -> dict[str, Any]:
        """The options that a model keeps for new tables."""
        # Each column keeps the other orders of dates for itself.
        names = ["numeric", "first_year", "timezone", *["dates"] * (self.dates == "ymd")]
        return {name: getattr(self, name) for name in names}

    def after(self, missing: tuple[str, ...], remembered: dict[str, Any]) -> ReadOptions:
        """Add what a model remembers."""
        kept = {name: getattr(self, name) or value for name, value in remembered.items()}
        kept["numeric"] = (*self.numeric, *remembered.get("numeric", ()))
        return replace(self, missing=missing + self.missing, **kept)

    def is_numeric(self, name: str) -> bool:
        return bool(self.numeric) and name.casefold() in self._numeric

    @cached_property
    def _numeric(self) -> set[str]:
        return {unicodedata.normalize("NFC", name).casefold() for name in self.numeric}


def listed(value: Any) -> list[Any]:
    """Return a list from None, one item or several."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)


def option(name: str, value: object) -> str:
    """Spell an option for a message, in both interfaces."""
    return f"--{name.replace('_', '-')} {value!r} ({name}= in Python)"
