"""A batch of one column, as numbers if it plainly is, and otherwise as text."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ridgekit.backend.arrays import Array
from ridgekit.tables.arrow import floats, holds_byte, integers, strings
from ridgekit.tables.dates import Calendar

# "None" is not here, since it is often a real level.
MISSING = ("", "NA", "N/A", "n/a", "N/a", "na", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT")
_FLOAT = pa.float64()
_PER_DAY = {"s": 86400, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}
_EXPONENT = re.compile(r"-?[1-9](\.\d+)?e\+\d\d?")
# Text such as 1.234 could have a thousands separator.
_GROUPED = r"^[-+]?([1-9]\d{0,2}\.\d{3}|\d+)$"


@dataclass(frozen=True, slots=True)
class Numbers:
    """Values, with NaN for a missing one.

    Attributes:
        kind: "number", "boolean" or "date".
        is_typed: Whether they were a workbook's numbers, which say nothing of its decimal mark.
    """

    values: Array
    kind: str = "number"
    precision: Any = np.float64
    is_typed: bool = False

    @property
    def filled(self) -> Array:
        return ~np.isnan(self.values)

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes)

    def take(self, chosen: Array) -> Self:
        return replace(self, values=self.values[chosen])


@dataclass(frozen=True, slots=True)
class Text:
    """Positions in `words`, with -1 for a missing cell. Words are trimmed, so some may repeat.

    Attributes:
        is_category: Whether the frame itself says so.
        typed: The values of a workbook's numeric cells, with NaN for the others.
        known: What the words have been read as so far.
    """

    codes: Array
    words: Any
    is_category: bool = False
    calendar: Calendar = Calendar()  # noqa: RUF009
    typed: Array | None = None
    known: dict[str, Any] = field(default_factory=dict)

    @property
    def filled(self) -> Array:
        return self.codes >= 0

    @property
    def nbytes(self) -> int:
        return int(self.codes.nbytes + self.words.nbytes + 48 * len(self.words))

    def take(self, chosen: Array) -> Self:
        typed = None if self.typed is None else self.typed[chosen]
        return replace(self, codes=self.codes[chosen], typed=typed)

    def compacted(self) -> Self:
        """Drop the words that no cell has."""
        used, codes = np.unique(np.concatenate(([-1], self.codes)), return_inverse=True)
        words = self.words.take(integers(used[1:]))
        return replace(self, codes=codes[1:] - 1, words=words, known={})

    @classmethod
    def empty(cls, n: int) -> Self:
        return cls(np.full(n, -1), strings(()))

    def without(self, gaps: Array) -> Self:
        typed = None if self.typed is None else np.where(gaps, np.nan, self.typed)
        return replace(self, codes=np.where(gaps, -1, self.codes), typed=typed)

    def spread(self, per_word: Array, missing: Any) -> Array:
        """Give each cell its word's value."""
        return np.append(per_word, missing)[self.codes]

    def labels(self) -> list[str]:
        """Return the words as category labels: 20.0 is 20, and accents have one form."""
        words = pc.replace_substring_regex(self.words, r"^(-?\d+)\.0+$", r"\1")
        words = pc.replace_substring_regex(words, r"^(\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?$", r"\1")
        words = pc.replace_substring_regex(words, r"\r\n?", "\n")
        return [in_full(unicodedata.normalize("NFC", word or "")) for word in words.to_pylist()]


Cells = Numbers | Text


def in_full(label: str) -> str:
    """Write out a whole number that has passed through a float, as in 3.60610001e+10."""
    if "e+" in label and _EXPONENT.fullmatch(label) and (value := Decimal(label)) == int(value):
        return str(int(value))
    return label


def parse(array: Any, name: str, missing: tuple[str, ...], *, as_text: bool) -> Cells:
    """Interpret an Arrow array. `missing` has the user's own words for a missing value."""
    kind = array.type
    if kind == _FLOAT and not as_text:
        return Numbers(floats(array))
    if (
        types.is_nested(kind)
        or isinstance(kind, pa.BaseExtensionType)
        or types.is_binary(kind)
        or types.is_large_binary(kind)
    ):
        raise ValueError(f"Column {name!r} holds {kind}, which cannot be used. Ignore it.")
    if types.is_dictionary(kind):
        labels = array.dictionary.cast(pa.string()).take(array.indices)
        return replace(_text(labels, missing), is_category=True)
    if as_text:
        return _text(array, missing)
    if typed := _typed(array):
        return typed
    array = array.cast(pa.string())
    if plain := _plain_numbers(array):
        return plain
    text = _text(array, missing)
    if plain := _plain_numbers(text.words):
        return Numbers(text.spread(plain.values, np.nan))
    return text


def _typed(array: Any) -> Numbers | None:
    kind = array.type
    if types.is_date(kind):
        return Numbers(floats(array.cast(pa.date32()).cast(pa.int32())), "date")
    if types.is_timestamp(kind) or types.is_duration(kind):
        days = floats(array.cast(pa.int64())) / _PER_DAY[kind.unit]
        return Numbers(days, "date" if types.is_timestamp(kind) else "number")
    if types.is_decimal(kind):
        return Numbers(floats(array.cast(pa.string())))
    if types.is_boolean(kind):
        return Numbers(floats(array), "boolean")
    if types.is_float32(kind):
        return Numbers(floats(array), precision=np.float32)
    plain = types.is_integer(kind) or types.is_floating(kind) or types.is_null(kind)
    return Numbers(floats(array)) if plain else None


def _plain_numbers(text: Any) -> Numbers | None:
    """Read text that can only be numbers with a decimal point."""
    try:
        # A failed cast still visits every cell, so try a few first.
        text[:16].cast(pa.float64())
        values = floats(text)
    except pa.ArrowInvalid:
        return None
    if not _may_be_grouped(text[:16]) or not holds_byte(text, "."):
        return Numbers(values)
    has_point = pc.any(pc.match_substring(text, ".")).as_py()
    return None if has_point and _may_be_grouped(text) else Numbers(values)


def shows_decimal_point(text: Any) -> bool:
    """Tell whether text is numbers and gaps, some with a point that can only be a decimal one."""
    text = text[:2000]
    text = text.filter(pc.invert(pc.is_in(text, strings(MISSING))))
    return bool(_plain_numbers(text) and pc.any(pc.match_substring(text, ".")).as_py())


def _may_be_grouped(text: Any) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, _GROUPED), min_count=0).as_py())


def _text(array: Any, missing: tuple[str, ...]) -> Text:
    encoded = array.cast(pa.string()).dictionary_encode()
    # After a space, a quote does not open a cell, so it is still there.
    words = pc.replace_substring_regex(encoded.dictionary, r'^\s+"(.*)"\s*$', r"\1")
    words = pc.utf8_trim_whitespace(words)
    present = pc.invert(pc.is_in(words, strings(MISSING + missing)))
    is_present = floats(present).astype(bool)
    renumbered = np.append(np.where(is_present, np.cumsum(is_present) - 1, -1), -1).astype(np.int32)
    indices = np.nan_to_num(floats(encoded.indices), nan=-1).astype(np.intp)
    return Text(renumbered[indices], words.filter(present))
