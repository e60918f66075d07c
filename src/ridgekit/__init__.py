"""Ridge regression from one decomposition: the path, the penalty and the uncertainty.

Names load on first use, so that only the estimators pay for importing scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ridgekit import plot as plot
    from ridgekit.analysis.fitting import fit as fit
    from ridgekit.analysis.result import Fit as Fit
    from ridgekit.analysis.saving import load as load
    from ridgekit.estimators.ridge import Ridge as Ridge
    from ridgekit.estimators.ridge_cv import RidgeCV as RidgeCV
    from ridgekit.exceptions import RidgeWarning as RidgeWarning
    from ridgekit.progress import show_progress as show_progress
    from ridgekit.stats.path import RidgePath as RidgePath
    from ridgekit.stats.path import ridge_path as ridge_path

__version__ = "0.1.0"

_MODULES = {
    "Fit": "analysis.result",
    "fit": "analysis.fitting",
    "load": "analysis.saving",
    "show_progress": "progress",
    "Ridge": "estimators.ridge",
    "RidgeCV": "estimators.ridge_cv",
    "RidgePath": "stats.path",
    "RidgeWarning": "exceptions",
    "ridge_path": "stats.path",
}
__all__ = [*_MODULES, "plot"]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("ridgekit.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'ridgekit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"ridgekit.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
