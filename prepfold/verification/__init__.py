"""Numerical evidence that two versions of a model compute the same thing."""
