"""BLAS limits in tasks and after them, in whichever BLAS is installed and in a stand-in for one like MKL."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache

import pytest
from threadpoolctl import ThreadpoolController

from argda_scale.execution.executors import Threads, task_settings

USERS_LIMIT = 3


class PerThreadBlas(threading.local):
    """A library whose limit covers only the thread that set it."""

    user_api, prefix, filepath, num_threads = "blas", "per-thread", "per-thread", 2

    def set_num_threads(self, count):
        self.num_threads = count

    def info(self, *_, **__):
        return {name: getattr(self, name) for name in ("user_api", "prefix", "filepath", "num_threads")}


@pytest.fixture(params=["installed", "per thread"])
def blas(request, monkeypatch):
    """The libraries, under a limit of the user's own."""
    libraries = ThreadpoolController()
    if request.param == "per thread":
        libraries.lib_controllers = [PerThreadBlas()]
        monkeypatch.setattr(
            "argda_scale.execution.executors._libraries", cache(lambda api: libraries.select(user_api=api))
        )
    if not libraries.select(user_api="blas").lib_controllers:
        pytest.skip("threadpoolctl cannot control this BLAS")
    with libraries.limit(limits=USERS_LIMIT):
        yield libraries


def limits(libraries):
    return {each["num_threads"] for each in libraries.select(user_api="blas").info()}


def test_every_task_has_one_thread_and_the_users_limits_return(blas):
    together, before = threading.Barrier(3, timeout=60), blas.info()
    with task_settings(), closing(Threads(3)) as executor:
        assert limits(blas) == {1}
        assert executor.run(lambda _: (together.wait(), limits(blas))[1], range(6), lambda: None) == [{1}] * 6
        assert limits(blas) == {1}
    assert limits(blas) == {USERS_LIMIT}
    assert blas.info() == before


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_overlapping_fits_each_keep_one_thread_and_leave_every_thread_as_it_was(blas, first_to_end):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:

        def on(thread, action, *arguments):
            return (one, other)[thread].submit(action, *arguments).result()

        fits, before = [task_settings(), task_settings()], [on(thread, limits, blas) for thread in (0, 1)]
        for thread in (0, 1):
            on(thread, fits[thread].__enter__)
        try:
            both = [on(thread, limits, blas) for thread in (0, 1)]
        finally:
            on(first_to_end, fits[first_to_end].__exit__, None, None, None)
            alone = on(1 - first_to_end, limits, blas)
            on(1 - first_to_end, fits[1 - first_to_end].__exit__, None, None, None)
        assert [*both, alone] == [{1}] * 3
        assert [on(thread, limits, blas) for thread in (0, 1)] == before
    assert limits(blas) == {USERS_LIMIT}


def test_a_task_that_fails_restores_the_limit(blas):
    with pytest.raises(ZeroDivisionError), closing(Threads(2)) as executor:
        executor.run(lambda item: 1 / item, [0, 1], lambda: None)
    assert limits(blas) == {USERS_LIMIT}
