"""The `prepfold` program: what is set for a process of its own, and not for one that imports the package."""

import ctypes
import gc
import os
import platform
import signal
import sys

from prepfold.cli import main

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def run() -> None:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Its idle threads would spin, and slow the start.
    gc.set_threshold(50_000)  # A graph is many small objects, and few of them are garbage.
    _keep_freed_memory()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # So that clean-up runs.
    try:
        main(prog_name="prepfold")
    finally:
        gc.freeze()  # Spares the collections at exit.


def _keep_freed_memory() -> None:
    """glibc gives every large tensor back to the system, and the next one then costs a page fault for each 4 kB."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)


if __name__ == "__main__":
    run()
