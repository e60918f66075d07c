"""A lasting reference to the caller's data, which notices if that data is overwritten."""

import zlib
from typing import Any

import numpy as np

from ridgekit.exceptions import Undefined
from ridgekit.linalg.problem import Problem
from ridgekit.linalg.rows import Rows


class Watched:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._fingerprint = _fingerprint(problem)

    @property
    def problem(self) -> Problem:
        if _fingerprint(self._problem) != self._fingerprint:
            raise ValueError("X, y or the weights have changed since the fit. Fit again.")
        return self._problem

    def rows(self, purpose: str) -> Rows:
        """Return the rows, for a `purpose` that needs them all at hand."""
        if not isinstance(problem := self.problem, Rows):
            raise Undefined(
                f"{purpose} needs the rows in memory, and these were streamed or are on a "
                "cluster. Fit data in memory, or pass stream=False for a file."
            )
        return problem


def output_dtype(problem: Problem) -> Any:
    return np.float32 if isinstance(problem, Rows) and problem.X.dtype == np.float32 else np.float64


def _fingerprint(problem: Problem) -> int:
    """Hash a few rows: enough to notice data that was scaled or reused in place."""
    if not isinstance(problem, Rows):
        return 0
    sample = slice(None, None, max(problem.n // 8, 1))
    parts = (problem.x(sample), problem.y(sample), problem.row_weights(sample))
    return zlib.crc32(b"".join(part.tobytes() for part in parts))
