"""The shapes that ridge is best known for: text, wide data with many targets, and kernels."""

from functools import partial
from typing import Any

import numpy as np
from himalaya import kernel_ridge as himalaya_kernel
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline

import ridgekit as rk
from benchmarks.data import documents
from benchmarks.families import ALPHAS, shortfall, targets_of_unequal_noise
from benchmarks.harness import Race


def _tf_idf(n: int) -> tuple[Any, Any]:
    counts, labels = documents(n, 120_000, 20)
    return TfidfTransformer().fit_transform(counts), labels


def text(tol: float, target: float) -> Race:
    X, y = _tf_idf(11_000)
    # scikit-learn's tolerance of 1e-9 gives about our error, and its default three digits.
    peer = linear_model.RidgeClassifier(tol=tol)
    return Race(
        lambda: rk.RidgeClassifier().fit(X, y).coef_,
        {"scikit-learn": lambda: peer.fit(X, y).coef_},
        target,
        12 * X.nnz,
        tolerance=max(100 * tol, 1e-6),
    )


def tuned_text() -> Race:
    (X, y), alphas = _tf_idf(6000), np.logspace(-2, 2, 9)
    return Race(
        lambda: rk.RidgeClassifierCV(alphas).fit(X, y).coef_,
        {"scikit-learn": lambda: linear_model.RidgeClassifierCV(alphas).fit(X, y).coef_},
        2,
        12 * X.nnz,
    )


def _wide(scoring: str, X: Any, Y: Any) -> Any:
    return rk.RidgeCV(ALPHAS, cv=5, alpha_per_target=True, scoring=scoring).fit(X, Y)


def wide_folds() -> Race:
    X, Y = targets_of_unequal_noise(1200, 5000, 4000)
    theirs = himalaya_kernel.KernelRidgeCV(ALPHAS, cv=5, fit_intercept=True)
    return Race(
        lambda: _wide("neg_mean_squared_error", X[:1000], Y[:1000]).predict(X[1000:]),
        {"himalaya": lambda: theirs.fit(X[:1000], Y[:1000]).predict(X[1000:])},
        2.5,
        X.nbytes + Y.nbytes,
    )


def wide_correlation() -> Race:
    X, Y = targets_of_unequal_noise(1200, 5000, 4000)

    def held_out(scoring: str) -> float:
        return _wide(scoring, X[:1000], Y[:1000]).score(X[1000:], Y[1000:])

    peers = {"squared error": partial(held_out, "neg_mean_squared_error")}
    return Race(
        partial(held_out, "correlation"),
        peers,
        0.5,
        X.nbytes + Y.nbytes,
        tolerance=0.1,
        gap=shortfall,
    )


def centres() -> Race:
    rng, alphas = np.random.default_rng(0), np.logspace(-5, 2, 15)
    X = rng.standard_normal((102_000, 10))
    y = np.sin(X[:, :3]).sum(axis=1) + 0.3 * rng.standard_normal(len(X))
    ours = rk.KernelRidgeCV(alphas, kernel="rbf", gamma=0.05, n_components=1000)
    theirs = make_pipeline(
        Nystroem(gamma=0.05, n_components=1000, random_state=0), linear_model.RidgeCV(alphas)
    )

    def held_out(model: Any) -> float:
        return model.fit(X[2000:], y[2000:]).score(X[:2000], y[:2000])

    peers = {"scikit-learn": partial(held_out, theirs)}
    return Race(partial(held_out, ours), peers, 10, X.nbytes, tolerance=1e-3, gap=shortfall)


RACES = {
    "text, equal error 11000x120000": partial(text, 1e-9, 2),
    "text, default error 11000x120000": partial(text, 1e-4, 1),
    "text, tuned 6000x120000": tuned_text,
    "wide 5-fold 1000x5000x4000": wide_folds,
    "wide correlation 1000x5000x4000": wide_correlation,
    "centres 100000x1000": centres,
}
