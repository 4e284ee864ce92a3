"""The `prepfold` program: what is set for a process of its own, and not for one that imports the package."""

import gc
import signal
import sys

from prepfold.cli import main


def run() -> None:
    gc.set_threshold(50_000)  # A graph is many small objects, and few of them are garbage.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # So that clean-up runs.
    try:
        main(prog_name="prepfold")
    finally:
        gc.freeze()  # Spares the collections at exit.


if __name__ == "__main__":
    run()
