"""Work spread over threads, with results in order and only a few tasks in flight."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# Each thread holds its own blocks, and more threads than this are limited by memory bandwidth.
_MOST_THREADS = 8


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def ordered_map(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Like `map`. Unlike `Executor.map`, memory stays flat however many tasks there are."""
    remaining, threads = iter(tasks), thread_count()
    first = list(islice(remaining, 2))
    if len(first) < 2 or threads == 1:
        yield from map(work, chain(first, remaining))
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    running: deque[Future[Result]] = deque()
    try:
        for task in chain(first, remaining):
            # The copied context carries the caller's listener and open files to the worker.
            running.append(pool.submit(copy_context().run, work, task))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
