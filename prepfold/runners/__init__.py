"""Code for the board: a Python runner, a C header, and the tail in C."""
