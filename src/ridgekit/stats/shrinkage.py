"""What the penalty does to each direction, and the sums that follow from it.

Functions take m penalties and return (r, m), (m,) or, per target, (m, k).
"""

from ridgekit.arrays import Array, namespace

# Stands for infinity: beside it every d² rounds away, and no ratio is inf/inf.
_HUGE = 1e300


def _finite(alphas: Array) -> Array:
    xp = namespace(alphas)
    return xp.where(alphas < _HUGE, alphas, _HUGE)


def kept(d: Array, alphas: Array) -> Array:
    """Return the shrinkage factors d²/(d² + alpha)."""
    squares = d[:, None] ** 2
    return squares / (squares + alphas)


def removed(d: Array, alphas: Array) -> Array:
    """Return S = alpha/(d² + alpha), which is 1 - kept without the cancellation."""
    alphas = _finite(alphas)
    return alphas / (d[:, None] ** 2 + alphas)


def relative_removed(d: Array, alphas: Array) -> Array:
    """Return S over its largest entry. Unlike S, this has a useful limit at alpha = 0."""
    sums = d[:, None] ** 2 + _finite(alphas)
    return sums[-1:, :] / sums if d.shape[0] else sums


def df(d: Array, alphas: Array) -> Array:
    """Return the effective degrees of freedom, without the free parameters."""
    return namespace(d).sum(kept(d, alphas), axis=0)
