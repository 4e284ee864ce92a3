"""Accuracy: results held against the float model, or against another library."""
