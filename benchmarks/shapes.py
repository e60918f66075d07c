"""The shapes that users have: text, wide data with many targets, kernels and small fits."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from himalaya import kernel_ridge as himalaya_kernel
from sklearn import kernel_ridge, linear_model
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

import ridgekit as rk
from benchmarks.calls import Data
from benchmarks.data import documents, regression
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
    (X, y), alphas = _tf_idf(8000), np.logspace(-2, 2, 9)
    signs = 2.0 * (y[6000:, None] == np.arange(20)) - 1

    def held_out(library: Any) -> float:
        model = library.RidgeClassifierCV(alphas).fit(X[:6000], y[:6000])
        return r2_score(signs, model.decision_function(X[6000:]))

    peers = {"scikit-learn": partial(held_out, linear_model)}
    return Race(partial(held_out, rk), peers, 2, 12 * X.nnz, tolerance=1e-3, gap=shortfall)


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


def wide_bands(count: int) -> Race:
    rng, sizes = np.random.default_rng(0), [300, 900, 1400, 2400][:count]
    bands, X = np.repeat(np.arange(count), sizes), rng.standard_normal((1200, sum(sizes)))
    shares = rng.dirichlet(np.full(count, 0.3), 1000)
    Y = X @ (rng.standard_normal((len(bands), 1000)) * np.sqrt(shares / sizes).T[bands])
    Y += 0.7 * rng.standard_normal(Y.shape)
    kernels = np.array([X[:, bands == b] @ X[:1000, bands == b].T for b in range(count)])
    options = {"alphas": ALPHAS, "n_iter": 10, "progress_bar": False}
    theirs = himalaya_kernel.MultipleKernelRidgeCV(
        "precomputed", solver_params=options, cv=5, random_state=0
    )
    ours = rk.BandedRidgeCV(bands, alphas=ALPHAS, cv=5, n_iter=10, fit_intercept=False)
    return Race(
        lambda: ours.fit(X[:1000], Y[:1000]).score(X[1000:], Y[1000:]),
        {
            "himalaya": lambda: r2_score(
                Y[1000:], theirs.fit(kernels[:, :1000], Y[:1000]).predict(kernels[:, 1000:])
            )
        },
        2,
        X.nbytes + Y.nbytes,
        tolerance=5e-3,
        gap=shortfall,
    )


def _curved(n: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 10))
    return X, np.sin(X[:, :3]).sum(axis=1) + 0.3 * rng.standard_normal(n)


def exact_kernel() -> Race:
    X, y = _curved(15_000)
    ours, theirs = (
        lambda m=m: m.KernelRidge(0.3, kernel="rbf").fit(X, y).dual_coef_
        for m in (rk, kernel_ridge)
    )
    return Race(ours, {"scikit-learn": theirs}, 3, 8 * len(X) ** 2)


def centres() -> Race:
    (X, y), alphas = _curved(102_000), np.logspace(-5, 2, 15)
    ours = rk.KernelRidgeCV(alphas, kernel="rbf", gamma=0.05, n_components=1000)
    theirs = make_pipeline(
        Nystroem(gamma=0.05, n_components=1000, random_state=0), linear_model.RidgeCV(alphas)
    )

    def held_out(model: Any) -> float:
        return model.fit(X[2000:], y[2000:]).score(X[:2000], y[:2000])

    peers = {"scikit-learn": partial(held_out, theirs)}
    return Race(partial(held_out, ours), peers, 10, X.nbytes, tolerance=1e-3, gap=shortfall)


def small(n: int, p: int) -> Race:
    data = Data(n, p)
    ours, theirs = (lambda m=m: m.Ridge().fit(data.X, data.y).coef_ for m in (rk, linear_model))
    return Race(ours, {"scikit-learn": theirs}, 8 if p <= 16 else 4, data.X.nbytes)


def online() -> Race:
    X, y = regression(3010, 100)

    def ours() -> Any:
        model, batches = rk.Ridge(), (slice(i, i + 10) for i in range(0, 3000, 10))
        return [model.partial_fit(X[b], y[b]).predict(X[b.stop : b.stop + 10]) for b in batches]

    def theirs() -> Any:
        stops = range(10, 3001, 10)
        return [linear_model.Ridge().fit(X[:n], y[:n]).predict(X[n : n + 10]) for n in stops]

    return Race(ours, {"scikit-learn": theirs}, 5, X.nbytes)


def tensors(n: int, p: int) -> Race:
    import torch

    arrays = regression(n, p)
    X, y = map(torch.from_numpy, arrays)
    peers = {"our NumPy fit": lambda: rk.Ridge().fit(*arrays).coef_}
    return Race(lambda: rk.Ridge().fit(X, y).coef_.numpy(), peers, 0.75, X.nbytes)


RACES = {
    "text, equal error 11000x120000": partial(text, 1e-9, 2),
    "text, default error 11000x120000": partial(text, 1e-4, 1),
    "text, tuned 6000x120000": tuned_text,
    "wide 5-fold 1000x5000x4000": wide_folds,
    "wide correlation 1000x5000x4000": wide_correlation,
    "wide 3 bands 1000x2600x1000": partial(wide_bands, 3),
    "wide 4 bands 1000x5000x1000": partial(wide_bands, 4),
    "exact kernel 15000": exact_kernel,
    "centres 100000x1000": centres,
    **{
        f"small {n}x{p}": partial(small, n, p)
        for n, p in [(120, 6), (1700, 14), (300, 37), (2000, 50)]
    },
    "online 300x10x100": online,
}
if find_spec("torch"):
    RACES |= {f"torch {n}x{p}": partial(tensors, n, p) for n, p in [(200_000, 120), (900, 6000)]}
