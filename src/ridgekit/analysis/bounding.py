"""Limits on coefficients. Those that reach one are held there, and the rest are fitted again."""

import numpy as np
import scipy.linalg

from ridgekit.analysis.parts import Part
from ridgekit.backend.arrays import Array
from ridgekit.exceptions import Undefined
from ridgekit.inference.functionals import posterior_root
from ridgekit.numerics.box import within_limits

# In units of the extreme eigenvalues, the penalties that stand for 0 and infinity.
_LEAST, _MOST = 1e-9, 1e12


def pinned(part: Part, alpha: float, coef: Array, limits: Array) -> Part | None:
    """Return one target's part with the coefficients that reach their limits held, if any do."""
    if ((limits[0] <= coef) & (coef <= limits[1])).all():
        return None
    if (spectrum := part.solver.spectrum(alpha).detached()).is_estimate:
        raise Undefined("bounds need a decomposition, and this sparse data is too large for one.")
    columns = np.flatnonzero(np.isfinite(limits).any(axis=0))
    squares = spectrum.d**2 if spectrum.rank else np.ones(1)
    alpha = float(np.clip(alpha, _LEAST * squares[-1], _MOST * squares[0]))
    # With the others at their best, the loss is a quadratic in these, by their covariance.
    root = posterior_root(spectrum, alpha, columns)
    spread = np.linalg.norm(root, axis=1)
    spread[spread == 0] = 1
    stacked = np.vstack([root.T / spread, 1e-7 * np.eye(len(columns))])
    whiten = scipy.linalg.inv(np.linalg.qr(stacked, mode="r")).T
    low, high = (limits[:, columns] - coef[columns]) / spread
    high = np.where(high > low, high, low + 1e-9 * (1 + np.abs(np.nan_to_num(low))))
    moves = within_limits(whiten, np.zeros(len(columns)), low, high)
    at_low, at_high = moves == low, moves == high
    values = np.full(len(coef), np.nan)
    values[columns[at_low]] = limits[0, columns[at_low]]
    values[columns[at_high]] = limits[1, columns[at_high]]
    return part.holding(values)
