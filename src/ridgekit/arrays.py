"""The array type, and the array API namespace that formulas are written against."""

from typing import Any, TypeAlias

import numpy as np

# Any array API array. The standard has no static type that covers its libraries.
Array: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)
SINGLE_EPS = float(np.finfo(np.float32).eps)


def namespace(array: Array) -> Any:
    """Return the array API namespace of `array`."""
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)
