"""The shapes that users have: text, wide data with many targets, kernels and small fits."""

from collections.abc import Callable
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


def _tf_idf(n: int, p: int) -> tuple[Any, Any]:
    counts, labels = documents(n, p, 20)
    return TfidfTransformer().fit_transform(counts), labels


def text(tol: float, target: float, n: int, p: int) -> Race:
    X, y = _tf_idf(n, p)
    # scikit-learn's tolerance of 1e-9 gives about our error, and its default three digits.
    peer = linear_model.RidgeClassifier(tol=tol)
    return Race(
        lambda: rk.RidgeClassifier().fit(X, y).coef_,
        {"scikit-learn": lambda: peer.fit(X, y).coef_},
        target,
        12 * X.nnz,
        tolerance=max(100 * tol, 1e-6),
    )


def tuned_text(n: int, p: int) -> Race:
    (X, y), alphas = _tf_idf(n + 2000, p), np.logspace(-2, 2, 9)
    signs = 2.0 * (y[n:, None] == np.arange(20)) - 1

    def held_out(library: Any) -> float:
        model = library.RidgeClassifierCV(alphas).fit(X[:n], y[:n])
        return r2_score(signs, model.decision_function(X[n:]))

    peers = {"scikit-learn": partial(held_out, linear_model)}
    return Race(partial(held_out, rk), peers, 2, 12 * X.nnz, tolerance=1e-3, gap=shortfall)


def _wide(scoring: str, X: Any, Y: Any) -> Any:
    return rk.RidgeCV(ALPHAS, cv=5, alpha_per_target=True, scoring=scoring).fit(X, Y)


def _bare_folds(X: Any, Y: Any) -> Any:
    """The products and eigendecompositions of five wide folds, and of the coefficients."""
    K, m = X @ X.T, len(X) * 4 // 5
    for _ in range(5):
        U = np.linalg.eigh(K[:m, :m])[1]
        P = K[m:, :m] @ U
        _ = P.T @ P @ (U.T @ Y[:m]), P.T @ Y[m:]
    U = np.linalg.eigh(K)[1]
    return X.T @ (U @ (U.T @ Y))


def wide_folds(n: int, p: int, k: int) -> Race:
    X, Y = targets_of_unequal_noise(n + 200, p, k)
    theirs = himalaya_kernel.KernelRidgeCV(ALPHAS, cv=5, fit_intercept=True)
    return Race(
        lambda: _wide("neg_mean_squared_error", X[:n], Y[:n]).predict(X[n:]),
        {"himalaya": lambda: theirs.fit(X[:n], Y[:n]).predict(X[n:])},
        2.5,
        X.nbytes + Y.nbytes,
        partial(_bare_folds, X[:n], Y[:n]),
    )


def wide_correlation(n: int, p: int, k: int) -> Race:
    X, Y = targets_of_unequal_noise(n + 200, p, k)

    def held_out(scoring: str) -> float:
        return _wide(scoring, X[:n], Y[:n]).score(X[n:], Y[n:])

    peers = {"squared error": partial(held_out, "neg_mean_squared_error")}
    return Race(
        partial(held_out, "correlation"),
        peers,
        0.5,
        X.nbytes + Y.nbytes,
        tolerance=0.1,
        gap=shortfall,
    )


