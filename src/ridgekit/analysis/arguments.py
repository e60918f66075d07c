"""The arguments of `rk.fit` that name columns, or that hold a column's values."""

from typing import Any

import numpy as np

from ridgekit.backend import validation
from ridgekit.tables import frames, sources
from ridgekit.tables.names import key
from ridgekit.tables.options import listed
from ridgekit.tables.roles import Roles


def is_named(target: Any) -> bool:
    """Tell names, such as a slice of `frame.columns`, from a target's values."""
    if isinstance(target, list | tuple):
        return all(isinstance(name, str) for name in target)
    return isinstance(target, str) or getattr(target, "inferred_type", None) == "string"


def target_names(target: Any) -> list[str]:
    if hasattr(target, "columns"):
        return list(map(str, getattr(target, "column_names", target.columns)))
    if np.ndim(target) == 2:
        return [f"y{place}" for place in range(np.shape(target)[1])]
    return [str(getattr(target, "name", None) or "y")]


def as_roles(given: dict[str, Any]) -> Roles:
    targets, features, ignore, categorical, unpenalized = (
        list(map(str, listed(given[role])))
        for role in ("target", "features", "ignore", "categorical", "unpenalized")
    )
    if not targets:
        raise ValueError("target must name at least one column.")
    chosen = None if given["features"] is None else features
    return Roles(
        targets, chosen, ignore, categorical, unpenalized, given["weights"], given["groups"]
    )


def attach(frame: Any, roles: dict[str, Any]) -> tuple[Any, Roles]:
    """Add to the table any target, weights or groups that were given as values, not names."""
    data, roles = frame, {role: str(v) if isinstance(v, int) else v for role, v in roles.items()}
    for role in ("target", "weights", "groups"):
        values = roles[role]
        if values is None or (is_named(values) if role == "target" else isinstance(values, str)):
            continue
        if not sources.is_frame(data):
            raise ValueError(f"With a file or a cluster, {role} must be the name of a column.")
        data, names = frames.as_arrow(data), target_names(values) if role == "target" else [role]
        validation.require_length(values, role, len(data))
        _require_same_order(frame, values, role)
        given = np.asarray(values).T if np.ndim(values) == 2 else [values]
        columns = list(map(frames.as_column, given))
        if role == "target":
            own = names if hasattr(values, "to_numpy") else []
            _refuse_leak(_copies(data, own, columns), roles)
        for place, column in enumerate(columns):
            while names[place] in data.column_names:
                names[place] += "'"
            data = data.append_column(names[place], column)
        roles[role] = names if role == "target" else names[0]
    return data, as_roles(roles)


def _require_same_order(frame: Any, values: Any, role: str) -> None:
    """Rows are paired by position, which is surely wrong if their labels are shuffled."""
    if not (hasattr(frame, "iloc") and hasattr(values, "iloc")):
        return
    ours, theirs = frame.index, values.index
    comparable = ours.is_unique and ours.nlevels == theirs.nlevels
    if comparable and not ours.equals(theirs) and ours.isin(theirs).all():
        raise ValueError(
            f"data and {role} have the same row labels in different orders. Align them with "
            f"{role}.loc[data.index], or pair them by position with {role}.to_numpy()."
        )


def _copies(data: Any, names: list[str], targets: list[Any]) -> list[str]:
    """Return the table's columns that have a target's name, or all of its values."""
    firsts = [target[:2].to_pylist() for target in targets]
    return [
        name
        for name, column in zip(data.column_names, data.columns, strict=True)
        if name in names
        or (column[:2].to_pylist() in firsts and _repeats_one(column.to_pylist(), targets))
    ]


def _repeats_one(values: list[Any], targets: list[Any]) -> bool:
    return len(set(values)) > 1 and any(values == target.to_pylist() for target in targets)


def _refuse_leak(names: list[str], roles: dict[str, Any]) -> None:
    """Refuse to predict a target from its own column."""
    ignored, features = (set(map(key, listed(roles[role]))) for role in ("ignore", "features"))
    for name in names:
        if key(name) not in ignored and (roles["features"] is None or key(name) in features):
            raise ValueError(
                f"data also holds the target {name!r}. Pass that name as the target, or, if the "
                f"target is computed from that column, add ignore={name!r}."
            )
