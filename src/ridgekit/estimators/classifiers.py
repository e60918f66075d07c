"""Classifiers that regress a column of +1 and -1 for each class."""

from collections.abc import Set
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from ridgekit.backend import validation
from ridgekit.backend.arrays import Array, host, is_dask, like, on_device
from ridgekit.estimators import export
from ridgekit.estimators.base import LinearModel, Transaction, read_matrix
from ridgekit.estimators.ridge import checked_alphas, solve_at
from ridgekit.estimators.streaming import Streaming
from ridgekit.estimators.tuning import Tuned
from ridgekit.model.problem import Problem
from ridgekit.model.solution import Solution


@dataclass(frozen=True, eq=False)
class Labeller:
    """Two classes share one column. Several labels per row come as a 0/1 matrix."""

    classes: Array
    is_multilabel: bool

    @classmethod
    def fit(cls, y: Any, weights: Any, classes: Any = None) -> tuple[Labeller, Array, Array]:
        """Return the labeller, the labels as an array, and their columns."""
        if y is None:
            raise ValueError("Fitting requires y to be passed, but the target y is None.")
        y = y.toarray() if validation.is_sparse(y) else np.asarray(host(y))
        if y.dtype.kind == "f":
            validation.require_finite(y, "y")
        is_plain = y.ndim == 1 and y.dtype.kind in "iubU"
        kind = "multiclass" if is_plain else type_of_target(y, input_name="y")
        if kind == "multilabel-indicator":
            return cls(np.arange(y.shape[1]), True), y, np.where(y > 0, np.int8(1), np.int8(-1))
        if kind not in ("binary", "multiclass"):
            raise ValueError(
                f"Unknown label type: {kind}. y must hold class labels, or a 0/1 column for each."
            )
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
        # Where the classes are given, this is one batch, whose weights may all be zero.
        weights = validation.as_weights(weights, len(y), start=None if classes is None else 0)
        used = y if weights is None else y[weights > 0]
        if classes is not None and (new := ~np.isin(used, classes)).any():
            raise ValueError(
                f"y has the label {used[new][:1].tolist()[0]!r}, which is not in classes."
            )
        classes = np.unique(used if classes is None else classes)
        codes = np.searchsorted(classes, y)
        columns = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
        signs = (codes[:, None] == columns).view(np.int8) * np.int8(2) - np.int8(1)
        return cls(classes, False), y, signs

    def decode(self, decisions: Array) -> Array:
        if self.is_multilabel:
            return (decisions > 0).astype(int)
        if decisions.ndim == 2 and decisions.shape[1] > 1:
            return self.classes[decisions.argmax(axis=1)]
        return self.classes[(decisions.ravel() > 0).astype(np.intp)]

    def is_right(self, decisions: Array, columns: Array) -> Array:
        """Compare decisions with the true columns along their last axis."""
        if self.is_multilabel or decisions.shape[-1] == 1:
            return ((decisions > 0) == (columns > 0)).all(axis=-1)
        return decisions.argmax(axis=-1) == columns.argmax(axis=-1)


