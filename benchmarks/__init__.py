"""Measurements behind the figures in docs/measurements.md. Run each as `python -m benchmarks.NAME`."""
