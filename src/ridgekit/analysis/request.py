"""What `rk.fit` was asked to do with the columns of the design."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array
from ridgekit.selection.criteria import CRITERIA, RULES
from ridgekit.tables.names import Header
from ridgekit.terms.layout import Layout


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments are as in `rk.fit`. `is_fold` passes over names that a fold's rows lack."""

    alpha: Any = None
    criterion: str | None = None
    cv: Any = None
    bounds: Any = None
    prior: Any = None
    has_formula: bool = False
    is_fold: bool = False

    def __post_init__(self) -> None:
        validation.require_choice(self.criterion, "criterion", (None, *CRITERIA, *RULES))
        ways = {"alpha": self.alpha is not None, "cv": self.cv is not None}
        validation.require_one_way(ways | {"criterion": self.criterion not in (None, "reml")})
        for name, value in self.alpha.items() if self.by_term else [(None, self.alpha)]:
            if value is not None:
                validation.as_alphas(value, "alpha" if name is None else f"The alpha of {name!r}")
        for name in ("bounds", "prior"):
            if (given := getattr(self, name)) is not None and not isinstance(given, dict):
                raise ValueError(f"{name} must map coefficients' names to values, not {given!r}.")

    @property
    def by_term(self) -> bool:
        return isinstance(self.alpha, dict)

    def alphas(self, count: int) -> Array | None:
        """Return each target's one alpha, if that was given."""
        if self.alpha is None or self.by_term:
            return None
        alphas = validation.as_alphas(self.alpha).reshape(-1)
        validation.require_one_or_each(alphas, count)
        return np.broadcast_to(alphas, count)

    def term_alphas(self, layout: Layout, targets: list[str]) -> Array:
        """Return each target's and term's penalty, with NaN for one that is to be learned."""
        given = np.full((len(targets), len(layout.names)), np.nan)
        if (alphas := self.alphas(len(targets))) is not None:
            given[:] = alphas[:, None]
            given[:, layout.curves] = np.nan
        terms = Header(layout.names, "The model", None, "term")
        for key, value in self.alpha.items() if self.by_term else ():
            *target, name = key if isinstance(key, tuple) else (key,)
            if name in terms or not self.is_fold:
                rows = [Header(targets, "The model", None, "target").place(t) for t in target]
                given[rows or slice(None), place := terms.place(name)] = value
                if value and not layout.is_penalised[place]:
                    raise ValueError(f"The term {name!r} is not penalised, so its alpha must be 0.")
        return np.where(layout.is_penalised, given, 0.0)

    def offset(self, names: list[str], is_free: Array) -> Array | None:
        """Return what each coefficient is shrunk toward, unless that is 0 for all."""
        offset = np.zeros(len(names))
        for place, value in self._by_place(self.prior, names):
            if is_free[place]:
                raise ValueError(f"{names[place]!r} is not shrunk, so it can have no prior.")
            if not np.isfinite(number := as_number(value, np.nan)):
                raise ValueError(f"The prior of {names[place]!r} must be a number, not {value!r}.")
            offset[place] = number
        return offset if offset.any() else None

    def limits(self, names: list[str]) -> Array | None:
        """Return the least and the most that each coefficient may be, (2, p), if any is bounded."""
        limits = np.repeat([[-np.inf], [np.inf]], len(names), axis=1)
        for place, pair in self._by_place(self.bounds, names):
            is_pair = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
            low, high = map(as_number, pair, (-np.inf, np.inf), strict=True) if is_pair else (1, 0)
            if not (low <= high and low < np.inf and high > -np.inf):
                raise ValueError(
                    f"The bounds of {names[place]!r} must be (low, high) in that order, with None "
                    f"for no limit, not {pair!r}."
                )
            limits[:, place] = low, high
        return limits if np.isfinite(limits).any() else None

    def _by_place(self, given: Any, names: list[str]) -> Iterator[tuple[int, Any]]:
        if given is not None:
            header = Header(names, "The model", None, "coefficient")
            for name, value in given.items():
                if (name := header.numbered(name)) in header or not self.is_fold:
                    yield header.place(name), value


def as_number(value: Any, default: float) -> float:
    try:
        return default if value is None else float(value)
    except TypeError, ValueError:
        return np.nan


def kept(given: Any) -> Any:
    """Copy an argument, which the caller may go on to change. Any mapping becomes a dict."""
    return deepcopy(dict(given.items()) if hasattr(given, "items") else given)
