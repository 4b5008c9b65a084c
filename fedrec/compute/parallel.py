"""Compiled kernels and the threads that run them.

Kernels release the GIL and work is cut by its size, never by the number of cores, so a result
does not depend on how many workers there are. Numba's own thread pool is not used: it cannot be
entered by several simulated clients at once.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar, cast

Task = TypeVar("Task")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Hold this around whatever calls `ast.parse`: in Python 3.11 it fails if two threads are in it.
PYTHON_PARSER = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile with free reordering of sums, but with NaN and infinity left intact.

    Plain loops compile many times as fast as NumPy's sorting, masks and arrays of indices do.
    """
    import numba

    from fedrec.compute.kernel_cache import enable_caching

    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: each process then compiles for itself
        enable_caching(compiled)
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """For what only kernels call. It gets no wrapper for Python, which takes as long to compile."""
    from numba.extending import register_jitable

    from fedrec.compute.kernel_cache import content_key

    vars(function)["content_key"] = content_key(function)
    return cast(Function, register_jitable(**OPTIONS)(function))


@contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Gives the seconds so far, less those in which a kernel was being compiled."""
    from numba.core import event

    started, compiling = time.perf_counter(), event.TimingListener()
    with event.install_listener("numba:compile", compiling):
        yield lambda: time.perf_counter() - started - (compiling.duration if compiling.done else 0)


def worker_count() -> int:
    return max(1, int(os.environ.get("FEDREC_WORKERS") or os.cpu_count() or 1))


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="kernel")


def in_parallel(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """Results in the order of the tasks. Called from within a task, it runs them in turn."""
    pending = list(tasks)
    if len(pending) <= 1 or threading.current_thread().name.startswith("kernel"):
        return [function(task) for task in pending]
    return list(_pool(worker_count()).map(function, pending))


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def products_in_parallel(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """For tasks that multiply matrices between other steps. BLAS's own threads would spin during
    those steps, and take cores from them."""
    if len(pending := list(tasks)) <= 1:
        return in_parallel(function, pending)
    # Threads of their own: such a task may wait for a lock whose holder needs the common pool.
    with _blas().limit(limits=1), ThreadPoolExecutor(worker_count(), "kernel") as pool:
        return list(pool.map(function, pending))
