"""Tables whose partitions are read and summarised on Dask's workers."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

from ridgekit.data.cluster import aligned, as_row_blocks, reduce_tree
from ridgekit.tables.sheet import Sheet, unchanged
from ridgekit.tables.table import Batch, Selection, Table


@dataclass(eq=False)
class RemoteTable(Table):
    """A table whose partitions are read on the workers.

    Attributes:
        parts: Delayed sheets.
        starts: The rows in use before each part. The first pass counts them.
    """

    parts: list[Any] = field(default_factory=list)
    starts: list[int] | None = None
    is_remote = True

    def __iter__(self) -> Generator[Batch]:
        with unchanged(self.sheets):
            for part in self._numbered():
                yield from _batches(self.selection, *part.compute())

    def _numbered(self) -> list[Any]:
        from dask import delayed

        starts = self.starts or [0] * len(self.parts)
        return [
            delayed(_with_start)(part, start)
            for part, start in zip(self.parts, starts, strict=False)
        ]

    def map_reduce[T](self, summarise: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        """The first pass also counts each part's rows, for the later ones."""
        work = partial(_map_reduce_part, self.selection, summarise, merge)
        with unchanged(self.sheets):
            result, sizes = reduce_tree(self._numbered(), work, partial(_merge_parts, merge))
        self.starts = list(accumulate(sizes, initial=0))
        if not result:
            raise ValueError(f"{self.sheets[0].header.where} has no rows.")
        return result[0]


def _with_start(sheet: Sheet, start: int) -> tuple[Sheet, int]:
    return sheet, start


def _batches(selection: Selection, sheet: Sheet, start: int) -> Iterator[Batch]:
    for raw in selection.read(sheet):
        batch = selection.batch(sheet, raw, start)
        start += len(batch)
        yield batch


def _map_reduce_part[T](
    selection: Selection,
    summarise: Callable[[Batch], T],
    merge: Callable[[T, T], T],
    part: tuple[Sheet, int],
) -> tuple[list[T], list[int]]:
    result: list[T] = []
    size = 0
    for batch in _batches(selection, *part):
        summary, size = summarise(batch), size + len(batch)
        result = [merge(result[0], summary) if result else summary]
    return result, [size]


def _merge_parts[T](
    merge: Callable[[T, T], T], a: tuple[list[T], list[int]], b: tuple[list[T], list[int]]
) -> tuple[list[T], list[int]]:
    return [merge(a[0][0], b[0][0])] if a[0] and b[0] else a[0] + b[0], a[1] + b[1]


def as_frame(X: Any, roles: dict[str, Any], names: list[str]) -> tuple[Any, dict[str, Any]]:
    """Join a Dask array, and the targets, weights and groups given as arrays, into a data frame."""
    import dask.dataframe as dd

    X, roles = as_row_blocks(X), dict(roles)
    frames = [dd.from_dask_array(X, columns=names)]
    for role, name in (("target", "y"), ("weights", "weights"), ("groups", "groups")):
        if roles[role] is not None and not isinstance(roles[role], str):
            values = aligned(roles[role], X, role, as_numbers=role != "groups")
            roles[role] = name if values.ndim == 1 else [f"y{j}" for j in range(values.shape[1])]
            frames.append(dd.from_dask_array(values, columns=roles[role]))
    return dd.concat(frames, axis=1), roles
