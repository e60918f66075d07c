"""Races on a CUDA device. There are none unless PyTorch is installed and sees one."""

import os
from importlib.util import find_spec
from typing import Any

import sklearn
from himalaya import backend, ridge
from sklearn import linear_model

import ridgekit as rk
from benchmarks.data import regression
from benchmarks.families import ALPHAS
from benchmarks.harness import Race


def _on_gpu(*arrays: Any) -> list[Any]:
    import torch

    return [torch.asarray(array, device="cuda") for array in arrays]


def _fetched(coef: Any) -> Any:
    """Copy a few coefficients to the host, which waits for the device to finish."""
    return coef.reshape(-1, coef.shape[-1])[:100].cpu().numpy()


def many_targets() -> Race:
    X, Y = _on_gpu(*regression(3000, 800, 50_000))
    ours = rk.RidgeCV(ALPHAS, cv=5, alpha_per_target=True, scoring="neg_mean_squared_error")
    batches = {"n_targets_batch": 10_000, "n_alphas_batch": 5}

    def theirs() -> Any:
        backend.set_backend("torch_cuda")
        try:
            model = ridge.RidgeCV(ALPHAS, cv=5, fit_intercept=True, solver_params=batches)
            return _fetched(model.fit(X, Y).coef_.T)
        finally:
            backend.set_backend("numpy")

    return Race(lambda: _fetched(ours.fit(X, Y).coef_), {"himalaya": theirs}, 4, 0)


def tall() -> Race:
    X, y = _on_gpu(*regression(2_000_000, 500))

    def theirs() -> Any:
        with sklearn.config_context(array_api_dispatch=True):
            return _fetched(linear_model.Ridge(1.0, solver="svd").fit(X, y).coef_)

    return Race(lambda: _fetched(rk.Ridge(1.0).fit(X, y).coef_), {"scikit-learn": theirs}, 2, 0)


def _has_cuda() -> bool:
    # scikit-learn's array API route needs this set before SciPy is imported.
    if not (os.environ.get("SCIPY_ARRAY_API") and find_spec("torch")):
        return False
    import torch

    return bool(torch.cuda.is_available())


RACES = {"gpu 3000x800x50000": many_targets, "gpu 2000000x500": tall} if _has_cuda() else {}
