"""Ridge regression from one decomposition: the path, the penalty and the uncertainty.

Names load on first use, so that only the estimators pay for importing scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ridgekit.estimators.ridge import Ridge as Ridge
    from ridgekit.estimators.ridge_cv import RidgeCV as RidgeCV
    from ridgekit.exceptions import RidgeWarning as RidgeWarning
    from ridgekit.stats.path import RidgePath as RidgePath
    from ridgekit.stats.path import ridge_path as ridge_path

__version__ = "0.1.0"

_MODULES = {
    "Ridge": "estimators.ridge",
    "RidgeCV": "estimators.ridge_cv",
    "RidgePath": "stats.path",
    "RidgeWarning": "exceptions",
    "ridge_path": "stats.path",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ridgekit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"ridgekit.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
