"""Compiled kernels and the threads that run them.

Kernels release the GIL and work is cut by its size, never by the number of cores, so a result
does not depend on how many workers there are. Numba's own thread pool is not used: it cannot be
entered by several simulated clients at once.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

Task = TypeVar("Task")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with free reordering of sums, but with NaN and infinity left intact."""
    import numba

    flags = {"reassoc", "contract", "nsz", "arcp"}
    compiler = numba.njit(cache=True, nogil=True, fastmath=flags, error_model="numpy")
    return cast(Function, compiler(function))


def worker_count() -> int:
    return max(1, int(os.environ.get("FEDREC_WORKERS") or os.cpu_count() or 1))


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="kernel")


def in_parallel(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """Results in the order of the tasks. A task must not call this itself."""
    pending = list(tasks)
    if len(pending) <= 1:
        return [function(task) for task in pending]
    return list(_pool(worker_count()).map(function, pending))
