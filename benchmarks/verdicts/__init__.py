"""Verdicts: what the vendors' compilers build, and where they put each layer. Tests read the records."""