def wide_bands(count: int, n: int, p: int, k: int) -> Race:
    rng, sizes = np.random.default_rng(0), np.array([3, 9, 14, 24][:count])
    sizes = sizes * p // sizes.sum()
    bands, X = np.repeat(np.arange(count), sizes), rng.standard_normal((n + 200, sum(sizes)))
    shares = rng.dirichlet(np.full(count, 0.3), k)
    Y = X @ (rng.standard_normal((len(bands), k)) * np.sqrt(shares / sizes).T[bands])
    Y += 0.7 * rng.standard_normal(Y.shape)
    kernels = np.array([X[:, bands == b] @ X[:n, bands == b].T for b in range(count)])
    options = {"alphas": ALPHAS, "n_iter": 10, "progress_bar": False}
    theirs = himalaya_kernel.MultipleKernelRidgeCV(
        "precomputed", solver_params=options, cv=5, random_state=0
    )
    ours = rk.BandedRidgeCV(bands, alphas=ALPHAS, cv=5, n_iter=10, fit_intercept=False)
    return Race(
        lambda: ours.fit(X[:n], Y[:n]).score(X[n:], Y[n:]),
        {
            "himalaya": lambda: r2_score(
                Y[n:], theirs.fit(kernels[:, :n], Y[:n]).predict(kernels[:, n:])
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


def exact_kernel(n: int) -> Race:
    X, y = _curved(n)
    ours, theirs = (
        lambda m=m: m.KernelRidge(0.3, kernel="rbf").fit(X, y).dual_coef_
        for m in (rk, kernel_ridge)
    )
    return Race(ours, {"scikit-learn": theirs}, 3, 8 * len(X) ** 2)


def centres(n: int, m: int) -> Race:
    (X, y), alphas = _curved(n + 2000), np.logspace(-5, 2, 15)
    ours = rk.KernelRidgeCV(alphas, kernel="rbf", gamma=0.05, n_components=m)
    theirs = make_pipeline(
        Nystroem(gamma=0.05, n_components=m, random_state=0), linear_model.RidgeCV(alphas)
    )

    def held_out(model: Any) -> float:
        return model.fit(X[2000:], y[2000:]).score(X[:2000], y[:2000])

    peers = {"scikit-learn": partial(held_out, theirs)}
    return Race(partial(held_out, ours), peers, 10, X.nbytes, tolerance=1e-3, gap=shortfall)


def small(n: int, p: int) -> Race:
    data = Data(n, p)
    ours, theirs = (lambda m=m: m.Ridge().fit(data.X, data.y).coef_ for m in (rk, linear_model))
    target, X = 8 if p <= 16 else 4, data.X
    return Race(ours, {"scikit-learn": theirs}, target, X.nbytes, lambda: X.T @ X)


def online(steps: int, p: int) -> Race:
    X, y = regression(10 * steps + 10, p)
    stops = range(10, 10 * steps + 1, 10)

    def ours() -> Any:
        model = rk.Ridge()
        return [
            model.partial_fit(X[n - 10 : n], y[n - 10 : n]).predict(X[n : n + 10]) for n in stops
        ]

    def theirs() -> Any:
        return [linear_model.Ridge().fit(X[:n], y[:n]).predict(X[n : n + 10]) for n in stops]

    return Race(ours, {"scikit-learn": theirs}, 5, X.nbytes)


def tensors(n: int, p: int) -> Race:
    import torch

    arrays = regression(n, p)
    X, y = map(torch.from_numpy, arrays)
    peers = {"our NumPy fit": lambda: rk.Ridge().fit(*arrays).coef_}
    return Race(lambda: rk.Ridge().fit(X, y).coef_.numpy(), peers, 0.75, X.nbytes)


_ROWS: list[tuple[str, Callable[..., Race], tuple[int, ...]]] = [
    ("text, equal error", partial(text, 1e-9, 2), (11_000, 120_000)),
    ("text, default error", partial(text, 1e-4, 1), (11_000, 120_000)),
    ("text, tuned", tuned_text, (6000, 120_000)),
    ("wide 5-fold", wide_folds, (1000, 5000, 4000)),
    ("wide correlation", wide_correlation, (1000, 5000, 4000)),
    ("wide 3 bands", partial(wide_bands, 3), (1000, 2600, 1000)),
    ("wide 4 bands", partial(wide_bands, 4), (1000, 5000, 1000)),
    ("exact kernel", exact_kernel, (15_000,)),
    ("centres", centres, (100_000, 1000)),
    *(("small", small, shape) for shape in [(120, 6), (1700, 14), (300, 37), (2000, 50)]),
    ("online", online, (300, 100)),
]
if find_spec("torch"):
    _ROWS += [("torch", tensors, shape) for shape in [(200_000, 120), (900, 6000)]]


def races(seed: int | None) -> dict[str, Callable[[], Race]]:
    """With a seed, each size moves by up to a fifth, so that no code was tuned to it."""
    rng, result = np.random.default_rng(seed), {}
    for name, make, shape in _ROWS:
        if seed is not None:
            # The small fits' targets hold only up to their sizes.
            most = 1.0 if make is small else 1.2
            shape = tuple(round(size * rng.uniform(0.8, most)) for size in shape)
        result[f"{name} {'x'.join(map(str, shape))}"] = partial(make, *shape)
    return result
