"""The rows on which a fit's noise is judged, and what their order says."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ridgekit.backend.arrays import Array, column_dots, grouped
from ridgekit.data.base import Data
from ridgekit.data.centre import origins
from ridgekit.data.rows import Rows
from ridgekit.data.runs import sample_places
from ridgekit.model.shrinkage import relative_removed
from ridgekit.model.solution import predict
from ridgekit.model.spectrum import Spectrum
from ridgekit.solvers.held_out.whitening import Whitened, Whitening

# Autocorrelation misleads the choice of alpha past this, if it is also far from chance.
_STRONG, _STANDARD_ERRORS = 0.4, 3.5
# A sorted target's rank correlation with its position. The least mean length of sorted stretches.
_SORTED, _STRETCH = 0.7, 8
# The least standard error allowed for: taking out the target leaves a little, even in large data.
_LEFT_OVER = 0.05
# Under this, leaving a row out changes its error too little for a sample to misjudge the sum.
_SLIGHT_LEVERAGE = 0.01
# Beside the target, smaller residuals are rounding errors.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Sample:
    """Runs of consecutive rows, spread evenly, or all the rows if they are few.

    They are chosen by position alone, so a streamed fit judges the same ones as a fit in memory.

    Attributes:
        rows, positions: Where the sample is in memory.
        places: Its positions in the whole data.
    """

    rows: Rows
    positions: Array
    places: Array

    @classmethod
    def of(cls, data: Data) -> Sample:
        places = sample_places(data.n, data.p)
        return cls(*data.pick(places), places)

    def targets(self, part: slice) -> Sample:
        return replace(self, rows=self.rows.targets(part))

    def whitened(self, spectrum: Spectrum) -> Whitened:
        return Whitened.of(Whitening(spectrum), self.rows, self.positions)

    def press(self, spectrum: Spectrum, alpha: float, n: int) -> float | None:
        """Estimate one target's sum of squared leave-one-out errors over all n rows.

        The sums of all squared residuals and of all leverages are known. If the sample does not
        have its share of both, some rows stand out, and None asks for a pass to find them.
        """
        rows, alphas = self.whitened(spectrum), np.array([alpha])
        squares, complement = rows.residuals(alpha) ** 2, rows.complement(alpha)
        rss = float(spectrum.rss_at(alphas)[0, 0])
        totals = (squares, rss), (1 - complement, float(spectrum.df(alphas)[0]) + spectrum.free)
        if not (rss > 0 and np.all((complement > 1 - _SLIGHT_LEVERAGE) & (complement <= 1))):
            return None
        for values, total in totals:
            chance = min(_STANDARD_ERRORS * values.std() / len(values) ** 0.5, 0.1 * total / n)
            if abs(values.mean() - total / n) > chance + _ROUNDING * total / n:
                return None
        return rss * float((squares / complement**2).sum() / squares.sum())

    def autocorrelation(self, spectrum: Spectrum, alphas: Array) -> Array:
        """Return the lag-one autocorrelation of each target's weighted residuals."""
        if spectrum.is_saturated:
            # The residuals of an interpolating fit vanish, but keep their direction.
            U = Whitening(spectrum)(self.rows, self.positions)[:, spectrum.free :]
            return lag_one(U @ (relative_removed(spectrum.d, alphas) * spectrum.z))
        coef, is_noisy = spectrum.coef(alphas), (spectrum.rss > 0) | (not spectrum.residual_df)
        return self.residual_lag(coef, spectrum.centre.intercept(coef)) * is_noisy

    def residual_lag(self, coef: Array, intercept: Array) -> Array:
        """The same, from a fit that does not interpolate."""
        rows, positions = self.rows, self.positions
        y = rows.y(positions)
        e = y - predict(rows.stored(positions), coef, intercept, check=False)
        # The residuals of an exact fit are rounding errors.
        is_real = np.abs(e).max(axis=0) > _ROUNDING * np.abs(y).max(axis=0)
        return lag_one(e * rows.root_weights(positions)[:, None]) * is_real

    def is_series(
        self, spectrum: Callable[[], Spectrum], j: int, alpha: float, autocorrelation: float
    ) -> bool:
        """Tell whether target j's rows depend so strongly on their neighbours as to mislead."""
        strong = max(_STRONG, _STANDARD_ERRORS / len(self.places) ** 0.5)
        is_near = autocorrelation < -strong or strong / 4 < autocorrelation <= strong
        if is_near and not ((whole := spectrum()).is_estimate or whole.is_saturated):
            # Smooth columns, and levels that neighbours share, lower it by themselves.
            one = slice(j, j + 1)
            rows = self.targets(one).whitened(whole.targets(one))
            autocorrelation -= expected_lag_one(rows, alpha)
        return bool(abs(autocorrelation) > strong)

    def has_own_levels(self, levels: slice, blocks: Array) -> bool:
        """Tell whether most rows have a level that comes in a run, within one of their `blocks`."""
        level = self.rows.stored(self.positions)[:, levels] @ np.arange(levels.stop - levels.start)
        level = level.astype(np.intp)
        seen = np.zeros((levels.stop - levels.start, blocks.max() + 1), dtype=bool)
        seen[level, blocks] = True
        return bool(np.mean((seen.sum(axis=1) == 1)[level][1:] & (np.diff(level) == 0)) > 0.5)

    def monotone_targets(self) -> list[int]:
        """Return the targets that rise or fall down the rows, more steadily than any column.

        So does one that is sorted within long stretches, as by a category and then the target.
        """
        every = slice(None, None, max(len(self.positions) // 256, 1))
        some, steps = self.positions[every], self.places[every] - self.places[every].mean()
        ranks = np.column_stack([_ranks(y) for y in self.rows.y(some).T])
        # Ties lower the most that the correlation can be.
        trend, most = np.abs(steps @ ranks), steps @ np.sort(ranks, axis=0)
        chance = np.sqrt(steps @ steps * column_dots(ranks, ranks) / len(some))
        targets = np.flatnonzero((trend > _SORTED * most) & (trend > 3 * chance))
        within = [j for j, y in enumerate(self.rows.y(self.positions).T) if _stretches(y).any()]
        if not targets.size:
            return within
        # A column such as the year shows what the rows are really in the order of.
        X = self.rows.less(origins(self.rows)[0], some)
        squares = (X * X).sum(axis=0) - X.sum(axis=0) ** 2 / len(some)
        clock = ((steps @ X) ** 2 / np.where(squares > 0, squares, np.inf)).max() / (steps @ steps)
        targets = targets[(trend[targets] / most[targets]) ** 2 > clock - 1e-9]
        return sorted({*targets.tolist(), *within})

    def is_sorted(self, spectrum: Spectrum, alpha: float) -> bool:
        """Tell whether a monotone target alone explains the order of the rows.

        Then, given the target, its held-out prediction follows neither its neighbours nor its
        position. In a time series, even a rising one, it does.
        """
        if not spectrum.rank:
            return True
        y, root = self.rows.y(self.positions)[:, 0], self.rows.root_weights(self.positions)
        # With no signal there is no prediction, and its direction at a finite alpha serves.
        alpha = float(np.clip(alpha, 1e-6 * spectrum.d[-1] ** 2, 100 * spectrum.d[0] ** 2))
        if spectrum.is_estimate:
            coef = spectrum.coef(np.array([alpha]))
            predicted = predict(self.rows.stored(self.positions), coef, 0.0, check=False)[:, 0]
        else:
            rows = self.whitened(spectrum)
            predicted = y - rows.residuals(alpha) / rows.complement(alpha) / root
        stretches = _stretches(y)
        parts = grouped(stretches)
        ranks = np.concatenate([_ranks(y[part]) / len(part) for part in parts])
        places = self.places * (len(parts) == 1)
        columns = np.column_stack([predicted, places, y / y.std(), ranks, ranks**2, ranks**3])
        columns -= np.array([columns[part].mean(axis=0) for part in parts])[stretches]
        given, of_y = columns[:, :2], columns[:, 2:]
        left = given - of_y @ np.linalg.lstsq(of_y, given)[0]
        squares, n = column_dots(left, left), len(y)
        if squares[0] <= 1e-12 * n * y.var():
            return True
        # A table that is sorted exactly leaves nothing of the position to follow.
        trend = left[:, 0] @ left[:, 1] / np.sqrt(squares[0] * max(squares[1], n))
        # Each smooth column that was taken out lowers the autocorrelation by about 1/n.
        lag = lag_one(left[:, :1])[0] + (of_y.shape[1] + len(parts)) / n
        return bool(max(lag / 2.5, abs(trend) / 3) < max(_LEFT_OVER, n**-0.5))


def lag_one(values: Array) -> Array:
    """Return each column's lag-one autocorrelation about zero."""
    squares = column_dots(values, values)
    return column_dots(values[1:], values[:-1]) / np.where(squares > 0, squares, np.inf)


def expected_lag_one(rows: Whitened, alpha: float) -> float:
    """Return the autocorrelation that fitting alone gives the residuals of independent rows."""
    Z, kept = rows.Z, rows.spectrum.factors(np.array([alpha]))[:, 0]
    residual_df = len(Z) - column_dots(Z, Z) @ kept
    return float(-(column_dots(Z[1:], Z[:-1]) @ kept) / max(residual_df, 1e-9))


def _stretches(y: Array) -> Array:
    """Number the long stretches in which y only rises, or only falls. With none, all are 0."""
    steps = np.diff(y)
    turns = min(steps < 0, steps > 0, key=np.count_nonzero)
    is_long = _STRETCH * np.count_nonzero(turns) < np.count_nonzero(steps) - _STRETCH
    # A sort starts afresh in each, where a rising series only dips.
    restarts = 5 * np.abs(steps[turns]).sum() > np.abs(steps[~turns]).sum()
    return np.append(0, np.cumsum(turns)) * (is_long and restarts)


def _ranks(y: Array) -> Array:
    """Return centred ranks, with ties sharing theirs."""
    ordered = np.sort(y)
    return (np.searchsorted(ordered, y) + np.searchsorted(ordered, y, "right") - len(y)) / 2
