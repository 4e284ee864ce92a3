"""Exports: further models for the benchmarks, from PyTorch."""
