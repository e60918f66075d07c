"""Fitted models restated in scikit-learn's own classes, for tools that accept only those."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.preprocessing import LabelBinarizer

from ridgekit.backend.arrays import Array, host

_INPUTS = ("n_features_in_", "feature_names_in_")


def as_linear(model: Any, classes: Array | None = None, is_multilabel: bool = False) -> Any:
    alpha = getattr(model, "alpha_", None)
    alpha = getattr(model, "alpha", 1.0) if alpha is None else alpha
    kind = linear_model.Ridge if classes is None else linear_model.RidgeClassifier
    result = kind(alpha if np.ndim(alpha) else float(alpha), fit_intercept=model.fit_intercept)
    result.coef_, result.intercept_ = (
        np.array(host(model.coef_)),
        np.array(host(model.intercept_))[()],
    )
    result.n_iter_, result.solver_ = None, "cholesky"
    if classes is not None:
        labels = np.eye(len(classes), dtype=int) if is_multilabel else classes
        # scikit-learn's classifier decodes decisions with this, and has no public way to set it.
        result._label_binarizer = LabelBinarizer(neg_label=-1).fit(labels)
        result.classes_ = np.array(classes)
    return with_inputs(result, model)


def with_inputs(result: Any, model: Any) -> Any:
    vars(result).update({name: getattr(model, name) for name in _INPUTS if hasattr(model, name)})
    return result


def as_kernel(model: Any, dual: Array, gamma: float | None) -> Any:
    """scikit-learn's `KernelRidge` has no intercept, so one with it becomes a pipeline."""
    from sklearn import kernel_approximation, kernel_ridge, pipeline

    options = {"kernel": model.kernel}
    if callable(model.kernel):
        # `Nystroem` would apply these to a named kernel too, which the fit did not.
        options["kernel_params"] = model.kernel_params
    elif model.kernel != "precomputed":
        # scikit-learn's `KernelRidge` has no default gamma for this kernel.
        gamma = 1.0 if gamma is None and model.kernel == "chi2" else gamma
        options |= {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    rows, alpha = host(model.X_fit_).astype(np.float64), getattr(model, "alpha_", None)
    if not model.fit_intercept:
        result = kernel_ridge.KernelRidge(model.alpha if alpha is None else alpha, **options)
        result.X_fit_, result.dual_coef_ = rows, np.array(host(model.dual_coef_))
        return with_inputs(result, model)
    fits = with_inputs(kernel_approximation.Nystroem(n_components=rows.shape[0], **options), model)
    fits.components_, fits.normalization_, last = rows, host(dual).T.copy(), linear_model.Ridge()
    last.n_features_in_, last.intercept_ = dual.shape[1], np.array(host(model.intercept_))[()]
    last.coef_ = np.eye(dual.shape[1]) if model.dual_coef_.ndim == 2 else np.ones(1)
    return pipeline.make_pipeline(fits, last)
