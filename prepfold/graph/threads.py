"""Using every core on work that onnxruntime and NumPy do outside the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from prepfold.options.keywords import Progress

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 8


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item], progress: Progress = iter) -> list[_Result]:
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        return [future.result() for future in progress([pool.submit(work, item) for item in items])]
    finally:
        pool.shutdown(cancel_futures=True)


def streamed(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """In order, with no more results in memory than there are threads."""
    count = min(os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(count) as pool:
        running = deque[Future[_Result]]()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
