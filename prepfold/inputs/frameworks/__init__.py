"""The files in which training frameworks keep a model's preprocessing."""
