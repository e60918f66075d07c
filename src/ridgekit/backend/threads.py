"""Spread blocks over threads that each run a single-threaded BLAS.

The thread budget is the BLAS's own limit, so `threadpoolctl`, `OMP_NUM_THREADS` and joblib
all govern it. No thread outlives a call, which keeps `fork` safe.
"""

import math
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from itertools import repeat
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the controller looks for it.
from threadpoolctl import ThreadpoolController

from ridgekit.backend.arrays import Array

# Below this many array elements per thread, starting the thread costs more than it saves.
_ELEMENTS_PER_THREAD = 300_000
# Each thread may hold this many numbers of its own, however small the data.
_KEPT_PER_THREAD = 2**22
# Matrix orders for which BLAS threads gain nothing, yet spin afterwards and slow the next pass.
SERIAL_ORDERS = range(40, 640)
# Under this order, a threaded Cholesky saves less than its spinning threads then cost.
SERIAL_CHOLESKY = 1200


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(counts: Iterable[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)


def _get_threads() -> list[int]:
    return [library.num_threads for library in _libraries()]


class _Hold:
    """Keeps the BLAS on one thread for a `with` block, and gives that block's budget of threads.

    The limit may be process-wide, and only the thread that set it may restore it. So one hold at
    a time is in force, and other threads meanwhile have a budget of one.
    """

    def __init__(self) -> None:
        self.thread, self.is_over = threading.get_ident(), False
        self.before: list[int] = []
        self.backstop: weakref.ref[Any] | None = None

    def __enter__(self) -> int:
        if _held.setdefault("blas", self) is self:
            self.before = _get_threads()
            _set_threads(repeat(1))
        return thread_budget() if _is_mine() else 1

    @property
    def __exit__(self) -> Callable[..., None]:
        # Ctrl-C can strike before any `try` of ours begins. But `with` always drops this callable,
        # which no traceback refers to, and that repeats a release that was skipped or cut short.
        leave = partial(self.release)
        self.backstop = weakref.ref(leave, self.release)
        return leave

    def release(self, *_: object) -> None:
        self.is_over = True
        if _held.get("blas") is self:
            _set_threads(self.before)
            del _held["blas"]
        self.backstop = None

    def join(self) -> None:
        """Limit the calling thread too: with OpenMP or MKL, each has a limit of its own."""
        # An interrupted caller may not wait for its workers, which must then leave the limit be.
        if max(_get_threads(), default=1) > 1 and not self.is_over:
            _set_threads(repeat(1))


# Unlike a lock, `setdefault` acquires and records the owner in one step.
_held: dict[str, _Hold] = {}
_worker = threading.local()


def _is_mine() -> bool:
    return (hold := _held.get("blas")) is not None and hold.thread == threading.get_ident()


def thread_budget() -> int:
    """Return the number of threads that the caller may use."""
    return min(_held["blas"].before if _is_mine() else _get_threads(), default=0) or _cores()


def _cores() -> int:
    """The budget beside a BLAS that cannot be asked for its own, such as Apple's Accelerate."""
    limits = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return min([os.process_cpu_count() or 1, *(int(n) for n in limits if n.isdecimal() and int(n))])


def _after_fork() -> None:
    # The thread that held the limit does not exist in the child.
    if _held and not _is_mine():
        _held["blas"].release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def serial_blas(wanted: bool = True) -> AbstractContextManager[Any]:
    """Keep the BLAS on one thread, so that its idle threads do not spin beside ours."""
    return _Hold() if wanted and not _is_mine() else nullcontext()


def blas_for(order: int) -> AbstractContextManager[Any]:
    """Keep the BLAS on one thread while it factorises a matrix too small to gain from more."""
    return serial_blas(order in SERIAL_ORDERS)


def blas_for_fit(
    n: int, p: int, k: int, most: int = SERIAL_ORDERS.stop
) -> AbstractContextManager[Any]:
    """Keep the BLAS on one thread throughout a fit whose large products are all in passes.

    A single threaded call between two passes would leave its threads spinning through the second.
    """
    order = min(n, p)
    return serial_blas((n * p > 2**16 or order in SERIAL_ORDERS) and order < most and k < 256)


def span_count(length: int, width: int, keeps: int, budget: int) -> int:
    """Return how many threads a pass is worth, for the arguments of `map_spans`."""
    size = length * width
    # A pass that keeps a p × p product does about p/64 times the work of a plain one.
    work = size * max(math.isqrt(keeps) // 64, 1)
    room = max(size // 6, budget * _KEPT_PER_THREAD) // max(keeps, 1)
    return min(length, budget, work // _ELEMENTS_PER_THREAD, room)


def map_spans[T](work: Callable[[range], T], length: int, width: int, keeps: int = 0) -> list[T]:
    """Call `work` on consecutive spans of `range(length)`, one per thread.

    Each index stands for `width` array elements, and each call holds `keeps` elements. When
    those would rival the data in size there is a single span, and the BLAS does the threading.
    """
    if getattr(_worker, "busy", False) or span_count(length, width, keeps, 2) < 2:
        return [work(range(length))]
    errors = np.geterr()

    def run(span: range) -> T:
        _worker.busy = True
        try:
            hold.join()
            with np.errstate(**errors):
                return work(span)
        finally:
            _worker.busy = False

    is_held, hold = _is_mine(), _Hold()
    with hold as budget:
        count = span_count(length, width, keeps, budget)
        if count > 1 and (is_held or budget <= 2 * count):
            spans = [range(length * i // count, length * (i + 1) // count) for i in range(count)]
            with ThreadPoolExecutor(count - 1) as pool:
                others = pool.map(run, spans[1:])
                return [run(spans[0]), *others]
    return [work(range(length))]


@contextmanager
def read_ahead[T](items: Iterator[T]) -> Iterator[Iterator[T]]:
    """Give the same items. If threads are allowed, another makes each one ahead of its use."""
    end: Any = object()

    def ahead() -> Iterator[T]:
        coming = pool.submit(next, items, end)
        while (item := coming.result()) is not end:
            coming = pool.submit(next, items, end)
            yield item

    budget = _reading_budget()
    with ThreadPoolExecutor(1, initializer=setattr, initargs=(_worker, "reads", budget)) as pool:
        yield ahead() if budget > 1 else items


def map_ahead[T, U](work: Callable[[T], U], items: Iterable[T], most: int) -> Generator[U]:
    """Like `map`, on up to `most` threads, each of which is at most one item ahead."""
    if (count := min(_reading_budget(), most)) < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(work, items, buffersize=count)


def _reading_budget() -> int:
    # A reading thread sees the limit that its caller holds, and not the caller's budget.
    return getattr(_worker, "reads", 0) or thread_budget()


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


def threaded_dot(A: Array, vectors: Array) -> Array:
    """Return A @ vectors, also from several threads while the BLAS is held to one."""
    return np.vstack(map_spans(lambda span: A[span.start : span.stop] @ vectors, *A.shape))
