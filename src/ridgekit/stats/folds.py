"""Cross-validation without refitting: one decomposition per fold serves every penalty."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgekit.arrays import Array
from ridgekit.linalg.route import decompose
from ridgekit.linalg.rows import Rows
from ridgekit.linalg.spectrum import TOLERANCE, Spectrum
from ridgekit.linalg.subsets import rotated, with_shared_products
from ridgekit.linalg.threads import map_spans
from ridgekit.stats import search

Split = tuple[Array, Array]

# Spectra are kept between calls while they take fewer elements than this.
_KEPT_ELEMENTS = 2**25


def as_splits(splits: Iterable[Any], used: Array) -> list[Split]:
    """Validate (train, test) pairs, and renumber them among the rows marked as `used`."""
    position, complete = np.where(used, np.cumsum(used) - 1, -1), used.all()
    result = []
    for number, pair in enumerate(splits):
        try:
            train, test = (
                position[part] if len(part) else position[:0] for part in map(np.asarray, pair)
            )
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"Split {number} of cv must be a (train, test) pair of row numbers: {error}"
            ) from None
        if not complete:
            train, test = train[train >= 0], test[test >= 0]
        if test.size and not train.size:
            raise ValueError(f"Split {number} of cv has no training row of positive weight.")
        if test.size:
            result.append((train, test))
    if not result:
        raise ValueError("cv gave no split with a test row of positive weight.")
    return result


@dataclass(frozen=True, eq=False)
class Fold:
    """A training set's spectrum, and the rows held out from it."""

    spectrum: Spectrum
    test: Rows

    def _errors(self, alphas: Array, span: range, coef: Array) -> Iterator[tuple[slice, Array]]:
        """Yield √w times the held-out residuals, with shape (b, m, k)."""
        centre, k = self.spectrum.centre, self.test.k
        offset = (centre.x_offset @ coef).reshape(-1, k) - centre.y_offset
        for part, X, Y, root in self.test.blocks(span, centre.x_origin, centre.y_origin):
            errors = (X @ coef).reshape(len(X), len(alphas), k)
            np.subtract(Y[:, None, :], errors, out=errors)
            errors += offset if self.test.weights is None else root[:, None, None] * offset
            yield part, errors

    def _flat_coef(self, alphas: Array) -> Array:
        return self.spectrum.coef_path(alphas).swapaxes(0, 1).reshape(self.test.p, -1)

    def squared_errors(self, alphas: Array) -> Array:
        """Return the weighted sum of squared held-out residuals, with shape (m, k)."""
        coef = self._flat_coef(alphas)

        def run(span: range) -> Array:
            return sum(np.einsum("imk,imk->mk", e, e) for _, e in self._errors(alphas, span, coef))

        return sum(map_spans(run, self.test.n, self.test.p + coef.shape[1]))

    def residuals(self, alphas: Array) -> Array:
        """Return the held-out residuals, with shape (n, m, k)."""
        blocks = self._errors(alphas, range(self.test.n), self._flat_coef(alphas))
        return np.concatenate([e for _, e in blocks]) / self.test.root_weights()[:, None, None]


class Folds:
    """The folds of a problem, decomposed accurately enough for `least_alpha` and above."""

    def __init__(self, rows: Rows, splits: list[Split], *, needs_coef: bool = False) -> None:
        self.rows, self.splits = rows, splits
        self.least_alpha = np.inf
        self._rotate = rows.p > rows.n and not (
            rows.standardize or rows.is_generalised or needs_coef
        )
        self._kept: list[Fold] = []
        self._errors: list[tuple[float, float]] = []

    def __iter__(self) -> Iterator[Fold]:
        if len(self._kept) == len(self.splits):
            yield from self._kept
            return
        rows, self._kept, self._errors = self.rows, [], []
        if self._rotate and self._note(spectrum := decompose(rows, self.least_alpha)).rank:
            rows = rotated(rows, spectrum)
        keep = len(self.splits) * min(rows.n, rows.p) * (rows.p + rows.k) <= _KEPT_ELEMENTS
        trains = with_shared_products(rows, [train for train, _ in self.splits])
        for train, (_, test) in zip(trains, self.splits, strict=True):
            fold = Fold(self._note(decompose(train, self.least_alpha)), rows.take(test))
            if keep:
                self._kept.append(fold)
            yield fold

    def _note(self, spectrum: Spectrum) -> Spectrum:
        if spectrum.noise:
            self._errors.append((spectrum.noise, float(spectrum.d[-1]) ** 2))
        return spectrum

    def tighten(self, alpha: float) -> bool:
        """Ask for accuracy down to `alpha`. Return whether earlier scores fell short of it."""
        self.least_alpha = min(self.least_alpha, alpha)
        short = any(noise > TOLERANCE * (least + alpha) for noise, least in self._errors)
        if short:
            self._kept, self._errors = [], []
        return short

    def bracket(self) -> tuple[float, float]:
        """Return the range of penalties over which the folds' predictions move."""
        lows, highs = zip(*(search.bracket(fold.spectrum) for fold in self), strict=True)
        return min(lows), max(highs)

    def minimize(self, score: search.Score, alphas: Array | None) -> search.Minimum:
        """Minimise a score that reads these folds, on a grid or over the whole path."""
        while True:
            if alphas is None:
                best = search.minimize(score, *self.bracket())
            else:
                best = search.best_on_grid(score(alphas), alphas)
            if not self.tighten(float(best.alpha.min())):
                return best

    def unexplained(self, alphas: Array) -> Array:
        """Return 1 - R², averaged over the folds, with shape (m, k).

        If a fold has one row or a constant target, R² is undefined there, and that target's
        predictions are pooled instead.
        """
        errors = np.array([fold.squared_errors(alphas) for fold in self])
        totals = np.array([total_ss(self.rows.take(test)) for _, test in self.splits])
        defined = (totals > 0).all(axis=0)
        result = (errors / np.where(defined, totals, 1.0)[:, None, :]).mean(axis=0)
        if not defined.all():
            overall = total_ss(self.rows.take(np.concatenate([test for _, test in self.splits])))
            pooled = errors.sum(axis=0) / np.where(overall > 0, overall, np.inf)
            result = np.where(defined, result, pooled)
        return result

    def mean_squared_errors(self, alphas: Array) -> Array:
        """Return each fold's weighted mean squared error, with shape (folds, m, k)."""
        return np.array(
            [f.squared_errors(alphas) / (f.test.root_weights() ** 2).sum() for f in self]
        )


def total_ss(rows: Rows) -> Array:
    """Return each target's weighted sum of squares about its mean: exactly 0 if constant."""
    weights = rows.root_weights() ** 2
    Y = np.subtract(rows.y(), rows.y(0), dtype=np.float64)
    Y -= weights @ Y / weights.sum()
    return weights @ (Y * Y)
