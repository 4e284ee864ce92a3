"""Chips as data, and the code that answers "legal? at what cost?"."""
