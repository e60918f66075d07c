"""What every kind of table has in common: a header, and batches of Arrow columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ridgekit.arrays import Array
from ridgekit.tables.names import Header, key, not_found, tidy

# The header is looked for among this many rows.
HEADER_ROWS = 100


class RawBatch(NamedTuple):
    """Consecutive rows as stored, their numbers for messages, and the share read so far."""

    columns: list[Any]
    numbers: Array
    progress: float


@dataclass(frozen=True, eq=False)
class Sheet:
    """One file or frame.

    Attributes:
        read: Yields the rows, and can be called again.
        place: How a row is named in messages, with {} for its number.
        is_typed_in: Whether it is a text file or a workbook, in which blank rows mean nothing.
        separator: Set for a text file.
        notes: What the reader passed over.
    """

    header: Header
    read: Callable[[], Iterator[RawBatch]]
    place: str
    is_typed_in: bool = False
    separator: str | None = None
    notes: list[str] = field(default_factory=list)


def place_in(template: str, path: object) -> str:
    """Extend a template for a row's place with the file that it is in."""
    return f"{template} of " + str(path).replace("{", "{{").replace("}", "}}")


def choose_header(rows: Sequence[Sequence[str]], wanted: Iterable[str], where: str) -> int:
    """Return the first of the widest rows that name a wanted column.

    Width keeps a title that happens to hold the name from being taken for the header.
    """
    keys = {key(name): name for name in wanted}

    def rank(index: int) -> tuple[int, int]:
        cells = [key(cell) for cell in rows[index]]
        # A row index has no name, so an empty first cell counts too.
        return len(keys.keys() & cells), sum(map(bool, cells[1:]))

    best = max(range(len(rows)), key=rank, default=None)
    if best is None or not any(map(tidy, rows[best])):
        raise ValueError(f"{where} is empty.")
    if keys and not rank(best)[0]:
        raise not_found(next(iter(keys.values())), list(map(tidy, rows[best])), where)
    return best
