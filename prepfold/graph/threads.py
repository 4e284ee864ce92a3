"""Using every core on work that onnxruntime and NumPy do outside the interpreter's lock."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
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
