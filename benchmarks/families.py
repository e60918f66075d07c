"""Folds, many targets, bands and kernels."""

import numpy as np
from himalaya import kernel_ridge as himalaya_kernel
from himalaya import ridge as himalaya_ridge
from sklearn import linear_model
from sklearn.metrics import r2_score

import ridgekit as rk
from benchmarks.data import regression
from benchmarks.harness import Race
from ridgekit.backend.arrays import Array

ALPHAS = np.logspace(-1, 6, 20)


def shortfall(ours: float, theirs: float) -> float:
    """By how much our held-out R² falls short of the peer's."""
    return max(theirs - ours, 0.0)


def targets_of_unequal_noise(n: int, p: int, k: int) -> tuple[Array, Array]:
    X, Y = regression(n, p, k)
    rng = np.random.default_rng(1)
    return X, Y + rng.standard_normal((n, k)) * 10 ** rng.uniform(-0.5, 1, k)


def five_fold() -> Race:
    X, y = regression(100_000, 300)
    return Race(
        lambda: rk.RidgeCV(ALPHAS, cv=5).fit(X, y).coef_,
        {"scikit-learn": lambda: linear_model.RidgeCV(ALPHAS, cv=5).fit(X, y).coef_},
        150,
        X.nbytes,
        lambda: X.T @ X,
    )


def many_targets_leave_one_out() -> Race:
    X, Y = targets_of_unequal_noise(3000, 800, 4000)
    return Race(
        lambda: rk.RidgeCV(ALPHAS, alpha_per_target=True).fit(X, Y).coef_,
        {
            "scikit-learn": lambda: (
                linear_model.RidgeCV(ALPHAS, alpha_per_target=True).fit(X, Y).coef_
            )
        },
        6,
        X.nbytes + Y.nbytes,
    )


def many_targets_five_fold() -> Race:
    X, Y = targets_of_unequal_noise(3000, 800, 4000)
    ours = rk.RidgeCV(ALPHAS, cv=5, alpha_per_target=True, scoring="neg_mean_squared_error")
    theirs = himalaya_ridge.RidgeCV(ALPHAS, cv=5, fit_intercept=True)
    return Race(
        lambda: ours.fit(X, Y).coef_,
        {"himalaya": lambda: theirs.fit(X, Y).coef_.T},
        8,
        X.nbytes + Y.nbytes,
    )


def banded() -> Race:
    rng, sizes = np.random.default_rng(0), [50, 100, 150, 300]
    bands = np.repeat(np.arange(4), sizes)
    X = rng.standard_normal((3000, 600))
    shares = rng.dirichlet(np.full(4, 0.3), 1000).T
    Y = X @ (rng.standard_normal((600, 1000)) * np.sqrt(shares.T / sizes).T[bands])
    Y += rng.standard_normal(Y.shape)
    options = {"alphas": ALPHAS, "n_iter": 10, "progress_bar": False}
    theirs = himalaya_ridge.GroupRidgeCV(
        bands, solver_params=options, fit_intercept=True, cv=5, random_state=0
    )

    def held_out(model: rk.BandedRidgeCV) -> float:
        return r2_score(Y[2000:], model.fit(X[:2000], Y[:2000]).predict(X[2000:]))

    return Race(
        lambda: held_out(rk.BandedRidgeCV(bands, cv=5, n_iter=10)),
        {"himalaya": lambda: held_out(theirs)},
        5,
        X.nbytes + Y.nbytes,
        tolerance=1e-3,
        gap=shortfall,
    )


def kernel() -> Race:
    rng, alphas = np.random.default_rng(0), np.logspace(-5, 3, 20)
    X = rng.standard_normal((3500, 10))
    y = np.sin(X[:, :3]).sum(axis=1) + 0.3 * rng.standard_normal(3500)
    theirs = himalaya_kernel.KernelRidgeCV(alphas, kernel="rbf", kernel_params={"gamma": 0.1})

    def held_out(model: rk.KernelRidgeCV) -> float:
        return r2_score(y[2500:], model.fit(X[:2500], y[:2500]).predict(X[2500:]))

    return Race(
        lambda: held_out(rk.KernelRidgeCV(alphas, kernel="rbf", gamma=0.1)),
        {"himalaya": lambda: held_out(theirs)},
        8,
        2500**2 * 8,
        tolerance=1e-3,
        gap=shortfall,
    )


RACES = {
    "5-fold 100000x300": five_fold,
    "targets leave-one-out 3000x800x4000": many_targets_leave_one_out,
    "targets 5-fold 3000x800x4000": many_targets_five_fold,
    "banded 2000x600x1000": banded,
    "kernel 2500": kernel,
}