class _Classifier(ClassifierMixin, LinearModel):
    class_weight: Any

    def _read_labels(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Problem, Array, Array | None]:
        """Return the problem, the labels, and the weights with the classes' own included."""
        self._labeller, labels, columns = Labeller.fit(y, sample_weight)
        self.classes_ = self._labeller.classes
        weights = self._weights(labels, sample_weight)
        return self._read(X, columns, weights), labels, weights

    def _weights(self, labels: Array, sample_weight: Any) -> Array | None:
        by_class = self.class_weight
        if not (by_class is None or isinstance(by_class, dict | list)):
            validation.require_choice(by_class, "class_weight", (None, "balanced"))
        weights = validation.as_weights(sample_weight, len(labels), start=0)
        if by_class and (weights is None or weights.any()):
            weights = np.ones(len(labels)) if weights is None else weights.copy()
            used = labels[weights > 0]
            if isinstance(by_class, dict) and labels.ndim == 1:
                # A batch may lack some of the classes.
                absent = set(np.setdiff1d(self.classes_, used).tolist())
                by_class = {label: w for label, w in by_class.items() if label not in absent}
            weights[weights > 0] *= compute_sample_weight(by_class, used)
        return weights

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator that predicts the same, for ONNX or skops."""
        self._require_fitted()
        return export.as_linear(self, self.classes_, self._decoder.is_multilabel)

    @property
    def _decoder(self) -> Labeller:
        """`classes_` may have been set by hand, after a fit or in place of one."""
        is_multilabel = "_labeller" in vars(self) and self._labeller.is_multilabel
        return Labeller(np.asarray(self.classes_), is_multilabel)

    def decision_function(self, X: Any) -> Array:
        """Return a score for each class, or for two classes that of the second, with shape (n,)."""
        decisions = self._decision(X)
        return decisions[:, 0] if decisions.shape[1:] == (1,) else decisions

    def predict(self, X: Any) -> Array:
        """Return each row's class, or its 0/1 labels."""
        self._require_fitted()
        if is_dask(X):
            return self._lazily(read_matrix(self, X, reset=False), self._decoder.decode)
        labels = self._decoder.decode(host(self._decision(X)))
        return like(labels, X) if on_device(X) and labels.dtype.kind in "fiub" else labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        predictions = host(self.predict(X))
        return float(accuracy_score(host(y), predictions, sample_weight=host(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(eq=False, repr=False)
class RidgeClassifier(_Classifier, Streaming):
    """Binary, multiclass or multilabel classification by ridge regression on +1 and -1.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        A weight for each class, which multiplies `sample_weight`.
    alpha, fit_intercept, max_iter, tol, positive, standardize, penalty
        As in `Ridge`.
    copy_X, solver, random_state
        As in `Ridge`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_, intercept_, solver_, n_iter_, n_features_in_, feature_names_in_
        As in `Ridge`, with a target for each class, or one for two classes.
    """

    alpha: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-08
    class_weight: Any = None
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None
    standardize: bool = False
    penalty: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X to class labels, of shape (n,), or to 0/1 labels, of shape (n, n_labels)."""
        with Transaction(self):
            alphas = checked_alphas(self)
            self._store(solve_at(self, self._read_labels(X, y, sample_weight)[0], alphas))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. The model is the one that `fit` gives on all batches so far.

        The first batch needs all the `classes`, unless y has a 0/1 column for each.
        """
        checked_alphas(self)
        classes = list(classes) if isinstance(classes, Set) else classes
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot balance classes. Give class_weight as a dict.")
        with Transaction(self):
            known = (
                self.classes_
                if "_stream" in vars(self) or (classes is None and hasattr(self, "classes_"))
                else None
            )
            labeller, labels, columns = Labeller.fit(
                y, sample_weight, known if classes is None else classes
            )
            if "_stream" in vars(self) and labeller.is_multilabel != self._labeller.is_multilabel:
                raise ValueError("y must hold class labels in every batch, or 0/1 columns in all.")
            self._labeller = labeller
            if known is None and classes is None and not self._labeller.is_multilabel:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            if known is not None and not np.array_equal(known, self._labeller.classes):
                raise ValueError(f"classes must be those of the first batch, {known.tolist()}.")
            self.classes_ = self._labeller.classes
            return self._add_batch(X, columns, self._weights(labels, sample_weight))

    def _solve(self, problem: Problem) -> Solution:
        return solve_at(self, problem, checked_alphas(self))


@dataclass(eq=False, repr=False)
class RidgeClassifierCV(_Classifier, Tuned):
    """`RidgeClassifier` with the penalty chosen from the data.

    Parameters
    ----------
    scoring : str or callable, optional
        The default is minus the leave-one-out squared error, or accuracy with `cv`. A score of
        ranks, such as "roc_auc", is blind to decisions that shrink until one class is predicted.
        So with no `alphas`, its search stops soon after the held-out squared error starts to rise.
    cv : int, splitter or list of splits, optional
        A number gives stratified folds.
    alphas, fit_intercept, store_cv_results, standardize, penalty
        As in `RidgeCV`.
    class_weight
        As in `RidgeClassifier`.

    Attributes
    ----------
    alpha_, best_score_, alpha_is_estimate_, cv_results_, cv_alphas_
        As in `RidgeCV`.
    classes_, coef_, intercept_, solver_, n_features_in_, feature_names_in_
        As in `RidgeClassifier`.
    """

    _untuned = RidgeClassifier

    alphas: Any = None
    _: KW_ONLY
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    class_weight: Any = None
    store_cv_results: bool = False
    standardize: bool = False
    penalty: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty and fit. `params` are as in `RidgeCV.fit`."""
        with Transaction(self):
            self._grid()
            problem, labels, weights = self._read_labels(X, y, sample_weight)
            self._store(self._tuned_fit(problem, self._tuning(problem, X, labels, weights, params)))
        return self
