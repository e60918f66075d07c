"""Saved models of earlier formats, restated in the next."""

from typing import Any

from ridgekit.backend.arrays import Array

Saved = tuple[dict[str, Any], dict[str, Array]]


def from_version_1(model: dict[str, Any], arrays: dict[str, Array]) -> Saved:
    """All targets share one design and one penalty. Only the rows could have given them errors."""
    targets = []
    for target in model["targets"]:
        quality = dict(target["quality"])
        lag = float(quality.pop("autocorrelation"))
        is_series = abs(lag) > max(0.4, 3.5 / quality["rows"] ** 0.5)
        choice = target["choice"] | {"autocorrelation": lag, "is_series": is_series}
        added: dict[str, Any] = {
            "functions": [],
            "alphas": None,
            "term_df": None,
            "at_bound": [],
            "errors": None,
        }
        targets.append(target | added | {"choice": choice, "quality": quality, "design": 0})
    rows, designs = targets[0]["quality"]["rows"], [model["covariance"]]
    moved = {n if n in ("coef", "intercept") else f"0/{n}": array for n, array in arrays.items()}
    plain: dict[str, Any] = {"derived": [], "terms": None, "formula": None, "is_bounded": False}
    plain["reading"] = {}
    return model | plain | {"targets": targets, "rows": rows, "designs": designs}, moved
