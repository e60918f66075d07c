"""What every kind of table has in common: a header, and batches of Arrow columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ridgekit.backend.arrays import Array
from ridgekit.tables.names import Header, key, not_found, tidy
from ridgekit.tables.quotes import is_figure

# The header is looked for among this many rows.
HEADER_ROWS = 100


class RawBatch(NamedTuple):
    """Consecutive rows as stored, their numbers for messages, and the share read so far.

    Attributes:
        blank_lines: Marks the lines with no text or separator, in a file of several columns.
        typed: In a workbook, each column's numeric cells, with NaN for the others.
        checksum: In a text file, that of the rows' bytes.
    """

    columns: list[Any]
    numbers: Array
    progress: float
    blank_lines: Callable[[], Array] | None = None
    typed: list[Array] | None = None
    checksum: int = 0


class Needs(NamedTuple):
    """The places of the columns whose text is wanted, and the words that may be read as gaps."""

    text: frozenset[int]
    missing: tuple[str, ...]


class Stamp(NamedTuple):
    """A file's size and time of modification."""

    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Stamp | None:
        if not path.exists():
            return None
        status = path.stat()
        return cls(path.absolute(), status.st_size, status.st_mtime_ns)


@dataclass(frozen=True, eq=False)
class Sheet:
    """One file or frame.

    Attributes:
        read: Yields the rows, and can be called again.
        place: How a row is named in messages, with {} for its number.
        is_typed_in: Whether it is a text file or a workbook, whose blank rows a fit passes over.
        separator: Set for a text file.
        notes: What the reader passed over.
        stamp: Set for a file.
    """

    header: Header
    read: Callable[[Needs], Iterator[RawBatch]]
    place: str
    is_typed_in: bool = False
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    stamp: Stamp | None = None


@contextmanager
def unchanged(sheets: Sequence[Sheet]) -> Iterator[None]:
    """Check the files before and after a pass. A change explains any other error in it."""

    def check() -> None:
        for sheet in sheets:
            if sheet.stamp and Stamp.of(sheet.stamp.path) != sheet.stamp:
                raise ValueError(
                    f"{sheet.header.where} has been changed or removed since it was first read. "
                    "Read it again, and leave it unchanged while it is in use."
                )

    check()
    try:
        yield
    except Exception:
        check()
        raise
    check()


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
        names = list(map(tidy, rows[best]))
        error = not_found(next(iter(keys.values())), names, where)
        if 2 * sum(map(is_figure, names)) >= len(names):
            hint = (
                "If it has no header, pass --no-header (header=False in Python) and use V1, V2..."
            )
            raise ValueError(f"{error} {hint}")
        raise error
    return best


def numbered_names(width: int) -> list[str]:
    return [f"V{place + 1}" for place in range(width)]
