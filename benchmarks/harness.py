"""Run one race: time the entrants in turns, check that they agree, and measure our memory."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Job = Callable[[], Any]


def duration(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def relative_gap(ours: Any, theirs: Any) -> float:
    ours, theirs = np.ravel(ours), np.ravel(theirs)
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


class Timed(NamedTuple):
    """What a job returns if it times itself, as one in another program does."""

    seconds: float
    answer: Any


@dataclass(frozen=True)
class Race:
    """Jobs that return the same answer, to within `tolerance` as measured by `gap`.

    Attributes:
        target: The least ratio of the fastest peer's time to ours that we aim for.
        nbytes: The size of the input, or 0 if the job runs in another process.
        limit: The bare BLAS call that the job cannot do without.
    """

    ours: Job
    peers: dict[str, Job]
    target: float
    nbytes: int
    limit: Job | None = None
    tolerance: float = 1e-6
    gap: Callable[[Any, Any], float] = field(default=relative_gap)


@dataclass(frozen=True)
class Result:
    seconds: dict[str, float]
    gaps: dict[str, float]
    peak_bytes: int


def run(race: Race, rounds: int = 7, budget: float = 5.0, rest: float = 0.25) -> Result:
    """Take each entrant's best of `rounds`, or of as many as start within `budget` seconds.

    Each waits `rest` seconds first, since a BLAS's threads spin for a while after a call.
    """
    jobs = {"ridgekit": race.ours, **race.peers} | ({"bare": race.limit} if race.limit else {})
    times: dict[str, list[float]] = {name: [] for name in jobs}
    answers = {}
    with warnings.catch_warnings(action="ignore"):
        for _ in range(rounds):
            for name, job in jobs.items():
                if sum(times[name]) < budget:
                    time.sleep(rest)
                    seconds, answers[name] = _time(job)
                    times[name].append(seconds)
        peak = _peak_bytes(race.ours) if race.nbytes else 0
    gaps = {name: race.gap(answers["ridgekit"], answers[name]) for name in race.peers}
    return Result({name: min(all_) for name, all_ in times.items()}, gaps, peak)


def _time(job: Job) -> tuple[float, Any]:
    """Time one call, or the mean of as many as fill a twentieth of a second."""
    start, calls = time.perf_counter(), 0
    while True:
        answer, calls = job(), calls + 1
        if isinstance(answer, Timed):
            return answer
        if (elapsed := time.perf_counter() - start) > 0.05:
            return elapsed / calls, answer


def _peak_bytes(job: Job) -> int:
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
