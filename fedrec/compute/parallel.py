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
# Hold this around whatever calls `ast.parse`: in Python 3.11 it fails if two threads are in it.
PYTHON_PARSER = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile with free reordering of sums, but with NaN and infinity left intact.

    Plain loops compile many times as fast as NumPy's sorting, masks and arrays of indices do.
    """
    import numba

    from fedrec.compute.kernel_cache import enable_caching

    flags = {"reassoc", "contract", "nsz", "arcp"}
    jit = numba.njit(nogil=True, fastmath=flags, error_model="numpy", no_cfunc_wrapper=True)
    compiled = jit(function)
    with suppress(RuntimeError):  # nowhere to write: each process then compiles for itself
        enable_caching(compiled)
    return cast(Function, compiled)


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
