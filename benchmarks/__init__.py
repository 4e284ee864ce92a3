"""The measurements behind docs/measurements.md and docs/placement.md. `python -m benchmarks` lists them.

A benchmark is a module in one of the folders here that defines `main`, or a package whose `__main__` does. The first
line of its docstring is its line in the list. The modules beside this one are shared by all.
"""

import os

# For prepfold and its peers alike.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
