"""Which columns of the design make up each of the model's terms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ridgekit.backend.arrays import Array
from ridgekit.tables.encoding import Block, Encoder, distinct
from ridgekit.tables.names import Header
from ridgekit.tables.options import listed
from ridgekit.terms.blocks import Curve

# Fewer levels say too little of their own variance, and share a penalty.
FEWEST_LEVELS = 5
SHARED, CURVES = "shared", "curves"


@dataclass(frozen=True, eq=False)
class Layout:
    """The model's terms, in order.

    Attributes:
        term_of: (p,), the place of each column's term.
        is_free: (p,), whether the column is not shrunk, as a curve's straight line is not.
        curves: The places of the terms that are curves.
        lead: The place of the term whose penalty stands for the model's.
    """

    names: list[str]
    term_of: Array
    is_free: Array
    curves: list[int]
    lead: int

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        free: list[str],
        bands: Any = None,
        named: Collection[str] = (),
        own: Collection[str] = (),
    ) -> Layout:
        """`bands` is as in `rk.fit`. Curves that are not `named` by a formula share a penalty.

        Categories in `own` have their own however few their levels, as in a fold of the rows.
        """
        is_free, labels = encoder.is_free(free), _labels(encoder, bands, free)
        lines = {b.numbers[0].name: b.name for b in encoder.derived if isinstance(b, Curve)}
        keys: dict[tuple[str, str], int] = {}
        term_of = np.full(encoder.width, -1)
        apart = {*labels, *lines, *free, *(block.name for block, _ in encoder.compounds)}
        for block, span in encoder.named(apart):
            if block.name in labels:
                key = "band", labels[block.name]
            elif block.is_number and lines.get(block.name) in named:
                key = "curve", lines[block.name]
            elif block.kind == "curve":
                key = "curve", block.name if block.name in named else CURVES
            elif is_free[span.start] or (bands is not False and _has_own_penalty(block, own)):
                key = "own", block.name
            else:
                continue
            # The indicator of a free number's gaps is shrunk with the rest.
            some = span.start if block.is_number and is_free[span.start] else span
            term_of[some] = keys.setdefault(key, len(keys))
        names = [name for _, name in keys] + [SHARED] * bool(has_shared := (term_of < 0).any())
        if clash := [name for name in labels.values() if names.count(name) > 1]:
            raise ValueError(f"The band {clash[0]!r} has the name of another term. Rename it.")
        term_of[term_of < 0] = len(keys)
        lead = len(keys) if has_shared else int(min(term_of[~is_free], default=0))
        curves = [place for (kind, _), place in keys.items() if kind == "curve"]
        return cls(distinct(names[::-1])[::-1], term_of, is_free, curves, lead)

    @cached_property
    def is_penalised(self) -> Array:
        return np.bincount(self.term_of, ~self.is_free, len(self.names)) > 0

    def columns(self, term: int) -> Array:
        return np.flatnonzero(self.term_of == term)

    def penalised(self, term: int) -> Array:
        return np.flatnonzero((self.term_of == term) & ~self.is_free)


def _has_own_penalty(block: Block, own: Collection[str]) -> bool:
    return block.has_levels and (block.width >= FEWEST_LEVELS or block.name in own)


def _labels(encoder: Encoder, bands: Any, free: list[str]) -> dict[str, str]:
    """Return the band of each block that has one."""
    if bands is None or isinstance(bands, bool):
        return {}
    if not isinstance(bands, Mapping):
        raise ValueError(f"bands must map each label to its columns, or be False, not {bands!r}.")
    header, labels = (
        Header([block.name for block in encoder.blocks], "The model", None),
        dict[str, str](),
    )
    for label, members in bands.items():
        if not (members := listed(members)):
            raise ValueError(f"The band {label!r} has no column.")
        for member in members:
            name = header.spelling(header.numbered(member))
            if name in free:
                raise ValueError(f"{name!r} is in the band {label!r}, but is not penalised.")
            if labels.setdefault(name, str(label)) != str(label):
                raise ValueError(f"{name!r} is in two bands: {labels[name]!r} and {label!r}.")
    return labels
