"""The runs of rows on which noise is judged. One pass can keep them without knowing its length."""

import numpy as np

from ridgekit.backend.arrays import Array

# So many rows show an error that is off by 10% at six standard errors. Narrow data affords more.
_LEAST_ROWS, _MOST_ROWS, _ELEMENTS = 2**12, 2**15, 2**19
# More runs cover the table more evenly, and longer ones show more of its dependence.
_RUNS = 32


def sample_places(n: int, p: int) -> Array:
    """Return the positions of runs spread evenly over n rows, or all of them if they are few."""
    length, stride = _length(p), _stride(n)
    places = np.arange(min(n, length * _RUNS))
    run, within = np.divmod(places, length)
    starts = run * length + run * (n - len(places)) // (_RUNS - 1)
    return within + (starts // stride * stride if stride >= length else starts)


def may_be_sampled(places: Array, n: int, p: int) -> Array:
    """Mark the positions that a sample could have, with at least n rows and p columns."""
    return places % _stride(n) < _length(p)


def _length(p: int) -> int:
    return int(np.clip(_ELEMENTS // p, _LEAST_ROWS, _MOST_ROWS)) // _RUNS


def _stride(n: int) -> int:
    """In long data each run starts at a multiple of this, and so of every earlier stride."""
    return 1 << max((int(n) // (2 * _RUNS)).bit_length() - 1, 0)
