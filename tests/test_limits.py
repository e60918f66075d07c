"""The limits that a caller sets on threads and on memory."""

import itertools
import sys

import numpy as np
import psutil
import pytest
from datasets import problem
from threadpoolctl import ThreadpoolController, threadpool_limits

import ridgekit as rk
from ridgekit.backend import memory, threads

MIB = 2**20


def limits():
    return [lib.num_threads for lib in threads._libraries()]


def interrupted(work, moment):
    """Raise KeyboardInterrupt on entering the given call of ours or threadpoolctl's."""
    calls, before = itertools.count(), sys.gettrace()
    files = (threads.__file__, sys.modules[ThreadpoolController.__module__].__file__)

    def trace(frame, *_):
        if frame.f_code.co_filename in files and next(calls) == moment:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(before)
    assert next(calls) <= moment, "the interrupt was swallowed"
    return None


@pytest.mark.parametrize(
    ("model", "shape"),
    [(rk.Ridge(), (90, 45)), (rk.RidgeCV([1.0]), (45, 90)), (rk.Ridge(), (30_000, 20))],
    ids=["tall", "wide", "threaded"],
)
def test_an_interrupt_at_any_moment_leaves_the_thread_limits(model, shape):
    X, y = problem(0, *shape)
    with threadpool_limits(2):
        before = limits()
        for moment in itertools.count():
            # The error stays alive with its traceback, as it does in a notebook.
            error = interrupted(lambda: model.fit(X, y), moment)
            assert limits() == before
            with threadpool_limits(1):
                assert threads.thread_budget() == 1
            if error is None:
                break
    assert moment > 10


def test_a_worker_that_starts_late_leaves_the_thread_limits():
    with threadpool_limits(2):
        before = limits()
        with (hold := threads._Hold()):
            pass
        hold.join()
        assert limits() == before


VERSIONS = {
    1: ("5:cpu:/\n4:memory:{}", "cgroup cgroup rw,memory", 2**63 - 4096),
    2: ("0::{}", "cgroup2 cgroup2 rw", "max"),
}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("root", "group", "limited"),
    [("/", "/pod/app", "pod/app"), ("/", "/pod/app", "pod"), ("/pod", "/pod/app", "")],
    ids=["own", "parent", "mounted"],
)
def test_a_container_limits_the_memory(version, root, group, limited, tmp_path, monkeypatch):
    membership, system, unlimited = VERSIONS[version]
    (tmp_path / "cgroup").write_text(membership.format(group))
    (tmp_path / "mountinfo").write_text(f"30 20 0:9 {root} {tmp_path} rw shared:1 - {system}\n")
    limit, usage, prefix = memory._GROUP_FILES[system.split()[0]]
    for name in ("", "pod", "pod/app"):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (folder / limit).write_text(f"{400 * MIB if name == limited else unlimited}\n")
        (folder / usage).write_text(f"{350 * MIB}\n")
        (folder / "memory.stat").write_text(f"anon 7\n{prefix}inactive_file {50 * MIB}\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    with pytest.raises(MemoryError, match="about 206 MiB, but only 100 MiB"):
        rk.KernelRidge(kernel="rbf").fit(*problem(0, 3000, 2))


def test_without_control_groups_the_free_memory_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    assert memory.fits_in_memory(2**24)
    assert not memory.fits_in_memory(psutil.virtual_memory().total)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_limit_on_the_address_space_is_heeded(kind, used):
    import resource

    model, X = rk.KernelRidge(kernel="rbf"), np.zeros((8000, 2))
    kind = getattr(resource, kind)
    before, size = resource.getrlimit(kind), getattr(psutil.Process().memory_info(), used)
    resource.setrlimit(kind, (size + 600 * MIB, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"needs about 1.4 GiB, but only \d+ MiB"):
            model.fit(X, X[:, 0])
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize("cores", [2, 16, 64])
@pytest.mark.parametrize(("n", "p"), [(10**7, 10), (10**6, 100), (100_000, 500), (50_000, 1000)])
def test_a_long_pass_uses_every_core(n, p, cores):
    assert threads.span_count(n, p + 1, 2 * p * (p + 1), cores) == cores


@pytest.mark.parametrize("cores", [16, 64])
def test_a_pass_is_not_split_past_its_worth_or_its_memory(cores):
    assert threads.span_count(5000, 20, 800, cores) <= 1
    assert threads.span_count(40_000, 10_000, 2 * 10**8, cores) <= 1


@pytest.mark.parametrize(("limit", "spans"), [("", 16), ("4", 4)])
def test_a_blas_that_cannot_be_asked_leaves_every_core(limit, spans, monkeypatch):
    monkeypatch.setattr(threads, "_libraries", list)
    monkeypatch.setattr(threads.os, "process_cpu_count", lambda: 16)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
    lengths = threads.map_spans(len, 10**6, 100)
    assert (len(lengths), sum(lengths)) == (spans, 10**6)
