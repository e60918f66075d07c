"""Spread blocks over threads that each run a single-threaded BLAS.

The thread budget is the BLAS's own limit, so `threadpoolctl`, `OMP_NUM_THREADS` and joblib
all govern it. No thread outlives a call, which keeps `fork` safe.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the controller looks for it.
from threadpoolctl import ThreadpoolController

from ridgekit.arrays import Array

T = TypeVar("T")

# Below this many array elements per thread, starting the thread costs more than it saves.
_ELEMENTS_PER_THREAD = 200_000
# Matrix orders for which BLAS threads gain nothing, yet spin afterwards and slow the next pass.
_SERIAL_ORDERS = range(40, 640)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """The BLAS limit may be process-wide, and only the thread that set it may restore it.

    So one thread at a time holds it. Other callers meanwhile have a budget of one.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.owner: int | None = None
        self.budget = 1
        self.limiter: Any = None

    @contextmanager
    def hold(self) -> Iterator[int]:
        if not self.lock.acquire(blocking=False):
            yield self.budget if self.owner == threading.get_ident() else 1
            return
        try:
            self.owner = threading.get_ident()
            self.budget = min((blas.num_threads for blas in _blas().lib_controllers), default=1)
            with _blas().limit(limits=1) as self.limiter:
                yield self.budget
        finally:
            self.owner = self.limiter = None
            self.lock.release()

    def after_fork(self) -> None:
        # The thread that held the limit does not exist in the child.
        if self.limiter is not None:
            self.limiter.restore_original_limits()
        self.lock, self.owner, self.limiter = threading.Lock(), None, None


_serial = _SerialBlas()
_worker = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial.after_fork)


def serial_blas() -> AbstractContextManager[Any]:
    """Keep the BLAS on one thread, so that its idle threads do not spin beside ours."""
    return _serial.hold()


def blas_for(order: int) -> AbstractContextManager[Any]:
    """Keep the BLAS on one thread while it factorises a matrix too small to gain from more."""
    return _serial.hold() if order in _SERIAL_ORDERS else nullcontext()


def map_spans(work: Callable[[range], T], length: int, width: int, keeps: int = 0) -> list[T]:
    """Call `work` on consecutive spans of `range(length)`, one per thread.

    Each index stands for `width` array elements, and each call holds `keeps` elements. When
    those would rival the data in size there is a single span, and the BLAS does the threading.
    """
    size = length * width
    most = min(length, size // _ELEMENTS_PER_THREAD, max(size // 6, 2**23) // max(keeps, 1))
    if most < 2 or getattr(_worker, "busy", False):
        return [work(range(length))]
    errors = np.geterr()

    def run(span: range) -> T:
        _worker.busy = True
        try:
            # With OpenMP or MKL, each thread has a limit of its own.
            with np.errstate(**errors), _blas().limit(limits=1):
                return work(span)
        finally:
            _worker.busy = False

    with _serial.hold() as budget:
        if 1 < budget <= 2 * most:
            count = min(budget, most)
            spans = [range(length * i // count, length * (i + 1) // count) for i in range(count)]
            with ThreadPoolExecutor(count) as pool:
                others = pool.map(run, spans[1:])
                return [run(spans[0]), *others]
    return [work(range(length))]


def blocks(span: range, size: int) -> Iterator[slice]:
    """Cut `span` into slices of at most `size`."""
    for start in range(span.start, span.stop, size):
        yield slice(start, min(start + size, span.stop))


def dot(a: Array, b: Array) -> Array:
    """Return a @ b, and let other threads run meanwhile.

    `@` keeps the GIL when its result has 500 entries or fewer. `np.dot` never does, but it
    copies an operand that is not contiguous.
    """
    if not (type(a) is np.ndarray and type(b) is np.ndarray and a.size):
        return a @ b
    small = (a.size // a.shape[-1]) * (b.size // b.shape[0]) <= 500
    return a.dot(b) if small and a.flags.forc and b.flags.forc else a @ b
