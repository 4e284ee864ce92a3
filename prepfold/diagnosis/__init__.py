"""Replaying known mistakes on the host, to see which one gives what the board gave."""
