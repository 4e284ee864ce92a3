"""A program that cleans up after a transaction, however that ended. It outlives a prepfold that is killed outright.

Its standard input has the plan as a line of JSON, then `renaming`, then `done`. It acts when that input closes.
"""

import json
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lines = sys.stdin.readlines()
    if not lines or not lines[0].endswith("\n"):
        return
    plan = json.loads(lines[0])
    if lines[-1] == "renaming\n":
        for source, destination in reversed(plan["renames"]):
            if Path(destination).exists() and not Path(source).exists():
                Path(destination).rename(source)
    for folder in plan["scratch"]:
        shutil.rmtree(folder, ignore_errors=True)
    for folder in plan["removed_if_empty"]:
        with suppress(OSError):
            Path(folder).rmdir()


if __name__ == "__main__":
    main()
