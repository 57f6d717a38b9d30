"""The thread pool on which blocks of rows are summed."""

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numba

from tramdag_sm.arrays import Result

Item = TypeVar("Item")
Column = TypeVar("Column", bound=Sized)

_count: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_worker = threading.local()
_NAP = 0.01  # seconds
_MANY_ROWS = 200_000  # with fewer, handing a column to another thread costs more than reading it


def get_num_threads() -> int:
    """Return the number of threads that a fit may use.

    Returns
    -------
    int
        By default the available cores, or ``NUMBA_NUM_THREADS`` if that is set.
    """
    return _count


def set_num_threads(count: int) -> None:
    """Set the number of threads that a fit may use. Results do not depend on it.

    Parameters
    ----------
    count : int
        At least 1.
    """
    global _count
    if operator.index(count) < 1:
        raise ValueError(f"The number of threads must be at least 1, not {count}.")
    _count = count


def work_serially() -> None:
    """Keep the calling thread's work on that thread, for callers with their own pool."""
    _worker.serial = True


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    # Workers run nested maps themselves: waiting on their own pool would deadlock.
    return ThreadPoolExecutor(count, "tramdag_sm", initializer=work_serially)


if hasattr(os, "register_at_fork"):  # a child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _is_serial() -> bool:
    return _count == 1 or getattr(_worker, "serial", False)


def _in_order(futures: deque[Future[Result]]) -> Iterator[Result]:
    try:
        while futures:
            if not futures[0].done():  # waking for each short task would take a core from the pool
                wait([futures[-1]], _NAP)
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()


def thread_map(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Apply ``function`` on the pool, yielding results in the order of ``items``."""
    if len(items) < 2 or _is_serial():
        return map(function, items)
    return _in_order(deque(_pool(_count).submit(function, item) for item in items))


def column_map(function: Callable[[Column], Result], columns: Sequence[Column]) -> Iterator[Result]:
    """As `thread_map`, if the columns are long enough for that to pay."""
    is_long = bool(columns) and len(columns[0]) >= _MANY_ROWS
    return thread_map(function, columns) if is_long else map(function, columns)


def in_background(work: Callable[[], Result], n_rows: int) -> Callable[[], Result]:
    """Start serial ``work``, on the pool if it has many rows. Call what is returned to wait."""
    if n_rows >= _MANY_ROWS and not _is_serial():
        return _pool(_count).submit(work).result
    result = work()
    return lambda: result


def row_blocks(n_rows: int, size: int = 32_768) -> list[slice]:
    """Cut rows into nearly equal blocks, whatever the number of threads."""
    count = max(1, -(-n_rows // size))
    count += count > 1 and count % 2
    return [slice(n_rows * k // count, n_rows * (k + 1) // count) for k in range(count)]
