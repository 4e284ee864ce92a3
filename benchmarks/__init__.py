"""Measurements behind the figures in docs/measurements.md. Run each as `python -m benchmarks.NAME`."""

import os

# For prepfold and its peers alike.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
